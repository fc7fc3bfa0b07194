"""LiteRT's (TensorFlow Lite's) Python interpreter, over armjit. Change one line of a script:

from armjit.compat.litert import Interpreter
"""

import enum
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import armjit
from armjit._source import resolve
from armjit.errors import DataTypeError, InvalidArgumentError, ModelFormatError, UnsupportedError
from armjit.graph.layer import check_size
from armjit.graph.specialize import specialize
from armjit.readers import is_tflite
from armjit.readers.tflite import end_names, to_network
from armjit.readers.tflite.file import ModelFile, decode
from armjit.readers.tflite.tensors import DATA_TYPES, tensor_info, tensor_value
from armjit.tensors import Array, Dims

__all__ = ["Interpreter", "OpResolverType", "SignatureRunner"]

Details = dict[str, Any]


class OpResolverType(enum.Enum):
    """BUILTIN_REF runs on CpuRef alone. The others all mean CpuAcc, then CpuRef."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class _FixedShapeError(InvalidArgumentError, RuntimeError):
    """A RuntimeError too, as in LiteRT."""


class _EntryPoint:
    """A subgraph's tensors by their indices, and the model that computes them."""

    def __init__(
        self, file: ModelFile, signature: str | None, compile: Callable[[armjit.Network | None], armjit.Model]
    ) -> None:
        self.file, self.signature, self._compile = file, signature, compile
        self.subgraph = graph = file.subgraphs[
            0 if signature is None else file.signatures[signature].subgraph
        ]
        self.inputs = dict(zip(graph.inputs, end_names(graph, graph.inputs, "input"), strict=True))
        self.outputs = dict(zip(end_names(graph, graph.outputs, "output"), graph.outputs, strict=True))
        self.shapes = {index: tensor_info(graph.tensors[index]).dims for index in graph.inputs}
        self.arrays: dict[int, Array] = {}
        self.model: armjit.Model | None = None
        self._free_ranks: dict[int, int] = {}
        """The inputs that were resized where the file says that they are fixed."""
        self._network = armjit.Network()
        self._allocated = False

    def checked(self, index: int) -> int:
        if not isinstance(index, int | np.integer) or not 0 <= index < len(self.subgraph.tensors):
            raise InvalidArgumentError(f"there is no tensor {index!r}; take 'index' from a tensor's details")
        return int(index)

    def input_name(self, index: int) -> str:
        if self.checked(index) not in self.inputs:
            raise InvalidArgumentError(f"tensor {index} is no input; the inputs are {list(self.inputs)}")
        return self.inputs[index]

    def details(self, index: int) -> Details:
        record = self.subgraph.tensors[index]
        shape = np.array(self.shapes.get(index, record.shape), np.int32)
        single = record.scales.size == 1 and record.zero_points.size == 1
        return {
            "name": record.name,
            "index": index,
            "shape": shape,
            "shape_signature": np.array(record.signature if -1 in record.signature else shape, np.int32),
            "dtype": DATA_TYPES[record.type].dtype.type if record.type in DATA_TYPES else np.object_,
            "quantization": (record.scales.item(), record.zero_points.item()) if single else (0.0, 0),
            "quantization_parameters": {
                "scales": record.scales.astype(np.float32),
                "zero_points": record.zero_points.astype(np.int32),
                "quantized_dimension": record.quantized_axis,
                "block_size": 0,
            },
            "sparsity_parameters": {},
        }

    def resize(self, index: int, shape: Sequence[int], strict: bool) -> None:
        name, record = self.input_name(index), self.subgraph.tensors[index]
        dims = check_size(tensor_info(record).with_shape(shape)).dims
        if dims == self.shapes[index]:
            return
        allowed = _allows(record.signature, dims)
        if strict and not allowed:
            raise _FixedShapeError(f"input {name!r} is {record.signature}: only a -1 can be resized")
        if (index in self._free_ranks or not allowed) and self._free_ranks.get(index) != len(dims):
            self._free_ranks[index], self.model = len(dims), None
        self.shapes[index], self._allocated = dims, False

    def allocate(self) -> armjit.Model:
        if self.model is None:
            free = {index: (None,) * rank for index, rank in self._free_ranks.items()}
            self._network = to_network(self.file, self.signature, free)
            self.model = self._compile(self._network if self.signature or free else None)
        if not self._allocated:
            shapes = {name: self.shapes[index] for index, name in self.inputs.items()}
            for layer in specialize(self._network, shapes).output_layers:
                if layer.inputs[0].info.is_static:
                    self.shapes[self.outputs[layer.name]] = layer.inputs[0].info.dims
            for index in (*self.inputs, *self.outputs.values()):
                info = tensor_info(self.subgraph.tensors[index])
                info = check_size(info.with_shape(self.shapes.get(index, info.shape)))
                if index not in self.arrays or self.arrays[index].shape != info.shape:
                    self.arrays[index] = np.zeros(info.dims, info.dtype)
            self._allocated = True
        return self.model

    def set(self, index: int, value: Any) -> None:
        name, array, target = self.input_name(index), np.asarray(value), self.get(index)
        if array.dtype.newbyteorder("=") != target.dtype:
            raise DataTypeError(f"input {name!r} holds {target.dtype}, not {array.dtype}; use astype")
        if array.shape != target.shape:
            raise InvalidArgumentError(
                f"input {name!r} has shape {target.shape}, not {array.shape}; see resize_tensor_input"
            )
        target[...] = array

    def get(self, index: int) -> Array:
        record = self.subgraph.tensors[self.checked(index)]
        self.allocate()
        if index in self.arrays:
            return self.arrays[index]
        if record.data.size:
            return tensor_value(record, tensor_info(record))
        raise InvalidArgumentError(
            f"tensor {record.name!r} is not kept; pass experimental_preserve_all_tensors=True, then invoke"
        )

    def invoke(self, keep_all: bool) -> None:
        model = self.allocate()
        feed = {name: self.arrays[index] for index, name in self.inputs.items()}
        found = {}
        if keep_all:  # before the run, which moves the state on
            inner = model.intermediates(feed)
            found = {i: inner[t.name] for i, t in enumerate(self.subgraph.tensors) if t.name in inner}
        found.update(zip(self.outputs.values(), model.run(feed).values(), strict=True))
        for index, array in found.items():
            if index not in self.inputs:
                self.arrays[index], self.shapes[index] = array, array.shape


