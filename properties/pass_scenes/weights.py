"""Scales and shifts of each channel, after a layer with weights."""

import numpy as np

from armjit.tensors import DataType
from properties.pass_scenes import layers
from properties.pass_scenes.stage import FLOATS, NUMBERS, scene

_WEIGHTED = (*layers.CONVOLUTIONS, "fully_connected")
_FAMILIES = {
    "Convolution2D": ("convolution2d", "transpose_convolution2d", "convolution3d"),
    "DepthwiseConvolution2D": ("depthwise_convolution2d",),
    "FullyConnected": ("fully_connected",),
}


def _weighted(s, kind, data_type, scales, channels_first=False, filters=None):
    """The result of a layer with weights, perhaps with some axes squeezed out, and its channel axis.

    With `scales` the weights are about to be scaled. With `channels_first`, NCHW keeps its batch.
    """
    kind = s.unless("the layer takes no bias", kind, "batch_mat_mul")
    layout, stored = layers.layout_for(s, kind), s.pick(DataType.QAsymmS8, DataType.QAsymmU8)

    def weights(shape, axis):
        quantized = s.misses("the weights are quantized") if scales else s.pick(False, False, True)
        make = s.unless("the weights are no constant", s.constant, s.input)
        return make(shape, stored if quantized else data_type, s.pick(None, axis), 0.1)

    def bias(channels):
        make = s.unless("the bias is no constant", s.constant, s.input)
        return make((channels,), s.pick(data_type, data_type, stored))

    x, fixed = s.input(layers.image_shape(s, layout), data_type), {"filters": filters}
    if s.misses("the data is quantized"):
        x, weights, bias = s.input(x.shape, stored), None, None
        fixed |= {"data_type": data_type, "quantization": None}
    if kind in layers.CONVOLUTIONS[::3] + layers.CONVOLUTIONS[1:2] and s.flip():
        fixed["stride"] = s.shuffled([20, *[s.pick(1, 20)] * (len(layout) - 3)])
    if filters and kind in layers.CONVOLUTIONS:
        fixed["groups"] = 1
    y = layers.contraction(s, x, kind, layout, weights, bias, **fixed)
    rank = y.info.rank
    axis = 1 if layout[1] == "C" and kind in layers.CONVOLUTIONS else rank - 1
    ones = [i for i, n in enumerate(y.shape) if n == 1 and i != axis and (i or not channels_first)]
    s.leaves(y.producer.type)
    if kind not in layers.CONVOLUTIONS:
        return (
            (s.net.squeeze(y, ones), rank - len(ones) - 1)
            if ones and s.misses("a product is squeezed")
            else (y, axis)
        )
    if y.shape[axis] == 1 and s.misses("the channels are squeezed out"):
        return s.net.squeeze(y, (s.axis(axis, rank),)), rank - 2
    if not ones or s.pick(False, False, True):
        return y, axis
    if y.shape[axis] > 1 and y.shape[0] > 1 and s.misses("the squeeze names no axes"):
        return s.net.squeeze(y), axis - sum(i < axis for i in ones)
    dropped = s.dice.sample(ones, s.between(1, len(ones)))
    s.leaves(y.producer.type, "Squeeze")
    named = dropped + dropped[: s.between(0, 1)]  # an axis may be named twice
    return s.net.squeeze(y, [s.axis(i, rank) for i in named]), axis - sum(i < axis for i in dropped)


@scene(
    *(f"FuseBatchNormInto{kind}Convolution2DFloat{bits}" for kind in ("", "Depthwise") for bits in (16, 32)),
    "FuseBatchNormIntoFullyConnected",
    exact=False,
)
def normalized(s):
    family, _, bits = s.name.removeprefix("FuseBatchNormInto").partition("Float")
    others = [kinds[0] for name, kinds in _FAMILIES.items() if name != family]
    kind = s.unless("the layer is another pass's", s.pick(*_FAMILIES[family]), *others)
    own = [DataType[f"Float{n}"] for n in ([bits] if bits else (16, 32))]
    rest = [each for each in dict.fromkeys(FLOATS) if each not in own]
    data_type = s.unless("the type is another pass's", s.pick(*own), *rest)
    y, axis = _weighted(s, kind, data_type, scales=True, channels_first=True)
    last = y.info.rank - 1
    if last > 1 and s.misses(
        f"it normalizes another axis than {'the last' if axis == last else 'the second'}"
    ):
        axis = 1 if axis == last else last
    count, epsilon = y.shape[axis], s.pick(0.01, 0.5)
    variance = s.numbers.uniform(0.5, 2, count).astype(data_type.dtype)
    mean, beta, gamma = (s.values(count, data_type) for _ in range(3))
    if s.misses("a variance is negative"):
        variance[-1] = -1
    if s.misses("a mean is infinite"):
        mean[-1] = np.inf
    statistics = [
        s.unless(f"statistic {i} is no constant", s.net.constant, s.given)(values)
        for i, values in enumerate((mean, variance, beta, gamma))
    ]
    if s.flip() and statistics[3].value is not None:
        statistics[3] = s.constant((count,), DataType.QAsymmS8, size=0.3)
    layout = s.pick(*["NCHW", "NCW"] * (axis == 1), *["NHWC", "NWC"] * (axis == last))
    result = s.unless("it changes the type", data_type, DataType.Float64)
    sums = y.producer if y.producer.type != "Squeeze" else y.producer.inputs[0].producer
    norm = s.net.batch_normalization(y, *statistics, epsilon, layout, data_type=result)
    if y.producer is sums:
        s.expect(lambda layer: layer.name == f"{sums.name}+{norm.producer.name}")
    return norm


