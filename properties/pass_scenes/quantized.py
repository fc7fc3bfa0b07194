"""Floats between Dequantize and Quantize layers."""

import math

import numpy as np

from armjit.layers.activation import ACTIVATIONS
from armjit.tensors import DataType, Quantization, inverse
from properties.pass_scenes import layers
from properties.pass_scenes.stage import BYTES, QUANTIZED, scene

_CLAMPS = ("ReLu", "BoundedReLu")
_BINARY = ("Add", "Sub", "Mul", "Maximum", "Minimum")


def _dequantize(s, stored, what="the data"):
    if s.misses(f"{what} was float16"):
        stored = s.input(stored.shape, DataType.Float16)
    if s.misses(f"{what} comes from a Cast"):
        return s.net.cast(stored, data_type=np.float32)
    return s.bypass(s.net.dequantize(stored))


def _quantize(s, x, data_type):
    axes = [i for i, n in enumerate(x.shape or ()) if n and n > 1]
    axis = s.unless("the result has several scales", None, *axes[:1])
    return s.net.quantize(x, **s.scales(data_type, x.shape, axis))


def _blind_pool(s, make):
    """As near misses, max pools with a window that may see nothing but padding. Else None."""
    size, pairs = (2, 2), ((0, 0), (2, 0))
    build = s.unless(
        "a window may see nothing but padding",
        None,
        lambda: s.net.pooling2d(make((1, 4, 4, 2)), "Max", size, padding=pairs),
        lambda: s.net.pooling2d(make((1, 4, 4, 2)), "Max", size, (1, 1), ((0, 2), (0, 0))),
        lambda: s.net.pooling2d(make((1, 1, 4, 2)), "Max", size, padding=((1, 1), (0, 0)), dilation=(2, 1)),
        lambda: s.net.pooling2d(make((1, 4, 4, 2)), "Max", size, padding=layers.late(s, pairs)),
    )
    if s.misses("the image is empty"):
        s.knows_it_is_empty = True
        return s.net.pooling2d(make((1, 0, 4, 2)), "Max", size, padding=((1, 1), (0, 0)))
    return build and build()


def _mixing(s, make):
    """As near misses, layers whose results are not among their input's elements. Else None."""
    build = s.unless(
        "the layer mixes elements",
        None,
        lambda: s.net.pooling2d(make((1, 4, 4, 2)), "Average"),
        lambda: s.net.pooling2d(make((1, 4, 4, 2)), "L2"),
        lambda: s.net.resize(make((1, 4, 4, 2)), (5, 7), "Bilinear"),
        lambda: s.net.softmax(make((3, 4))),
    )
    return (
        build()
        if build
        else _blind_pool(s, make) or layers.passed_on(s, lambda: make((3, 4)), "the layer passes data on")
    )


def _padded(s, x, value):
    if s.flip():
        return s.net.space_to_batch_nd(x, (2, 1), ((x.shape[1], 0), (1, 0)))
    mode = s.pick("Constant", "Constant", "Reflect")
    pairs = s.pick(((1, 1),), layers.late(s, ((1, 1),)))
    if mode == "Constant" and s.misses("the padding's value is computed"):
        return s.net.pad(x, ((1, 1),), axes=(1,), value=layers.late(s, 0.123))
    return s.net.pad(x, value=value() if mode == "Constant" else 0.123, mode=mode, axes=(1,), padding=pairs)


