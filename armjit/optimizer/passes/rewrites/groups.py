"""Grouped convolutions, as one convolution for each group."""

from dataclasses import replace
from itertools import takewhile

import numpy as np

from armjit.graph import Layer, Tensor
from armjit.layers.convolution import Convolution, DepthwiseConvolution2d
from armjit.layers.slicing import Concat, Splitter
from armjit.optimizer.passes.driver import Replacement, rewrite
from armjit.optimizer.passes.edit import Declined, Edit, insist
from armjit.optimizer.passes.matching import per_axis
from armjit.tensors import Quantization, TensorInfo

_MOST_GROUPS = 8
"""With more, each is too thin to gain from another method."""


def _split(edit: Edit, tensor: Tensor, count: int, axis: int) -> list[Tensor]:
    if tensor.value is None:
        insist(not per_axis(tensor), f"the output of {tensor.producer} is quantized per axis")
        return edit.add_layer(Splitter(count, axis), [tensor], [], f"{edit.root.name}_split").outputs
    parts, whole = [], tensor.info.quantization
    for i, value in enumerate(np.split(tensor.value, count, axis)):
        quantization = whole
        if whole and whole.per_axis and whole.axis == axis:
            own = slice(i * value.shape[axis], (i + 1) * value.shape[axis])
            quantization = Quantization(whole.scales[own], whole.zero_points[own], axis)
        parts.append(edit.constant(value, TensorInfo(value.shape, tensor.info.data_type, quantization)))
    return parts


@rewrite("GroupedConvolution", Convolution)
def split_groups(edit: Edit, layer: Layer, convolution: Convolution) -> Replacement:
    """Each group gets a convolution, if a backend refuses groups or has a quicker method for a single one."""
    groups = convolution.groups
    if groups == 1 or isinstance(convolution, DepthwiseConvolution2d):
        return None
    backends = sorted(edit.backends, key=lambda backend: backend.id != layer.hint)
    refusing = list(takewhile(lambda backend: backend.refusal(layer), backends))
    may_gain = bool(backends) and groups <= _MOST_GROUPS and convolution.method == "Default"
    may_gain = may_gain and not edit.is_disabled("NodeExecutionMethod")
    if not refusing and not (may_gain and layer.inputs[0].info.is_static):
        return None
    insist(not per_axis(layer.outputs[0]), "its result is quantized per axis")
    channels = convolution.layout.index("C")
    axes = (channels, convolution.channel_axes()[0], 0)
    parts = [_split(edit, tensor, groups, axis) for tensor, axis in zip(layer.inputs, axes, strict=False)]
    single = replace(convolution, groups=1)
    results = [
        edit.instead(single, *inputs, name=f"{layer.name}_g{i}")
        for i, inputs in enumerate(zip(*parts, strict=True))
    ]
    if not refusing:
        if backends[0].choose_method(results[0].producer) in ("Default", "Direct"):
            return None
    elif all(backend.refusal(results[0].producer) for backend in refusing):
        raise Declined(f"{refusing[0].id} refuses a single group too")
    return edit.instead(Concat(channels), *results)
