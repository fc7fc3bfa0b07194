"""Compute Library's graph utilities."""

from armjit.backends import registry
from armjit.errors import InvalidArgumentError
from armjit.graph import Layer, Network
from armjit.tensors import TensorInfo

_DEFAULT_BACKENDS = ("CpuAcc", "GpuAcc", "CpuRef")
_LAYOUTS = ("NCHW", "NHWC", "NCDHW", "NDHWC")


def default_backend() -> str:
    """The first of CpuAcc, GpuAcc and CpuRef that can run here. CpuRef always can."""
    return next(filter(registry.available().__contains__, _DEFAULT_BACKENDS))


def force_backend(network: Network, backend: str) -> str:
    """Put every layer on `backend`, or on the default one if that cannot run here. It returns which.

    The layers get it as their hint too, so `optimize` moves only those that it refuses.
    """
    chosen = backend if backend in registry.available() else default_backend()
    for layer in network.layers:
        layer.hint = layer.backend = chosen
    return chosen


def dimension_index(layout: str, dimension: str) -> int:
    """Where "N", "C", "D", "H" or "W" lies in `layout`, counted from the innermost axis.

    That is Compute Library's order: "W" is 0 in NCHW. NumPy's axis is -1 minus this index.
    """
    if layout not in _LAYOUTS:
        raise InvalidArgumentError(f"the layout is {layout!r}; choose from {', '.join(_LAYOUTS)}")
    if dimension not in tuple(layout):
        raise InvalidArgumentError(
            f"{layout} has no dimension {dimension!r}; choose from {', '.join(layout)}"
        )
    return layout[::-1].index(dimension)


def dimension_size(info: TensorInfo, layout: str, dimension: str) -> int | None:
    """The extent of a dimension, or None while it is unknown. Outer ones that a tensor lacks are 1."""
    index = dimension_index(layout, dimension)
    if info.shape is None:
        return None
    if len(info.shape) > len(layout):
        raise InvalidArgumentError(f"{info} has too many axes for {layout}")
    return info.shape[-1 - index] if index < len(info.shape) else 1


def consumers(layer: Layer) -> list[tuple[Layer, int]]:
    """Each layer that reads an output of `layer`, with the index of the input at which it does."""
    readers = dict.fromkeys(reader for tensor in layer.outputs for reader in tensor.consumers)
    return [(reader, i) for reader in readers for i, x in enumerate(reader.inputs) if x.producer is layer]
