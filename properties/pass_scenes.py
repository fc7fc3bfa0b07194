"""Small random networks that meet the preconditions of a pass, or just miss them."""

import math
import random

import numpy as np

from armjit.graph import Network
from armjit.tensors import DataType, Quantization, inverse

SCENES = {}
"""For each pass, the function that sets its scene."""


def scene(*passes):
    def register(build):
        SCENES.update(dict.fromkeys(passes, build))
        return build

    return register


class Stage:
    """A network under construction, with its dice and an array for each input."""

    def __init__(self, seed):
        self.dice, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.net, self.inputs = Network(), []
        self.open_batch = self.dice.random() < 0.2
        self.until_miss = seed % 10
        self.steps = 0
        """By how many steps a quantized result may move: folding Quantize layers changes the rounding."""

    def pick(self, *choices):
        return self.dice.choice(choices)

    def rarely(self):
        """The seeds take turns, so that each precondition is at some time the only one that is missed."""
        self.until_miss -= 1
        return self.until_miss == 0 or self.dice.random() < 0.04

    def usually(self, value, *others):
        return self.pick(*others) if self.rarely() else value

    def quantization(self, dtype=np.int8):
        zero = self.dice.randint(-20, 20) + (128 if dtype == np.uint8 else 0)
        return Quantization(self.dice.uniform(0.02, 0.08), zero)

    def values(self, shape, dtype=np.float32):
        if np.dtype(dtype).kind == "f":
            return self.numbers.normal(size=shape).astype(dtype)
        low, high = max(np.iinfo(dtype).min, -3000), min(np.iinfo(dtype).max, 3000)
        return self.numbers.integers(low, high, shape, endpoint=True).astype(dtype)

    def input(self, shape, dtype=np.float32, quantization=None):
        """8-bit inputs are quantized."""
        if np.dtype(dtype).itemsize == 1:
            quantization = quantization or self.quantization(dtype)
        self.inputs.append(self.values(shape, dtype))
        declared = (None, *shape[1:]) if self.open_batch else shape
        return self.net.input(f"x{len(self.inputs)}", declared, dtype, quantization)

    def constant(self, shape, dtype=np.float32, axis=None):
        quantization = None
        if np.dtype(dtype).itemsize == 1:
            count = 1 if axis is None else shape[axis]
            zeros = self.numbers.integers(-3, 4, count) + (128 if dtype == np.uint8 else 0)
            quantization = Quantization(self.numbers.uniform(0.002, 0.008, count), zeros, axis)
        return self.net.constant(self.values(shape, dtype), quantization)

    def rescaled(self, x):
        """Keywords that now and then give a layer's output another quantization than its input's."""
        return (
            {"quantization": self.quantization(x.info.dtype)} if x.info.quantization and self.rarely() else {}
        )

    def binary(self, function, a, b, **keywords):
        if function in ("Add", "Mul", "Maximum", "Minimum") and self.pick(False, True):
            a, b = b, a
        return self.net.elementwise_binary(a, b, function, **keywords)

    def reorder(self, x, order, kind=None):
        if (kind or self.pick("Permute", "Transpose")) == "Permute":
            return self.net.permute(x, inverse(order))
        return self.net.transpose(x, order)

    def order(self, rank):
        return tuple(self.dice.sample(range(rank), rank))

    def image(self, layout, dtype=np.float32, size=6):
        return self.input((2, size, size, 4) if layout == "NHWC" else (2, 4, size, size), dtype)

    def weighted(self, x, layout, kind, weights=None, bias=None, **parameters):
        """A layer of this kind from 4 channels to 4. `weights(shape, axis)` and `bias()` make those."""
        dtype, groups = x.info.dtype, parameters.get("groups", 1)
        shape, axis = ((4, 3, 3, 4 // groups) if layout == "NHWC" else (4, 4 // groups, 3, 3)), 0
        if kind == "depthwise_convolution2d":
            shape, axis = (1, 3, 3, 4), 3
        if kind in ("fully_connected", "batch_mat_mul"):
            shape, axis = (4, 4), 1
            parameters |= {"keep_dims": self.pick(False, True)} if kind == "fully_connected" else {}
        else:
            parameters["layout"] = layout
        operands = [weights(shape, axis) if weights else self.constant(shape, dtype, self.pick(None, axis))]
        if kind != "batch_mat_mul" and self.pick(False, True, True):
            plain = np.int32 if x.info.quantization else dtype
            operands.append(bias(operands[0]) if bias else self.constant((4,), plain))
        if x.info.quantization:
            parameters["quantization"] = self.quantization(dtype)
        return getattr(self.net, kind)(x, *operands, **parameters)

    def dequantized(self, shape, quantization=None):
        return self.net.dequantize(self.input(shape, np.int8, quantization))

    def quantized(self, x, quantization=None):
        self.steps = 1
        return self.net.quantize(x, quantization=quantization or self.quantization())


CONVOLUTIONS = ("convolution2d", "depthwise_convolution2d", "transpose_convolution2d")
LAYOUTS = ("NHWC", "NCHW")


@scene("RemoveDeadLayers", "RemoveCommonSubexpressions")
def repeated_and_unread(s):
    x = s.input((2, 3), s.pick(np.float32, np.int8))
    s.net.activation(s.net.activation(x, "Abs"), "Sqrt")
    a, b = (s.net.activation(x, "LeakyReLu", s.usually(0.1, 0.5), **s.rescaled(x)) for _ in range(2))
    return [a, s.binary("Add", a, b), b]


@scene("SquashEqualPermuteSiblings", "SquashEqualTransposeSiblings", "SquashEqualReshapeSiblings")
def siblings(s):
    x = s.input((2, 3, 4), s.pick(np.float32, np.int8))
    reshapes = [s.net.reshape(x, s.usually((-1, 6), (-1, 4)), **s.rescaled(x)) for _ in range(2)]
    return [*reshapes, *(s.reorder(x, s.usually((1, 2, 0), (2, 0, 1))) for _ in range(4))]


@scene("RemoveIdentityConversions", "MergeReinterprets", "MoveReinterpretDown")
def conversions(s):
    x = s.input((2, 4, 4, 2), np.int8)
    plain = s.net.reinterpret(x, data_type=s.usually(np.int8, np.uint8))
    plain = s.pick(
        lambda: s.net.pooling2d(plain),
        lambda: s.net.pad(plain, ((0, 0), (1, 1), (0, 0), (0, 0))),
        lambda: s.net.space_to_batch_nd(plain, (2, 2), ((1, 1), (0, 0))),
        lambda: s.net.cast(plain, data_type=s.pick(np.int8, np.uint8)),
        lambda: s.net.reshape(plain, (-1, 8)),
    )()
    quantization = s.usually(x.info.quantization, s.quantization())
    return [s.net.reinterpret(plain, data_type=np.int8, quantization=quantization)]


@scene("RemoveIdentityMovement", "RemoveIdentityArithmetic")
def nearly_identities(s):
    x = s.input((2, 3, 3, 2), s.pick(np.float32, np.float32, np.int8))
    results = [
        s.net.reshape(x, s.usually((2, 3, 3, 2), (2, 3, 2, 3)), **s.rescaled(x)),
        s.net.pad(x, (s.pick((0, 0), (1, -1)),), axes=(1,)),
        s.net.strided_slice(x, (0,), (0,), (s.pick(1, -1),), begin_mask=1, end_mask=1),
        s.net.slice(x, (0, s.pick(0, 1), 0, 0), (-1,) * 4),
        s.net.resize(x, scales=s.pick((1.0, 1.0), (1.2, 1.0)), method=s.pick("Bilinear", "NearestNeighbor")),
        s.net.concat([x], 1, **s.rescaled(x)),
        s.net.tile(x, (1, 1, s.pick(1, 2), 1)),
    ]
    if not x.info.quantization:
        number = s.net.constant(np.full(s.usually((), (1,) * 5), s.pick(0, 1), np.float32))
        results += [s.binary(f, *s.pick((x, number), (number, x))) for f in ("Add", "Sub", "Mul", "Div")]
    return results


@scene(
    "ConstantFolding",
    "FusePermuteIntoConstLayer",
    "ConvertConstDequantisationLayersToConstLayers",
    "ConvertConstantsFloatToHalf",
    "ConvertConstantsHalfToFloat",
    "FoldShape",
    "BindLateParameters",
)
def constant_work(s):
    table = s.constant((3, 4), s.pick(np.int8, np.float16), s.pick(None, 0, 1))
    table = s.net.dequantize(s.reorder(table, (1, 0)))
    table = s.net.convert_fp16_to_fp32(s.net.convert_fp32_to_fp16(s.net.activation(table, "TanH")))
    x = s.net.reshape(s.input((2, 6)), target=s.net.shape(s.pick(table, s.input((4, 3)))))
    return [s.binary("Mul", s.net.activation(x, "Abs"), table)]


@scene("OptimizeInversePermutes", "OptimizeInverseTransposes", "PermuteAsReshape", "TransposeAsReshape")
def reorderings(s):
    shape, axis = (2, *(s.pick(1, 1, 3) for _ in range(2)), 4), s.pick(None, None, 3)
    quantization = Quantization(0.1) if axis is None else Quantization((0.1, 0.2, 0.3, 0.4), 0, axis)
    x = s.pick(lambda: s.input(shape), lambda: s.input(shape, np.int8, quantization))()
    order = s.order(4)
    y = s.net.transpose(x, order, **s.rescaled(x)) if s.pick(False, True) else s.reorder(x, order)
    return [s.reorder(y, s.pick(inverse(order), s.order(4))), s.reorder(x, s.order(4))]


@scene("MovePermuteUp", "MoveTransposeUp")
def transposes_around_elementwise(s):
    dtype, order = s.pick(np.float32, np.int8), s.order(3)
    shape = tuple((2, 3, 4)[axis] for axis in order)
    y = s.reorder(s.input((2, 3, 4), dtype), order) if s.pick(False, True, True) else s.input(shape, dtype)
    for _ in range(s.pick(1, 2, 3)):
        other = s.pick(
            lambda: s.constant(shape[s.pick(0, 1, 2, 3) :], dtype),
            lambda: s.input(shape[s.usually(0, 1) :], dtype),
            lambda: s.reorder(s.input((2, 3, 4), dtype), order),
            lambda: None,
        )()
        y = s.binary(s.pick("Add", "Sub"), y, other, **s.rescaled(y)) if other else s.net.activation(y, "Abs")
    return [s.reorder(y, inverse(order))]


@scene("PermuteAndBatchToSpaceAsDepthToSpace", "TransposeAndBatchToSpaceAsDepthToSpace")
def channels_to_pixels(s):
    x = s.input((s.usually(1, 2), 2, 3, s.usually(4, 8)), s.pick(np.float32, np.int8))
    y = s.reorder(x, s.usually((3, 1, 2, 0), (3, 2, 1, 0)))
    crops = s.usually(None, ((0, 1), (0, 0)))
    return [s.net.batch_to_space_nd(y, s.usually((2, 2), (4, 1)), crops, **s.rescaled(y))]


@scene("OptimizeConsecutiveReshapes")
def reshapes(s):
    y = s.input((2, 3, 4), s.pick(np.float32, np.int8))
    y = s.net.reshape(y, (-1, 4), **s.rescaled(y))
    y = s.net.expand_dims(y, (s.pick(0, 1),), **s.rescaled(y))
    return [s.net.reshape(y, s.pick((0, -1), (-1, 2)), zero_keeps=True, **s.rescaled(y))]


@scene("BroadcastToOptimizationLayer")
def broadcasts(s):
    x = s.input((1, 3), s.pick(np.float32, np.int8))
    wide = s.net.broadcast_to(x, (4, 3), **s.rescaled(x))
    return [s.binary(s.pick("Add", "Sub"), wide, s.input(s.pick((4, 1), (1, 3), (2, 4, 3)), x.info.dtype))]


@scene("MaxMinIntoBoundedRelu")
def bounds(s):
    x = s.input((4, 8), s.pick(np.float32, np.int8))
    for function in s.dice.sample(["Maximum", "Minimum"], 2):
        real = np.full(s.usually((1,), (8,), (1, 1, 1)), s.dice.uniform(-0.3, 1.5), np.float32)
        real = -real if function == "Maximum" else real
        own = s.quantization() if x.info.quantization else None
        bound = s.net.constant(own.quantize(real, np.int8) if own else real, own)
        keywords = {"quantization": s.pick(x.info.quantization, s.quantization())} if own else {}
        x = s.binary(function, x, bound, **keywords)
    return [x]


def _padded(s, x, layout, value):
    spatial = [(s.pick(0, 1), s.usually(1, -1, 3)) for _ in range(2)]
    channels = [(0, 0)]
    pairs = [s.usually((0, 0), (1, 0)), *(spatial + channels if layout == "NHWC" else channels + spatial)]
    return s.net.pad(x, pairs, value, s.usually("Constant", "Reflect"), **s.rescaled(x))


@scene("FoldPadIntoConvolution2d", "FoldPadIntoDepthwiseConvolution2d")
def padded_convolution(s):
    layout = s.pick(*LAYOUTS)
    x = _padded(s, s.image(layout, s.pick(np.float32, np.uint8)), layout, s.usually(0.0, 0.5))
    padding = s.pick("Valid", "Same", "SameLower", ((1, 0), (0, 2)))
    return [s.weighted(x, layout, s.pick(*CONVOLUTIONS), padding=padding, stride=s.pick((1, 1), (2, 2)))]


@scene("FoldPadIntoPooling2d")
def padded_pool(s):
    layout, function = s.pick(*LAYOUTS), s.pick("Max", "Average", "L2")
    x = s.image(layout, s.pick(np.float32, np.int8))
    x = s.net.activation(x, "ReLu") if s.pick(False, True) else x
    x = _padded(s, x, layout, s.pick(0.0, -math.inf) if function == "Max" else s.usually(0.0, 1.0))
    window = (3, 3), s.pick((1, 1), (2, 2), (3, 3)), s.pick("Valid", "Valid", "Same", ((1, 0), (0, 0)))
    return [
        s.net.pooling2d(x, function, *window, (1, 1), s.pick(False, False, True), s.pick(False, True), layout)
    ]


@scene("SpaceToBatchAsDilation")
def atrous(s):
    layout = s.pick(*LAYOUTS)
    x = s.image(layout, s.pick(np.float32, np.int8), 7)
    x = s.net.space_to_batch_nd(x, (2, 2), ((2, 3), (0, 1)), layout, **s.rescaled(x))
    window = {"padding": s.usually("Valid", "Same"), "stride": s.usually((1, 1), (2, 1))}
    y = s.weighted(x, layout, s.pick(*CONVOLUTIONS[:2]), **window)
    y = s.net.activation(y, "Sigmoid") if s.pick(False, True) else y
    return [s.net.batch_to_space_nd(y, s.usually((2, 2), (4, 1)), ((0, 1), (s.usually(0, 1), 1)), layout)]


def _weighted_floats(s):
    """The result of a float layer with weights, and its layout. Now and then it is a 1-D convolution."""
    kind, dtype = s.pick(*CONVOLUTIONS, "fully_connected"), s.pick(np.float32, np.float16)
    layout = s.pick(*LAYOUTS) if kind in CONVOLUTIONS else "NHWC"
    if kind in CONVOLUTIONS[:2] and s.pick(False, True):
        y = s.weighted(s.image(layout, dtype), layout, kind, stride=(4, 1))
        return s.net.squeeze(y, (layout.index("H"),)), layout
    return s.weighted(s.image(layout, dtype, 2 if kind == CONVOLUTIONS[2] else 6), layout, kind), layout


@scene(
    *(f"FuseBatchNormInto{kind}Convolution2DFloat{bits}" for kind in ("", "Depthwise") for bits in (16, 32)),
    "FuseBatchNormIntoFullyConnected",
    "MoveActivationBeforeReshape",
)
def normalized(s):
    y, layout = _weighted_floats(s)
    layout = s.usually(layout, *LAYOUTS) if y.shape[1] == 4 else layout
    mean, beta, gamma = (s.values(4, y.info.dtype) for _ in range(3))
    variance = s.numbers.uniform(0.5, 2, 4).astype(y.info.dtype)
    return [s.net.activation(s.net.batch_normalization(y, mean, variance, beta, gamma, 0.01, layout), "ReLu")]


@scene("FoldArithmeticIntoWeights")
def scaled(s):
    y, layout = _weighted_floats(s)
    by_channel = (4,) if layout == "NHWC" else (4, *[1] * (y.info.rank - 2))
    for _ in range(s.pick(1, 2)):
        shape = s.pick(by_channel, by_channel, (), (4,), (1,) * 5)
        constant = (s.numbers.uniform(0.5, 2, shape) * s.pick(1, -1) * np.ones(shape)).astype(y.info.dtype)
        function = s.pick("Add", "Sub", "Mul", "Div")
        pair = y, s.net.constant(constant)
        y = s.binary(function, *(pair[::-1] if function == "Sub" and s.pick(False, True) else pair))
    return [y]


@scene("BatchMatMulAsFullyConnected")
def constant_product(s):
    x = s.input(s.pick((4,), (4, 4), (2, 4, 4)), s.pick(np.float32, np.int8))
    shape = s.pick((4, 4), (4, 4), (1, 4, 4), (2, 4, 4), (4,))
    matrix = s.constant(shape, x.info.dtype, s.pick(None, *range(len(shape))) if shape[0] > 1 else None)
    flips = s.rarely() and x.info.rank > 1, len(shape) > 1 and s.pick(False, True)
    return [s.net.batch_mat_mul(x, matrix, *flips)]


@scene("SimplifyPower")
def powers(s):
    x = s.net.activation(s.input((2, 3)), "Sigmoid")
    exponent = np.full(s.usually((), (3,), (1, 1, 1)), s.pick(1, 2, 0.5, -0.5, -1, 3), np.float32)
    return [s.binary("Power", x, exponent)]


def _product(s, *factors):
    first, second, third = s.dice.sample(factors, 3)
    return s.binary("Mul", s.binary("Mul", first, second), third)


@scene("RecognizeGelu")
def gelu(s):
    x = s.binary("Mul", s.input((2, 8)), s.pick(2.0, s.input((2, 8))))
    if s.pick(False, True):
        inner = s.pick(
            lambda: s.binary("Div", x, s.usually(2**0.5, 1.4)), lambda: s.binary("Mul", x, 0.5**0.5)
        )
        gate = s.net.elementwise_unary(inner(), "Erf")
    else:
        cube = s.binary("Power", x, 3.0) if s.pick(False, True) else _product(s, x, x, x)
        inner = s.binary("Add", x, s.binary("Mul", cube, s.usually(0.044715, 0.05)))
        gate = s.net.activation(s.binary("Mul", inner, (2 / math.pi) ** 0.5), "TanH", s.usually(1.0, 2.0))
    return [_product(s, x, s.binary(s.usually("Add", "Sub"), gate, 1.0), s.usually(0.5, 1.0))]


@scene("RecognizeHardSwish")
def hard_swish(s):
    x = s.binary("Mul", s.input((2, 8)), 3.0)
    if s.pick(False, True):
        return [s.binary("Mul", x, s.net.activation(x, "HardSigmoid", s.usually(1 / 6, 0.2), 0.5))]
    gate = s.net.activation(s.binary("Add", x, s.usually(3.0, 2.0)), "BoundedReLu", s.usually(6.0, 5.0))
    if s.pick(False, True):
        return [s.binary("Div", s.binary("Mul", x, gate), s.usually(6.0, 5.0))]
    return [_product(s, s.usually(x, s.input((2, 8))), gate, 1 / 6)]


@scene("RecognizeLayerNormalization", "FoldArithmeticIntoLayerNormalization")
def layer_norm(s):
    x, axes = s.input((2, 4, 4)), s.usually(s.pick((-1,), (2,), (1, 2)), (1,))
    centred = s.binary("Sub", x, s.net.mean(x, s.usually(axes, (0,)), True)) if s.pick(False, True) else x
    base = s.usually(centred, x)
    squares = s.binary("Power", base, 2.0) if s.pick(False, True) else s.binary("Mul", base, base)
    total = s.binary("Add", s.net.mean(squares, axes, True), 0.01)
    y = s.pick(
        lambda: s.binary("Div", centred, s.net.elementwise_unary(total, "Sqrt")),
        lambda: s.binary("Mul", centred, s.net.elementwise_unary(total, "Rsqrt")),
        lambda: s.binary(
            "Mul", centred, s.binary("Div", s.usually(1.0, 2.0), s.net.activation(total, "Sqrt"))
        ),
    )()
    for function in s.usually(("Mul", "Add"), ("Add", "Mul")):
        y = s.binary(function, y, s.constant(s.usually((4,), (4, 1), (3, 1, 1, 1))))
    return [y]


@scene("RecognizeKerasLayerNormalization")
def keras_layer_norm(s):
    x = s.input((2, 4, 4))
    mean = s.net.mean(x, s.usually((2,), (1,)), True)
    total = s.binary("Add", s.net.mean(s.binary("SqDiff", x, mean), (2,), True), 0.01)
    factor = s.binary("Mul", s.net.elementwise_unary(total, "Rsqrt"), s.constant((4,)))
    offset = s.binary("Sub", s.constant(s.usually((4,), (3, 1, 1, 1))), s.binary("Mul", mean, factor))
    return [s.binary("Add", s.binary("Mul", s.usually(x, s.input((2, 4, 4))), factor), offset)]


@scene("FoldQuantizedContraction", "ContractAsIntegers")
def dequantized_contraction(s):
    kind = s.pick(*CONVOLUTIONS, "fully_connected", "batch_mat_mul")
    layout = s.pick(*LAYOUTS) if kind in CONVOLUTIONS else "NHWC"
    stored = s.image(layout, np.int8)

    def weights(shape, axis):
        if s.rarely():
            floats = s.binary("Mul", s.constant(shape), 0.2)
            return s.net.dequantize(s.net.quantize(floats, quantization=Quantization(0.005)))
        order = s.order(len(shape))
        axis = s.pick(None, order.index(axis), s.usually(order.index(axis), order.index(1)))
        constant = s.constant(tuple(shape[i] for i in order), np.int8, axis)
        return s.net.transpose(s.net.dequantize(constant), inverse(order))

    def bias(weights):
        quantization = Quantization(s.pick(1e-4, 1e-7, 1e-3))
        return s.pick(s.constant((4,)), s.net.dequantize(s.net.constant(s.values(4, np.int32), quantization)))

    y = s.weighted(s.net.dequantize(stored), layout, kind, weights, bias)
    y = s.pick(y, y, *(s.net.activation(y, function) for function in ("ReLu", "BoundedReLu", "LeakyReLu")))
    return [y if s.rarely() else s.quantized(y)]


@scene("FoldQuantizedLayer")
def dequantized_layer(s):
    x = s.dequantized((2, 4, 4, 3))
    other = s.usually(s.dequantized((3,)), s.constant((3,)))
    y = s.pick(
        lambda: s.binary(s.pick("Add", "Sub", "Mul", "Maximum"), x, other),
        lambda: s.net.prelu(x, other),
        lambda: s.net.activation(x, s.pick("Sigmoid", "HardSwish", "ReLu")),
        lambda: s.net.pooling2d(x, s.pick("Max", "Average", "L2"), padding="Same"),
        lambda: s.net.reduce(x, (1, 2), False, s.pick("Mean", "Sum", "Max")),
        lambda: s.net.softmax(x),
        lambda: s.net.resize(x, (5, 7), s.pick("Bilinear", "NearestNeighbor")),
    )()
    return [s.quantized(s.pick(y, s.net.activation(y, "BoundedReLu", 1.0, -0.33)))]


@scene("MoveDequantizeDown", "MoveQuantizeUp", "FoldDequantizeQuantize")
def dequantized_movement(s):
    common = s.quantization()
    y = s.net.concat([s.dequantized((2, 4), s.pick(common, None)) for _ in range(2)], 1)
    y = s.net.pad(y, ((1, 1),), s.pick(0.0, 0.123), axes=(0,)) if s.pick(False, True) else y
    y = s.net.reshape(s.reorder(s.net.reshape(y, (-1, 2, 4)), (0, 2, 1)), (-1, 8))
    parts = s.pick([y], s.net.splitter(y, 2, 1))
    return [s.quantized(part, s.usually(common, None)) for part in parts]


@scene("GatherBeforeDequantize")
def embedding(s):
    table = s.net.dequantize(s.constant((5, 6, 7), s.pick(np.float16, np.uint8), s.pick(None, 0, 1, 2)))
    indices = s.input((2, 3), np.int32)
    s.inputs[-1] %= 5
    return [s.net.gather(table, indices, s.pick(0, 1, -1))]


@scene("GroupedConvolution", "NodeExecutionMethod")
def grouped(s):
    layout, kind = s.pick(*LAYOUTS), s.pick("convolution2d", "transpose_convolution2d")
    x = s.image(layout, s.pick(np.float32, np.int8))
    weights = s.usually(None, lambda shape, axis: s.input(shape, x.info.dtype))
    return [s.weighted(x, layout, kind, weights, groups=s.pick(1, 2, 4), method=s.pick("Direct", "Winograd"))]


@scene("NodeFusion", "InPlaceOperation", "DepthConcatSubTensor", "SplitLayerSubTensor")
def branches(s):
    x = s.image("NHWC", s.pick(np.float32, np.int8))
    trunk = s.weighted(x, "NHWC", s.pick(*CONVOLUTIONS))
    y = s.net.activation(trunk, s.pick("ReLu", "TanH"), **s.rescaled(trunk))
    parts = s.net.splitter(y, 2, s.pick(1, 3))
    a, b = (s.net.activation(part, "Abs", **s.rescaled(part)) for part in parts)
    joined = s.net.concat([s.binary("Sub", s.pick(a, parts[0]), b), s.pick(a, b, *parts)], s.pick(0, 3))
    return [joined, s.pick(joined, y)]


@scene("OptimizeInverseConversionsFp16", "OptimizeInverseConversionsFp32")
def float_conversions(s):
    x = s.net.convert_fp16_to_fp32(s.input((2, 3), s.usually(np.float16, np.float32)))
    narrow = s.net.convert_fp32_to_fp16(s.pick(x, s.net.activation(x, "TanH")))
    return [s.net.convert_fp16_to_fp32(narrow), s.net.cast(narrow, data_type=DataType.Float32)]


@scene("SplitOffUniformChannels", "ConvolveBeforeResize")
def enlarged(s):
    layout = s.pick(*LAYOUTS)

    def shape(count, size, channels):
        return tuple({"N": count, "C": channels}.get(letter, size) for letter in layout)

    def resized(x, channels):
        target = s.pick({"size": (6, 6)}, {"size": shape(2, 6, channels)})
        return s.net.resize(x, method=s.pick("Bilinear", "NearestNeighbor"), layout=layout, **target)

    if s.pick(False, True):
        x = resized(s.input(shape(2, s.usually(3, 8), 4)), 4)
    else:
        pixel = s.input(shape(2, 1, 2))
        uniform = s.pick(resized(pixel, 2), s.net.broadcast_to(pixel, shape(2, 6, 2)))
        parts = [uniform, s.input(shape(2, 6, 1)), resized(s.input(shape(2, s.pick(1, 2), 1)), 1)]
        x = s.net.concat(s.dice.sample(parts, 3), layout.index("C"))
    groups, window = s.usually(1, 2), s.usually({}, {"padding": ((1, 0), (0, 1))}, {"stride": (2, 2)})
    weights = s.constant(shape(6, s.usually(1, 3), 4 // groups))
    bias = s.pick([], [s.constant((6,))])
    return [s.net.convolution2d(x, weights, *bias, groups=groups, layout=layout, **window)]


@scene("NormalizeGroupsByChannel")
def group_norm(s):
    shape, groups = s.pick((2, 6, 4, 3), (2, 6, 12)), s.usually(s.pick(1, 2, 3), 4)
    rows = s.net.reshape(s.input(shape), (s.usually(2, 1), groups, -1))
    if s.pick(False, True):
        rows = s.net.instance_normalization(rows, s.usually(1.0, 2.0), 0.0, 0.1, s.usually("NCHW", "NHWC"))
        rows = s.net.multiplication(rows, np.full((groups, 1), s.usually(1, 2), np.float32))
        rows = s.net.addition(rows, np.full((groups, 1), s.usually(0, 1), np.float32))
    else:
        rows = s.net.layer_normalization(rows, axis=s.usually(-1, 1), centred=not s.rarely())
    return [s.net.reshape(rows, s.usually(shape, (2, 12, 6)))]


@scene("ScatterAsConcat")
def assigned_slice(s):
    x, depth = s.input((3, 4, 5), s.pick(np.float32, np.int8)), s.pick(1, 2, 3)
    spans = [range(*sorted(s.dice.sample(range(n + 1), 2)), s.usually(1, 2)) for n in (3, 4, 5)[:depth]]
    rows = np.stack(np.meshgrid(*spans, indexing="ij"), -1).reshape(-1, depth)
    rows = s.usually(rows, rows[::-1], rows - 3, rows[[0, *range(len(rows) - 2, 0, -1), -1]])
    shape = (len(rows), *(3, 4, 5)[depth:])
    updates = s.input(shape, x.info.dtype, s.usually(x.info.quantization, None))
    return [s.net.scatter_nd(x, rows.copy(), updates, s.usually("Update", "Add"))]
