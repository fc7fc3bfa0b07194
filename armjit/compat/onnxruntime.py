"""ONNX Runtime's Python interface, for the calls that ordinary scripts make.

import armjit.compat.onnxruntime as onnxruntime
"""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

import armjit
from armjit.errors import DataTypeError, InvalidArgumentError, UnknownNameError, UnsupportedError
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

_CPU = "CPUExecutionProvider"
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


class InferenceSession:
    """A compiled model. Whatever `providers` asks for, it runs on the CPU."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        self._source, self._options = path_or_bytes, sess_options or SessionOptions()
        if not isinstance(self._options, SessionOptions):
            raise DataTypeError(f"sess_options is a SessionOptions, not {sess_options!r}; name `providers=`")
        if self._options.enable_profiling or self._options.optimized_model_filepath:
            raise UnsupportedError(
                "a session writes neither a profile nor an optimized model; "
                "use the methods profile and save of armjit.compile's result"
            )
        self.set_providers(providers, provider_options)
        self._model = armjit.compile(path_or_bytes, threads=self._options.intra_op_num_threads or None)
        self._input_types = {port.name: port.dtype for port in self._model.inputs}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Array]:
        """The named outputs, or all of them."""
        if not isinstance(input_feed, Mapping):
            raise DataTypeError(f"input_feed is a dict with the keys {list(self._input_types)}")
        results = self._model.run({name: self._array(name, value) for name, value in input_feed.items()})
        if unknown := [name for name in output_names or () if name not in results]:
            raise UnknownNameError(f"the model has no output {unknown[0]!r}; it has {list(results)}")
        return [results[name] for name in output_names or results]

    def _array(self, name: str, value: Any) -> Any:
        """Nested lists take the input's type, as in ONNX Runtime."""
        if not isinstance(value, list):
            return value
        try:
            return np.array(value, self._input_types.get(name))
        except (TypeError, ValueError, OverflowError) as error:
            raise InvalidArgumentError(f"the list for input {name!r} is no tensor: {error}") from None

    def get_inputs(self) -> list[NodeArg]:
        return self._described(self._model.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return self._described(self._model.outputs)

    def _described(self, ports: Sequence[Any]) -> list[NodeArg]:
        described = []
        for port in ports:
            shape = (
                port.info.shape if port.info.is_static else self._declared_shapes.get(port.name, port.shape)
            )
            kind = _TYPE_NAMES.get(port.dtype.name, port.dtype.name)
            described.append(NodeArg(port.name, f"tensor({kind})", list(shape or ())))
        return described

    @cached_property
    def _declared_shapes(self) -> dict[str, tuple[int | str | None, ...]]:
        return self._model.network.declared_shapes

    def get_overridable_initializers(self) -> list[NodeArg]:
        """None: weights are constants here, even if the file lists them as inputs."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        import onnx

        from armjit._source import Source

        model = onnx.ModelProto.FromString(Source(self._source).read())
        return ModelMetadata(
            model.producer_name,
            model.graph.name,
            model.graph.doc_string,
            model.domain,
            model.doc_string,
            model.model_version,
            {entry.key: entry.value for entry in model.metadata_props},
        )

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
