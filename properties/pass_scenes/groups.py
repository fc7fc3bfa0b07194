"""Grouped convolutions, for backends that have none."""

from armjit.tensors import DataType
from properties.pass_scenes import layers
from properties.pass_scenes.stage import NUMBERS, Plain, Willing, scene


class Unwilling(Plain):
    id = "Unwilling"

    def refusal(self, layer):
        return "it runs nothing"


@scene("GroupedConvolution", exact=False)
def grouped(s):
    kinds = "convolution2d", "transpose_convolution2d", "convolution3d"
    kind = s.unless("it is depthwise", s.pick(*kinds), "depthwise_convolution2d")
    layout, groups = layers.layout_for(s, kind), s.unless("it has one group", s.between(2, 3), 1)
    data_type, split = s.pick(*NUMBERS), []
    axis = s.unless_per_axis("the data has several scales", data_type, layout.index("C"))
    x = s.input(layers.image_shape(s, layout, 6), data_type, axis)

    def operand(shape, data_type, axis):
        if data_type.is_quantized and s.misses("computed weights have several scales"):
            return s.input(shape, data_type, axis)
        if s.flip():
            return s.constant(shape, data_type, s.pick(None, axis, axis), 0.1)
        split.append("Splitter")
        return s.input(shape, data_type, size=0.1)

    def weights(shape, axis):
        stored = (
            DataType.QAsymmS8 if data_type.is_quantized or (data_type.is_float and s.flip()) else data_type
        )
        if data_type.is_float and stored.is_quantized:  # floats also take scales along any other axis
            return s.constant(shape, stored, s.between(0, len(shape) - 1), 0.1)
        return operand(shape, stored, axis)

    def bias(channels):
        return operand((channels,), DataType.Signed32 if data_type.is_quantized else data_type, 0)

    backends, hint = s.pick(
        ([Willing(), Plain()], None),
        ([Plain(), Willing()], "Willing"),
        ([Unwilling(), Willing(), Plain()], None),
        ([Willing(), Unwilling()], None),
    )
    s.backends, hint = s.unless(
        "no backend would gain",
        (backends, hint),
        ([Plain(), Willing()], None),
        ([Willing(), Plain()], "Plain"),
        ([Unwilling(), Plain(), Willing()], None),
    )
    fixed = {"groups": groups, "backend": hint, "filters": groups * s.between(1, 3)}
    if s.unless_per_axis("the result has several scales", data_type) is not None:
        fixed |= s.scales(data_type, [fixed["filters"]] * len(layout), layout.index("C"))
    y = layers.contraction(s, x, kind, layout, weights, bias, **fixed)
    s.leaves("Splitter", *split, *[y.producer.type] * groups, "Concat")
    return y
