"""The questions that rewrites ask of their neighbourhood."""

from collections.abc import Iterator
from typing import TypeVar

from armjit.graph import Layer, Tensor
from armjit.layers.activation import Activation, ElementwiseUnary
from armjit.layers.arithmetic import ElementwiseBinary
from armjit.layers.boundary import MemCopy, MemImport
from armjit.layers.operation import Movement, Operation, to_real
from armjit.layers.pooling import Pooling2d
from armjit.layers.special import Merge, Passing, Switch
from armjit.tensors import TensorInfo

Kind = TypeVar("Kind", bound=Operation)


def made_by(tensor: Tensor, kind: type[Kind]) -> Kind | None:
    """The operation that gives `tensor`, if it is of this kind and nothing is fused into it."""
    layer = tensor.producer
    operation = layer.operation
    return operation if isinstance(operation, kind) and is_standard(layer) else None


def is_standard(layer: Layer) -> bool:
    """Whether it is of one of armjit's own classes, and has nothing fused into it."""
    return layer.operation.built_in and layer.activation is None


def operands(tensor: Tensor, *functions: str) -> list[Tensor]:
    """The inputs of the elementwise layer that gives `tensor`, if it is one of `functions`; else none."""
    layer = tensor.producer
    operation = layer.operation
    if isinstance(operation, Activation | ElementwiseUnary | ElementwiseBinary) and is_standard(layer):
        return layer.inputs if operation.function in functions else []
    return []


def both_ways(pair: list[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
    """The operands of a commutative layer, in each order."""
    if pair:
        yield pair[0], pair[1]
        yield pair[1], pair[0]


def scalar(tensor: Tensor, beside: Tensor) -> float | None:
    """The real value of a constant of one element that leaves the shape of `beside` as it is."""
    value = tensor.value
    if value is None or value.size != 1 or value.ndim > (beside.info.rank or 0) or value.dtype.kind == "c":
        return None
    return float(to_real(value, tensor.info).item())


def is_float(tensor: Tensor) -> bool:
    return tensor.info.data_type.is_float


def per_axis(*tensors: Tensor) -> bool:
    return any(t.info.quantization is not None and t.info.quantization.per_axis for t in tensors)


def same_elements(a: TensorInfo, b: TensorInfo) -> bool:
    """Whether a stored value means the same in both."""
    return a.data_type is b.data_type and a.quantization == b.quantization


def keeps_elements(layer: Layer) -> bool:
    """Whether a layer that moves elements leaves their bits alone, with one scale at most."""
    (x, *_), y = layer.inputs, layer.outputs[0]
    return same_elements(x.info, y.info) and not per_axis(x)


def is_pure(layer: Layer) -> bool:
    """Whether equal inputs are known to give equal results, so that it may run once for all."""
    operation = layer.unbound().operation
    return operation.has_reference and operation.repeatable


def is_empty(tensor: Tensor) -> bool:
    """Whether it is known to have no elements."""
    return 0 in (tensor.shape or ())


def always_sees_image(pool: Pooling2d, x: Tensor) -> bool:
    """Whether each window holds an element of `x`. A max pool gives its type's lowest value otherwise."""
    pairs = () if isinstance(pool.padding, str) else pool.padding
    inside = all(max(pair) < size for pair, size in zip(pairs, pool.size, strict=False))
    return inside and max(pool.dilation) == 1 and not is_empty(x)


def unbound(layer: Layer) -> Operation:
    """The layer's operation, without regard to any run-time parameters. A user's class matches nothing."""
    operation = layer.unbound().operation
    return operation if operation.built_in else Operation()


def data_inputs(layer: Layer) -> list[Tensor]:
    """The inputs that are no run-time parameters."""
    return layer.unbound().inputs


def moved_inputs(layer: Layer) -> list[Tensor]:
    """The first inputs, whose elements the layer only moves. There are none if it does more than that."""
    operation = unbound(layer)
    if not isinstance(operation, Movement) or isinstance(
        operation, Passing | Switch | Merge | MemCopy | MemImport
    ):
        return []
    return data_inputs(layer)[: operation.data_inputs]
