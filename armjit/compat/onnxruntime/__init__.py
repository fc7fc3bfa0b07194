"""ONNX Runtime's Python interface, over armjit. See docs/migration.md.

import armjit.compat.onnxruntime as onnxruntime
"""

from armjit.compat.onnxruntime import capi
from armjit.compat.onnxruntime._binding import IOBinding, SessionIOBinding
from armjit.compat.onnxruntime._devices import (
    OrtAllocatorType,
    OrtArenaCfg,
    OrtDevice,
    OrtDeviceMemoryType,
    OrtMemoryInfo,
    OrtMemType,
)
from armjit.compat.onnxruntime._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from armjit.compat.onnxruntime._ports import NodeArg
from armjit.compat.onnxruntime._process import REFUSED as _REFUSED
from armjit.compat.onnxruntime._process import (
    create_and_register_allocator,
    create_and_register_allocator_v2,
    cuda_version,
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_build_info,
    get_device,
    get_ep_devices,
    get_version_string,
    has_collective_ops,
    import_capi_exception,
    package_name,
    preload_dlls,
    print_debug_info,
    set_default_logger_callback,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_global_thread_pool_sizes,
    set_seed,
    version,
)
from armjit.compat.onnxruntime._session import InferenceSession, ModelMetadata
from armjit.compat.onnxruntime._values import OrtValue, copy_tensors

# ruff: noqa: F401 - all that is imported here is public

__version__ = version

globals().update(_REFUSED)
__all__ = [name for name in globals() if name[0] != "_"]
# The real `capi` has the package's names too, and is a package whose modules have them again.
vars(capi).update({name: value for name, value in globals().items() if name[0] != "_" and value is not capi})
vars(capi).update(_pybind_state=capi, onnxruntime_pybind11_state=capi, onnxruntime_inference_collection=capi)