@scene("MoveDequantizeDown", ignores=None)
def dequantized_movement(s):
    like = s.input((), s.pick(*QUANTIZED))
    quantization = like.info.quantization

    def make(shape):
        if s.misses("computed data has several scales"):
            return s.net.dequantize(s.input(shape, like.info.data_type, -1))
        if s.misses("it is dequantized to float16"):
            return s.net.dequantize(s.input_like(like, shape), data_type=np.float16)
        return _dequantize(s, s.input_like(like, shape))

    def joined():
        parts = [make((2, 3)) for _ in range(s.between(1, 3))]
        if s.misses("a part is not dequantized"):
            parts.append(s.input((2, 3)))
        if s.misses("a part has another quantization"):
            parts.append(s.net.dequantize(s.input((2, 3), like.info.data_type)))
        return s.pick(s.net.concat, s.net.stack)(parts, axis=s.pick(-1, 0, layers.late(s, 1)))

    def value():
        stored = float(np.float32(quantization.scale) * s.between(-9, 9))
        return s.unless("the padding has no stored form", stored, stored + quantization.scale / 3, -1e4, 1e4)

    s.expect(lambda layer: layer.type == "Dequantize")
    return (
        _mixing(s, make)
        or s.pick(
            *[lambda: layers.rearranged(s, make), lambda: layers.selected(s, make)] * 2,
            lambda: _padded(s, make(s.shape(4)), value),
            joined,
        )()
    )


@scene("MoveDequantizeDown", ignores=None)
def moved_weights(s):
    shape, axis = s.pick(s.shape(4), (2, 2, 2, 2)), s.between(0, 3)
    make = s.unless("they are no constant", s.constant, s.input)
    y = s.bypass(s.net.dequantize(make(shape, s.pick(*BYTES), axis)))
    s.leaves("Dequantize")
    if s.misses("it is neither transposed nor reshaped"):
        return s.net.reverse_v2(y, (axis,))
    if s.flip():
        return layers.reorder(s, y, layers.order(s, 4))
    before, after = shape[:axis], shape[axis + 1 :]
    before, after = (s.pick(part, part[::-1], (math.prod(part),), (1, *part)) for part in (before, after))
    target = s.unless("the reshape breaks up the axis", (*before, shape[axis], *after), (-1,))
    if axis and shape[0] != shape[axis] and s.misses("an axis of that extent lies elsewhere"):
        target = (shape[axis], -1)
    return s.net.reshape(y, target)


@scene("GatherBeforeDequantize")
def embedding(s):
    shape, data_type = s.pick(s.shape(4), (3, 3, 3)), s.pick(*QUANTIZED, DataType.Float16)
    axis, shared, result = s.between(0, len(shape) - 1), 0, DataType.Float32
    if data_type.is_float:
        along, shared, result = None, s.between(0, axis), s.pick(result, DataType.Float64)
        s.leaves("Gather", "Dequantize")
    else:
        along = s.unless("the table has one scale", s.between(axis, len(shape) - 1), None)
        if axis:
            along = s.unless("the scales lie before the gathered axis", along, axis - 1)
            shared = s.unless("it has batch axes", 0, 1)
        result = s.unless("it is dequantized to float16", result, DataType.Float16)
    table = s.unless("the table is no constant", s.constant, s.input)(shape, data_type, along)
    if data_type.is_quantized and s.misses("the table has 32 bits"):
        quantization = s.quantization(DataType.Signed32, shape, along)
        table = s.net.constant(s.values(shape, DataType.Signed32) + 2**25, quantization)
    if data_type.is_quantized and s.misses("the table's one scale names an axis"):
        table = s.net.constant(table.value, Quantization(0.1, 0, axis))
    widened = s.bypass(
        s.unless("it is widened by a Cast", s.net.dequantize, s.net.cast)(table, data_type=result)
    )
    indices = layers.indices(s, (*shape[:shared], *s.shape(s.between(0, 2))), shape[axis])
    return s.net.gather(widened, indices, s.axis(axis, len(shape)), shared)


