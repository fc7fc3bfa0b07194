"""Specializes a network for inputs whose extents are symbols."""

import math
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np

from armjit.errors import LayerValidationError
from armjit.extents import Extent, UnknownExtentError, is_symbolic, maximum, minimum, ordered
from armjit.extents.real import Real, from_bits, pinned, to_bits
from armjit.extents.scope import LONGEST, Origin, Scope
from armjit.graph.control import If, PreCompiled, While
from armjit.graph.layer import Layer, Tensor
from armjit.graph.network import Network
from armjit.graph.specialize import Path, Specializer
from armjit.graph.tracing import arithmetic, control
from armjit.layers.conversion import Cast
from armjit.layers.operation import Operation
from armjit.layers.parameters import conformed
from armjit.layers.reduction import Reduce
from armjit.layers.reshaping import Rank, Reshape, Shape
from armjit.layers.runtime_parameters import RuntimeParameters
from armjit.layers.searching import NonMaxSuppression, NonZero
from armjit.layers.slicing import Slice, StridedSlice
from armjit.layers.symbolic import CountedNonZero, ExtentValues, PaddedSuppression, ReadExtents
from armjit.tensors import Array, DataType, Dims, TensorInfo

TYPICAL_BATCH, TYPICAL_EXTENT = 8, 256
"""The sizes for which kernels are tuned, of a first axis and of any other."""
_MOST_READ = 1024
"""The most elements of a tensor that become symbols."""


