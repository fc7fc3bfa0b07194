"""Layers that are unread, repeated, or change nothing."""

import numpy as np

from armjit.layers.activation import ACTIVATIONS
from armjit.tensors import DataType
from properties.pass_scenes import layers
from properties.pass_scenes.stage import FLOATS, NUMBERS, QUANTIZED, scene


@scene("RemoveDeadLayers", ignores=None)
def unread(s):
    x = s.input((4, 3))
    state = s.net.variable("state", np.zeros((2, 3), np.float32))
    s.input((2,))
    parts = s.net.splitter(layers.activation(s, x), 2, 0)
    s.root, part = parts[0].producer, s.pick(*parts)
    for _ in range(s.between(0, 2)):
        part = layers.activation(s, part)
    if s.misses("a variable depends on it"):
        s.net.assign(state, part)
    s.leaves("Softmax")
    return [s.net.softmax(x), *s.unless("an output depends on one of its parts", [], [part])]


def _twin_layer(s, kind, x, variant, **keywords):
    if kind in ("Permute", "Transpose"):
        return layers.reorder(s, x, ((1, 2, 0), (2, 0, 1))[variant], kind, **keywords)
    if kind == "Reshape":
        return s.net.reshape(x, ((-1, 3), (3, -1))[variant], **keywords)
    if kind == "ExpandDims":
        return s.net.expand_dims(x, (variant,), **keywords)
    if kind == "Splitter":
        return s.net.splitter(x, 3, variant, **keywords)[1]
    if kind == "Debug":
        return s.net.debug(x)
    return s.net.activation(x, "BoundedReLu", 1.0 + variant, **keywords)


_SQUASHED = {
    "SquashEqualPermuteSiblings": ("Permute",),
    "SquashEqualTransposeSiblings": ("Transpose",),
    "SquashEqualReshapeSiblings": ("Reshape", "ExpandDims"),
    "RemoveCommonSubexpressions": ("Activation", "Splitter"),
}


@scene(*_SQUASHED, ignores=None)
def twins(s):
    others = [kinds[0] for name, kinds in _SQUASHED.items() if name != s.name]
    kind = s.unless("they are not this pass's to merge", s.pick(*_SQUASHED[s.name]), *others, "Debug")
    x = s.input((3, 3, 3), s.pick(*NUMBERS))
    first = _twin_layer(s, kind, x, 0)
    source = s.unless("they read different tensors", x, s.input_like(x))
    keywords = s.unless_rescaled("their quantizations differ", x)
    keywords["backend"] = s.unless("their hints differ", None, "Plain")
    s.leaves(kind)
    return [_twin_layer(s, kind, source, s.unless("their parameters differ", 0, 1), **keywords), first]


@scene("RemoveCommonSubexpressions", ignores=None)
def twin_operands(s):
    a, b = s.input((2, 3)), s.input((2, 3))
    first = s.net.subtraction(a, b)
    s.leaves("Subtraction")
    return [s.net.subtraction(*s.unless("the operands differ", (a, b), (b, a), (a, a))), first]


@scene("RemoveCommonSubexpressions", ignores=None)
def twin_sources(s):
    first = s.constant((s.unless("they are too large to compare", s.pick(1, 16), 17),), s.pick(*NUMBERS))
    values = first.value.copy()
    if s.misses("their last elements differ"):
        values[-1] = values[-1] == 0
    if s.misses("they are inputs"):
        return [s.given(values), s.given(values + 1)][::-1]
    if s.misses("they are variables"):
        return [s.net.variable("a", values), s.net.variable("b", values + 1)][::-1]
    return [s.net.constant(values, first.info.quantization), first]


@scene("RemoveIdentityConversions")
def needless_conversion(s):
    x = s.input(s.shape(), s.pick(*NUMBERS))
    info, kinds = x.info, ["cast", "reinterpret"]
    kinds += ["quantize"] * bool(info.quantization) + ["dequantize"] * info.data_type.is_float
    keywords = {"data_type": info.data_type, "quantization": info.quantization}
    keywords |= s.unless_rescaled("it changes the quantization", x)
    kind = s.pick(*kinds)
    if kind == "reinterpret" and info.quantization and s.misses("it changes only the type"):
        x = s.given(s.values((9,), DataType.QAsymmS8), None, info.quantization)
        keywords["data_type"] = DataType.QAsymmU8
    if info.data_type is DataType.Float32 and s.misses("it changes the type"):
        keywords["data_type"] = DataType.Signed32 if kind == "reinterpret" else DataType.Float16
    s.leaves()
    return getattr(s.net, kind)(x, **keywords)


@scene("MergeReinterprets")
def reinterpreted_twice(s):
    y = s.input(s.shape(), DataType.QAsymmS8)
    for build in (s.unless("the first is a Cast", s.net.reinterpret, s.net.cast), s.net.reinterpret):
        data_type = s.pick(DataType.Signed8, DataType.Unsigned8, DataType.QAsymmS8, DataType.QAsymmU8)
        y = s.bypass(build(y, **{"data_type": data_type} | s.scales(data_type)))
    s.leaves("Reinterpret")
    return y


