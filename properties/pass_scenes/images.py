"""Work on float images that fewer pixels can do."""

import math

import numpy as np

from armjit.layers.window import join_layout
from armjit.tensors import DataType
from properties.pass_scenes import layers
from properties.pass_scenes.stage import scene


def _single(s):
    s.needs_shapes = True
    return s.unless("it is not float32", DataType.Float32, DataType.Float16, DataType.QAsymmS8)


def _pointwise(s, x, layout, weights=None, **fixed):
    """A 1x1 convolution that keeps the image's size."""
    fixed |= {"kernel": (1, 1), "stride": (1, 1), "padding": s.pick("Valid", "Same", ((0, 0), (0, 0)))}
    fixed |= s.unless(
        "a result depends on other pixels",
        {},
        {"kernel": (3, 1), "padding": "Same"},
        {"kernel": (1, 2), "padding": "Same"},
        {"padding": ((1, 0), (0, 0))},
        {"padding": ((0, 0), (0, 1))},
        # These two keep the size all the same.
        {"stride": (2, 1), "padding": ((0, x.shape[layout.index("H")]), (0, 0))},
        {"stride": (1, 2), "padding": ((0, 0), (x.shape[layout.index("W")], 0))},
    )
    return layers.contraction(s, x, "convolution2d", layout, weights, **fixed)


@scene("SplitOffUniformChannels", exact=False)
def uniform_channels(s):
    data_type, layout, sizes = _single(s), s.pick("NHWC", "NCHW"), s.shape(2)
    batch, axis = s.unless("the batch is empty", 2, 0), layout.index("C")
    channels = s.pick(2, 4)

    def image(sizes, channels=channels, batch=batch):
        return s.input(join_layout(batch, sizes, channels, layout), data_type)

    def uniform(channels=channels):
        pixel = image((1, 1), channels)
        if s.flip():
            return s.bypass(
                layers.resize(s, pixel, layout, sizes) if batch else s.net.resize(pixel, sizes, layout=layout)
            )
        return s.bypass(s.net.broadcast_to(pixel, join_layout(batch, sizes, s.pick(1, channels), layout)))

    def varied():
        target = join_layout(batch, sizes, channels, layout)
        return s.pick(
            lambda: image(sizes),
            lambda: s.net.resize(image(s.pick((1, 2), (2, 1))), sizes, layout=layout),
            lambda: s.net.broadcast_to(image((1, 1), 1), target),
            lambda: s.net.broadcast_to(image((1, 1), batch=1), target),
            lambda: s.net.pad(
                image((1, 1)), [(0, n - 1) for n in sizes], axes=[layout.index(c) for c in "HW"]
            ),
        )()

    counts = s.unless("all parts or none repeat a pixel", (s.between(1, 2), s.between(1, 2)), (2, 0), (0, 2))
    if along := s.unless(f"the parts of {layout} lie side by side", None, "N", "W"):
        x = s.net.concat([uniform(), varied()], layout.index(along))
    else:
        parts = [uniform(s.pick(2, 4)) for _ in range(counts[0])] + [varied() for _ in range(counts[1])]
        if s.misses("only the other parts tell a part's height"):
            column = image((sizes[0], 1))
            column.info = column.info.with_shape(join_layout(batch, (None, 1), channels, layout))
            parts.append(s.net.broadcast_to(column, join_layout(1, (1, sizes[1]), 1, layout)))
        if s.misses("the only varied part has no channels, and another size"):
            parts = [uniform(), image((7, 7), 0)]
        x = s.net.concat(s.shuffled(parts), s.axis(axis, 4))
        joins = sum(count > 1 for count in counts)
        kept = [part.producer.type for part in parts[counts[0] :] if part.producer.inputs]
        s.leaves("Convolution2d", "Convolution2d", "ElementwiseBinary", *["Concat"] * joins, *kept)

    def weights(shape, axis):
        return s.unless("the weights are no constant", s.constant, s.input)(shape, data_type, size=0.3)

    return _pointwise(s, x, layout, weights, groups=s.unless("it has groups", 1, 2))