class Tracer(Specializer):
    """If it is `optimistic`, extents that depend on the data become symbols too, and loops and branches
    become `Flow` layers. It raises UnknownExtentError where it cannot do that. Otherwise such extents stay
    unknown.
    """

    def __init__(
        self, network: Network, scope: Scope, optimistic: bool, orders: Iterator[int] | None = None
    ) -> None:
        super().__init__(network)
        network.scope = self.scope = scope
        self.optimistic, self.orders = optimistic, orders or count()
        self._examples: dict[Tensor, Array] = {}
        self._known: dict[Tensor, Array] = {}
        """The elements of small tensors, as `arithmetic` has them."""
        self._counts: dict[Tensor, int] = {}
        self._tensors: dict[tuple[Operation, DataType], Tensor] = {}

    def nested(self) -> "Tracer":
        return Tracer(Network(), self.scope, self.optimistic, self.orders)

    def given(self, tensor: Tensor, value: Array) -> Tensor:
        """Its elements become symbols only if a shape or a branch turns out to depend on them."""
        self._examples[tensor] = value
        return tensor

    def shape(self, operation: Shape, dims: Dims, like: Tensor) -> Tensor:
        if isinstance(operation, Rank):
            return super().shape(operation, dims, like)
        return self.tensor_of(arithmetic.objects(dims, (len(dims),)), like)

    def tensor_of(self, values: Array, like: Tensor) -> Tensor:
        info, items = like.info.with_shape(values.shape), values.ravel().tolist()
        if not is_symbolic(tuple(items)):
            # Through int64, since a narrower integer wraps.
            numbers = np.array(items, np.float32 if info.data_type.is_float else np.int64)
            return self.constant(numbers.astype(info.dtype).reshape(values.shape), like)
        words = tuple(map(to_bits, items) if info.data_type.is_float else items)
        if (key := (ExtentValues(words, values.shape), info.data_type)) not in self._tensors:
            self._tensors[key] = self.network.attach(key[0], (), [info], like.name).outputs[0]
            self._known[self._tensors[key]] = values
        return self._tensors[key]

    def known(self, tensor: Tensor) -> Array | None:
        """Its elements, if they are known without reading anything."""
        if tensor.value is not None and arithmetic.is_tracked(tensor):
            return arithmetic.as_objects(tensor.value)
        if (values := self._known.get(tensor)) is None:
            return None
        return arithmetic.objects([self._resolved(x) for x in values.flat], values.shape)

    def _resolved(self, value: Any) -> Any:
        return (
            from_bits(self.scope.resolved(value.bits))
            if isinstance(value, Real)
            else self.scope.resolved(value)
        )

    def _refresh(self, tensor: Tensor) -> None:
        tensor.info = tensor.info.with_shape(self.scope.resolved(tensor.shape))

    def carry_over(self, layer: Layer, inputs: list[Tensor], path: Path) -> list[Tensor]:
        for tensor in inputs:
            self._refresh(tensor)
        try:
            outputs = self._symbolic_form(layer, inputs, path)
        except UnknownExtentError:
            if self.optimistic:
                raise
            outputs = None
        outputs = super().carry_over(layer, inputs, path) if outputs is None else outputs
        if self.optimistic and not all(tensor.info.is_static for tensor in outputs):
            raise UnknownExtentError(f"only its reference knows the shapes of the {layer}")
        return outputs

    def _symbolic_form(self, layer: Layer, inputs: list[Tensor], path: Path) -> list[Tensor] | None:
        """For the layers whose shapes depend on values."""
        operation = layer.operation
        if isinstance(operation, RuntimeParameters):
            first = len(inputs) - len(operation.fields)
            values = [
                self._parameter(x, (*path, name))
                for name, x in zip(operation.fields, inputs[first:], strict=True)
            ]
            return self.add(layer, _with_parameters(layer, values), inputs[:first], path)
        if not operation.built_in:
            return None
        if isinstance(operation, If):
            return control.trace_branch(self, layer, operation, inputs, path)
        if not self.optimistic:
            return None
        if isinstance(operation, While):
            return control.trace_loop(self, layer, operation, inputs, path)
        if isinstance(operation, PreCompiled):
            return self.inline(operation.network, inputs, path)
        if isinstance(operation, NonZero) and inputs[0].value is None:
            return self._non_zero(layer, inputs[0], path)
        if isinstance(operation, NonMaxSuppression):
            return self._suppression(layer, operation, inputs, path)
        return None

    def infer(self, layer: Layer) -> None:
        """A rule that cannot work with symbols gets this call's numbers, and may then show a real mistake."""
        if layer.unbound().operation.built_in:
            try:
                super().infer(layer)
            except LayerValidationError:
                pass
            else:
                if type(layer.operation) is Reshape and is_symbolic(layer.outputs[0].shape):
                    layer.operation = Reshape(layer.outputs[0].info.dims)  # its -1 and its zeros are settled
                return
        for tensor in layer.inputs:
            tensor.info = tensor.info.with_shape(pinned(tensor.shape))
        fields = {name: pinned(getattr(layer.operation, name)) for name in layer.symbolic_fields}
        layer.operation = conformed(layer.operation, **fields) if fields else layer.operation
        super().infer(layer)

    def add(self, layer: Layer, operation: Operation, inputs: list[Tensor], path: Path) -> list[Tensor]:
        outputs = super().add(layer, operation, inputs, path)
        # Only what extents alone give is worked out now. What was read from a tensor is still in that tensor.
        computed = [isinstance(x.producer.operation, ExtentValues) for x in inputs]
        if not any(computed) or not all(
            x.value is not None or is_computed for x, is_computed in zip(inputs, computed, strict=True)
        ):
            return outputs
        twin = outputs[0].producer
        if (function := arithmetic.function_of(twin)) is None:
            return outputs
        results = arithmetic.apply(function, twin, self._all_known(inputs))
        return [self.tensor_of(values, like) for values, like in zip(results, outputs, strict=True)]

    def _all_known(self, tensors: Sequence[Tensor]) -> list[Array]:
        return [values for tensor in tensors if (values := self.known(tensor)) is not None]

    def _parameter(self, tensor: Tensor, key: Path) -> Array:
        return tensor.value if tensor.value is not None else self.values_of(tensor, key)

    def values_of(self, wanted: Tensor, key: Path) -> Array:
        """Its elements as extents. It follows the arithmetic back as far as it can, and reads what is there.

        So of the sizes [i, 8], only i is a symbol, and i + 1 is known to follow it.
        """
        if wanted.info.is_static:
            wanted.info = wanted.info.with_shape(pinned(wanted.shape))
        stack, reads = [wanted], count()
        while stack:
            tensor, layer = stack[-1], stack[-1].producer
            if self.known(tensor) is not None:
                stack.pop()
            elif (function := arithmetic.function_of(layer)) is None:
                self._known[tensor] = self._read(tensor, (*key, next(reads), tensor.name))
            elif missing := [x for x in layer.inputs if self.known(x) is None]:
                stack += missing
            else:
                results = arithmetic.apply(function, layer, self._all_known(layer.inputs))
                self._known.update(zip(layer.outputs, results, strict=True))
        return self._all_known([wanted])[0]

    def _read(self, tensor: Tensor, key: Path, bounds: tuple[float, float] | None = None) -> Array:
        """A symbol for each element. The values of an input are known before the run."""
        info, example = tensor.info, self._examples.get(tensor)
        readable = info.dtype.kind in "iub" or info.data_type is DataType.Float32
        if not (readable and info.is_static and not info.quantization) or info.dtype == np.uint64:
            raise UnknownExtentError(f"the output of {tensor.producer} is no tensor of plain numbers")
        if example is None and not (self.optimistic and info.size <= _MOST_READ):
            raise UnknownExtentError(f"the output of {tensor.producer} depends on the data")
        dtype = np.dtype(np.int32) if info.data_type.is_float else info.dtype
        bounds = bounds or ((0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max))
        guess = to_bits(2) if info.data_type.is_float else TYPICAL_EXTENT
        names = [f"{tensor.name or 'value'}{f'[{i}]' * (info.size > 1)}" for i in range(info.size)]
        if example is None:
            symbols = [
                self.scope.symbol((key, i), name, guess, bounds=bounds) for i, name in enumerate(names)
            ]
            self.network.attach(ReadExtents(next(self.orders), tuple(symbols)), [tensor], (), tensor.name)
        else:
            number, words = self.network.input_layers.index(tensor.producer), example.view(dtype).ravel()
            origins = [Origin(number, i, dtype.str) for i in range(info.size)]
            symbols = [
                self.scope.symbol(origin, name, guess, int(word), origin, bounds)
                for origin, name, word in zip(origins, names, words, strict=True)
            ]
        return arithmetic.objects([Real(x) if info.data_type.is_float else x for x in symbols], info.dims)

    def _count(self, tensor: Tensor, most: int, path: Path) -> int:
        """The value of a scalar that is known to lie between 0 and `most`."""
        if not (high := most.high if isinstance(most, Extent) else most):
            return 0
        symbol = self._read(tensor, path, (0, high)).item()
        resolved: int = self._resolved(symbol)
        return resolved

    def _non_zero(self, layer: Layer, x: Tensor, path: Path) -> list[Tensor]:
        add, name = self.network.add, layer.name
        mask = add(Cast(), x, like=TensorInfo(None, DataType.Boolean), name=name)
        total = add(
            Reduce(), add(Cast(), mask, like=TensorInfo(None, DataType.Signed64), name=name), name=name
        )
        # Networks often ask twice for one mask's positions, and rely on getting as many.
        if (known := self._counts.get(x)) is None:
            known = self._counts[x] = self._count(total, x.info.size, path)
        return super().add(layer, CountedNonZero(self._resolved(known)), [mask], path)

    def _suppression(
        self, layer: Layer, operation: NonMaxSuppression, inputs: list[Tensor], path: Path
    ) -> list[Tensor]:
        operation.shape(*[x.info.dims for x in inputs])
        *groups, boxes = inputs[1].info.dims
        each = boxes if inputs[2].value is None else minimum(boxes, maximum(int(inputs[2].value.item()), 0))
        padded = PaddedSuppression(operation.centred, math.prod(groups) * each)
        rows, filled = self.network.add_layer(
            padded, inputs, [(layer.outputs[0].info.data_type, None)], layer.name
        ).outputs
        return super().add(
            layer, Slice((0, 0), (self._count(filled, padded.most_rows, path), 3)), [rows], path
        )


def _is_moderate(value: Any) -> bool:
    """A tensor may hold any 64-bit integer, and sums of the largest would saturate in the binder."""
    may_be_any = isinstance(value, Extent) and value.low < -LONGEST
    return not may_be_any or ordered(-LONGEST // 4, value, LONGEST // 4)


def _with_parameters(layer: Layer, values: Sequence[Array]) -> Operation:
    """The layer's operation with these values. It gets numbers for the parameters that cannot be symbolic."""
    wrapper = layer.operation
    assert isinstance(wrapper, RuntimeParameters)
    allowed = wrapper.operation.symbolic_parameters if wrapper.operation.built_in else ()
    clamps, given = isinstance(wrapper.operation, StridedSlice), []
    for name, value in zip(wrapper.fields, values, strict=True):
        if value.dtype == object:
            items = [x if name in allowed and (clamps or _is_moderate(x)) else pinned(x) for x in value.flat]
            value = arithmetic.objects(
                [float(x) if isinstance(x, np.floating) else x for x in items], value.shape
            )
        given.append(value)
    return layer.bound(given)
