"""What the lowering of one subgraph knows: where each tensor lies, and where it had best be put."""

from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np

from armjit.backends.cpu_acc.lowering import elementwise, terms
from armjit.backends.cpu_acc.lowering.fusion import Group
from armjit.backends.cpu_acc.lowering.packing import PackedWeights
from armjit.backends.cpu_acc.lowering.plan import Plan
from armjit.backends.cpu_acc.lowering.terms import Term
from armjit.backends.cpu_acc.lowering.views import Encoding, View
from armjit.graph import Layer, Tensor
from armjit.layers.boundary import Output
from armjit.layers.contraction import MatMulInteger
from armjit.layers.reshaping import Reordering, Reshaping
from armjit.layers.slicing import Concat, Pad
from armjit.tensors import Dims, TensorInfo, inverse

_LOOK_AHEAD = 6
"""Through how many views and concatenations a tensor is traced to its final place."""


class Context:
    def __init__(
        self,
        plan: Plan,
        packed: PackedWeights,
        winograd: bool,
        byte_type: np.dtype[np.integer],
        run: Callable[[Group], None],
    ) -> None:
        self.plan, self.packed, self.winograd = plan, packed, winograd
        self.byte_type = byte_type
        """What 8-bit tensors are stored as between kernels: the type that this CPU's multiplier reads."""
        self.views: dict[Tensor, View] = {}
        self.outputs: dict[Layer, View] = {}
        self.waiting: dict[Tensor, Group] = {}
        """Results that their one consumer may compute itself. `view` computes them if it does not."""
        self._run = run
        self._wholes: dict[Tensor, View] = {}
        self._parts: dict[Layer, list[View]] = {}

    def view(self, tensor: Tensor) -> View:
        if group := self.waiting.pop(tensor, None):
            self._run(group)
        if tensor not in self.views and tensor.value is not None:
            zero = terms.natural_encoding(tensor.info).zero
            self.views[tensor] = self.plan.constant_view(tensor.value, zero)
        return self.views[tensor]

    def term(self, tensor: Tensor) -> Term:
        kind, value = terms.working_kind(tensor.info), tensor.value
        if value is not None and value.size == 1 and value.dtype.kind != "b":
            return terms.number(value.item() - terms.natural_encoding(tensor.info).zero, kind)
        return terms.load(self.view(tensor), kind)

    def absorb(self, tensor: Tensor) -> Group | None:
        """Take over the computation of `tensor`, if it is waiting."""
        if group := self.waiting.pop(tensor, None):
            self.plan.layers = [*(layer.name for layer in group.members), *self.plan.layers]
        return group

    def tail(self, group: Group, head: Term | None = None) -> Term:
        """The group's result, given that of its head's operation."""
        known: dict[Tensor, Term] = {}
        for layer in group.members:
            output = layer.outputs[0]
            if layer is group.head:
                assert head is not None
                term = head
            else:
                operands = [known.get(x) or known.setdefault(x, self.term(x)) for x in layer.inputs]
                infos = [x.info for x in layer.inputs]
                term = elementwise.term_of(self.plan, layer.operation, operands, infos, output.info)
            if layer.activation:
                term = elementwise.term_of(self.plan, layer.activation, [term], [output.info], output.info)
            known[output] = term
        return term

    def encoding(self, tensor: Tensor) -> Encoding:
        info = tensor.info
        multiplied = any(isinstance(layer.operation, MatMulInteger) for layer in tensor.consumers)
        if info.dtype.itemsize == 1 and (info.quantization or multiplied):
            return recoded(info, self.byte_type)
        return terms.natural_encoding(info)

    def allocate(self, tensor: Tensor, order: Sequence[int] | None = None) -> View:
        return self.plan.allocate(tensor.name, self.encoding(tensor), tensor.info.dims, order)

    def place(self, tensor: Tensor, order: Sequence[int], fits: Callable[[View], object] = bool) -> View:
        """Where to compute `tensor`: its final place if that `fits` the kernel, else dense in this order."""
        view = self._final_place(tensor, tuple(order), _LOOK_AHEAD)
        if view is None or not fits(view):
            view = self.allocate(tensor, order)
        self.views[tensor] = view
        return view

    def whole(self, tensor: Tensor, order: Dims, depth: int = _LOOK_AHEAD) -> View:
        """The place of a Concat's or a Pad's result, which the first of its parts decides."""
        if tensor not in self._wholes:
            self._wholes[tensor] = self._final_place(tensor, order, depth) or self.allocate(tensor, order)
        return self._wholes[tensor]

    def parts(self, concat: Layer, whole: View) -> list[View]:
        """Where each of a Concat's inputs goes. Each of them asks, and there may be thousands."""
        if concat not in self._parts:
            self._parts[concat] = _concat_parts(concat, whole)
        return self._parts[concat]

    def _final_place(self, tensor: Tensor, order: Dims, depth: int) -> View | None:
        for consumer in tensor.consumers:
            if isinstance(consumer.operation, Output):
                return self.outputs[consumer]
        for consumer in tensor.consumers if depth else ():
            if not same_elements(tensor.info, consumer.outputs[0].info):
                continue
            if view := self._place_for(consumer, tensor, order, depth - 1):
                return view
        return None

    def _place_for(self, consumer: Layer, tensor: Tensor, order: Dims, depth: int) -> View | None:
        """The place that would leave `consumer` nothing to do."""
        operation, result, shape = consumer.operation, consumer.outputs[0], tensor.info.dims
        if isinstance(operation, Concat) and consumer.sub_tensors:
            return self.parts(consumer, self.whole(result, order, depth))[consumer.inputs.index(tensor)]
        if isinstance(operation, Pad) and min(map(min, pairs := operation.pairs(len(shape))), default=0) >= 0:
            return interior(self.whole(result, order, depth), pairs)
        if isinstance(operation, Reordering):
            axes = operation.order(len(shape))
            view = self._final_place(result, tuple(axes.index(axis) for axis in order), depth)
            reshaped_next = [isinstance(c.operation, Reshaping) for c in result.consumers] == [True]
            if view is None and reshaped_next and axes[-1:] == order[-1:]:
                view = self.allocate(result)
            return view and view.transposed(inverse(axes))
        if isinstance(operation, Reshaping):
            moving = [axis for axis in order if shape[axis] > 1]
            if moving == sorted(moving):
                view = self._final_place(result, tuple(range(len(result.info.dims))), depth)
                return view and view.reshaped(shape)
        return None

    def copy(self, source: View, target: View, source_info: TensorInfo, target_info: TensorInfo) -> None:
        """Move elements, with whatever change of quantization and encoding that needs."""
        if same_elements(source_info, target_info) and source.encoding == target.encoding:
            if not source.coincides(target):
                self.plan.assign(terms.stored(source), target)
            return
        term = terms.requantize(terms.load(source, terms.working_kind(source_info)), source_info, target_info)
        self.plan.assign(terms.encode(term, target.encoding), target)


