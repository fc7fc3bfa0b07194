"""INetwork: a method for each layer type, from its descriptor to armjit's operation."""

from collections.abc import Sequence
from copy import copy, deepcopy
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from armjit.compat.pyarmnn import _descriptors as descriptors
from armjit.compat.pyarmnn import _lowerings as lowerings
from armjit.compat.pyarmnn._enums import member
from armjit.compat.pyarmnn._errors import ArmnnError
from armjit.compat.pyarmnn._slots import IConnectableLayer, Lowering, Site, lower
from armjit.compat.pyarmnn._tensors import ConstTensor, shaped
from armjit.graph import Layer, Network, Tensor
from armjit.layers import (
    Operation,
    activation,
    arithmetic,
    blocks,
    conversion,
    convolution,
    normalization,
    reduction,
    reshaping,
    slicing,
    special,
)
from armjit.layers.contraction import FullyConnected
from armjit.layers.detection import DetectionPostProcess
from armjit.layers.gathering import Gather
from armjit.layers.pooling import Pooling2d
from armjit.layers.repeating import Stack
from armjit.layers.resize import Resize
from armjit.layers.window import split_layout

Added: TypeAlias = IConnectableLayer
Name: TypeAlias = str | None
Weights: TypeAlias = ConstTensor | str | None
"""A name in its place is the later form of the call, where weights come through input slots."""


class Bound(NamedTuple):
    """A network, and the binding ids of its inputs and of its outputs, in their order."""

    network: Network
    inputs: Sequence[int]
    outputs: Sequence[int]


def _layout(descriptor: Any) -> str:
    return member("DataLayout", descriptor.m_DataLayout)


def _window(d: descriptors.Window, unset_stride: int = 1) -> dict[str, Any]:
    padding = ((d.m_PadTop, d.m_PadBottom), (d.m_PadLeft, d.m_PadRight))
    return {
        "stride": (d.m_StrideY or unset_stride, d.m_StrideX or unset_stride),
        "padding": padding,
        "layout": _layout(d),
    }


def _pairs(pairs: Sequence[tuple[int, int]]) -> tuple[tuple[int, int], ...]:
    return tuple((before, after) for before, after in pairs)


def _kept(tensor: ConstTensor) -> ConstTensor:
    """The caller may reuse the array as soon as the layer is added."""
    return ConstTensor(tensor.GetInfo(), shaped(tensor).copy())


def _unique(name: str, id: int, taken: Sequence[Layer]) -> str:
    return f"{name}#{id}" if any(layer.name == name for layer in taken) else name


