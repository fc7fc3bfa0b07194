"""The numbers of a contraction: what is multiplied, by which instruction, and what the sums mean."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from armjit.backends.cpu_acc.instruction_sets import InstructionSet
from armjit.backends.cpu_acc.kernels.product import Product
from armjit.backends.cpu_acc.lowering import packing, terms
from armjit.backends.cpu_acc.lowering.context import Context, borders, interior, recoded
from armjit.backends.cpu_acc.lowering.plan import Bound
from armjit.backends.cpu_acc.lowering.terms import Term
from armjit.backends.cpu_acc.lowering.views import Encoding, View
from armjit.backends.cpu_acc.staging import multipliers
from armjit.backends.cpu_acc.staging.multipliers import Multiplier
from armjit.backends.cpu_acc.staging.values import F32
from armjit.graph import Layer, Tensor
from armjit.layers.contraction import Contraction
from armjit.tensors import Array, Dims, TensorInfo

_MOST_ROWS = 10
"""Each row of a tile needs a general register for its address."""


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
        return self.arrange(
            packing.centred(self.tensor) - self.zero if self.integers else packing.real(self.tensor)
        )

    def biases(self) -> Array | None:
        if self.bias is None:
            return None
        return self.bias.value if self.integers else packing.real(self.bias)

    def derive(self, context: Context, what: Hashable, make: Callable[[], packing.T]) -> packing.T:
        bias = (
            None
            if self.bias is None or self.bias.value is None
            else (self.bias.value.tobytes(), self.bias.info)
        )
        return context.packed.get(self.tensor, (self.key, self.zero, self.integers, bias, what), make)

    def fit_bytes(self, context: Context) -> bool:
        return self.derive(context, "fit bytes", lambda: fit_bytes(self.tensor, self.zero))


def fit_bytes(weights: Tensor, zero: int = 0) -> bool:
    values = packing.centred(weights)
    return bool(values.min(initial=zero) - zero >= -128 and values.max(initial=zero) - zero <= 127)


def choose_multiplier(
    context: Context, data: TensorInfo, weights: Weights | None, one_row: bool = False
) -> Multiplier:
    """For weights that are None, any 8-bit values may come."""
    if data.data_type.is_float:
        return multipliers.FLOATS
    if data.dtype.itemsize > 1 or (weights and weights.tensor.info.dtype.itemsize > 1):
        return multipliers.DOUBLES
    small, isa = weights is not None and weights.fit_bytes(context), context.plan.isa
    # With one row, each weight is used once and its size is all that matters.
    return (small and multipliers.for_bytes(isa)) or multipliers.for_words(isa, small and one_row)


def data_encoding(info: TensorInfo, multiplier: Multiplier) -> Encoding:
    dtype = packing.dtype_of(multiplier.data) if multiplier.signed_data else np.dtype(np.uint8)
    return Encoding(dtype) if dtype.kind == "f" else recoded(info, dtype)


def choose_tile(
    isa: InstructionSet, multiplier: Multiplier, rows: int | None, channels: int
) -> tuple[int, int]:
    """The rows and vectors of sums that take the fewest cycles, on two multipliers and two load ports.

    Where the rows are not given, as they change from call to call, the choice suits many.
    """
    # With 32 registers, LLVM spills a tile that uses nearly all of them, and a smaller one loses nothing.
    spare = multiplier.spare_registers + (isa.registers == 32) * (2 if multiplier.spare_registers != 2 else 5)
    vectors, room = -(-channels // isa.lanes), isa.registers * 4 // multiplier.sums.size - spare
    latency = 8 if multiplier.sums.is_float or multiplier.spare_registers == 1 else 2
    if rows == 1 and multiplier.row_multiple == 1:
        parts = -(-vectors // min(8, room // 2 + 2))
        return 1, -(-vectors // parts)

    def cycles(tile: tuple[int, int]) -> float:
        height, width = tile
        widths = [width] * (vectors // width) + [vectors % width] * (vectors % width > 0)
        tiles = -(-rows // height) if rows else 1 / height
        splits_lines = 1.1 if vectors > width and width * isa.lanes % 16 else 1
        return (
            splits_lines
            * tiles
            * sum(max(height * n, height + n, latency) + 0.2 * height + 0.4 * n for n in widths)
        )

    weight_registers = multiplier.row_multiple
    heights = range(multiplier.row_multiple, _MOST_ROWS + 1, multiplier.row_multiple)
    tiles = [
        (h, w) for h in heights for w in range(1, min(vectors, 4) + 1) if (h + weight_registers) * w <= room
    ]
    return min(tiles, key=cycles)


def choose_unroll(steps: int) -> int:
    return next((n for n in (4, 3, 2, 5, 7) if steps % n == 0), 1)


def product_for(
    isa: InstructionSet,
    multiplier: Multiplier,
    rows: int | None,
    channels: int,
    run: int,
    taps: int = 1,
    biased: bool = False,
) -> Product:
    height, vectors = choose_tile(isa, multiplier, rows, channels)
    width, unroll = vectors * isa.lanes, choose_unroll(-(-run // multiplier.group))
    return Product(multiplier, height, vectors, unroll, channels % width, channels >= width, taps > 1, biased)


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
        return Packed(packing.panels(values, multiplier, width), flat)

    return weights.derive(context, (multiplier, width, taps, zero), make)


def bind_product(context: Context, product: Product, offsets: Array, taps: Sequence[int], run: int) -> Bound:
    """The arguments that say where a product's rows lie. `run` counts elements."""
    plan, multiplier = context.plan, product.multiplier
    filled = np.concatenate([offsets.ravel(), np.full(product.rows, offsets.flat[-1])])
    arguments: Bound = {"offsets": plan.constant(filled), "run": run * multiplier.data.size}
    if product.windowed:
        arguments |= {"taps": plan.constant(np.array(taps, np.int64)), "tap_count": len(taps)}
    return arguments


