"""The layers whose meaning in armjit depends on their tensors."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from armjit.compat.pyarmnn._descriptors import (
    ConcatDescriptor,
    LstmDescriptor,
    LstmInputParams,
    SplitterDescriptor,
)
from armjit.compat.pyarmnn._errors import ArmnnError
from armjit.compat.pyarmnn._slots import Site
from armjit.compat.pyarmnn._tensors import ConstTensor, TensorInfo, native, shaped
from armjit.errors import LayerValidationError
from armjit.graph import Tensor
from armjit.layers.convolution import DepthwiseConvolution2d
from armjit.layers.lstm import Lstm, QuantizedLstm, stack_gates
from armjit.layers.pooling import Pooling2d
from armjit.layers.repeating import Fill
from armjit.layers.slicing import Concat, Pad, Slice, Splitter
from armjit.layers.special import StandIn
from armjit.layers.window import split_layout
from armjit.tensors import Dims

_CELL_ACTIVATIONS = {0: "None", 1: "ReLu", 3: "BoundedReLu", 4: "TanH", 6: "Sigmoid"}


def declared_shapes(site: Site) -> list[Dims]:
    if None in site.declared:
        raise ArmnnError(f"layer {site.name!r} needs SetTensorInfo on each of its output slots")
    return [info.dims for info in site.declared if info]


def depthwise(
    operation: DepthwiseConvolution2d, constants: Sequence[ConstTensor], site: Site
) -> list[Tensor]:
    """Weights are [multiplier, in, height, width], as in 20.08, wherever that fits the tensors."""
    if not constants or constants[0].GetNumDimensions() != 4:
        return site.add(operation, *constants)
    weights, x, declared = shaped(constants[0]), site.inputs[0].info.dims, site.declared[0]
    multiplier, channels, height, width = weights.shape
    shape = (1, height, width, channels * multiplier)
    try:
        found = operation.shape(x, shape) if channels == split_layout(x, operation.layout)[2] else None
    except LayerValidationError:
        found = None
    if found is None or (declared and declared.shape != found):
        return site.add(operation, *constants)
    info = TensorInfo(constants[0].GetInfo())
    info.SetShape(shape)
    return site.add(operation, ConstTensor(info, weights.transpose(2, 3, 1, 0)), *constants[1:])


def pooling(operation: Pooling2d, site: Site) -> list[Tensor]:
    if operation.stride == (0, 0):  # Arm NN's way to ask for global pooling
        sizes = split_layout(site.inputs[0].info.dims, operation.layout)[1]
        operation = replace(operation, size=sizes, stride=None, padding="Valid")
    return site.add(operation)


def pad(padding: tuple[tuple[int, int], ...], value: float, mode: str, site: Site) -> list[Tensor]:
    """Arm NN pads a quantized tensor with `value` as it is stored."""
    q = (site.declared[0] or site.inputs[0].info).quantization
    return site.add(Pad(padding, (value - q.zero_point) * q.scale if q else value, mode))


def fill(value: float, site: Site) -> list[Tensor]:
    return replace(site, inputs=[]).add(Fill(declared_shapes(site)[0], value))


def stand_in(site: Site) -> list[Tensor]:
    return site.add(StandIn(tuple(declared_shapes(site))))


def _origins(descriptor: ConcatDescriptor | SplitterDescriptor) -> tuple[list[list[int]], list[int]]:
    """Each view's origin, and the axes along which they differ."""
    origins = [descriptor.GetViewOrigin(view) for view in range(descriptor.GetNumViews())]
    return origins, [axis for axis, column in enumerate(zip(*origins, strict=True)) if any(column)]


def concat(descriptor: ConcatDescriptor, site: Site) -> list[Tensor]:
    origins, axes = _origins(descriptor)
    if len(axes) > 1:
        raise ArmnnError(f"the views of layer {site.name!r} must lie along one axis, not along {axes}")
    inputs = [site.inputs[view] for view in sorted(range(len(origins)), key=origins.__getitem__)]
    return replace(site, inputs=inputs).add(Concat(axes[0] if axes else descriptor.GetConcatAxis()))


