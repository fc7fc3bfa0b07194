"""InferenceSession."""

import os
import time
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from armjit.compat._errors import also, refused_function
from armjit.compat.onnxruntime._binding import IOBinding
from armjit.compat.onnxruntime._devices import ONLY_THE_CPU, OrtMemoryInfo
from armjit.compat.onnxruntime._errors import Fail, ModelLoadCanceled, loading_error, running_error
from armjit.compat.onnxruntime._options import RunOptions, SessionOptions
from armjit.compat.onnxruntime._ports import NodeArg, Ports, unpacked
from armjit.compat.onnxruntime._process import CPU_PROVIDER, global_threads
from armjit.compat.onnxruntime._values import OrtValue
from armjit.errors import ArmjitError, DataTypeError, InvalidArgumentError, UnsupportedError
from armjit.operators import Operators
from armjit.optimizer.options import DEFAULT_BACKENDS, check_options
from armjit.runtime.model import Model
from armjit.sources import Source
from armjit.system.locks import uninterrupted
from armjit.tensors import Array

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

    from onnx import ModelProto

    from armjit.compat.onnxruntime._profiler import Profiler

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str] = field(hash=False)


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
        """`operators` is armjit's. Further keywords, such as `disabled_optimizers`, have no effect."""
        # Libraries read the original's private attributes, so those that have one keep its name.
        self._sess_options_initial, self._overridable_initializers = sess_options, list[NodeArg]()
        self._enable_fallback, self._fallback_providers = True, [CPU_PROVIDER]
        self._sess_options = options = sess_options or SessionOptions()
        if not isinstance(options, SessionOptions):
            raise DataTypeError(f"sess_options is a SessionOptions, not {sess_options!r}; name `providers=`")
        if options._is_cancelled:
            raise also(InvalidArgumentError("the options' flag has cancelled the loading"), ModelLoadCanceled)
        self.set_providers(providers, provider_options)
        self._profiler = self._start_profiler() if options.enable_profiling else None
        start = time.perf_counter()
        threads = options.intra_op_num_threads if options.use_per_session_threads else global_threads()
        chosen = check_options(
            DEFAULT_BACKENDS, threads if threads > 0 else None, {"operators": operators or {}}
        )
        try:
            self._source = Source(path_or_bytes)
            self._compiled = Model(self._source, chosen)
            self._ports = Ports(self._compiled, self._pinned_extents())
            if options.optimized_model_filepath:
                self._save_copy(os.fspath(options.optimized_model_filepath))
        except ArmjitError as error:
            raise loading_error(error) from error.__cause__
        self._model_path = None if self._source.is_bytes else self._source.name
        self._model_bytes = path_or_bytes if self._source.is_bytes else None
        if self._profiler:
            self._profiler.record("session_initialization", start)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The named outputs, or all of them. A sequence is a list of arrays."""
        try:
            return self._run(output_names, input_feed, run_options)
        except ArmjitError as error:
            raise (error if isinstance(error, Fail) else running_error(error)) from error.__cause__

    def _run(
        self,
        names: Sequence[str] | None,
        inputs: Mapping[str, Any],
        options: RunOptions | None,
        buffers: Mapping[str, Array] | None = None,
    ) -> list[Any]:
        if options is not None and options.terminate:
            raise _Terminated("the run's options have `terminate` set")
        if names:
            names = list(names)  # they may come from a generator, and are gone through twice
            self._ports.check_outputs(names)
        feed, start = self._ports.feed(inputs), time.perf_counter()
        results = self._compiled.run(feed, buffers)
        if profiler := self._profiler:
            profiler.record("model_run", start)
            profiler.record_kernels(self._compiled.profile(feed, runs=1), start)
        return [
            results[x] if x in results else unpacked(x, results) for x in names or self._ports.output_names
        ]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run in another thread, and call `callback(outputs, user_data, error)` there. No error is ""."""

        def report(run: "Future[list[Any]]") -> None:
            error = run.exception()
            callback([] if error else run.result(), user_data, str(error or ""))

        self._workers.submit(self.run, output_names, dict(input_feed), run_options).add_done_callback(report)

    @cached_property
    def _workers(self) -> "ThreadPoolExecutor":
        with uninterrupted():
            from concurrent.futures import ThreadPoolExecutor

        return ThreadPoolExecutor(self._compiled.threads, "armjit-run-async")

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if iobinding._session is not self:
            raise InvalidArgumentError("this binding is another session's; make one with io_binding()")
        iobinding._run(run_options)

    create_ortvalue_from_shape_and_type = OrtValue.ortvalue_from_shape_and_type

    def get_inputs(self) -> list[NodeArg]:
        return list(self._ports.described_inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._ports.described_outputs)

    _inputs_meta, _outputs_meta = cached_property(get_inputs), cached_property(get_outputs)

    @cached_property
    def _sess(self) -> SimpleNamespace:
        """The original's native session, which scripts call to save the time that its wrapper takes."""
        return SimpleNamespace(
            run=self.run,
            run_with_iobinding=self.run_with_iobinding,
            get_providers=self.get_providers,
            inputs_meta=self.get_inputs(),
            outputs_meta=self.get_outputs(),
            session_options=self._sess_options,
        )

    def get_overridable_initializers(self) -> list[NodeArg]:
        """None: weights are constants here, even if the file lists them as inputs."""
        return []

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [OrtMemoryInfo() for _ in self._ports.inputs]

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [OrtMemoryInfo() for _ in self._ports.output_names]

    def get_modelmeta(self) -> ModelMetadata:
        return self._model_meta

    @cached_property
    def _model_meta(self) -> ModelMetadata:
        model = self._parsed()
        return ModelMetadata(
            model.producer_name,
            model.graph.name,
            model.graph.doc_string,
            model.domain,
            model.doc_string,
            model.model_version,
            {entry.key: entry.value for entry in model.metadata_props},
        )

    def _parsed(self) -> "ModelProto":
        with uninterrupted():
            import onnx

        data = self._source.read()
        self._source.require_unchanged(external=False)
        return onnx.load_model_from_string(data)

    def _pinned_extents(self) -> dict[tuple[str, int], int]:
        """The free-dimension overrides, by input and axis. The model is still compiled for any size."""
        by_name, by_denotation = (
            self._sess_options._extents_by_name,
            self._sess_options._extents_by_denotation,
        )
        pinned = {
            (port.name, axis): by_name[name]
            for port in self._compiled.inputs
            for axis, name in enumerate(port.extent_names)
            if name in by_name
        }
        for value in self._parsed().graph.input if by_denotation else ():
            for axis, dim in enumerate(value.type.tensor_type.shape.dim):
                if dim.denotation.lower() in by_denotation:
                    pinned[value.name, axis] = by_denotation[dim.denotation.lower()]
        return pinned

    def _save_copy(self, path: str) -> None:
        """Scripts load the "optimized" model later. armjit's own work is in its cache, so a copy will do."""
        with uninterrupted():
            from armjit.system.files import replacing

        self._compiled.network  # noqa: B018 - reading it tells the source of its external data
        if path.endswith(".ort") or self._source.external_files:
            raise UnsupportedError(
                f"armjit cannot write {path}: optimized_model_filepath takes neither the .ort format nor "
                "external data. Leave it empty, since armjit's cache already makes the next start quick"
            )
        with replacing(path) as file:
            file.write(self._source.read())

    def _start_profiler(self) -> "Profiler":
        with uninterrupted():
            from armjit.compat.onnxruntime._profiler import Profiler

        profiler = Profiler(os.fspath(self._sess_options.profile_file_prefix))
        self._profiling_start_time_ns = profiler.start_ns
        self._save_profile = weakref.finalize(self, profiler.save)  # as ONNX Runtime does if nobody asks
        return profiler

    _profiling_start_time_ns = 0

    def get_profiling_start_time_ns(self) -> int:
        return self._profiling_start_time_ns

    def end_profiling(self) -> str:
        """Write the profile and give the file's name, which is "" if there is no profile."""
        profiler, self._profiler = self._profiler, None
        return (self._save_profile() or "") if profiler else ""

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return [CPU_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU_PROVIDER: {}}

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        self._providers, self._provider_options = self.get_providers(), self.get_provider_options()
        for provider in [providers] if isinstance(providers, str) else providers or ():
            if (name := provider if isinstance(provider, str) else provider[0]) != CPU_PROVIDER:
                warnings.warn(f"the provider {name!r} is not available; using {CPU_PROVIDER}", stacklevel=2)

    def disable_fallback(self) -> None:
        """Has no effect: there is no other provider to fall back from."""

    enable_fallback = disable_fallback

    def get_tuning_results(self) -> list[Any]:
        """None, as with ONNX Runtime's CPU provider."""
        return []

    get_input_epdevices = refused_function("get_input_epdevices", ONLY_THE_CPU)
    get_provider_graph_assignment_info = refused_function("get_provider_graph_assignment_info", ONLY_THE_CPU)
    release_captured_graph = refused_function("release_captured_graph", ONLY_THE_CPU)
    set_ep_dynamic_options = refused_function("set_ep_dynamic_options", ONLY_THE_CPU)
    set_tuning_results = refused_function("set_tuning_results", ONLY_THE_CPU)
    run_with_ortvaluevector = refused_function("run_with_ortvaluevector", "use run_with_ort_values")


class _Terminated(ArmjitError, Fail):
    pass
