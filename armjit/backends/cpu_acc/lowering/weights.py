"""The constant operands of a contraction, and what is derived from them once for all shapes."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from armjit._mapped import twin_of
from armjit.backends.cpu_acc.kernels.product import Product
from armjit.backends.cpu_acc.lowering import packing
from armjit.backends.cpu_acc.lowering.context import Context
from armjit.graph import Layer, Tensor
from armjit.tensors import Array


@dataclass
class Weights:
    """Constant weights and bias. `arrange` brings the weights to [group, channel, ...], as `key` says."""

    tensor: Tensor
    bias: Tensor | None
    integers: bool
    arrange: Callable[[Array], Array]
    key: Hashable
    zero: int = 0

    @staticmethod
    def of(layer: Layer, arrange: Callable[[Array], Array], key: Hashable) -> "Weights":
        x, weights, *bias = layer.inputs
        return Weights(weights, bias[0] if bias else None, x.info.quantization is not None, arrange, key)

    def values(self) -> Array:
        values = packing.centred(self.tensor) - self.zero if self.integers else packing.real(self.tensor)
        return self.arrange(values)

    def biases(self) -> Array | None:
        if self.bias is None:
            return None
        return self.bias.value if self.integers else packing.real(self.bias)

    def derive(self, context: Context, what: Hashable, make: Callable[[], packing.T]) -> packing.T:
        bias = None
        if self.bias is not None and self.bias.value is not None:
            bias = self.bias.value.tobytes(), self.bias.info
        return context.packed.get(self.tensor, (self.key, self.zero, self.integers, bias, what), make)

    def fit_bytes(self, context: Context) -> bool:
        return self.derive(context, "fit bytes", lambda: fit_bytes(self.tensor, self.zero))


def fit_bytes(weights: Tensor, zero: int = 0) -> bool:
    values = packing.centred(weights)
    return bool(values.min(initial=zero) - zero >= -128 and values.max(initial=zero) - zero <= 127)


class Packed(NamedTuple):
    panels: Array
    bias: Array


def pack(context: Context, weights: Weights, product: Product, taps: int, zero: int) -> Packed:
    """The bias takes up what the data's stored zero adds to each sum."""
    multiplier, width = product.multiplier, product.vectors * context.plan.isa.lanes

    def make() -> Packed:
        values = weights.values()
        values = values.reshape(*values.shape[:2], taps, -1)
        given = weights.biases()
        bias = np.zeros(values.shape[:2], np.int64) if given is None else given.reshape(values.shape[:2])
        if zero:
            bias = bias - zero * values.sum((2, 3), dtype=np.int64)
        flat = packing.kept(packing.padded(bias, 1, width), packing.dtype_of(multiplier.sums))
        return Packed(twin_of(packing.panels(values, multiplier, width)), twin_of(flat))

    return weights.derive(context, (multiplier, width, taps, zero), make)
