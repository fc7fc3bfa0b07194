"""A chain of elementwise layers from one 8-bit tensor to another, such as a quantized SiLU, as one table."""

from collections.abc import Mapping, Sequence

import numpy as np

from armjit.backends.cpu_acc.ir import terms
from armjit.backends.cpu_acc.ir.terms import Term
from armjit.graph import Layer, Tensor
from armjit.tensors import Array

_SLOW = {"look_up_byte", "divide", "exp", "log", "sigmoid", "tanh", "erf", "gelu", "gelu_tanh", "softplus"}
"""With one of these in it, a chain takes longer than a look-up."""


def _is_byte(tensor: Tensor) -> bool:
    return tensor.info.dtype.itemsize == 1 and tensor.info.quantization is not None


def _chain(layers: Sequence[Layer]) -> tuple[Tensor, list[Layer]] | None:
    """The earliest 8-bit tensor from which alone the last layer's result follows, and the layers between."""
    needed, chain, found = {layers[-1].outputs[0]}, list[Layer](), None
    for layer in reversed(layers):
        if layer.outputs[0] in needed:
            needed.remove(layer.outputs[0])
            needed |= {x for x in layer.inputs if x.value is None or x.value.size != 1}
            chain.insert(0, layer)
            if len(needed) == 1 and _is_byte(source := next(iter(needed))):
                found = source, list(chain)
    return found


def _table(source: Tensor, chain: Sequence[Layer]) -> Array:
    """The references' result, in steps, for every stored value from the lowest up."""
    bounds = np.iinfo(source.info.dtype)
    values = {source: np.arange(bounds.min, bounds.max + 1, dtype=source.info.dtype)}
    for layer in chain:
        (y,), arrays = (
            layer.outputs,
            [values[x] if x in values else np.asarray(x.value).reshape(()) for x in layer.inputs],
        )
        (values[y],) = layer.compute(arrays)
    assert y.info.quantization
    return y.info.quantization.centred(values[y]).astype(np.float32)


def tabulated(layers: Sequence[Layer], known: Mapping[Tensor, Term], term: Term) -> Term:
    """`term`, which is that of the last of these elementwise layers, or a quicker one for the same."""
    found = _chain(layers) if _is_byte(layers[-1].outputs[0]) else None
    if not found or len(found[1]) < 2 or not all(layer.operation.built_in for layer in found[1]):
        return term
    source, chain = found
    if not any(each.operation in _SLOW for each in set(term.walk()) - set(known[source].walk())):
        return term
    return terms.look_up(_table(source, chain), known[source], terms.step_range(source.info)[0])
