"""The layers' descriptors. They have slots, so that a misspelt member is an error."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace

from armjit.compat.pyarmnn._enums import CONSTANTS
from armjit.compat.pyarmnn._tensors import TensorShape
from armjit.tensors import inverse

_NCHW, _NHWC = CONSTANTS["DataLayout_NCHW"], CONSTANTS["DataLayout_NHWC"]


@dataclass(slots=True)
class Window:
    m_PadLeft: int = 0
    m_PadRight: int = 0
    m_PadTop: int = 0
    m_PadBottom: int = 0
    m_StrideX: int = 0
    m_StrideY: int = 0
    m_DataLayout: int = _NCHW


@dataclass(slots=True)
class ActivationDescriptor:
    m_Function: int = 0
    m_A: float = 0.0
    m_B: float = 0.0


@dataclass(slots=True)
class ArgMinMaxDescriptor:
    m_Function: int = 0
    m_Axis: int = -1


@dataclass(slots=True)
class BatchNormalizationDescriptor:
    m_Eps: float = 1e-4
    m_DataLayout: int = _NCHW


@dataclass(slots=True)
class BatchToSpaceNdDescriptor:
    m_BlockShape: Sequence[int] = (1, 1)
    m_Crops: Sequence[tuple[int, int]] = ((0, 0), (0, 0))
    m_DataLayout: int = _NCHW


@dataclass(slots=True)
class ChannelShuffleDescriptor:
    m_NumGroups: int = 0
    m_Axis: int = 0


@dataclass(slots=True)
class ComparisonDescriptor:
    m_Operation: int = 0


@dataclass(slots=True)
class Convolution2dDescriptor(Window):
    m_DilationX: int = 1
    m_DilationY: int = 1
    m_BiasEnabled: bool = False


@dataclass(slots=True)
class Convolution3dDescriptor(Convolution2dDescriptor):
    m_DataLayout: int = CONSTANTS["DataLayout_NDHWC"]
    m_PadFront: int = 0
    m_PadBack: int = 0
    m_StrideZ: int = 0
    m_DilationZ: int = 1


@dataclass(slots=True)
class DepthwiseConvolution2dDescriptor(Convolution2dDescriptor):
    pass


@dataclass(slots=True)
class DepthToSpaceDescriptor:
    m_BlockSize: int = 1
    m_DataLayout: int = _NHWC


@dataclass(slots=True)
class DetectionPostProcessDescriptor:
    m_MaxDetections: int = 0
    m_MaxClassesPerDetection: int = 1
    m_DetectionsPerClass: int = 1
    m_NmsScoreThreshold: float = 0.0
    m_NmsIouThreshold: float = 0.0
    m_NumClasses: int = 0
    m_UseRegularNms: bool = False
    m_ScaleX: float = 0.0
    m_ScaleY: float = 0.0
    m_ScaleW: float = 0.0
    m_ScaleH: float = 0.0


@dataclass(slots=True)
class ElementwiseUnaryDescriptor:
    m_Operation: int = 0


@dataclass(slots=True)
class FakeQuantizationDescriptor:
    m_Min: float = -6.0
    m_Max: float = 6.0


@dataclass(slots=True)
class FillDescriptor:
    m_Value: float = 0.0


@dataclass(slots=True)
class FullyConnectedDescriptor:
    m_BiasEnabled: bool = False
    m_TransposeWeightMatrix: bool = False
    m_ConstantWeights: bool = True


@dataclass(slots=True)
class GatherDescriptor:
    m_Axis: int = 0


@dataclass(slots=True)
class InstanceNormalizationDescriptor:
    m_Gamma: float = 1.0
    m_Beta: float = 0.0
    m_Eps: float = 1e-12
    m_DataLayout: int = _NCHW


@dataclass(slots=True)
class L2NormalizationDescriptor:
    m_Eps: float = 1e-12
    m_DataLayout: int = _NCHW


@dataclass(slots=True)
class LstmDescriptor:
    m_ActivationFunc: int = 1
    m_ClippingThresCell: float = 0.0
    m_ClippingThresProj: float = 0.0
    m_CifgEnabled: bool = True
    m_PeepholeEnabled: bool = False
    m_ProjectionEnabled: bool = False
    m_LayerNormEnabled: bool = False


@dataclass(slots=True)
class MeanDescriptor:
    m_Axis: Sequence[int] = ()
    m_KeepDims: bool = False


@dataclass(slots=True)
class NormalizationDescriptor:
    m_NormChannelType: int = 0
    m_NormMethodType: int = 0
    m_NormSize: int = 0
    m_Alpha: float = 0.0
    m_Beta: float = 0.0
    m_K: float = 0.0
    m_DataLayout: int = _NCHW


@dataclass(slots=True)
class LogicalBinaryDescriptor:
    m_Operation: int = 0


@dataclass(slots=True)
class PadDescriptor:
    m_PadList: Sequence[tuple[int, int]] = ()
    m_PadValue: float = 0.0
    m_PaddingMode: int = 0


@dataclass(slots=True)
class PermuteDescriptor:
    m_DimMappings: Iterable[int] = ()


@dataclass(slots=True)
class TransposeDescriptor:
    m_DimMappings: Iterable[int] = ()


@dataclass(slots=True)
class ReduceDescriptor:
    m_KeepDims: bool = False
    m_vAxis: Sequence[int] = ()
    m_ReduceOperation: int = 0


@dataclass(slots=True)
class Pooling2dDescriptor(Window):
    m_PoolType: int = 0
    m_PoolWidth: int = 0
    m_PoolHeight: int = 0
    m_OutputShapeRounding: int = 0
    m_PaddingMethod: int = CONSTANTS["PaddingMethod_Exclude"]


@dataclass(slots=True)
class ReshapeDescriptor:
    m_TargetShape: Iterable[int] = field(default_factory=TensorShape)


@dataclass(slots=True)
class ResizeDescriptor:
    m_TargetWidth: int = 0
    m_TargetHeight: int = 0
    m_Method: int = CONSTANTS["ResizeMethod_NearestNeighbor"]
    m_DataLayout: int = _NCHW
    m_AlignCorners: bool = False
    m_HalfPixelCenters: bool = False


@dataclass(slots=True)
class SliceDescriptor:
    m_Begin: Sequence[int] = ()
    m_Size: Sequence[int] = ()


@dataclass(slots=True)
class SoftmaxDescriptor:
    m_Beta: float = 1.0
    m_Axis: int = -1


@dataclass(slots=True)
class SpaceToBatchNdDescriptor:
    m_BlockShape: Sequence[int] = (1, 1)
    m_PadList: Sequence[tuple[int, int]] = ((0, 0), (0, 0))
    m_DataLayout: int = _NCHW


@dataclass(slots=True)
class SpaceToDepthDescriptor(DepthToSpaceDescriptor):
    pass


@dataclass(slots=True)
class StackDescriptor:
    m_Axis: int = 0
    m_NumInputs: int = 0
    m_InputShape: Iterable[int] = field(default_factory=TensorShape)


@dataclass(slots=True)
class StandInDescriptor:
    m_NumInputs: int = 0
    m_NumOutputs: int = 0


@dataclass(slots=True)
class StridedSliceDescriptor:
    m_Begin: Sequence[int] = ()
    m_End: Sequence[int] = ()
    m_Stride: Sequence[int] = ()
    m_BeginMask: int = 0
    m_EndMask: int = 0
    m_ShrinkAxisMask: int = 0
    m_EllipsisMask: int = 0
    m_NewAxisMask: int = 0
    m_DataLayout: int = _NCHW

    def GetStartForAxis(self, inputShape: TensorShape, axis: int) -> int:
        """The first index along this axis. As in Arm NN, it is inside the axis even if the slice is empty."""
        start, _ = self._bounds(inputShape[axis], axis)
        return max(0, min(start, inputShape[axis] - 1))

    def GetStopForAxis(self, inputShape: TensorShape, axis: int, startForAxis: int) -> int:
        """The index that ends the slice, which is -1 if it runs backwards through the first element."""
        if self.m_ShrinkAxisMask >> axis & 1:
            return startForAxis + 1
        return self._bounds(inputShape[axis], axis)[1]

    def _bounds(self, extent: int, axis: int) -> tuple[int, int]:
        begin = None if self.m_BeginMask >> axis & 1 else self.m_Begin[axis]
        end = None if self.m_EndMask >> axis & 1 else self.m_End[axis]
        return slice(begin, end, 1 if self.m_Stride[axis] > 0 else -1).indices(extent)[:2]


@dataclass(slots=True)
class TransposeConvolution2dDescriptor(Window):
    m_BiasEnabled: bool = False
    m_OutputShapeEnabled: bool = False
    m_OutputShape: Sequence[int] = ()


class LstmInputParams(SimpleNamespace):
    """Members such as `m_InputToForgetWeights`, each a ConstTensor. Those not set are None."""

    def __getattr__(self, name: str) -> None:
        if not name.startswith("m_"):
            raise AttributeError(name)


class QuantizedLstmInputParams(LstmInputParams):
    pass


class PermutationVector(tuple[int, ...]):
    def GetSize(self) -> int:
        return len(self)

    def IsInverse(self, other: Sequence[int]) -> bool:
        return inverse(self) == tuple(other)


class _Views:
    def __init__(self, numViews: int = 0, numDimensions: int = 4) -> None:
        self._origins = [[0] * numDimensions for _ in range(numViews)]
        self._sizes = [[0] * numDimensions for _ in range(numViews)]
        self._rank, self._axis = numDimensions if numViews else 0, 1

    def GetNumViews(self) -> int:
        return len(self._origins)

    def GetNumDimensions(self) -> int:
        return self._rank

    def GetViewOrigin(self, idx: int) -> list[int]:
        return list(self._origins[idx])

    def SetViewOriginCoord(self, view: int, coord: int, value: int) -> None:
        self._origins[view][coord] = value


class ConcatDescriptor(_Views):
    def GetConcatAxis(self) -> int:
        return self._axis

    def SetConcatAxis(self, concatAxis: int) -> None:
        self._axis = concatAxis


class SplitterDescriptor(_Views):
    def GetViewSizes(self, idx: int) -> list[int]:
        return list(self._sizes[idx])

    def SetViewSize(self, view: int, coord: int, value: int) -> None:
        self._sizes[view][coord] = value

    def GetOrigins(self) -> ConcatDescriptor:
        origins = ConcatDescriptor(self.GetNumViews(), self._rank)
        origins._origins = [list(origin) for origin in self._origins]
        return origins


def CreateDescriptorForConcatenation(
    shapes: Sequence[TensorShape], concatenationDimension: int
) -> ConcatDescriptor:
    descriptor, start = ConcatDescriptor(len(shapes), max(map(len, shapes), default=0)), 0
    descriptor.SetConcatAxis(concatenationDimension)
    for view, shape in enumerate(shapes):
        descriptor.SetViewOriginCoord(view, concatenationDimension, start)
        start += shape[concatenationDimension]
    return descriptor