@scene("MoveReinterpretDown", ignores=None)
def reinterpreted_movement(s):
    data_type = s.pick(*BYTES)
    own, other = (np.int8, np.uint8) if data_type is DataType.QAsymmS8 else (np.uint8, np.int8)

    def make(shape):
        source = s.unless("the integers were plain before", data_type, DataType.of(own))
        x = s.input(shape, source, s.unless_per_axis("the data has several scales", source, -1))
        keywords = s.unless(
            "they are not read as the same plain integers",
            {"data_type": own},
            {"data_type": other},
            s.scales(data_type),
        )
        return s.bypass(s.unless("they come from a Cast", s.net.reinterpret, s.net.cast)(x, **keywords))

    other_layer = s.unless(
        "the layer adds other integers",
        None,
        lambda: s.net.pad(make((2, 3)), ((0, 1), (1, 0))),
        lambda: s.net.pad(make((2, 3)), padding=layers.late(s, ((0, 1), (1, 0)))),
        lambda: s.net.space_to_batch_nd(make((1, 3, 2, 2)), (2, 2), ((0, 1), (0, 0))),
        lambda: s.net.concat([make((2, 3)), make((2, 3))]),
    )
    s.expect(lambda layer: layer.type == "Reinterpret")
    return other_layer() if other_layer else s.pick(layers.rearranged, layers.selected)(s, make)


@scene("MoveQuantizeUp", ignores=None)
def quantized_movement(s):
    data_type, s.watchable = s.pick(*QUANTIZED), True

    def make(shape):
        """Floats that a Dequantize gives, or a layer that reads one, perhaps some layers further up."""
        if s.misses("no Dequantize lies above"):
            return s.net.softmax(s.net.softmax(s.net.dequantize(s.input(shape, data_type))))
        y = s.net.dequantize(s.input(shape, s.pick(*BYTES)))
        y = s.pick(y, s.net.elementwise_unary(y, "Sin"))
        for _ in range(s.unless("the Dequantize is too far up", s.between(0, 3), 40)):
            y = s.net.activation(y, "BoundedReLu", 4.0, -4.0) if s.flip() else s.net.reshape(y, shape)
        return s.net.cast(y, data_type=np.float16) if s.misses("the floats are float16") else y

    def clamped():
        function = s.only("the activation does more than clamp", s.pick(*_CLAMPS), ACTIVATIONS, *_CLAMPS)
        return layers.activation(s, make(s.shape()), function)

    def joined():
        parts = [make((2, 3)), *(s.input((2, 3)) for _ in range(s.between(0, 2)))]
        return s.pick(s.net.concat, s.net.stack)(s.shuffled(parts), s.between(-1, 1))

    if s.misses("the layer drops or repeats elements"):
        parts = layers.selected(s, make)
    else:
        parts = (
            _mixing(s, make)
            or s.pick(
                *[lambda: layers.rearranged(s, make)] * 4,
                lambda: _padded(s, make(s.shape(4)), lambda: s.pick(0.0, 0.123, -1e4)),
                lambda: s.net.splitter(make((6, 2)), 3),
                clamped,
                joined,
            )()
        )
    first, *others = s.shuffled(parts) if isinstance(parts, list) else [parts]
    y = _quantize(s, first, data_type)
    alike = {"data_type": data_type, "quantization": y.info.quantization}
    readers = [
        s.pick(part, s.net.quantize(part, **alike)) for part in others if not y.info.quantization.per_axis
    ]
    if others and s.misses("another part gets another quantization"):
        readers.append(s.net.quantize(others[-1], **s.scales(data_type)))
    if others and s.misses("another part is read as floats"):
        readers.append(s.net.cast(others[-1], **alike))
    s.expect(lambda layer: layer.type == first.producer.type)
    return [y, *readers]


@scene("FoldDequantizeQuantize")
def requantized(s):
    shape = s.shape(2)
    x = s.input(shape, s.pick(*QUANTIZED), s.pick(None, None, 0))
    same = {"data_type": x.info.data_type, "quantization": x.info.quantization}
    keywords = s.pick(same, s.rescaled(x), s.scales(s.pick(*QUANTIZED), shape, s.pick(None, 0, 1)))
    s.leaves(*["Quantize"] * (keywords != same))
    if s.misses("it is dequantized to float16"):
        return s.net.quantize(s.net.dequantize(x, data_type=np.float16), **keywords)
    return s.net.quantize(_dequantize(s, x), **keywords)


