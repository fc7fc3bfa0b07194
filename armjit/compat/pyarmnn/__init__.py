"""PyArmNN's interface. A script needs only `import armjit.compat.pyarmnn as ann`; see docs/pyarmnn.md."""

# ruff: noqa: F401 - all that is imported here is public

from armjit.compat.pyarmnn._descriptors import (
    ActivationDescriptor,
    ArgMinMaxDescriptor,
    BatchNormalizationDescriptor,
    BatchToSpaceNdDescriptor,
    ComparisonDescriptor,
    ConcatDescriptor,
    Convolution2dDescriptor,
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
    LstmDescriptor,
    LstmInputParams,
    MeanDescriptor,
    NormalizationDescriptor,
    PadDescriptor,
    PermutationVector,
    PermuteDescriptor,
    Pooling2dDescriptor,
    QuantizedLstmInputParams,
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
)
from armjit.compat.pyarmnn._enums import CONSTANTS as _CONSTANTS
from armjit.compat.pyarmnn._network import INetwork
from armjit.compat.pyarmnn._parsers import IOnnxParser, ITfLiteParser, TfLiteParserOptions
from armjit.compat.pyarmnn._profiler import IProfiler, ProfilerData, get_profiling_data
from armjit.compat.pyarmnn._runtime import (
    BackendId,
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

ARMNN_VERSION = "22.0.0"
"""The version of the interface: that of Arm NN 20.08."""


def GetVersion() -> str:
    return ARMNN_VERSION


def GetMajorVersion() -> str:
    return ARMNN_VERSION.split(".")[0]


def GetMinorVersion() -> str:
    return ARMNN_VERSION.split(".")[1]


globals().update(_CONSTANTS)