@scene("ConvolveBeforeResize", exact=False)
def enlarged(s):
    data_type, layout = _single(s), s.pick("NHWC", "NCHW")
    x = s.input(layers.image_shape(s, layout, sizes=(3, 4)), data_type)
    sizes = s.unless("the image does not grow", s.pick((6, 8), (3, 7), (5, 4), (2, 9)), (4, 3), (2, 3))
    whole = s.unless("more than the image is resized", None, "N", "C")
    if whole:
        y = s.net.resize(x, scales=[2.0 if letter in (whole, "H") else 1.0 for letter in layout])
    else:
        y = layers.resize(s, x, layout, sizes)

    def weights(shape, axis):
        if s.misses("the weights are quantized"):
            return s.constant(shape, DataType.QAsymmS8, size=0.1)
        return s.pick(s.constant, s.input)(shape, data_type, size=0.3)

    s.leaves("Convolution2d", "Resize")
    s.expect(lambda layer: layer.type == "Resize")
    return _pointwise(s, y, layout, weights)


def _normalized_rows(s, rows):
    epsilon = s.pick(0.05, 0.3)
    if s.flip():
        gamma, beta = s.unless("the rows are scaled or shifted", (1, 0), (2, 0), (0.5, 0), (1, 1), (1, -1))
        layout = s.unless("it normalizes the middle axis", s.pick("NCHW", "NCW"), "NHWC")
        return s.net.instance_normalization(rows, gamma, beta, epsilon, layout)
    axis = s.unless("it normalizes more axes", s.pick(-1, 2), 1, -2, 0)
    scale = [s.constant(rows.shape[-1:])] if s.misses("the rows have a scale") else []
    centred = not s.misses("the mean is left in")
    return s.net.layer_normalization(rows, *scale, axis=axis, epsilon=epsilon, centred=centred)


@scene("NormalizeGroupsByChannel", exact=False)
def group_norm(s):
    data_type, batch, groups = _single(s), s.between(1, 3), s.between(1, 3)
    extents = s.unless("the image has no pixels", [2, *s.shape(s.between(0, 2))], [], [0])
    shape = (batch, groups * s.between(1, 3), *extents)
    size = math.prod(shape[1:]) // groups
    target = s.pick((batch, groups, size), (0, groups, -1))
    target = s.unless(
        "the rows are no groups of channels",
        target,
        (batch, shape[1] * 2, -1),
        (batch * 2, groups, -1),
        *[(1, groups, -1)] * (batch > 1),
    )
    target = s.unless("the rows do not have three axes", target, (batch, groups, 2, -1), (batch, -1))
    if s.misses("each row is a whole image of one pixel"):
        shape, target = (batch, 4, 1), (batch, 4)
    x = s.input(shape, data_type)
    if s.misses("the rows come from no reshape"):
        rows = s.net.transpose(s.input((batch, groups, groups), data_type), (0, 2, 1))
        shape = rows.shape
    else:
        rows = s.net.reshape(x, target, target[0] == 0)
    rows = _normalized_rows(s, rows)
    for function, neutral in (("Mul", 1), ("Add", 0)):
        if s.flip():
            values = np.full(s.pick((), (rows.shape[-2], 1)), neutral, data_type.dtype)
            values.flat[-1] += s.unless(f"{function} changes a group", 0, 1, -1)
            operand = s.unless(f"{function} has no constant", s.net.constant, s.given)(values)
            rows = s.net.elementwise_binary(
                rows, operand, s.only(f"it is no {function}", function, layers.BINARIES)
            )
    other = (batch, shape[1] * 2, -1)
    return s.net.reshape(rows, s.unless("the result has another shape", shape, other, (*shape, 1)))
