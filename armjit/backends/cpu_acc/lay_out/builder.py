"""What the functions that lay layers out are written with."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from armjit.backends.cpu_acc.ir import terms
from armjit.backends.cpu_acc.ir.control import Control
from armjit.backends.cpu_acc.ir.dispatches import MapDispatch, Step
from armjit.backends.cpu_acc.ir.groups import Group
from armjit.backends.cpu_acc.ir.terms import Term
from armjit.backends.cpu_acc.ir.views import Encoding, Space, View
from armjit.backends.cpu_acc.lay_out.placement import Destinations, Padding, same_elements
from armjit.backends.cpu_acc.lay_out.tabulating import tabulated
from armjit.backends.cpu_acc.methods import is_read_as_bfloat16
from armjit.backends.cpu_acc.settings import Settings
from armjit.extents.scope import Scope
from armjit.graph import Layer, Network, Tensor
from armjit.layers.contraction import MatMulInteger
from armjit.layers.operation import Infos, Operation
from armjit.tensors import Array, DataType, TensorInfo

_SMALL_WEIGHTS = 1 << 18

ElementwiseRule = Callable[[Operation, Sequence[Term], Infos, TensorInfo], Term]
"""From an operation, its operands, their infos and the result's, to the result's term."""


class Rules(NamedTuple):
    """What the registry knows. It imports the modules that use a builder, so they cannot import it."""

    term_of: ElementwiseRule
    lay_out_group: Callable[["Builder", Group], None]
    wanted_padding: Callable[[Settings, Layer], Padding | None]


class Builder:
    """Knows where each tensor lies, and collects the dispatches. The first half of its methods adds none."""

    def __init__(
        self, settings: Settings, network: Network, byte_type: np.dtype[np.integer], rules: Rules
    ) -> None:
        self.settings, self.isa, self.scope = settings, settings.isa, network.scope or Scope()
        self.layers = network.layers
        self._term_of, self._lay_out_group = rules.term_of, rules.lay_out_group
        self._byte_type = byte_type
        """What 8-bit tensors are stored as between kernels: the type that this CPU's dot instruction reads.
        """
        self.views: dict[Tensor, View] = {}
        self.destinations = Destinations(self.allocate, partial(rules.wanted_padding, settings))
        self.steps: list[Step] = []
        self._copies: dict[Hashable, View] = {}

    def view(self, tensor: Tensor) -> View:
        """Where a constant, or a tensor that has been computed, lies."""
        if tensor not in self.views and tensor.value is not None:
            self.views[tensor] = View.of_constant(tensor.value, terms.natural_encoding(tensor.info).zero)
        return self.views[tensor]

    def term(self, tensor: Tensor) -> Term:
        element, value = terms.working_type(tensor.info), tensor.value
        if value is not None and value.size == 1 and value.dtype.kind != "b":
            return terms.number(value.item() - terms.natural_encoding(tensor.info).zero, element)
        return terms.load(self.view(tensor), element)

    def epilogue(self, group: Group, anchor: Term | None = None) -> Term:
        """The group's result, given that of its anchor's operation."""
        known: dict[Tensor, Term] = {}
        for layer in group.members:
            output = layer.outputs[0]
            if layer is group.anchor:
                assert anchor is not None
                term = anchor
            else:
                operands = [known.get(x) or known.setdefault(x, self.term(x)) for x in layer.inputs]
                term = self._term_of(layer.operation, operands, [x.info for x in layer.inputs], output.info)
            if layer.activation:
                term = self._term_of(layer.activation, [term], [output.info], output.info)
            if layer is not group.anchor:
                term = tabulated(group.epilogue[: group.epilogue.index(layer) + 1], known, term)
            known[output] = term
        return term

    def is_one_row(self, rows: int, weights: Tensor) -> bool:
        """Whether to pack weights for a single row. Where shapes vary, large ones have one layout for all."""
        return rows == 1 and not (self.scope.origins and weights.info.size > _SMALL_WEIGHTS)

    def allocate(self, tensor: Tensor, order: Sequence[int] | None = None) -> View:
        info, encoding = tensor.info, terms.natural_encoding(tensor.info)
        multiplied = any(isinstance(layer.operation, MatMulInteger) for layer in tensor.consumers)
        if info.dtype.itemsize == 1 and (info.quantization or multiplied):
            encoding = recoded(info, self._byte_type)
        elif self.settings.bfloat16 and is_read_as_bfloat16(self.settings, tensor):
            encoding = Encoding(DataType.BFloat16.dtype)  # this saves its readers a pass
        return View.allocate(tensor.name, encoding, info.dims, order)

    def place(self, tensor: Tensor, order: Sequence[int], fits: Callable[[View], object] = bool) -> View:
        """Decide where `tensor` goes: its final place if that `fits` the kernel, else dense in this order."""
        view = self.destinations.final_place(tensor, tuple(order))
        if view is None or not fits(view):
            view = self.allocate(tensor, order)
        self.views[tensor] = view
        return view

    def place_dense(self, tensor: Tensor) -> View:
        """`place`, in C order and in the tensor's own type."""
        encoding, dims = terms.natural_encoding(tensor.info), tensor.info.dims
        view = self.destinations.final_place(tensor, tuple(range(len(dims))))
        if view is None or view.encoding != encoding or not view.is_dense:
            view = View.allocate(tensor.name, encoding, dims)
        self.views[tensor] = view
        return view

    # These may add dispatches.

    def add(self, step: Step) -> None:
        self.steps.append(step)
        if isinstance(step, Control):
            self.destinations.known_symbols.update(step.symbols)

    def lay_out_groups(self, groups: Sequence[Group]) -> None:
        for group in groups:
            self._lay_out_group(self, group)

    def once(self, key: Hashable, make: Callable[[], View]) -> View:
        """A form of a tensor that several layers may want. The key has the tensor in it."""
        if key not in self._copies:
            self._copies[key] = make()
        return self._copies[key]

    def dense(self, tensor: Tensor) -> View:
        """`tensor` as the caller's arrays have it: in C order, and in its own type."""
        view, encoding = self.view(tensor), terms.natural_encoding(tensor.info)
        if view.encoding == encoding and view.is_dense:
            return view
        copy = View.allocate(tensor.name, encoding, view.shape)
        self.copy(view, copy, tensor.info, tensor.info)
        return copy

    def assign(self, bits: Term, target: View) -> None:
        """Evaluate a term that gives stored values, for each element of `target`."""
        if target.size:
            epilogue = terms.store(bits, target).with_views(lambda view: view.broadcast(target.shape))
            self.add(MapDispatch(epilogue=epilogue))

    def fill(self, target: View, value: Array) -> None:
        """Set every element to the stored `value`."""
        bits = np.dtype(f"i{target.itemsize}")
        word = value.astype(target.encoding.dtype).view(bits).item()
        self.assign(terms.number(word, terms.storage_type(bits)), target._replace(encoding=Encoding(bits)))

    def copied(self, view: View, order: Sequence[int] | None = None) -> View:
        copy = View.allocate(view.address.buffer.name, view.encoding, view.shape, order)
        self.assign(terms.stored(view), copy)
        return copy

    def copy(self, source: View, target: View, source_info: TensorInfo, target_info: TensorInfo) -> None:
        """Move elements, with whatever change of quantization and encoding that needs."""
        if same_elements(source_info, target_info) and source.encoding == target.encoding:
            if not source.coincides(target):
                self.assign(terms.stored(source), target)
            return
        term = terms.requantize(terms.load(source, terms.working_type(source_info)), source_info, target_info)
        self.assign(terms.encode(term, target.encoding), target)

    def arranged(self, term: Term, space: Space) -> Term:
        """`term` with a kernel's axes. A tensor whose strides cannot express those is copied first."""

        def arrange(view: View) -> View:
            if (found := space.arrange(view)) is None:
                found = self.copied(view.broadcast(space.shape), space.order)
                return found.transposed(space.order).regrouped(space.dims)
            return found

        return term.with_views(arrange)

    def storing(self, term: Term, space: Space, target: View) -> Term:
        """A kernel's epilogue, which puts `term` into `target`. The space must be able to express that."""
        return self.arranged(terms.store(terms.encode(term, target.encoding), target), space)


def recoded(info: TensorInfo, dtype: np.dtype[np.integer]) -> Encoding:
    """The encoding of an integer tensor in `dtype`: shifted if that is just as wide, else centred."""
    natural = terms.natural_encoding(info)
    if dtype.itemsize > info.dtype.itemsize:
        return Encoding(dtype)
    return Encoding(dtype, natural.zero + np.iinfo(dtype).min - np.iinfo(info.dtype).min)
