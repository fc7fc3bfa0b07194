"""ONNX Runtime's functions and settings for the whole process."""

from typing import Any

import armjit
from armjit.compat._errors import refused_names
from armjit.compat._importing import PACKAGES
from armjit.compat.onnxruntime._devices import ONLY_THE_CPU
from armjit.system import randomness

CPU_PROVIDER = "CPUExecutionProvider"
_OTHER_PROVIDERS = (
    "Tensorrt CUDA MIGraphX OpenVINO Dnnl VitisAI QNN Nnapi VSINPU Js CoreML Dml Rknpu WebNN WebGpu Xnnpack "
    "CANN Azure"
)

package_name, version, cuda_version = "onnxruntime", PACKAGES["onnxruntime"].version, ""
import_capi_exception = None
_global_threads = 0

REFUSED = refused_names(
    {
        ONLY_THE_CPU: (
            "OrtDeviceVendorId OrtEpAssignedNode OrtEpAssignedSubgraph OrtEpContextData "
            "OrtEpContextDataBuffer "
            "OrtEpDevice OrtExecutionProviderDevicePolicy OrtHardwareDevice OrtHardwareDeviceType "
            "OrtMemoryInfoDeviceType OrtSyncStream register_execution_provider_library "
            "unregister_execution_provider_library"
        ),
        "compiled code is kept in armjit's cache; `armjit compile` fills it, and `armjit export` ships it": (
            "ModelCompiler ModelPackage ModelPackageComponentContext ModelPackageContext ModelPackageOptions "
            "ModelPackageWriteMode OrtCompileApiFlags OrtExternalInitializerInfo"
        ),
        "weights are constants; merge the adapter into the model": "AdapterFormat LoraAdapter",
        "tensors are dense": "OrtSparseFormat SparseTensor",
    }
)


def get_available_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_all_providers() -> list[str]:
    """Those that ONNX Runtime knows of, available or not."""
    return [*(f"{name}ExecutionProvider" for name in _OTHER_PROVIDERS.split()), CPU_PROVIDER]


def get_device() -> str:
    return "CPU"


def get_ep_devices() -> list[Any]:
    """None: there is no device to choose."""
    return []


def get_version_string() -> str:
    return version


def get_build_info() -> str:
    return f"armjit {armjit.__version__}, standing in for ONNX Runtime {version}"


def print_debug_info() -> None:
    print(get_build_info())


def has_collective_ops() -> bool:
    return False


def set_seed(seed: int) -> None:
    """Make the random operators repeat their numbers, which are not ONNX Runtime's."""
    randomness.set_seed(seed)


def set_global_thread_pool_sizes(intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
    """For the sessions whose options turn `use_per_session_threads` off."""
    global _global_threads
    _global_threads = intra_op_num_threads


def global_threads() -> int:
    return _global_threads


def _without_effect(*arguments: Any, **keywords: Any) -> None:
    """Has no effect. armjit has no telemetry, log, allocator or GPU library to set up."""


def set_default_logger_severity(severity: int) -> None:
    """Has no effect: armjit reports through Python's warnings."""


disable_telemetry_events = enable_telemetry_events = preload_dlls = _without_effect
set_default_logger_verbosity = set_default_logger_callback = _without_effect
create_and_register_allocator = create_and_register_allocator_v2 = _without_effect