def _whole_strided_slice(s, x, **keywords):
    parameters = {"begin": (0, s.pick(0, -9)), "end": (9, x.shape[1]), "stride": s.pick(None, (1, 1))}
    parameters |= s.pick(
        {},
        {"axes": (2, 1)},
        {"begin": (1, 0), "begin_mask": 1},
        {"end": (9, 1), "end_mask": 2},
        {"end": (0, 9), "ellipsis_mask": 1},
    )
    backwards = {"begin": (0, 0), "end": (0, 0), "stride": (1, -1), "begin_mask": 3, "end_mask": 3}
    choice = {"begin": (0, 1), "end": (0, 0), "new_axis_mask": 1, "shrink_axis_mask": 2}
    parameters = s.unless("the strided slice moves elements", parameters, backwards, choice)
    return s.net.strided_slice(x, **parameters, **keywords)


def _no_padding(s, x, **keywords):
    s.needs_shapes, axes = False, s.pick(None, (2, 0))
    pairs = [(0, 0)] * (len(axes or x.shape) - 1) + [s.unless("it pads", (0, 0), (1, -1), (-1, 1), (0, 1))]
    return s.net.pad(x, s.shuffled(pairs), s.pick(0, 1), s.pick("Constant", "Edge"), axes, **keywords)


def _same_size(s, x, **keywords):
    x = s.input_like(x, (2, *x.shape))
    if s.misses("the resize keeps the shape but samples other places"):
        return s.net.resize(x, scales=(1.15, 1.0))
    layout, method = s.pick("NHWC", "NCHW"), "Bilinear" if x.info.data_type.is_float else "NearestNeighbor"
    sizes = x.shape[1:3] if layout == "NHWC" else x.shape[2:]
    return layers.resize(s, x, layout, sizes, method=method, **keywords)


@scene("RemoveIdentityMovement")
def needless_movement(s):
    x = s.input(shape := s.shape(3), s.pick(*NUMBERS))
    keywords, axis = s.unless_rescaled("it changes the quantization", x), s.between(0, 2)
    nothing = s.input_like(x, (*shape[:axis], 0, *shape[axis + 1 :]))
    s.needs_shapes = True
    s.leaves()
    y = s.pick(
        lambda: s.net.reshape(x, s.unless("it reshapes", shape, shape[::-1]), s.flip(), **keywords),
        lambda: s.net.squeeze(x, s.pick(None, ()), **keywords),
        lambda: s.net.broadcast_to(x, s.unless("it broadcasts", shape[axis:], (1, *shape)), **keywords),
        lambda: s.net.tile(x, s.unless("it tiles", (1, 1, 1), (2, 1, 1)), **keywords),
        lambda: s.net.slice(
            x, s.unless("it slices", (0, 0, 0), (1, 0, 0)), (-1, s.pick(-1, shape[1]), -1), **keywords
        ),
        lambda: s.net.concat(s.unless("it joins two", [x], [x, nothing], [x, x]), axis, **keywords),
        lambda: s.net.splitter(x, 1, axis, s.pick(None, (-1,)), **keywords),
        lambda: _whole_strided_slice(s, x, **keywords),
        lambda: _no_padding(s, x, **keywords),
        lambda: _same_size(s, x, **keywords),
    )()
    return s.unless(
        "another layer keeps the shape",
        lambda: y,
        lambda: s.net.splitter(x, 2, axis, (-1, 0)),
        lambda: s.net.reverse_v2(x, (axis,)),
        lambda: s.net.transpose(s.input_like(x, (3, 3))),
        lambda: s.net.channel_shuffle(s.input_like(x, (6,)), 2),
        lambda: s.net.gather(x, np.int32(range(shape[axis]))[::-1], axis),
    )()


@scene("RemoveIdentityArithmetic")
def needless_arithmetic(s):
    shape = s.unless("the data has no axes, and the number has", s.shape(), ())
    x = s.wild_input(
        shape, s.unless("it is not of floats", s.pick(*FLOATS), *QUANTIZED[:1], DataType.Signed32)
    )
    keywords = s.rescaled(x)
    s.leaves()
    if s.pick(False, False, True) and shape:
        a, b = s.unless(
            "it scales or shifts", s.pick((1, 0), (None, None)), (1, 0.5), (1, -1), (2, 0), (0, 1)
        )
        return s.net.activation(x, s.only("it is not linear", "Linear", ACTIVATIONS), a, b, **keywords)
    function, neutral = s.pick(("Add", 0), ("Sub", 0), ("Mul", 1), ("Div", 1))
    neutral = s.unless(f"{function} has another number", neutral, 1 - neutral, -1, 2, neutral + 1e-3)
    extents = s.unless("the number adds axes or elements", None, (1,) * (len(shape) + 1), shape[-1:])
    number = s.number(neutral, x, extents if shape else (1,))
    if s.misses("the constant is empty"):
        x, number = s.input_like(x, (2, 1)), s.number(neutral, x, (0,))
    if s.misses("the number is an input"):
        number = s.given(number.value)
    if function in ("Sub", "Div") and s.misses(f"the number comes first in {function}"):
        return s.binary(function, number, x)
    alike = ("Mul", "Div") if neutral else ("Add", "Sub")
    if (
        other := s.only(f"{neutral} goes with another function", function, layers.BINARIES, *alike)
    ) != function:
        return s.net.elementwise_binary(x, number, other)
    return s.binary(function, x, number, **keywords)