def recoded(info: TensorInfo, dtype: np.dtype[np.integer]) -> Encoding:
    """The encoding of an integer tensor in `dtype`: shifted if that is just as wide, else centred."""
    natural = terms.natural_encoding(info)
    if dtype.itemsize > info.dtype.itemsize:
        return Encoding(dtype)
    return Encoding(dtype, natural.zero + np.iinfo(dtype).min - np.iinfo(info.dtype).min)


def same_elements(a: TensorInfo, b: TensorInfo) -> bool:
    return a.dtype == b.dtype and a.quantization == b.quantization


def _concat_parts(layer: Layer, whole: View) -> list[View]:
    assert isinstance(layer.operation, Concat)
    axis = layer.operation.axis % len(whole.shape)
    ends = list(accumulate(tensor.info.dims[axis] for tensor in layer.inputs))
    return [whole.sliced(axis, start, end) for start, end in zip([0, *ends], ends, strict=False)]


def interior(view: View, pairs: Sequence[tuple[int, int]]) -> View:
    return view.indexed(tuple(slice(a, n - b) for n, (a, b) in zip(view.shape, pairs, strict=True)))


def borders(view: View, pairs: Sequence[tuple[int, int]]) -> list[View]:
    """Views that together cover all but the interior."""
    found = []
    for axis in view.order:
        (before, after), extent = pairs[axis], view.shape[axis]
        found += [view.sliced(axis, 0, before), view.sliced(axis, extent - after, extent)]
        view = view.sliced(axis, before, extent - after)
    return found
