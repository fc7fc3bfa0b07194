"""A subgraph's tensors by their indices, and the model that computes them."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import armjit
from armjit.compat._errors import also, raising
from armjit.compat.litert._details import Details, tensor_details
from armjit.compat.litert._outline import Outline
from armjit.errors import ArmjitError, DataTypeError, InvalidArgumentError
from armjit.operators import Operators
from armjit.readers.tflite.file import ModelFile, TensorRecord
from armjit.readers.tflite.state import Handle, Slot, zero_of
from armjit.readers.tflite.tensors import admitted_shape, stored_shape, tensor_info, tensor_value
from armjit.system.locks import LateModule
from armjit.tensors import Array, Dims, Shape, TensorInfo, check_size

if TYPE_CHECKING:
    from armjit.readers.tflite import stateless
else:  # a model that starts from the cache needs no converter
    stateless = LateModule("armjit.readers.tflite.stateless")

Compile = Callable[["armjit.Network | None"], armjit.Model]
"""None stands for the file itself, whose plan may be in the cache."""


class LoadedSubgraph:
    """Its models have no state. The variables are kept here, so they outlast a model that a resize replaces.

    `resources` has the resource variables, which all the subgraphs of an interpreter share.
    `cache_key` stands for the file's content, and is None if this is not its main subgraph.
    """

    def __init__(
        self,
        file: ModelFile,
        index: int,
        resources: dict[Handle, Array],
        compile: Compile,
        keep_all: bool,
        operators: Operators,
        cache_key: str | None,
    ) -> None:
        self.file, self._index, self.record = file, index, file.subgraphs[index]
        self._resources, self._compile, self._keep_all = resources, compile, keep_all
        self._operators, self._cache_key = operators, cache_key
        self._variables = [i for i, tensor in enumerate(self.record.tensors) if tensor.is_variable]
        results = [i for i in self.record.outputs if not self.record.tensors[i].data.size]
        self._changing = {*self.record.inputs, *self._variables, *results}
        """The tensors that always have an array here."""
        self._arrays: dict[int, Array] = {}
        self._shapes: dict[int, Dims] = {}
        """Those that a resize or a run has settled. The others are the file's."""
        self._widened: dict[Slot, Shape] = {}
        """What the model must admit, where that is more than the file says."""
        self._loaded: tuple[Outline, armjit.Model] | None = None
        self._allocated = self._has_inner_shapes = False

    def _tensor(self, index: int) -> TensorRecord:
        if not isinstance(index, int | np.integer) or not 0 <= index < len(self.record.tensors):
            raise InvalidArgumentError(f"there is no tensor {index!r}; take 'index' from a tensor's details")
        return self.record.tensors[index]

    def _info(self, index: int) -> TensorInfo:
        info = tensor_info(self._tensor(index))
        return check_size(info.with_shape(self._shapes.get(index, info.shape)))

    def details(self, index: int) -> Details:
        record = self._tensor(index)
        is_end = index in self.record.inputs or index in self.record.outputs
        if self._allocated and not self._has_inner_shapes and not is_end:
            self._infer_shapes(self._outline(keep_all=True))
            self._has_inner_shapes = True
        return tensor_details(record, int(index), self._shapes.get(index, stored_shape(record)))

    def resize(self, index: int, shape: Sequence[int], strict: bool) -> None:
        record, inputs = self._tensor(index), list(self.record.inputs)
        if index not in inputs and not record.is_variable:
            raise InvalidArgumentError(f"tensor {index} is no input and no variable; the inputs are {inputs}")
        if self._allocated and isinstance(shape, list | tuple) and self._arrays[index].shape == tuple(shape):
            return  # some libraries resize before every run
        info = self._info(index)
        dims = check_size(info.with_shape(shape)).dims
        if dims == info.dims:
            return
        admitted = info.with_shape(info.shape if record.is_variable else admitted_shape(record))
        if strict and not admitted.admits(dims):
            problem = f"input {record.name!r} has the signature {record.signature}: only a -1 can be resized"
            raise also(InvalidArgumentError(problem), RuntimeError)
        self._admit(int(index), admitted.with_shape(self._widened.get(index, admitted.shape)), dims)
        self._shapes[int(index)], self._allocated = dims, False

    def _admit(self, slot: Slot, admitted: TensorInfo, dims: Dims) -> None:
        """Open the extents that differ, which takes a new model."""
        if not admitted.admits(dims):
            old = admitted.shape if admitted.rank == len(dims) and admitted.shape else (None,) * len(dims)
            self._widened[slot] = tuple(n if n == m else None for n, m in zip(dims, old, strict=True))
            self._loaded = None

    def _outline(self, keep_all: bool) -> Outline:
        shapes = dict[Slot, Shape]((handle, value.shape) for handle, value in self._resources.items())
        arguments = self.file, self._index, shapes | self._widened, keep_all, self._operators
        is_plain = not (shapes or self._widened or keep_all or self._operators)
        return Outline(lambda: stateless.to_stateless(*arguments), self._cache_key if is_plain else None)

    def _load(self) -> tuple[Outline, armjit.Model]:
        if self._loaded is None:
            found = self._outline(self._keep_all)
            has_own_ends = (len(found.inputs), len(found.outputs)) == (
                len(self.record.inputs),
                len(self.record.outputs),
            )
            as_in_the_file = has_own_ends and not (self._index or self._widened or found.initial)
            self._loaded = found, self._compile(None if as_in_the_file else found.network)
        return self._loaded

    def _infer_shapes(self, found: Outline) -> None:
        shapes = {name: self._info(slot).dims for name, slot in found.inputs.items() if isinstance(slot, int)}
        for name, shape in found.output_shapes(shapes).items():
            if isinstance(slot := found.outputs[name], int):
                self._shapes[slot] = shape

    def allocate(self) -> None:
        """As in LiteRT, it does nothing unless a shape has changed, and else resets the variable tensors."""
        if self._allocated:
            return
        with raising(RuntimeError):
            self._infer_shapes(self._load()[0])
            for index in (*self.record.inputs, *self.record.outputs):
                info = self._info(index)
                if index not in self._arrays or self._arrays[index].shape != info.shape:
                    self._arrays[index] = np.zeros(info.dims, info.dtype)
            self.reset_variable_tensors()
        self._allocated, self._has_inner_shapes = True, False

    def is_accelerated(self) -> bool:
        return all(layer.backend != "CpuRef" for layer in self._load()[1].placement)

    def reset_variable_tensors(self) -> None:
        for index in self._variables:
            record, info = self._tensor(index), self._info(index)
            self._arrays[index] = np.array(tensor_value(record, info) if record.data.size else zero_of(info))

    def set(self, index: int, value: Any) -> None:
        array, target = np.asarray(value), self.get(index)
        name = self.record.tensors[index].name
        if target is not self._arrays.get(index):
            raise InvalidArgumentError(
                f"tensor {name!r} is a constant; the inputs are {list(self.record.inputs)}"
            )
        if array.dtype != target.dtype and array.dtype.newbyteorder("=") != target.dtype:
            raise DataTypeError(f"tensor {name!r} holds {target.dtype}, not {array.dtype}; use astype")
        if array.shape != target.shape:
            raise InvalidArgumentError(
                f"tensor {name!r} has shape {target.shape}, not {array.shape}; see resize_tensor_input"
            )
        target[...] = array

    def get(self, index: int) -> Array:
        if self._allocated and type(index) is int and index in self._changing:
            return self._arrays[index]
        record = self._tensor(index)
        if record.data.size and not record.is_variable and index not in self.record.inputs:
            return tensor_value(record, tensor_info(record))
        self.allocate()
        if index in self._arrays:
            return self._arrays[index]
        raise InvalidArgumentError(
            f"tensor {record.name!r} is not kept; pass experimental_preserve_all_tensors=True, then invoke"
        )

    def invoke(self) -> None:
        self.allocate()
        try:  # a small model takes less time than `raising` does
            found, model = self._load()
            if found.initial:
                found, model = self._load_for_resources()
            feed = {
                name: self._arrays[slot] if isinstance(slot, int) else self._resources[slot]
                for name, slot in found.inputs.items()
            }
            results = model.run(feed)
        except ArmjitError as error:
            raise also(error, RuntimeError) from error
        for slot, array in zip(found.outputs.values(), results.values(), strict=True):
            if isinstance(slot, Handle):
                self._resources[slot] = array
            elif slot not in self.record.inputs or slot in self._variables:
                self._arrays[slot], self._shapes[slot] = array, array.shape

    def _load_for_resources(self) -> tuple[Outline, armjit.Model]:
        """A resource variable takes the shape of whatever is assigned to it."""
        found, model = self._load()
        for slot, value in found.initial.items():
            if isinstance(slot, Handle):
                self._resources.setdefault(slot, value)
        for port in model.inputs:
            if isinstance(slot := found.inputs[port.name], Handle):
                self._admit(slot, port.info, self._resources[slot].shape)
        return self._load()