def prepared(
    context: Context,
    tensor: Tensor,
    encoding: Encoding,
    order: Dims,
    pairs: Sequence[tuple[int, int]] | None = None,
    slack: int = 0,
) -> View:
    """`tensor` in this encoding, contiguous along the last of `order`, and padded with zeros.

    It is copied only if need be. `slack` bytes after it may be read, to be multiplied by zero.
    """
    plan, shape = context.plan, tensor.info.dims
    pairs = pairs or [(0, 0)] * len(shape)
    waiting = context.waiting.get(tensor)
    if not slack and not any(map(any, pairs)) and not waiting:
        view = context.view(tensor)
        if view.encoding == encoding and view.is_contiguous_along(order[-1]):
            return view
    group = context.absorb(tensor) if waiting and not waiting.head else None
    term = context.tail(group) if group else context.term(tensor)
    outer = tuple(n + sum(pair) for n, pair in zip(shape, pairs, strict=True))
    copy = plan.allocate(tensor.name, encoding, outer, order, slack)
    for border in borders(copy, pairs):
        plan.fill(border, np.array(encoding.zero))
    plan.assign(terms.encode(term, encoding), interior(copy, pairs))
    return copy


def rescaled(context: Context, layer: Layer, sums: Term) -> Term:
    """The layer's result, from its sums."""
    operation, (x, weights, *_), y = layer.operation, layer.inputs, layer.outputs[0].info
    assert isinstance(operation, Contraction)
    if x.info.quantization is None or weights.info.quantization is None:
        return terms.from_real(sums, y)
    factors = terms.scale_of(x.info) * np.array(weights.info.quantization.scales, np.float32)
    factors = factors / terms.scale_of(y) if y.quantization else factors
    factor = (
        by_channel(context, factors, operation.channel_axes()[1])
        if factors.size > 1
        else terms.number(factors[0], F32)
    )
    steps = sums.to(F32) * factor
    return terms.round_steps(steps, *terms.step_range(y)) if y.quantization else terms.from_real(steps, y)


def by_channel(context: Context, values: Array, axis: int) -> Term:
    """`values` along an axis that is counted from the back."""
    return terms.stored(
        context.plan.constant_view(packing.kept(values.reshape(-1, *[1] * (-1 - axis)), values.dtype))
    )