@scene("FoldQuantizedLayer", ignores=None)
def dequantized_layer(s):
    layout, s.watchable = s.pick("NHWC", "NCHW"), True

    def make(shape, what="the data"):
        data_type = s.unless(f"{what} has 16 bits", s.pick(*BYTES), DataType.QSymmS16)
        return _dequantize(
            s, s.input(shape, data_type, s.unless(f"{what} has several scales", None, -1)), what
        )

    def image():
        return make(layers.image_shape(s, layout, 3))

    def other():
        return s.constant((3,)) if s.misses("an operand is not dequantized") else make((3,), "an operand")

    def binary():
        function = s.only("the function has no quantized form", s.pick(*_BINARY), layers.BINARIES, *_BINARY)
        return s.binary(function, make((4, 3)), other())

    def reduction():
        function = s.unless("it is a product", s.pick("Sum", "Mean", "Max", "Min"), "Prod")
        axes = s.pick(None, (1,), (-1, 1), layers.late(s, (2,)))
        return s.net.reduce(image(), axes=axes, keep_dims=s.flip(), function=function, zero_if_empty=s.flip())

    y = (
        _blind_pool(s, make)
        or s.pick(
            *[binary, reduction] * 2,
            lambda: s.net.prelu(make((4, 3)), other()),
            lambda: layers.activation(s, image()),
            lambda: s.net.elementwise_unary(image(), s.pick("Neg", "Exp", "Sin", "Rsqrt")),
            lambda: layers.pool(s, image(), layout),
            lambda: layers.pool(s, image(), layout, function="Average", padding=((3, 0), (0, 3))),
            lambda: s.net.softmax(image(), s.between(-1, 2), s.pick(1.0, 0.5)),
            lambda: layers.resize(s, image(), layout, (5, 8)),
        )()
    )
    if s.misses("the layer has no quantized form"):
        y = s.net.layer_normalization(image())
    if extreme := s.unless("it is the extreme of nothing", None, "Max", "Min"):
        y, s.knows_it_is_empty = s.net.reduce(make((2, 0)), (1,), function=extreme), True
    s.leaves(y.producer.type)
    return _quantize(s, y, s.unless("the result has 16 bits", s.pick(*BYTES), DataType.QSymmS16))


@scene("FoldQuantizedLayer", ignores=None)
def pool_over_padding(s):
    """A window of nothing but padding gives the lowest value, which only equal quantizations agree on."""
    x, s.watchable = s.input((1, 4, 5, 2), s.pick(*BYTES)), True
    y = s.net.pooling2d(s.bypass(s.net.dequantize(x)), "Max", (2, 2), padding=((2, 0), (0, s.between(0, 3))))
    same = {"data_type": x.info.data_type, "quantization": x.info.quantization}
    return s.net.quantize(y, **same | s.unless_rescaled("the quantization changes", x))


def _contraction(s, data_type, bias):
    """`bias(channels, step)` makes the bias, where `step` has the scale of each channel's sums."""
    kind = s.pick(*layers.CONTRACTIONS)
    layout = layers.layout_for(s, kind)
    shape = layers.image_shape(s, layout, s.pick(2, 4))
    x = s.input(shape, data_type, s.unless("the data has several scales", None, layout.index("C")))
    if s.misses("the data has 32 bits"):
        x = s.given(s.values(shape, DataType.Signed32), None, Quantization(1e-3))
    steps = []

    def weights(shape, axis):
        if s.misses("the weights are floats"):
            steps.append(1e-4)
            return s.constant(shape, size=0.1)
        others = [i for i, n in enumerate(shape) if n > 1 and i != axis]
        along = s.unless("the weights' scales go along another axis", s.pick(None, axis), *others[:1])
        stored = s.unless("the weights have 16 bits", s.pick(*BYTES), DataType.QSymmS16)
        stored = s.pick(s.constant, s.constant, s.input)(shape, stored, along, 0.1)
        scales = stored.info.quantization.scales if along == axis else stored.info.quantization.scales[0]
        steps.append(np.float32(x.info.quantization.scales[0]) * np.float32(scales))
        return s.bypass(s.net.dequantize(stored))

    def make_bias(channels):
        return bias(channels, np.broadcast_to(steps[0], channels))

    return layers.contraction(s, _dequantize(s, x), kind, layout, weights, make_bias)