def splitter(descriptor: SplitterDescriptor, site: Site) -> list[Tensor]:
    """Views that do not just cut one axis in order become a Slice each."""
    (origins, axes), x = _origins(descriptor), site.inputs[0].info.dims
    sizes = [tuple(descriptor.GetViewSizes(view)) for view in range(len(origins))]
    if len(axes) == 1 and len(x) == descriptor.GetNumDimensions():
        (axis,) = axes
        parts = tuple(size[axis] for size in sizes)
        whole = sizes == [(*x[:axis], n, *x[axis + 1 :]) for n in parts]
        if whole and [*(origin[axis] for origin in origins), x[axis]] == np.cumsum((0, *parts)).tolist():
            return site.add(Splitter(len(parts), axis, parts))
    views = zip(origins, sizes, site.declared, strict=True)
    return [replace(site, declared=[info]).add(Slice(tuple(at), size))[0] for at, size, info in views]


def _stacked(site: Site, parameters: LstmInputParams, names: Sequence[str]) -> Tensor:
    parts = [getattr(parameters, f"m_{name}") for name in names]
    if None in parts:
        raise ArmnnError(f"layer {site.name!r} lacks the parameter m_{names[parts.index(None)]}")
    if len(parts) == 1:
        return site.constant(parts[0])
    quantizations = [native(part.GetInfo()).quantization for part in parts]
    return site.network.constant(*stack_gates(list(map(shaped, parts)), quantizations))


def _gate_tensors(site: Site, parameters: LstmInputParams, gates: Sequence[str]) -> list[Tensor]:
    weights = [[f"{source}To{gate}Weights" for gate in gates] for source in ("Input", "Recurrent")]
    biases = ["CellBias" if gate == "Cell" else f"{gate}GateBias" for gate in gates]
    return [_stacked(site, parameters, names) for names in (*weights, biases)]


def lstm(d: LstmDescriptor, parameters: LstmInputParams, site: Site) -> list[Tensor]:
    """The outputs are a scratch buffer, which is all zeros here, the two states and the output."""
    gates, optional = ("Input", "Forget", "Cell", "Output")[d.m_CifgEnabled :], {}
    if d.m_PeepholeEnabled:
        optional = {f"{gate.lower()}_peephole": [f"CellTo{gate}Weights"] for gate in gates if gate != "Cell"}
    if d.m_ProjectionEnabled:
        optional["projection"] = ["ProjectionWeights"]
        if parameters.m_ProjectionBias is not None:
            optional["projection_bias"] = ["ProjectionBias"]
    if d.m_LayerNormEnabled:
        optional["norm_weights"] = [f"{gate}LayerNormWeights" for gate in gates]
    activation = _CELL_ACTIVATIONS.get(d.m_ActivationFunc, str(d.m_ActivationFunc))
    operation = Lstm(
        tuple(optional), activation, d.m_CifgEnabled, d.m_ClippingThresCell, d.m_ClippingThresProj
    )
    inputs = [*site.inputs, *_gate_tensors(site, parameters, gates)]
    inputs += [_stacked(site, parameters, names) for names in optional.values()]
    output, state, cell = site.network.add_layer(operation, inputs, name=site.name).outputs
    batch, cells = cell.info.dims
    scratch = site.network.add(Fill((batch, len(gates) * cells)), like=output.info)
    return [scratch, state, cell, output]


def quantized_lstm(parameters: LstmInputParams, site: Site) -> list[Tensor]:
    """Here the cell state comes before the output, among the inputs and among the outputs."""
    x, cell, state = site.inputs
    inputs = [x, state, cell, *_gate_tensors(site, parameters, ("Input", "Forget", "Cell", "Output"))]
    output, _, cell = site.network.add_layer(QuantizedLstm(), inputs, name=site.name).outputs
    return [cell, output]
