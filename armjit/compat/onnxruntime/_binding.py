"""I/O binding: the inputs and outputs of a run, named beforehand."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from armjit.compat._errors import raising
from armjit.compat.onnxruntime._devices import require_cpu
from armjit.compat.onnxruntime._options import RunOptions
from armjit.compat.onnxruntime._values import OrtValue, array_at
from armjit.errors import InvalidArgumentError, UnknownNameError

if TYPE_CHECKING:
    from armjit.compat.onnxruntime._session import InferenceSession


class IOBinding:
    """As in ONNX Runtime, its errors are RuntimeErrors."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        self._buffers: dict[str, OrtValue | None] = {}
        """For each output, the memory that the caller has given."""
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        if name not in (known := self._session._ports.inputs):
            with raising(RuntimeError):
                raise UnknownNameError(f"the model has no input {name!r}; it has {list(known)}")
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        require_cpu(device_type)
        self.bind_cpu_input(name, array_at(buffer_ptr, shape, element_type))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, the first run makes the array, and later ones write to it if they fit."""
        require_cpu(device_type)
        if buffer_ptr is None:
            self._buffers[name] = None
            self._results.pop(name, None)
        elif element_type is None or shape is None:
            raise InvalidArgumentError(f"the buffer for {name!r} needs an element_type and a shape")
        else:
            self.bind_ortvalue_output(name, OrtValue(array_at(buffer_ptr, shape, element_type)))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._buffers[name] = self._results[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        return [self._results[name] for name in self._buffers if name in self._results]

    get_outputs_as_ortvaluevector = get_outputs

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [value._content.copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """There is no device to wait for."""

    synchronize_outputs = synchronize_inputs

    def _run(self, options: RunOptions | None) -> None:
        with raising(RuntimeError):
            if not self._buffers:
                raise InvalidArgumentError("no output is bound; call bind_output")
            buffers = {name: value.numpy() for name, value in self._buffers.items() if value is not None}
            results = self._session._run(list(self._buffers), self._inputs, options, buffers or None)
        for (name, given), result in zip(self._buffers.items(), results, strict=True):
            if given is None:
                self._keep(name, OrtValue(result))

    def _keep(self, name: str, value: OrtValue) -> None:
        """A script may fetch an output's OrtValue once, and read it after each run."""
        earlier = self._results.get(name)
        if earlier and value.is_tensor() and earlier.shape() == value.shape():
            earlier.update_inplace(value)
        else:
            self._results[name] = value

    @property
    def _iobinding(self) -> Self:
        """The original's native binding, which its native session takes."""
        return self


SessionIOBinding = IOBinding
