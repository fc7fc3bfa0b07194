"""What ONNX Runtime has in `capi` alone. The package adds its own names to these."""

# ruff: noqa: F401 - all that is imported here is public

from armjit.compat._errors import refused_names as _refused_names
from armjit.compat.onnxruntime._devices import ONLY_THE_CPU, ArenaExtendStrategy, get_ort_device_type
from armjit.compat.onnxruntime._errors import (
    DeviceReset,
    EngineError,
    EPFail,
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    ModelLoadCanceled,
    ModelLoaded,
    ModelRequiresCompilation,
    NoModel,
    NoSuchFile,
    NotFound,
    NotImplemented,
    RuntimeException,
)
from armjit.compat.onnxruntime._options import SessionOptions as get_default_session_options
from armjit.compat.onnxruntime._session import InferenceSession as Session

kNextPowerOfTwo, kSameAsRequested = ArenaExtendStrategy

globals().update(
    _refused_names(
        {
            "it is native code of ONNX Runtime's quantizer; use armjit.quantize(network, weights=4)": (
                "pack_fp4_weights_for_cuda_moe_gemm quantize_matmul_2bits quantize_matmul_4bits "
                "quantize_matmul_8bits quantize_matmul_bnb4 quantize_qdq_matmul_2bits "
                "quantize_qdq_matmul_4bits"
            ),
            "it describes ONNX Runtime's own kernels; docs/onnx.md has what armjit reads": (
                "get_all_operator_schema get_all_opkernel_def get_registered_ep_kernel_defs "
                "opkernel schemadef"
            ),
            ONLY_THE_CPU: (
                "OrtCompiledModelCompatibility OrtDeviceEpIncompatibilityReason get_hardware_devices "
                "get_compatibility_info_from_model get_compatibility_info_from_model_bytes "
                "get_hardware_device_ep_incompatibility_details get_model_compatibility_for_ep_devices "
                "get_vendor_id_for_device_type"
            ),
            "tensors are dense": "SparseBlockSparseView SparseCooView SparseCsrView",
            "it is internal to ONNX Runtime; use InferenceSession, and lists of OrtValues": (
                "OrtValueVector SessionObjectInitializer get_session_initializer "
                "check_and_normalize_provider_args make_get_initializer_location_func_wrapper"
            ),
        }
    )
)