def _whole_steps(s, channels, step):
    """A bias that the sums' scale holds exactly: floats, or integers with a multiple of that scale."""
    counts = s.numbers.integers(-3000, 3000, channels).astype(np.int32)
    if s.flip():
        return s.net.constant((counts * step).astype(np.float32))
    stored = s.net.constant(counts, Quantization(step * s.pick(1, 2), s.pick(0, 7), 0))
    return s.pick(stored, s.bypass(s.net.dequantize(stored)))


@scene("FoldQuantizedContraction")
def quantized_contraction(s):
    data_type, s.watchable = s.pick(*QUANTIZED), True
    alike = BYTES if data_type in BYTES else [data_type]
    result = s.unless(
        f"the result is not as wide as {data_type}",
        s.pick(*alike),
        *(each for each in QUANTIZED[1:] if each not in alike),
    )
    scales = []

    def bias(channels, step):
        last = np.arange(channels) == channels - 1
        if s.misses("the bias is finer than the sums"):
            scales.append(step[-1] * 40)
            return s.net.constant(np.float32(step * last / 2))
        # Half a step of the sums is just under 1% of this step of the result, so any bias can be rounded.
        scales.append(step.max() * 52)
        if s.misses("the bias is too large"):
            return s.net.constant(np.float32(step * last * s.pick(-3e9, 3e9)))
        if s.misses("the bias is no constant"):
            return s.input((channels,))
        return s.constant((channels,), size=0.3) if s.flip() else _whole_steps(s, channels, step)

    y = _contraction(s, data_type, bias)
    s.leaves(y.producer.type)
    if not scales:
        return _quantize(s, y, result)
    quantization = Quantization(scales[0], s.quantization(result).zero_point)
    return s.net.quantize(y, data_type=result, quantization=quantization)


@scene("ContractAsIntegers", exact=False)
def float_contraction(s):
    added = []

    def bias(channels, step):
        if s.flip():
            return _whole_steps(s, channels, step)
        added.extend(["Reshape", "ElementwiseBinary"])
        halves = np.float32(step * (s.numbers.integers(-3000, 3000, channels) + 0.5))
        way = s.pick("computed", "fine", "large", "quantized")
        if way == "quantized":
            added.append("Dequantize")
            return s.net.constant(np.arange(channels, dtype=np.int8) * 2 + 1, Quantization(step / 2, 0, 0))
        return (
            s.given(halves)
            if way == "computed"
            else s.net.constant(halves if way == "fine" else np.float32(step * 3e9))
        )

    y = _contraction(s, s.pick(*QUANTIZED), bias)
    s.leaves(y.producer.type, *added)
    return y


@scene("MoveQuantizeUp", ignores=None)
def quantized_block(s):
    """A block as ONNX's quantizers write it, which takes most of these passes in turn."""
    layout = layers.layout_for(s, kind := s.pick(*layers.CONTRACTIONS))
    x = s.net.dequantize(s.input(layers.image_shape(s, layout), s.pick(*BYTES)))

    def weights(shape, axis):
        axes = layers.order(s, len(shape))
        stored = s.constant([shape[i] for i in axes], s.pick(*BYTES), s.pick(None, axes.index(axis)), 0.1)
        return layers.reorder(s, s.net.dequantize(stored), inverse(axes))

    y = layers.contraction(s, x, kind, layout, weights)
    y = layers.activation(s, y, s.pick(*_CLAMPS))
    y = layers.reshape(s, layers.reorder(s, y, layers.order(s, y.info.rank)))
    s.watchable = True
    return s.net.quantize(y, **s.scales(s.pick(*BYTES)))