class INetwork:
    def __init__(self) -> None:
        self._layers: list[IConnectableLayer] = []
        self._inputs: dict[int, IConnectableLayer] = {}
        self._outputs: dict[int, IConnectableLayer] = {}

    def _bound(self) -> Bound:
        network, twins = lower(self._layers)
        network.input_layers = [twins[layer] for layer in self._inputs.values()]
        network.output_layers = [twins[layer] for layer in self._outputs.values()]
        return Bound(network, list(self._inputs), list(self._outputs))

    def _lowered(self, lowering: Lowering, name: Name, inputs: int = 1, outputs: int = 1) -> Added:
        self._layers.append(IConnectableLayer(lowering, name or "", len(self._layers), inputs, outputs))
        return self._layers[-1]

    def _add(self, operation: Operation, name: Name, *constants: ConstTensor, outputs: int = 1) -> Added:
        kept, inputs = list(map(_kept, constants)), operation.arity[0] - len(constants)
        return self._lowered(lambda site: site.add(operation, *kept), name, inputs, outputs)

    def _weighted(
        self, operation: Operation, biased: bool, weights: Weights, biases: Weights, name: Name
    ) -> Added:
        name = next((given for given in (weights, biases) if isinstance(given, str)), name)
        constants = [
            _kept(given) for given in (weights, biases)[: 1 + biased] if isinstance(given, ConstTensor)
        ]
        if constants and len(constants) != 1 + biased:
            raise ArmnnError(f"{operation.type} layer {name!r} has m_BiasEnabled, but no biases")
        inputs = 1 if constants else 2 + biased
        if isinstance(operation, convolution.DepthwiseConvolution2d):
            return self._lowered(partial(lowerings.depthwise, operation, constants), name, inputs)
        return self._lowered(lambda site: site.add(operation, *constants), name, inputs)

    def AddInputLayer(self, id: int, name: Name = None) -> Added:
        def lowering(site: Site) -> list[Tensor]:
            if (info := site.declared[0]) is None:
                raise ArmnnError(f"input {id} needs SetTensorInfo on its output slot")
            return [site.network.input(_unique(site.name, id, site.network.input_layers), info)]

        if id in self._inputs:
            raise ArmnnError(f"there is an input with id {id} already")
        return self._inputs.setdefault(id, self._lowered(lowering, name, inputs=0))

    def AddOutputLayer(self, id: int, name: Name = None) -> Added:
        def lowering(site: Site) -> list[Tensor]:
            return site.network.output(
                site.inputs[0], _unique(site.name, id, site.network.output_layers)
            ).outputs

        if id in self._outputs:
            raise ArmnnError(f"there is an output with id {id} already")
        return self._outputs.setdefault(id, self._lowered(lowering, name, outputs=0))

    def AddConstantLayer(self, input: ConstTensor, name: Name = None) -> Added:
        kept = _kept(input)
        return self._lowered(lambda site: [site.constant(kept)], name, inputs=0)

    def AddActivationLayer(
        self, activationDescriptor: descriptors.ActivationDescriptor, name: Name = None
    ) -> Added:
        d = activationDescriptor
        return self._add(
            activation.Activation(member("ActivationFunction", d.m_Function), d.m_A, d.m_B), name
        )

    def AddAdditionLayer(self, name: Name = None) -> Added:
        return self._add(arithmetic.Addition(), name)

    def AddSubtractionLayer(self, name: Name = None) -> Added:
        return self._add(arithmetic.Subtraction(), name)

    def AddMultiplicationLayer(self, name: Name = None) -> Added:
        return self._add(arithmetic.Multiplication(), name)

    def AddDivisionLayer(self, name: Name = None) -> Added:
        return self._add(arithmetic.Division(), name)

    def AddMaximumLayer(self, name: Name = None) -> Added:
        return self._add(arithmetic.Maximum(), name)

    def AddMinimumLayer(self, name: Name = None) -> Added:
        return self._add(arithmetic.Minimum(), name)

    def AddPreluLayer(self, name: Name = None) -> Added:
        return self._add(arithmetic.Prelu(), name)

    def AddArgMinMaxLayer(self, desc: descriptors.ArgMinMaxDescriptor, name: Name = None) -> Added:
        d = desc
        return self._add(reduction.ArgMinMax(member("ArgMinMaxFunction", d.m_Function), d.m_Axis), name)

    def AddBatchNormalizationLayer(
        self,
        desc: descriptors.BatchNormalizationDescriptor,
        mean: ConstTensor,
        variance: ConstTensor,
        beta: ConstTensor,
        gamma: ConstTensor,
        name: Name = None,
    ) -> Added:
        operation = normalization.BatchNormalization(desc.m_Eps, _layout(desc))
        return self._add(operation, name, mean, variance, beta, gamma)

    def AddBatchToSpaceNdLayer(
        self, batchToSpaceNdDescriptor: descriptors.BatchToSpaceNdDescriptor, name: Name = None
    ) -> Added:
        d = batchToSpaceNdDescriptor
        return self._add(blocks.BatchToSpaceNd(tuple(d.m_BlockShape), _pairs(d.m_Crops), _layout(d)), name)

    def AddCastLayer(self, name: Name = None) -> Added:
        return self._add(conversion.Cast(), name)

    def AddChannelShuffleLayer(
        self, channelShuffleDescriptor: descriptors.ChannelShuffleDescriptor, name: Name = None
    ) -> Added:
        d = channelShuffleDescriptor
        return self._add(blocks.ChannelShuffle(d.m_NumGroups, d.m_Axis), name)

    def AddComparisonLayer(
        self, comparisonDescriptor: descriptors.ComparisonDescriptor, name: Name = None
    ) -> Added:
        return self._add(
            arithmetic.Comparison(member("ComparisonOperation", comparisonDescriptor.m_Operation)), name
        )

    def AddConcatLayer(self, concatDescriptor: descriptors.ConcatDescriptor, name: Name = None) -> Added:
        d = concatDescriptor
        return self._lowered(partial(lowerings.concat, deepcopy(d)), name, d.GetNumViews())

    def AddConvolution2dLayer(
        self,
        convolution2dDescriptor: descriptors.Convolution2dDescriptor,
        weights: Weights = None,
        biases: Weights = None,
        name: Name = None,
    ) -> Added:
        d = convolution2dDescriptor
        operation = convolution.Convolution2d(dilation=(d.m_DilationY, d.m_DilationX), **_window(d))
        return self._weighted(operation, d.m_BiasEnabled, weights, biases, name)

    def AddConvolution3dLayer(
        self, convolution3dDescriptor: descriptors.Convolution3dDescriptor, name: Name = None
    ) -> Added:
        d, plane = convolution3dDescriptor, _window(convolution3dDescriptor)
        operation = convolution.Convolution3d(
            stride=(d.m_StrideZ or 1, *plane["stride"]),
            dilation=(d.m_DilationZ, d.m_DilationY, d.m_DilationX),
            padding=((d.m_PadFront, d.m_PadBack), *plane["padding"]),
            layout=plane["layout"],
        )
        return self._weighted(operation, d.m_BiasEnabled, None, None, name)

    def AddDepthwiseConvolution2dLayer(
        self,
        convolution2dDescriptor: descriptors.DepthwiseConvolution2dDescriptor,
        weights: Weights = None,
        biases: Weights = None,
        name: Name = None,
    ) -> Added:
        d = convolution2dDescriptor
        operation = convolution.DepthwiseConvolution2d(dilation=(d.m_DilationY, d.m_DilationX), **_window(d))
        return self._weighted(operation, d.m_BiasEnabled, weights, biases, name)

    def AddDepthToSpaceLayer(
        self, depthToSpaceDescriptor: descriptors.DepthToSpaceDescriptor, name: Name = None
    ) -> Added:
        d = depthToSpaceDescriptor
        return self._add(blocks.DepthToSpace(d.m_BlockSize, layout=_layout(d)), name)

    def AddDequantizeLayer(self, name: Name = None) -> Added:
        return self._add(conversion.Dequantize(), name)

    def AddDetectionPostProcessLayer(
        self, descriptor: descriptors.DetectionPostProcessDescriptor, anchors: ConstTensor, name: Name = None
    ) -> Added:
        d = descriptor
        operation = DetectionPostProcess(
            max_detections=d.m_MaxDetections,
            num_classes=d.m_NumClasses,
            max_classes_per_detection=d.m_MaxClassesPerDetection,
            detections_per_class=d.m_DetectionsPerClass,
            nms_score_threshold=d.m_NmsScoreThreshold,
            nms_iou_threshold=d.m_NmsIouThreshold,
            use_regular_nms=d.m_UseRegularNms,
            scales=(d.m_ScaleY, d.m_ScaleX, d.m_ScaleH, d.m_ScaleW),
        )
        return self._add(operation, name, anchors, outputs=4)

    def AddElementwiseUnaryLayer(
        self, elementwiseUnaryDescriptor: descriptors.ElementwiseUnaryDescriptor, name: Name = None
    ) -> Added:
        function = member("UnaryOperation", elementwiseUnaryDescriptor.m_Operation)
        return self._add(activation.ElementwiseUnary(function), name)

    def AddFillLayer(self, fillDescriptor: descriptors.FillDescriptor, name: Name = None) -> Added:
        return self._lowered(partial(lowerings.fill, fillDescriptor.m_Value), name)

    def AddFloorLayer(self, name: Name = None) -> Added:
        return self._add(activation.Floor(), name)

    def AddFullyConnectedLayer(
        self,
        fullyConnectedDescriptor: descriptors.FullyConnectedDescriptor,
        weights: Weights = None,
        biases: Weights = None,
        name: Name = None,
    ) -> Added:
        d = fullyConnectedDescriptor
        return self._weighted(
            FullyConnected(d.m_TransposeWeightMatrix), d.m_BiasEnabled, weights, biases, name
        )

    def AddGatherLayer(self, descriptor: descriptors.GatherDescriptor, name: Name = None) -> Added:
        return self._add(Gather(descriptor.m_Axis), name)

    def AddInstanceNormalizationLayer(
        self, desc: descriptors.InstanceNormalizationDescriptor, name: Name = None
    ) -> Added:
        operation = normalization.InstanceNormalization(desc.m_Gamma, desc.m_Beta, desc.m_Eps, _layout(desc))
        return self._add(operation, name)

    def AddL2NormalizationLayer(
        self, desc: descriptors.L2NormalizationDescriptor, name: Name = None
    ) -> Added:
        return self._add(normalization.L2Normalization(desc.m_Eps, _layout(desc)), name)

    def AddLogicalBinaryLayer(
        self, logicalBinaryDescriptor: descriptors.LogicalBinaryDescriptor, name: Name = None
    ) -> Added:
        function = member("LogicalBinaryOperation", logicalBinaryDescriptor.m_Operation)
        return self._add(arithmetic.LogicalBinary(function), name)

    def AddLogSoftmaxLayer(
        self, logSoftmaxDescriptor: descriptors.SoftmaxDescriptor, name: Name = None
    ) -> Added:
        d = logSoftmaxDescriptor
        return self._add(reduction.LogSoftmax(d.m_Axis, d.m_Beta), name)

    def AddLstmLayer(
        self, descriptor: descriptors.LstmDescriptor, params: descriptors.LstmInputParams, name: Name = None
    ) -> Added:
        return self._lowered(
            partial(lowerings.lstm, copy(descriptor), deepcopy(params)), name, inputs=3, outputs=4
        )

    def AddMeanLayer(self, meanDescriptor: descriptors.MeanDescriptor, name: Name = None) -> Added:
        d = meanDescriptor
        return self._add(reduction.Mean(tuple(d.m_Axis) or None, d.m_KeepDims), name)

    def AddMergeLayer(self, name: Name = None) -> Added:
        return self._add(special.Merge(), name)

    def AddNormalizationLayer(
        self, normalizationDescriptor: descriptors.NormalizationDescriptor, name: Name = None
    ) -> Added:
        d = normalizationDescriptor
        channel_type = member("NormalizationAlgorithmChannel", d.m_NormChannelType)
        method = member("NormalizationAlgorithmMethod", d.m_NormMethodType)
        numbers = d.m_NormSize, d.m_Alpha, d.m_Beta, d.m_K
        return self._add(normalization.Normalization(*numbers, channel_type, method, _layout(d)), name)

    def AddPadLayer(self, padDescriptor: descriptors.PadDescriptor, name: Name = None) -> Added:
        d = padDescriptor
        mode = member("PaddingMode", d.m_PaddingMode)
        return self._lowered(partial(lowerings.pad, _pairs(d.m_PadList), d.m_PadValue, mode), name)

    def AddPermuteLayer(self, permuteDescriptor: descriptors.PermuteDescriptor, name: Name = None) -> Added:
        return self._add(reshaping.Permute(tuple(permuteDescriptor.m_DimMappings)), name)

    def AddPooling2dLayer(
        self, pooling2dDescriptor: descriptors.Pooling2dDescriptor, name: Name = None
    ) -> Added:
        d = pooling2dDescriptor
        operation = Pooling2d(
            member("PoolingAlgorithm", d.m_PoolType),
            (d.m_PoolHeight, d.m_PoolWidth),
            ceiling=member("OutputShapeRounding", d.m_OutputShapeRounding) == "Ceiling",
            count_padding=member("PaddingMethod", d.m_PaddingMethod) == "IgnoreValue",
            **_window(d, unset_stride=0),
        )
        return self._lowered(partial(lowerings.pooling, operation), name)

    def AddQuantizeLayer(self, name: Name = None) -> Added:
        return self._add(conversion.Quantize(), name)

    def AddQuantizedLstmLayer(self, params: descriptors.QuantizedLstmInputParams, name: Name = None) -> Added:
        return self._lowered(partial(lowerings.quantized_lstm, deepcopy(params)), name, inputs=3, outputs=2)

    def AddRankLayer(self, name: Name = None) -> Added:
        return self._add(reshaping.Rank(), name)

    def AddReduceLayer(self, reduceDescriptor: descriptors.ReduceDescriptor, name: Name = None) -> Added:
        d = reduceDescriptor
        function = member("ReduceOperation", d.m_ReduceOperation)
        return self._add(reduction.Reduce(tuple(d.m_vAxis) or None, d.m_KeepDims, function), name)

    def AddReshapeLayer(self, reshapeDescriptor: descriptors.ReshapeDescriptor, name: Name = None) -> Added:
        return self._add(reshaping.Reshape(tuple(reshapeDescriptor.m_TargetShape)), name)

    def AddResizeLayer(self, resizeDescriptor: descriptors.ResizeDescriptor, name: Name = None) -> Added:
        d = resizeDescriptor
        method = member("ResizeMethod", d.m_Method)
        centres = "HalfPixel" if method == "Bilinear" else "TfHalfPixel"
        coordinates = (
            "AlignCorners" if d.m_AlignCorners else centres if d.m_HalfPixelCenters else "Asymmetric"
        )
        size, rounding = (d.m_TargetHeight, d.m_TargetWidth), "HalfUp" if d.m_AlignCorners else "Floor"
        return self._add(Resize(size, method, coordinates, rounding, _layout(d)), name)

    def AddShapeLayer(self, name: Name = None) -> Added:
        return self._add(reshaping.Shape(), name)

    def AddSliceLayer(self, sliceDescriptor: descriptors.SliceDescriptor, name: Name = None) -> Added:
        d = sliceDescriptor
        return self._add(slicing.Slice(tuple(d.m_Begin), tuple(d.m_Size)), name)

    def AddSoftmaxLayer(self, softmaxDescriptor: descriptors.SoftmaxDescriptor, name: Name = None) -> Added:
        d = softmaxDescriptor
        return self._add(reduction.Softmax(d.m_Axis, d.m_Beta), name)

    def AddSpaceToBatchNdLayer(
        self, spaceToBatchNdDescriptor: descriptors.SpaceToBatchNdDescriptor, name: Name = None
    ) -> Added:
        d = spaceToBatchNdDescriptor
        return self._add(blocks.SpaceToBatchNd(tuple(d.m_BlockShape), _pairs(d.m_PadList), _layout(d)), name)

    def AddSpaceToDepthLayer(
        self, spaceToDepthDescriptor: descriptors.SpaceToDepthDescriptor, name: Name = None
    ) -> Added:
        d = spaceToDepthDescriptor
        return self._add(blocks.SpaceToDepth(d.m_BlockSize, layout=_layout(d)), name)

    def AddSplitterLayer(
        self, splitterDescriptor: descriptors.SplitterDescriptor, name: Name = None
    ) -> Added:
        d = splitterDescriptor
        return self._lowered(partial(lowerings.splitter, deepcopy(d)), name, outputs=d.GetNumViews())

    def AddStackLayer(self, descriptor: descriptors.StackDescriptor, name: Name = None) -> Added:
        operation = Stack(descriptor.m_Axis)
        return self._lowered(lambda site: site.add(operation), name, descriptor.m_NumInputs)

    def AddStandInLayer(self, descriptor: descriptors.StandInDescriptor, name: Name = None) -> Added:
        return self._lowered(lowerings.stand_in, name, descriptor.m_NumInputs, descriptor.m_NumOutputs)

    def AddStridedSliceLayer(
        self, stridedSliceDescriptor: descriptors.StridedSliceDescriptor, name: Name = None
    ) -> Added:
        d = stridedSliceDescriptor
        masks = d.m_BeginMask, d.m_EndMask, d.m_ShrinkAxisMask, d.m_EllipsisMask, d.m_NewAxisMask
        operation = slicing.StridedSlice(tuple(d.m_Begin), tuple(d.m_End), tuple(d.m_Stride), None, *masks)
        return self._add(operation, name)

    def AddSwitchLayer(self, name: Name = None) -> Added:
        return self._add(special.Switch(), name, outputs=2)

    def AddTransposeConvolution2dLayer(
        self,
        descriptor: descriptors.TransposeConvolution2dDescriptor,
        weights: Weights = None,
        biases: Weights = None,
        name: Name = None,
    ) -> Added:
        d = descriptor
        size = split_layout(d.m_OutputShape, _layout(d))[1] if d.m_OutputShapeEnabled else None
        operation = convolution.TransposeConvolution2d(output_size=size, **_window(d))
        return self._weighted(operation, d.m_BiasEnabled, weights, biases, name)

    def AddTransposeLayer(
        self, transposeDescriptor: descriptors.TransposeDescriptor, name: Name = None
    ) -> Added:
        return self._add(reshaping.Transpose(tuple(transposeDescriptor.m_DimMappings)), name)
