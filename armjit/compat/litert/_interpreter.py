"""The interpreter and its signature runners."""

import enum
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import armjit
from armjit.cache.entries import source_digest
from armjit.compat._errors import lacking, raising
from armjit.compat.litert._delegates import Delegate
from armjit.compat.litert._details import Details, operator_details
from armjit.compat.litert._subgraph import LoadedSubgraph
from armjit.errors import InvalidArgumentError, ModelFormatError, UnsupportedError
from armjit.operators.definitions import Operators, check_operators
from armjit.readers import is_tflite, refuse_bundle
from armjit.readers.tflite.file import decode
from armjit.readers.tflite.state import Handle
from armjit.sources import Source
from armjit.system.limits import limits
from armjit.tensors import Array


class OpResolverType(enum.Enum):
    """BUILTIN_REF runs on CpuRef alone. The others all mean CpuAcc, then CpuRef."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class SignatureRunner:
    """Call it with arrays by their names in the signature. It gives a dict, and resizes as needed."""

    def __init__(self, entry: LoadedSubgraph, key: str) -> None:
        self._subgraph, signature = entry, entry.file.signatures[key]
        self._inputs, self._outputs = (dict(sorted(x.items())) for x in (signature.inputs, signature.outputs))

    def __call__(self, /, **inputs: Any) -> dict[str, Array]:
        if set(inputs) != set(self._inputs):
            raise InvalidArgumentError(f"the signature takes {list(self._inputs)}, not {list(inputs)}")
        for name, value in inputs.items():
            self._subgraph.resize(self._inputs[name], np.shape(value), strict=False)
        for name, value in inputs.items():
            self._subgraph.set(self._inputs[name], value)
        self._subgraph.invoke()
        return {name: self._subgraph.get(index).copy() for name, index in self._outputs.items()}

    def get_input_details(self) -> dict[str, Details]:
        return {name: self._subgraph.details(index) for name, index in self._inputs.items()}

    def get_output_details(self) -> dict[str, Details]:
        return {name: self._subgraph.details(index) for name, index in self._outputs.items()}


class Interpreter:
    """Runs a .tflite model through LiteRT's calls. Like the original, it serves one thread at a time."""

    experimental_compress_quantization_zero_points = False

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[object] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: enum.Enum = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
        *,
        operators: Operators | None = None,
    ) -> None:
        """`operators` is armjit's. The five options before it change no result, and have no effect here."""
        source = model_path or model_content
        if not source or (model_path and model_content):
            raise InvalidArgumentError("give either model_path or model_content")
        delegates = [each for each in experimental_delegates or () if isinstance(each, Delegate)]
        if len(delegates) != len(experimental_delegates or ()):
            raise UnsupportedError("armjit runs no delegates but its own; leave experimental_delegates out")
        with raising(ValueError):
            held = Source(source)
            name, data = held.name, held.read()
            if not is_tflite(data):
                refuse_bundle(data, held)
                raise ModelFormatError(f"{name} is no TFLite model; armjit.compile reads other formats")
            self._file = decode(data, name)
        self._source = Source(data)  # the outline and the plans share its digest
        self._cache_key = repr(("outline", self._source.digest, source_digest(), limits))
        reference = getattr(experimental_op_resolver_type, "name", None) == "BUILTIN_REF"
        self._backends = ["CpuRef"] if reference else ["CpuAcc", "CpuRef"]
        self._threads, self._keep_all = num_threads, experimental_preserve_all_tensors
        self._float16 = False
        if delegates:
            self._backends, self._float16 = delegates[0].backends, delegates[0].float16
            self._threads = delegates[0].threads or num_threads
        self._operators = check_operators(operators or {})
        self._resources: dict[Handle, Array] = {}
        self._subgraphs: dict[int, LoadedSubgraph] = {}
        self._main = self._subgraph(0)

    def _subgraph(self, index: int) -> LoadedSubgraph:
        if index not in range(count := self.num_subgraphs()):
            raise InvalidArgumentError(f"there is no subgraph {index!r}; the model has {count}")
        if index not in self._subgraphs:
            source, backends, threads, operators = (
                self._source,
                self._backends,
                self._threads,
                self._operators,
            )
            float16 = self._float16

            def compile(network: "armjit.Network | None") -> armjit.Model:
                return armjit.compile(
                    source if network is None else network,
                    backends,
                    threads,
                    float16=float16,
                    operators=operators,
                )

            self._subgraphs[index] = LoadedSubgraph(
                self._file,
                index,
                self._resources,
                compile,
                self._keep_all,
                operators,
                None if index else self._cache_key,
            )
        return self._subgraphs[index]

    def num_subgraphs(self) -> int:
        return len(self._file.subgraphs)

    def allocate_tensors(self) -> None:
        """Compile for the inputs' present shapes. Any call that needs this does it too."""
        self._main.allocate()

    def get_input_details(self) -> list[Details]:
        return list(map(self._main.details, self._main.record.inputs))

    def get_output_details(self) -> list[Details]:
        return list(map(self._main.details, self._main.record.outputs))

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        subgraph = self._subgraph(subgraph_index)
        return list(map(subgraph.details, range(len(subgraph.record.tensors))))

    def resize_tensor_input(self, input_index: int, tensor_size: Sequence[int], strict: bool = False) -> None:
        """With `strict`, only the extents that are -1 in the input's 'shape_signature' may change."""
        self._main.resize(input_index, tensor_size, strict)

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        """Copy an array of the exact type and shape of an input or a variable tensor."""
        self._main.set(tensor_index, value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Array:
        """A copy of an input, an output, a variable tensor or a constant."""
        return self._subgraph(subgraph_index).get(tensor_index).copy()

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """A function that gives the tensor itself, so that an input can be filled in place."""
        return lambda: self._main.get(tensor_index)

    def invoke(self) -> None:
        self._main.invoke()

    def reset_all_variables(self) -> None:
        """Unlike LiteRT's, it resets resource variables too."""
        self._resources.clear()
        for subgraph in self._subgraphs.values():
            subgraph.reset_variable_tensors()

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
        return SignatureRunner(self._subgraph(self._file.signatures[key].subgraph), key)

    # These are private in LiteRT too, but converters, quantizers and viewers call them.

    def _get_full_signature_list(self) -> dict[str, dict[str, dict[str, int]]]:
        return {
            key: {
                "inputs": dict(sorted(signature.inputs.items())),
                "outputs": dict(sorted(signature.outputs.items())),
            }
            for key, signature in self._file.signatures.items()
        }

    def _get_tensor_details(self, tensor_index: int, subgraph_index: int) -> Details:
        return self._subgraph(subgraph_index).details(tensor_index)

    def _get_op_details(self, op_index: int) -> Details:
        if op_index not in range(count := len(self._main.record.operators)):
            raise InvalidArgumentError(f"there is no operator {op_index!r}; the model has {count}")
        return operator_details(self._main.record, int(op_index))

    def _get_ops_details(self) -> list[Details]:
        return list(map(self._get_op_details, range(len(self._main.record.operators))))


class InterpreterWithCustomOps(Interpreter):
    def __init__(self, custom_op_registerers: Sequence[object] | None = None, **keywords: Any) -> None:
        if custom_op_registerers:
            raise lacking("native custom operators", "write them in Python, and give them as `operators=`")
        super().__init__(**keywords)
