"""LiteRT's newer interface, in which a model runs on buffers. It is built on the interpreter."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from armjit.compat._errors import also, raising
from armjit.compat.litert._compiled_options import (
    NATIVE_HANDLE,
    CpuKernelMode,
    CpuOptions,
    Environment,
    EnvironmentOptions,
    GpuOptions,
    HardwareAccelerator,
    IntelOpenVinoOptions,
    Options,
    QualcommOptions,
)
from armjit.compat.litert._interpreter import Interpreter, OpResolverType
from armjit.compat.litert._subgraph import LoadedSubgraph
from armjit.errors import DataTypeError, InvalidArgumentError, UnsupportedError
from armjit.tensors import Array

__all__ = [
    "CompiledModel",
    "CpuKernelMode",
    "CpuOptions",
    "Environment",
    "EnvironmentOptions",
    "GpuOptions",
    "HardwareAccelerator",
    "IntelOpenVinoOptions",
    "Options",
    "QualcommOptions",
    "TensorBuffer",
]

_PLACEHOLDER = "<placeholder signature>"
"""LiteRT's key for a file that has no signature."""
_HOST_MEMORY = 1
"""LiteRT's number for that kind of buffer."""


class TensorBuffer:
    """As in LiteRT, it is read and written as bytes from its start, whatever their type."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def create_from_host_memory(cls, data_array: Array) -> Self:
        if not isinstance(data_array, np.ndarray) or not data_array.flags.c_contiguous:
            raise InvalidArgumentError("a buffer is made of a C-contiguous NumPy array")
        return cls(data_array.reshape(-1))

    def write(self, data_array: Array) -> None:
        if not isinstance(data_array, np.ndarray):
            raise DataTypeError(f"a buffer is written from a NumPy array, not {type(data_array).__name__}")
        self._start(data_array.size, data_array.dtype)[:] = data_array.reshape(-1)

    def read(self, num_elements: int, output_dtype: Any) -> Array:
        return self._start(num_elements, np.dtype(output_dtype)).copy()

    def get_tensor_details(self) -> dict[str, Any]:
        return {"dtype": self._array.dtype.name, "shape": list(self._array.shape)}

    def destroy(self) -> None:
        self._array = np.empty(0, self._array.dtype)

    capsule = NATIVE_HANDLE

    def _start(self, count: int, dtype: np.dtype[Any]) -> Array:
        # NumPy's default type comes by mistake, and its bytes would be taken for other numbers.
        if dtype == np.float64 != self._array.dtype:
            raise DataTypeError(f"the buffer holds {self._array.dtype}, not float64; use astype")
        if not 0 <= (size := int(count) * dtype.itemsize) <= self._array.nbytes:
            problem = f"{count} values of {dtype} do not fit a buffer of {self._array.nbytes} bytes"
            raise also(InvalidArgumentError(problem), RuntimeError)
        return self._array.reshape(-1).view(np.uint8)[:size].view(dtype)


class _Signature:
    def __init__(
        self, key: str, subgraph: LoadedSubgraph, inputs: Mapping[str, int], outputs: Mapping[str, int]
    ) -> None:
        self.key, self.subgraph, self.inputs, self.outputs = key, subgraph, inputs, outputs

    def names(self) -> dict[str, list[str]]:
        return {"inputs": list(self.inputs), "outputs": list(self.outputs)}

    def details(self, tensors: Mapping[str, int]) -> dict[str, Any]:
        return {
            name: {
                "name": self.subgraph.record.tensors[index].name,
                "index": index,
                **TensorBuffer(self.subgraph.get(index)).get_tensor_details(),
            }
            for name, index in tensors.items()
        }

    def buffer(self, tensors: Mapping[str, int], which: str | int) -> TensorBuffer:
        return TensorBuffer(np.zeros_like(self.subgraph.get(_pick(tensors, which))))

    def run(self, inputs: Mapping[str, TensorBuffer], outputs: Mapping[str, TensorBuffer]) -> None:
        if inputs.keys() != self.inputs.keys():
            problem = f"the signature takes the inputs {list(self.inputs)}, not {list(inputs)}"
            raise also(InvalidArgumentError(problem), RuntimeError)
        for name, buffer in inputs.items():
            tensor = self.subgraph.get(self.inputs[name])
            tensor[...] = buffer._start(tensor.size, tensor.dtype).reshape(tensor.shape)
        self.subgraph.invoke()
        for name, buffer in outputs.items():
            buffer.write(self.subgraph.get(_pick(self.outputs, name)))


def _pick(items: Mapping[str, Any], which: str | int) -> Any:
    """By name or by position."""
    if which in items or which in range(len(items)):
        return items[which] if isinstance(which, str) else list(items.values())[which]
    raise also(InvalidArgumentError(f"there is no {which!r} among {list(items)}"), RuntimeError)


class CompiledModel:
    def __init__(
        self,
        source: Mapping[str, Any],
        hardware_accel: HardwareAccelerator | None,
        environment: Environment | None,
        options: Options | None,
    ) -> None:
        """Use `from_file` or `from_buffer`."""
        if options is not None and hardware_accel is not None:
            raise InvalidArgumentError("give either options or hardware_accel")
        options = options or Options(hardware_accel or HardwareAccelerator.CPU)
        self.environment, cpu = environment or Environment(), options.cpu_options
        is_reference = cpu.kernel_mode == CpuKernelMode.REFERENCE
        with raising(RuntimeError):
            if not options.hardware_accelerators & HardwareAccelerator.CPU:
                raise UnsupportedError("armjit runs on the CPU alone; allow HardwareAccelerator.CPU")
            interpreter = Interpreter(
                **source,
                num_threads=cpu.num_threads if cpu.num_threads > 0 else None,
                experimental_op_resolver_type=OpResolverType.BUILTIN_REF
                if is_reference
                else OpResolverType.AUTO,
            )
        self._signatures = {
            key: _Signature(
                key, interpreter._subgraph(signature.subgraph), signature.inputs, signature.outputs
            )
            for key, signature in interpreter._file.signatures.items()
        }
        if not self._signatures:
            main = interpreter._main.record
            inputs, outputs = (
                {main.tensors[i].name: i for i in ends} for ends in (main.inputs, main.outputs)
            )
            self._signatures[_PLACEHOLDER] = _Signature(_PLACEHOLDER, interpreter._main, inputs, outputs)

    @classmethod
    def from_file(
        cls,
        model_path: str | os.PathLike[str],
        hardware_accel: HardwareAccelerator | None = None,
        environment: Environment | None = None,
        options: Options | None = None,
    ) -> Self:
        return cls({"model_path": model_path}, hardware_accel, environment, options)

    @classmethod
    def from_buffer(
        cls,
        model_data: bytes,
        hardware_accel: HardwareAccelerator | None = None,
        environment: Environment | None = None,
        options: Options | None = None,
    ) -> Self:
        return cls({"model_content": model_data}, hardware_accel, environment, options)

    def close(self) -> None:
        self._signatures = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _signature(self, which: str | int) -> _Signature:
        signature: _Signature = _pick(self._signatures, which)
        return signature

    def get_num_signatures(self) -> int:
        return len(self._signatures)

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {key: signature.names() for key, signature in self._signatures.items()}

    def get_signature_by_index(self, index: int) -> dict[str, Any]:
        signature = self._signature(index)
        return {"key": signature.key, **signature.names()}

    def get_signature_index(self, key: str) -> int:
        return list(self._signatures).index(key) if key in self._signatures else -1

    def is_fully_accelerated(self) -> bool:
        """Whether no layer runs on CpuRef."""
        return all(signature.subgraph.is_accelerated() for signature in self._signatures.values())

    def get_input_tensor_details(self, signature_key: str) -> dict[str, Any]:
        signature = self._signature(signature_key)
        return signature.details(signature.inputs)

    def get_output_tensor_details(self, signature_key: str) -> dict[str, Any]:
        signature = self._signature(signature_key)
        return signature.details(signature.outputs)

    def get_input_buffer_requirements(self, input_index: int, signature_index: int = 0) -> dict[str, Any]:
        return _requirements(self.create_input_buffer_by_name(signature_index, input_index))

    def get_output_buffer_requirements(self, output_index: int, signature_index: int = 0) -> dict[str, Any]:
        return _requirements(self.create_output_buffer_by_name(signature_index, output_index))

    def create_input_buffer_by_name(self, signature_key: str | int, input_name: str | int) -> TensorBuffer:
        signature = self._signature(signature_key)
        return signature.buffer(signature.inputs, input_name)

    def create_output_buffer_by_name(self, signature_key: str | int, output_name: str | int) -> TensorBuffer:
        signature = self._signature(signature_key)
        return signature.buffer(signature.outputs, output_name)

    def create_input_buffers(self, signature_index: int) -> list[TensorBuffer]:
        signature = self._signature(signature_index)
        return [signature.buffer(signature.inputs, name) for name in signature.inputs]

    def create_output_buffers(self, signature_index: int) -> list[TensorBuffer]:
        signature = self._signature(signature_index)
        return [signature.buffer(signature.outputs, name) for name in signature.outputs]

    def resize_input_tensor(
        self, input_index: int, dims: Sequence[int], signature_index: int = 0, strict: bool = True
    ) -> None:
        self.resize_input_tensor_by_name(signature_index, input_index, dims, strict)

    def resize_input_tensor_by_name(
        self, signature_key: str | int, input_name: str | int, dims: Sequence[int], strict: bool = True
    ) -> None:
        signature = self._signature(signature_key)
        signature.subgraph.resize(_pick(signature.inputs, input_name), dims, strict)

    def run_by_name(
        self,
        signature_key: str,
        input_map: Mapping[str, TensorBuffer],
        output_map: Mapping[str, TensorBuffer],
    ) -> None:
        self._signature(signature_key).run(input_map, output_map)

    def run_by_index(
        self,
        signature_index: int,
        input_buffers: Sequence[TensorBuffer],
        output_buffers: Sequence[TensorBuffer],
    ) -> None:
        signature = self._signature(signature_index)
        if (len(input_buffers), len(output_buffers)) != (len(signature.inputs), len(signature.outputs)):
            raise also(InvalidArgumentError(f"give a buffer for each of {signature.names()}"), RuntimeError)
        signature.run(
            dict(zip(signature.inputs, input_buffers, strict=True)),
            dict(zip(signature.outputs, output_buffers, strict=True)),
        )


def _requirements(buffer: TensorBuffer) -> dict[str, Any]:
    return {"buffer_size": buffer._array.nbytes, "supported_types": [_HOST_MEMORY]}
