"""ONNX Runtime's Python interface, for the calls that ordinary scripts make.

import armjit.compat.onnxruntime as onnxruntime
"""

import os
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from armjit.errors import DataTypeError, InvalidArgumentError, UnknownNameError, UnsupportedError
from armjit.operators import Operators
from armjit.optimizer.options import DEFAULT_BACKENDS, check_options
from armjit.runtime.model import Model
from armjit.sources import Source
from armjit.system.locks import uninterrupted
from armjit.tensors import Array

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]

__version__ = "1.32.0"
"""The release of ONNX Runtime that this module stands in for. Scripts compare it to choose their calls."""

_CPU = "CPUExecutionProvider"
_LISTING = re.compile(r" \(listing \d+\)\Z")
"""How the reader marks an output that is listed again."""
_TYPE_NAMES = {"float32": "float", "float64": "double"}
Providers = Sequence[str | tuple[str, Mapping[str, Any]]]


def get_available_providers() -> list[str]:
    return [_CPU]


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Has no effect: armjit reports through Python's warnings."""


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class _Options:
    """Entries by key are kept, and have no effect."""

    __slots__ = ("_entries",)

    def __post_init__(self) -> None:
        self._entries: dict[str, str] = {}

    def _set(self, key: str, value: str) -> None:
        self._entries[key] = value

    def _get(self, key: str) -> str:
        if key not in self._entries:
            raise UnknownNameError(f"there is no entry {key!r}")
        return self._entries[key]


@dataclass(slots=True)
class SessionOptions(_Options):
    """`intra_op_num_threads` sets the threads. The options that only tune ONNX Runtime have no effect."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    enable_profiling: bool = False
    optimized_model_filepath: str = ""

    add_session_config_entry = _Options._set
    get_session_config_entry = _Options._get


@dataclass(slots=True)
class RunOptions(_Options):
    """None of them has an effect."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    add_run_config_entry = _Options._set
    get_run_config_entry = _Options._get


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. An extent is a number, a symbol's name or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def _by_name(ports: Sequence[Any]) -> list[tuple[str, Any]]:
    """Each input or output of the file with its port, which for a sequence is that of its values."""
    # A file's own names may end like the reader's, so an ending counts only beside its counterpart.
    by_name = {port.name: port for port in ports}
    for port in ports:
        name = port.name.removesuffix(" (values)")
        if name != port.name and by_name.pop(f"{name} (shapes)", None):
            by_name = {name if key == port.name else key: each for key, each in by_name.items()}
    first_names = [_LISTING.sub("", name) for name in by_name]
    return [
        (first if first in by_name else name, port)
        for first, (name, port) in zip(first_names, by_name.items(), strict=True)
    ]


def _array(port: Any, value: Any) -> Any:
    """As in ONNX Runtime, nested lists take the input's type, and a scalar may come with any rank."""
    if isinstance(value, list):
        try:
            value = np.array(value, port.dtype)
        except (TypeError, ValueError, OverflowError) as error:
            raise InvalidArgumentError(f"the list for input {port.name!r} is no tensor: {error}") from None
    single = isinstance(value, np.ndarray) and value.size == 1
    return value.reshape(()) if single and port.info.shape == () else value


def _packed(port: Any, value: Any) -> tuple[Array, Array]:
    with uninterrupted():
        from armjit.layers.packed import pack

    if not isinstance(value, list) or not all(
        isinstance(x, np.ndarray) and x.dtype == port.dtype for x in value
    ):
        raise DataTypeError(f"input {port.name.removesuffix(' (values)')!r} is a list of {port.dtype} arrays")
    return pack(value, port.dtype)


def _unpacked(name: str, results: Mapping[str, Array]) -> list[Array]:
    with uninterrupted():
        from armjit.layers.packed import unpack

    return unpack(results[f"{name} (values)"], results[f"{name} (shapes)"])


