"""PyArmNN's interface. A script needs only `import armjit.compat.pyarmnn as ann`; see docs/pyarmnn.md."""

# ruff: noqa: F401 - all that is imported here is public

from armjit.compat._errors import refused_names as _refused_names
from armjit.compat._importing import PACKAGES as _PACKAGES
from armjit.compat.pyarmnn._descriptors import (
    ActivationDescriptor,
    ArgMinMaxDescriptor,
    BatchNormalizationDescriptor,
    BatchToSpaceNdDescriptor,
    ChannelShuffleDescriptor,
    ComparisonDescriptor,
    ConcatDescriptor,
    Convolution2dDescriptor,
    Convolution3dDescriptor,
    CreateDescriptorForConcatenation,
    DepthToSpaceDescriptor,
    DepthwiseConvolution2dDescriptor,
    DetectionPostProcessDescriptor,
    ElementwiseUnaryDescriptor,
    FakeQuantizationDescriptor,
    FillDescriptor,
    FullyConnectedDescriptor,
    GatherDescriptor,
    InstanceNormalizationDescriptor,
    L2NormalizationDescriptor,
    LogicalBinaryDescriptor,
    LstmDescriptor,
    LstmInputParams,
    MeanDescriptor,
    NormalizationDescriptor,
    PadDescriptor,
    PermutationVector,
    PermuteDescriptor,
    Pooling2dDescriptor,
    QuantizedLstmInputParams,
    ReduceDescriptor,
    ReshapeDescriptor,
    ResizeDescriptor,
    SliceDescriptor,
    SoftmaxDescriptor,
    SpaceToBatchNdDescriptor,
    SpaceToDepthDescriptor,
    SplitterDescriptor,
    StackDescriptor,
    StandInDescriptor,
    StridedSliceDescriptor,
    TransposeConvolution2dDescriptor,
    TransposeDescriptor,
)
from armjit.compat.pyarmnn._enums import CONSTANTS as _CONSTANTS
from armjit.compat.pyarmnn._network import INetwork
from armjit.compat.pyarmnn._parsers import IDeserializer, IOnnxParser, ITfLiteParser, TfLiteParserOptions
from armjit.compat.pyarmnn._profiler import IProfiler, ProfilerData, get_profiling_data
from armjit.compat.pyarmnn._runtime import (
    BackendId,
    BackendOption,
    BackendOptions,
    CreationOptions,
    IDeviceSpec,
    INetworkProperties,
    IOptimizedNetwork,
    IRuntime,
    Optimize,
    OptimizerOptions,
)
from armjit.compat.pyarmnn._slots import IConnectableLayer, IInputSlot, IOutputSlot
from armjit.compat.pyarmnn._tensors import (
    ConstTensor,
    Tensor,
    TensorInfo,
    TensorShape,
    dequantize,
    make_input_tensors,
    make_output_tensors,
    quantize,
    workload_tensors_to_ndarray,
)

ARMNN_VERSION = __version__ = __arm_ml_version__ = _PACKAGES["pyarmnn"].version
"""The version of the interface: that of Arm NN 20.08."""


def GetVersion() -> str:
    return ARMNN_VERSION


def GetMajorVersion() -> str:
    return ARMNN_VERSION.split(".")[0]


def GetMinorVersion() -> str:
    return ARMNN_VERSION.split(".")[1]


globals().update(_CONSTANTS)
globals().update(
    _refused_names(
        {"Arm NN has dropped it too; convert the model to TFLite or ONNX": "ICaffeParser ITfParser"}
    )
)