@scene("FoldArithmeticIntoWeights", exact=False)
def scaled(s):
    function, constant_first = s.pick(
        ("Add", False), ("Sub", False), ("Sub", True), ("Mul", False), ("Div", False)
    )
    data_type, multiplies = s.pick(*FLOATS), function in ("Mul", "Div")
    if multiplies:
        data_type = s.unless("float16 weights would be scaled", s.pick(*FLOATS[::3]), DataType.Float16)
    widens = s.misses("the constant has more channels")
    kind = "convolution2d" if widens else s.pick(*_WEIGHTED)
    y, axis = _weighted(s, kind, data_type, multiplies or constant_first, filters=1 if widens else None)
    rank = y.info.rank

    def along(axis, extent):
        return (*[1] * s.between(0, axis), extent, *[1] * (rank - 1 - axis))

    shape = s.pick(*[along(axis, y.shape[axis])] * 3, (1,) * s.between(0, rank))
    shape = s.unless("the constant adds an axis", along(axis, 3) if widens else shape, (1,) * (rank + 1))
    if others := [i for i, n in enumerate(y.shape) if n > 1 and i != axis]:
        other = s.pick(*others)
        shape = s.unless("the constant goes along another axis", shape, along(other, y.shape[other]), y.shape)
    values = np.asarray(s.numbers.uniform(0.5, 2, shape) * s.numbers.choice((-1, 1), shape), data_type.dtype)
    if values.size > 1 and function != "Div":
        values.flat[0] = s.pick(0, values.flat[0])
    if s.misses(f"{function} gives no finite result"):
        values.flat[-1] = 0 if function == "Div" else np.inf
    constant = s.unless("the operand is no constant", s.net.constant, s.given)(values)
    if constant_first or (function == "Div" and s.misses("it divides by the result")):
        return s.binary(function, constant, y)
    sums = y.producer
    if multiplies and sums.type != "Squeeze":  # a layer without a bias needs none afterwards
        s.expect(lambda layer: len(layer.inputs) == len(sums.inputs))
    return s.binary(
        s.only("the function is another", function, layers.BINARIES, "Add", "Sub", "Mul", "Div"), y, constant
    )


@scene("BatchMatMulAsFullyConnected", exact=False)
def constant_product(s):
    data_type, depth = s.pick(*NUMBERS), s.between(2, 4)
    x = s.input((*s.pick((), (depth,), (2, depth), (2, 3, depth)), depth), data_type)
    rank, columns, transpose_y = x.info.rank, s.pick(depth, 5), s.flip()
    batch = (1,) * s.between(0, max(rank - 2, 0))
    batch = s.unless(
        "the constant is a batch",
        batch,
        (1,) * max(rank - 1, 1),
        *[(2,)] * (rank == 3),
        *[(2, 1)] * (rank == 4),
    )
    shape = (*batch, columns, depth) if transpose_y else (*batch, depth, columns)
    if s.misses("the constant is a vector"):
        shape, transpose_y = (depth,), False
    axis = s.unless_per_axis("a batch has several scales", data_type, -1) if batch else s.pick(None, 0, -1)
    stored = s.pick(data_type, DataType.QAsymmS8) if data_type.is_float and not batch else data_type
    matrix = s.unless("the matrix is no constant", s.constant, s.input)(shape, stored, axis, 0.1)
    transpose_x = rank > 1 and x.shape[-2] == depth and s.misses("the data is transposed")
    s.leaves("FullyConnected")
    return s.net.batch_mat_mul(x, matrix, transpose_x, transpose_y, **s.scales(data_type))


@scene("FoldArithmeticIntoWeights", exact=False, ignores=None)
def float_block(s):
    """Several folds into one layer, each of which starts from what the one before has left."""
    layout = layers.layout_for(s, kind := s.pick(*layers.CONVOLUTIONS))
    x = s.net.pad(s.input(layers.image_shape(s, layout)), ((1, 2),), axes=(layout.index("W"),))
    y = layers.contraction(s, x, kind, layout)
    shape = [n if letter == "C" else 1 for letter, n in zip(layout, y.shape, strict=True)]
    for function in s.shuffled(("Mul", "Add", "Sub")):
        y = s.binary(function, *s.shuffled([y, s.constant(shape)]))
        s.root = s.root or y.producer
    mean, beta, gamma = (s.constant((max(shape),)) for _ in range(3))
    y = s.net.batch_normalization(y, mean, s.net.activation(mean, "Square"), beta, gamma, 0.5, layout)
    return s.net.activation(y, "ReLu")
