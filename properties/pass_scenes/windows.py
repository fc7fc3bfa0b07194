"""Padding and dilation that a sliding window can do by itself."""

import math

import numpy as np

from armjit.layers.activation import ACTIVATIONS
from armjit.layers.slicing import PAD_MODES
from armjit.layers.window import join_layout
from armjit.tensors import DataType
from properties.pass_scenes import layers
from properties.pass_scenes.stage import NUMBERS, REALS, scene


def _padded(s, x, layout, spatial, value):
    """`x` with `value` around its image."""
    spatial, none = list(spatial), (0, 0)
    if s.misses("the padding crops"):
        spatial[s.between(0, len(spatial) - 1)] = s.pick((-1, 1), (1, -1))
    batch = s.unless("the batch is padded", none, (1, 0), (0, 1))
    pairs = join_layout(batch, spatial, s.unless("the channels are padded", none, (1, 0), (0, 1)), layout)
    axes = s.pick(None, s.shuffled([i for i, pair in enumerate(pairs) if any(pair) or s.flip()]))
    if axes is not None:
        pairs, axes = [pairs[i] for i in axes], [s.axis(i, len(layout)) for i in axes]
    mode = s.only("it pads with the image's own values", "Constant", PAD_MODES)
    return s.net.pad(x, pairs, value, mode, axes, **s.unless_rescaled("the padding rescales", x))


def _zero(s, x):
    """A value that is stored as zero is."""
    nearly = [x.info.quantization.scale * 0.4] if x.info.quantization else []
    return s.unless("it does not pad with zero", s.pick(0, 0.0, *nearly), 1, -1)


@scene("FoldPadIntoConvolution2d", "FoldPadIntoDepthwiseConvolution2d", exact=False)
def padded_convolution(s):
    plain, depthwise = s.pick("convolution2d", "convolution3d"), "depthwise_convolution2d"
    own, other = (depthwise, plain) if "Depthwise" in s.name else (plain, depthwise)
    kind = s.unless("the layer is not this pass's", own, other, "transpose_convolution2d")
    layout = layers.layout_for(s, kind)
    x = s.input(layers.image_shape(s, layout), s.pick(*NUMBERS))
    spatial = [(s.between(0, 2), s.between(0, 2)) for _ in layout[2:]]

    def computed(shape, axis):
        s.needs_shapes = True
        return s.input(shape, x.info.data_type, size=0.1)

    padded = _padded(s, x, layout, spatial, _zero(s, x))
    y = layers.contraction(s, padded, kind, layout, s.pick(None, None, computed))
    s.leaves(y.producer.type)
    return y


def _never_largest(s, x):
    """The tensor to pad, and a value that is no larger than any of its elements."""
    info = x.info
    if s.flip():
        function = s.only("the activation is no ReLu", "ReLu", ACTIVATIONS)
        y = s.net.activation(x, function, None, -3.0)
        return y, s.unless("the value lies above a ReLu's zero", 0, 1)
    if info.quantization:
        lowest = float(info.quantization.dequantize(np.array(np.iinfo(info.dtype).min)))
        usual, nearly = s.pick(-math.inf, lowest), lowest + info.quantization.scale
    elif info.data_type.is_float:
        usual, nearly = -math.inf, -0.5
    else:
        usual, nearly = np.iinfo(info.dtype).min, -1000
    return x, s.unless(f"the value could be the maximum of {info.dtype.kind}", usual, 0, nearly)


