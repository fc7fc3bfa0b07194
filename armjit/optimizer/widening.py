"""Run a float16 layer in float32, for a backend that takes only that."""

import dataclasses

import numpy as np

from armjit.graph import Layer, Network, Tensor
from armjit.graph.control import Control
from armjit.layers.conversion import Cast, ConvertFp16ToFp32, ConvertFp32ToFp16, Dequantize, Reinterpret
from armjit.tensors import Array, DataType, TensorInfo

_REMEMBERED_ELEMENTS = 4096  # smaller constants come and go with each shape


class Widener:
    """It widens weights once for all shapes, so that backends can share what they make of them."""

    def __init__(self) -> None:
        self._weights: dict[int, tuple[Array, Array]] = {}

    def preview(self, layer: Layer) -> Layer | None:
        """What `widen` would make of `layer`, outside any graph, or None if it does not apply."""
        if isinstance(layer.operation, Cast | Dequantize | Reinterpret | Control):
            return None
        if not any(map(_is_half, (*layer.inputs, *layer.outputs))):
            return None
        inputs, outputs = ([self._twin(t) for t in tensors] for tensors in (layer.inputs, layer.outputs))
        return dataclasses.replace(layer, inputs=inputs, outputs=outputs)

    def widen(self, graph: Network, layer: Layer) -> list[Layer]:
        """Make `layer` float32. Returns the conversion layers around it, hinted to its backend."""
        added, wide = [], {}
        for tensor in filter(_is_half, dict.fromkeys(layer.inputs)):
            if tensor.value is None:
                name = f"convert_fp16_to_fp32-{tensor.name}"
                added.append(graph.attach(ConvertFp16ToFp32(), [tensor], [_wide(tensor)], name))
                wide[tensor] = added[-1].outputs[0]
            else:
                wide[tensor] = graph.constant(self._wide_value(tensor.value), name=tensor.name)
        graph.connect(layer, [wide.get(tensor, tensor) for tensor in layer.inputs])
        graph.prune([tensor.producer for tensor in wide])
        for tensor in filter(_is_half, layer.outputs):
            half, tensor.info = tensor.info, _wide(tensor)
            if tensor.consumers:
                added.append(
                    graph.attach(ConvertFp32ToFp16(), [tensor], [half], f"convert_fp32_to_fp16-{tensor.name}")
                )
                graph.replace(tensor, added[-1].outputs[0], keep=added[-1:])
        for conversion in added:
            conversion.hint = layer.backend
        return added

    def _twin(self, tensor: Tensor) -> Tensor:
        if not _is_half(tensor):
            return tensor
        value = None if tensor.value is None else self._wide_value(tensor.value)
        return dataclasses.replace(tensor, info=_wide(tensor), value=value)

    def _wide_value(self, value: Array) -> Array:
        if id(value) in self._weights:
            return self._weights[id(value)][1]
        wide = value.astype(np.float32)
        wide.flags.writeable = False
        if value.size > _REMEMBERED_ELEMENTS:
            self._weights[id(value)] = value, wide
        return wide


def _is_half(tensor: Tensor) -> bool:
    return tensor.info.data_type is DataType.Float16


def _wide(tensor: Tensor) -> TensorInfo:
    return TensorInfo(tensor.shape, DataType.Float32)
