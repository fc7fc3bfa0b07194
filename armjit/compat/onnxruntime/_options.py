"""The options of a session and of a run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum

from armjit.compat._errors import also, refused_function
from armjit.compat.onnxruntime._devices import ONLY_THE_CPU
from armjit.compat.onnxruntime._process import CPU_PROVIDER
from armjit.errors import UnknownNameError, UnsupportedError

_WEIGHTS_ARE_CONSTANTS = "weights come from the model's own files; put them there with the onnx package"


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class _Options:
    """Entries by key are kept, and have no effect. Options compare by identity, so caches can take them."""

    __slots__ = ("__weakref__", "_entries")

    def __post_init__(self) -> None:
        self._entries: dict[str, str] = {}

    def _set(self, key: str, value: str) -> None:
        self._entries[key] = value

    def _get(self, key: str) -> str:
        if key not in self._entries:
            raise also(UnknownNameError(f"there is no entry {key!r}"), RuntimeError)
        return self._entries[key]


@dataclass(slots=True, eq=False)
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
    profile_file_prefix: str = "onnxruntime_profile_"
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    use_per_session_threads: bool = True
    _extents_by_name: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _extents_by_denotation: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _is_cancelled: bool = field(default=False, init=False, repr=False)
    _has_providers: bool = field(default=False, init=False, repr=False)

    add_session_config_entry = _Options._set
    get_session_config_entry = _Options._get

    def add_free_dimension_override_by_name(self, name: str, extent: int, /) -> None:
        self._extents_by_name[name] = extent

    def add_free_dimension_override_by_denotation(self, denotation: str, extent: int, /) -> None:
        self._extents_by_denotation[denotation.lower()] = extent

    def set_load_cancellation_flag(self, value: bool, /) -> None:
        """It stops the sessions that have not begun to load."""
        self._is_cancelled = value

    def add_provider(self, name: str, options: Mapping[str, str], /) -> None:
        if name != CPU_PROVIDER:
            raise also(UnsupportedError(f"armjit has no provider {name!r}: {ONLY_THE_CPU}"), RuntimeError)
        self._has_providers = True

    def has_providers(self) -> bool:
        return self._has_providers

    register_custom_ops_library = refused_function(
        "register_custom_ops_library",
        "it loads no native operators; write them in Python, and give InferenceSession `operators=`",
    )
    add_initializer = refused_function("add_initializer", _WEIGHTS_ARE_CONSTANTS)
    add_external_initializers = refused_function("add_external_initializers", _WEIGHTS_ARE_CONSTANTS)
    add_external_initializers_from_files_in_memory = refused_function(
        "add_external_initializers_from_files_in_memory", _WEIGHTS_ARE_CONSTANTS
    )
    add_provider_for_devices = refused_function("add_provider_for_devices", ONLY_THE_CPU)
    set_provider_selection_policy = refused_function("set_provider_selection_policy", ONLY_THE_CPU)
    set_provider_selection_policy_delegate = refused_function(
        "set_provider_selection_policy_delegate", ONLY_THE_CPU
    )
    set_ep_context_data_read_func = refused_function("set_ep_context_data_read_func", ONLY_THE_CPU)
    clear_ep_context_data_read_func = refused_function("clear_ep_context_data_read_func", ONLY_THE_CPU)


@dataclass(slots=True, eq=False)
class RunOptions(_Options):
    """`terminate` stops the runs that have not begun. The others have no effect."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    terminate: bool = False
    only_execute_path_to_fetches: bool = False

    add_run_config_entry = _Options._set
    get_run_config_entry = _Options._get
    add_active_adapter = refused_function("add_active_adapter", _WEIGHTS_ARE_CONSTANTS)