def _allows(signature: Dims, dims: Dims) -> bool:
    return len(signature) == len(dims) and all(s in (-1, n) for s, n in zip(signature, dims, strict=True))


class SignatureRunner:
    """Call it with arrays by their names in the signature. It gives a dict, and resizes as needed."""

    def __init__(self, entry: _EntryPoint, key: str) -> None:
        self._entry, signature = entry, entry.file.signatures[key]
        self._inputs, self._outputs = (dict(sorted(x.items())) for x in (signature.inputs, signature.outputs))

    def __call__(self, /, **inputs: Any) -> dict[str, Array]:
        if set(inputs) != set(self._inputs):
            raise InvalidArgumentError(f"the signature takes {list(self._inputs)}, not {list(inputs)}")
        for name, value in inputs.items():
            self._entry.resize(self._inputs[name], np.shape(value), strict=False)
        for name, value in inputs.items():
            self._entry.set(self._inputs[name], value)
        self._entry.invoke(keep_all=False)
        return {name: self._entry.get(index).copy() for name, index in self._outputs.items()}

    def get_input_details(self) -> dict[str, Details]:
        return {name: self._entry.details(index) for name, index in self._inputs.items()}

    def get_output_details(self) -> dict[str, Details]:
        return {name: self._entry.details(index) for name, index in self._outputs.items()}


class Interpreter:
    """Runs a .tflite model through LiteRT's calls. Like the original, it serves one thread at a time."""

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[object] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: enum.Enum = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
    ) -> None:
        source = model_path or model_content
        if not source or (model_path and model_content):
            raise InvalidArgumentError("give either model_path or model_content")
        if experimental_delegates:
            raise UnsupportedError("armjit runs no delegates; leave experimental_delegates out")
        name, self._data, _ = resolve(source)
        if not is_tflite(self._data):
            raise ModelFormatError(f"{name} is no TFLite model; armjit.compile reads other formats")
        self._file, self._threads = decode(self._data, name), num_threads
        reference = getattr(experimental_op_resolver_type, "name", None) == "BUILTIN_REF"
        self._backends = ["CpuRef"] if reference else ["CpuAcc", "CpuRef"]
        self._keep_all = experimental_preserve_all_tensors
        self._main = _EntryPoint(self._file, None, self._compile)
        self._entries = {0: self._main}

    def _compile(self, network: armjit.Network | None) -> armjit.Model:
        """The file's own bytes, where they will do, since their plan may be in the cache."""
        others = any(entry.model for entry in self._entries.values())
        if others and any(op.name == "VAR_HANDLE" for g in self._file.subgraphs for op in g.operators):
            raise UnsupportedError(f"signatures of {self._file.name} cannot share variables; use only one")
        return armjit.compile(self._data if network is None else network, self._backends, self._threads)

    def allocate_tensors(self) -> None:
        """Compile for the inputs' present shapes. Any call that needs this does it too."""
        self._main.allocate()

    def get_input_details(self) -> list[Details]:
        return [self._main.details(index) for index in self._main.subgraph.inputs]

    def get_output_details(self) -> list[Details]:
        return [self._main.details(index) for index in self._main.subgraph.outputs]

    def get_tensor_details(self) -> list[Details]:
        return [self._main.details(index) for index in range(len(self._main.subgraph.tensors))]

    def resize_tensor_input(self, input_index: int, tensor_size: Sequence[int], strict: bool = False) -> None:
        """With `strict`, only the extents that are -1 in the input's 'shape_signature' may change."""
        self._main.resize(input_index, tensor_size, strict)

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        """Copy an array of the input's exact type and shape."""
        self._main.set(tensor_index, value)

    def get_tensor(self, tensor_index: int) -> Array:
        """A copy of an input, an output or a constant."""
        return self._main.get(tensor_index).copy()

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """A function that gives the tensor itself, so that an input can be filled in place."""
        return lambda: self._main.get(tensor_index)

    def invoke(self) -> None:
        self._main.invoke(self._keep_all)

    def reset_all_variables(self) -> None:
        """Unlike LiteRT's, it resets resource variables too."""
        for entry in self._entries.values():
            if entry.model:
                entry.model.reset()

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {"inputs": sorted(signature.inputs), "outputs": sorted(signature.outputs)}
            for key, signature in self._file.signatures.items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        """The key may be left out if there is just one."""
        keys = list(self._file.signatures)
        key = keys[0] if signature_key is None and len(keys) == 1 else signature_key
        if key is None or key not in keys:
            raise InvalidArgumentError(f"choose one of the model's signatures {keys}, not {signature_key!r}")
        index = self._file.signatures[key].subgraph
        if index not in self._entries:
            self._entries[index] = _EntryPoint(self._file, key, self._compile)
        return SignatureRunner(self._entries[index], key)