class InferenceSession:
    """A compiled model. Whatever `providers` asks for, it runs on the CPU."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        operators: Operators | None = None,
        **tuning: Any,
    ) -> None:
        """`operators` is armjit's. Further keywords, such as `enable_fallback`, have no effect."""
        self._options = sess_options or SessionOptions()
        if not isinstance(self._options, SessionOptions):
            raise DataTypeError(f"sess_options is a SessionOptions, not {sess_options!r}; name `providers=`")
        if self._options.enable_profiling or self._options.optimized_model_filepath:
            raise UnsupportedError(
                "a session writes neither a profile nor an optimized model; "
                "use the methods profile and save of armjit.compile's result"
            )
        self.set_providers(providers, provider_options)
        threads = self._options.intra_op_num_threads
        self._source = Source(path_or_bytes)
        self._model = Model(
            self._source,
            check_options(DEFAULT_BACKENDS, threads if threads > 0 else None, {"operators": operators or {}}),
        )
        self._inputs, outputs = dict(_by_name(self._model.inputs)), _by_name(self._model.outputs)
        self._outputs, self._output_names = dict(outputs), [name for name, _ in outputs]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The named outputs, or all of them. A sequence is a list of arrays."""
        if not isinstance(input_feed, Mapping):
            raise DataTypeError(f"input_feed is a dict with the keys {list(self._inputs)}")
        if unknown := [name for name in output_names or () if name not in self._outputs]:
            raise UnknownNameError(f"the model has no output {unknown[0]!r}; it has {list(self._outputs)}")
        feed = dict(input_feed)
        for name, value in input_feed.items():
            if (port := self._inputs.get(name)) is None:
                continue
            if port.name == name:
                feed[name] = _array(port, value)
            else:
                feed[port.name], feed[f"{name} (shapes)"] = _packed(port, feed.pop(name))
        results, names = self._model.run(feed), output_names or self._output_names
        return [results[name] if name in results else _unpacked(name, results) for name in names]

    def get_inputs(self) -> list[NodeArg]:
        return [self._described(name, port) for name, port in self._inputs.items()]

    def get_outputs(self) -> list[NodeArg]:
        return [self._described(name, self._outputs[name]) for name in self._output_names]

    def _described(self, name: str, port: Any) -> NodeArg:
        """An extent is a number if it follows from the inputs' declared ones, and else what the file says."""
        kind = f"tensor({_TYPE_NAMES.get(port.dtype.name, port.dtype.name)})"
        if port.name != name and port.name.endswith(" (values)"):
            return NodeArg(name, f"seq({kind})", [])
        inferred = port.info.shape
        declared = None if port.info.is_static else self._declared_shapes.get(name)
        if inferred is None or declared is None or len(inferred) != len(declared):
            return NodeArg(name, kind, list(declared or inferred or ()))
        return NodeArg(name, kind, [m if n is None else n for m, n in zip(declared, inferred, strict=True)])

    @cached_property
    def _declared_shapes(self) -> dict[str, tuple[int | str | None, ...]]:
        return self._model.network.declared_shapes

    def get_overridable_initializers(self) -> list[NodeArg]:
        """None: weights are constants here, even if the file lists them as inputs."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    @cached_property
    def _metadata(self) -> ModelMetadata:
        with uninterrupted():
            import onnx

        data = self._source.read()
        self._source.require_unchanged(external=False)
        model = onnx.ModelProto.FromString(data)
        return ModelMetadata(
            model.producer_name,
            model.graph.name,
            model.graph.doc_string,
            model.domain,
            model.doc_string,
            model.model_version,
            {entry.key: entry.value for entry in model.metadata_props},
        )

    def disable_fallback(self) -> None:
        """Has no effect: there is no other provider to fall back from."""

    enable_fallback = disable_fallback

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [_CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {_CPU: {}}

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        for provider in providers or ():
            if (name := provider if isinstance(provider, str) else provider[0]) != _CPU:
                warnings.warn(f"the provider {name!r} is not available; using {_CPU}", stacklevel=2)