@scene("FoldPadIntoPooling2d", exact=False, ignores="Activation.a Activation.b")
def padded_pool(s):
    layout, function = layers.layout_for(s, s.pick("2d", "2d", "3d")), s.pick("Max", "Max", "Average", "L2")
    tiny = s.pick(False, False, False, True)
    shape = layers.image_shape(s, layout, sizes=[s.between(1, 2) for _ in layout[2:]] if tiny else None)
    x = s.wild_input(shape, s.pick(*NUMBERS, DataType.Signed32) if function == "Max" else s.pick(*REALS))
    x, value = _never_largest(s, x) if function == "Max" else (x, _zero(s, x))
    size = [s.between(2, 3) for _ in layout[2:]]
    # The pad and the pool share the padding that a window of this size can take.
    own = s.pick("Valid", "Same", "SameLower", [(s.between(0, 1), s.between(0, 1)) for _ in size])
    uncounted = function != "Max" and s.misses("its own padding, on one side alone, does not count")
    own = s.shuffled([s.pick((0, 1), (1, 0)), *[(0, 0)] * (len(size) - 1)]) if uncounted else own
    size = [n + 1 for n in size] if own in ("Same", "SameLower") else size
    most = [(0, 0) if own == "Valid" else (n // 2, n // 2) for n in size] if isinstance(own, str) else own
    spatial = [[s.between(0, n - 1 - taken) for taken in pair] for n, pair in zip(size, most, strict=True)]
    axis, side = s.between(0, len(size) - 1), s.between(0, 1)
    if own not in ("Same", "SameLower") and s.misses("a window sees nothing but padding"):
        spatial[axis][side] = size[axis] - most[axis][side]
    pads = own != "Valid" and any(map(any, most))
    counts = s.flip() if function == "Max" or not pads else not s.misses("its own padding does not count")
    fixed = {"function": function, "size": size, "padding": own, "count_padding": counts and not uncounted}
    fixed["ceiling"] = s.misses("a last window may overhang")
    if tiny:  # its one window may reach beyond the padding
        fixed |= {"overhang": True, "stride": size}
    if s.misses("the window is dilated"):
        fixed["dilation"] = [1 + (i == axis) for i in range(len(size))]
    if pads and not counts and function != "Max":
        fixed["stride"] = (1,) * len(size)  # with a wider stride, "Same" may need no padding
    if function == "Max" and value == 0 and s.misses("the image is empty"):
        s.knows_it_is_empty = True
        x = s.net.activation(s.input_like(x, join_layout(1, [0] * len(size), 2, layout)), "ReLu")
        spatial, fixed = [(1, 1)] * len(size), fixed | {"size": [2] * len(size), "padding": "Valid"}
    padded = _padded(s, x, layout, spatial, value)
    y = layers.pool(s, padded, layout, **fixed, **s.rescaled(padded, s.flip()))
    s.leaves(y.producer.type, *[x.producer.type] * (x.producer.type != "Input"))
    return y


@scene("SpaceToBatchAsDilation", exact=False)
def atrous(s):
    kind = s.unless(
        "the convolution is transposed", s.pick(*layers.CONVOLUTIONS[:2]), "transpose_convolution2d"
    )
    layout, block = layers.layout_for(s, kind), s.pick((2, 2), (2, 3), (3, 2), (1, 2), (3, 1))
    other_layout = "NCHW" if layout == "NHWC" else "NHWC"
    dilation, kernel = (s.between(1, 3), s.between(1, 3)), (s.between(1, 3), s.between(1, 3))
    counts = [(k - 1) * d + s.between(3, 4) for k, d in zip(kernel, dilation, strict=True)]
    padding = s.pick(*[[(s.between(0, b), s.between(0, b)) for b in block]] * 3, None)
    pairs = padding or [(0, 0)] * 2
    crops = [[s.between(0, n) for n in pair] for pair in pairs]
    if s.misses("it crops more than it pads"):
        axis, side = s.between(0, 1), s.between(0, 1)
        crops[axis][side] = pairs[axis][side] + 1
    elif s.pick(False, False, True):
        crops = None
    sizes = [n * b - sum(pair) for n, b, pair in zip(counts, block, pairs, strict=True)]
    x = s.input(layers.image_shape(s, layout, s.pick(2, 4), sizes), s.pick(*REALS))
    gathered, spread = block, s.unless("the blocks differ", block, (4, 1) if block == (2, 2) else block[::-1])
    if s.misses("the blocks have one axis"):
        gathered, spread, padding, crops = (1,), (1,), None, None
    first, second = s.unless(
        "the layouts differ",
        (layout,) * 2,
        (layout, other_layout),
        (other_layout, layout),
        (other_layout,) * 2,
    )
    if first != layout:
        x, padding, crops, kernel = s.input_like(x, (1, 6, 6, 6)), None, None, (1, 1)
    batched = s.net.space_to_batch_nd(
        x, gathered, padding, first, **s.unless_rescaled("the first rescales", x)
    )
    fixed = {"dilation": dilation, "stride": s.unless("the convolution strides", (1, 1), (2, 1), (1, 2))}
    unpadded = s.pick("Valid", ((0, 0), (0, 0)), *["Same"] * (kernel == (1, 1)))
    fixed["padding"] = s.unless("the convolution pads", unpadded, ((0, 1), (0, 0)), ((0, 0), (1, 0)))
    s.needs_shapes = unpadded == "Same"
    y = layers.contraction(s, batched, kind, layout, kernel=kernel, **fixed)
    s.leaves(y.producer.type)
    if s.flip():
        s.leaves(y.producer.type, "Activation")
        y = layers.activation(s, y, **s.rescaled(y, s.flip()))
    if s.misses("another layer lies between"):
        y = s.net.softmax(y, layout.index("H"))
    return s.net.batch_to_space_nd(y, spread, crops, second, **s.unless_rescaled("the last rescales", y))
