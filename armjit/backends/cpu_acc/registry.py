"""All that CpuAcc knows about each layer class: when it refuses one, and how it decomposes or lays it out.

An entry is found by the exact class. A subclass may compute something else, so it is another layer, and is
refused. The one exception is a new Composite, which is what its wiring says.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from armjit.backends.cpu_acc import refusals
from armjit.backends.cpu_acc.decompose import dynamic_range as on_bytes
from armjit.backends.cpu_acc.decompose import movement as rearranging
from armjit.backends.cpu_acc.decompose import plain as retyping
from armjit.backends.cpu_acc.decompose import recurrent, sampling, statistics
from armjit.backends.cpu_acc.decompose import windows as volumes
from armjit.backends.cpu_acc.decompose.parts import Decomposition, Parts, floats, movable
from armjit.backends.cpu_acc.instruction_sets import InstructionSet
from armjit.backends.cpu_acc.ir.groups import Group
from armjit.backends.cpu_acc.ir.operations import (
    ExactLayerNormalization,
    QuantizeRows,
    ResampleTaps,
    ScalarBinary,
)
from armjit.backends.cpu_acc.ir.terms import Term
from armjit.backends.cpu_acc.lay_out import (
    attention,
    elementwise,
    flow,
    movement,
    normalizations,
    plain,
    products,
    reductions,
    spectra,
    transposed,
    windows,
)
from armjit.backends.cpu_acc.lay_out.builder import Builder
from armjit.backends.cpu_acc.lay_out.dynamic_range import lay_out_quantize_rows, lay_out_rounding
from armjit.backends.cpu_acc.settings import Settings
from armjit.backends.cpu_acc.staging.vectors import converts_halves
from armjit.backends.cpu_acc.users import lay_out as users
from armjit.backends.interface import FusionRole
from armjit.backends.subgraph import extract
from armjit.errors import ArmjitError
from armjit.graph import Layer
from armjit.graph.flow import Branch, Flow, Loop
from armjit.layers import (
    activation,
    arithmetic,
    blocks,
    boundary,
    calls,
    contraction,
    conversion,
    convolution,
    counting,
    detection,
    dynamic_range,
    elements,
    gathering,
    low_bit,
    lstm,
    noise,
    normalization,
    pooling,
    reduction,
    repeating,
    resampling,
    reshaping,
    resize,
    searching,
    slicing,
    special,
    spectral,
    symbolic,
)
from armjit.layers.attention import Attention, RotaryEmbedding, UpdateCache
from armjit.layers.composite import Composite
from armjit.layers.operation import Infos, Operation
from armjit.layers.recurrent import GruSequence, LstmSequence, RnnSequence
from armjit.layers.sampling import GridSample
from armjit.tensors import DataType, TensorInfo

LayOut = Callable[[Builder, Group], None]
Check = Callable[[Layer, Any], str | None]

_UNCOMPUTED = frozenset({DataType.Float64, DataType.Unsigned64, DataType.Complex64})
"""Types that kernels do not compute in."""


class Entry(NamedTuple):
    lay_out: LayOut | None = None
    """Gives the layer its dispatches, or makes its result a view."""
    is_anchor: bool = False
    """Whether those dispatches end in an epilogue."""
    term: Callable[[Any, Sequence[Term], Infos, TensorInfo], Term] | None = None
    """For an elementwise layer: its result from its operands."""
    has_term: Callable[[Layer], bool] = lambda layer: True
    """If not, it is laid out as an anchor."""
    takes_producer: Callable[[Settings, Layer, Group], bool] | None = None
    """Whether it can compute the group that makes its first input."""
    decomposition: Decomposition | None = None
    """Where it applies, it goes before all of the above."""
    refusal: Check | None = None
    kernel_refusal: Check | None = None
    """Asked only if no decomposition applies."""
    compiler_refusal: Callable[[Layer, Settings], str | None] | None = None
    """Asked last, since it compiles."""
    also_takes: frozenset[DataType] = frozenset()
    """Of the types that kernels do not compute in."""
    packs: Callable[[Layer], bool] | None = None
    """Whether its constants, after the first input, are packed, and so may have any type and scales."""
    takes_empty_parts: bool = False
    """Whether it can make a result from inputs of which some are empty."""
    needs_elements: bool = False
    """Whether a symbolic extent that its results lack must not be 0 either."""


def _anchor(lay_out: LayOut, kernel_refusal: Check | None = None, **others: Any) -> Entry:
    return Entry(lay_out, is_anchor=True, kernel_refusal=kernel_refusal, **others)


def _decomposed(applies: Callable[[Layer], bool], build: Callable[..., Any], **others: Any) -> Entry:
    return Entry(decomposition=Decomposition(applies, build), **others)


def _normalizing(lay_out: LayOut, applies: Callable[[Layer], bool], build: Callable[..., Any]) -> Entry:
    """Floats are decomposed, and quantized tensors get a plain kernel."""
    return _anchor(lay_out, decomposition=Decomposition(applies, build))


def _plain(lay_out: LayOut) -> Entry:
    widening = Decomposition(retyping.has_narrow_values, retyping.on_real_values)
    return Entry(lay_out, decomposition=widening, takes_empty_parts=True)


def _has_constant_matrix(layer: Layer) -> bool:
    return (weights := layer.inputs[1].value) is not None and weights.ndim == 2


_VIEW = Entry(movement.lay_out_view, also_takes=_UNCOMPUTED)
_SHUFFLE = _decomposed(movable, rearranging.shuffle, also_takes=_UNCOMPUTED)
_CAST = Entry(term=elementwise.cast_term)
_BINARY = Entry(
    term=elementwise.binary_term,
    decomposition=Decomposition(retyping.is_scalar_arithmetic, retyping.scalar_arithmetic),
    kernel_refusal=refusals.binary,
    takes_empty_parts=True,
)
_UNARY = Entry(
    spectra.lay_out_complex_part,
    term=elementwise.function_term,
    decomposition=Decomposition(retyping.is_arctangent, retyping.arctangent),
    kernel_refusal=refusals.unary,
    also_takes=frozenset({DataType.Complex64}),
)
_CONVOLUTION = _anchor(
    windows.lay_out_convolution,
    refusals.contraction,
    takes_producer=windows.convolution_takes,
    decomposition=on_bytes.CONTRACTION,
    refusal=refusals.window,
    packs=lambda layer: True,
    needs_elements=True,
)
_PRODUCT = _anchor(
    products.lay_out_product,
    refusals.contraction,
    packs=_has_constant_matrix,
    decomposition=on_bytes.CONTRACTION,
)
_RECURRENT = _decomposed(
    lambda layer: True, recurrent.wire, refusal=refusals.recurrent, takes_empty_parts=True
)
_SEQUENCE = _RECURRENT._replace(decomposition=Decomposition(lambda layer: True, recurrent.sequence))
_FOURIER = Entry(
    spectra.lay_out_rfft, kernel_refusal=refusals.rfft, also_takes=frozenset({DataType.Complex64})
)
_COMPOSITE = _decomposed(lambda layer: True, recurrent.wire, packs=lambda layer: True)

_TABLE: list[tuple[Sequence[type[Operation]], Entry]] = [
    # Elementwise layers
    ([activation.Activation], Entry(term=elementwise.function_term, kernel_refusal=refusals.activation)),
    ([activation.ElementwiseUnary, activation.Floor], _UNARY),
    ([arithmetic.ElementwiseBinary, arithmetic.Addition, arithmetic.Subtraction], _BINARY),
    ([arithmetic.Multiplication, arithmetic.Division, arithmetic.Maximum, arithmetic.Minimum], _BINARY),
    ([arithmetic.LogicalBinary], Entry(term=elementwise.binary_term)),
    ([ScalarBinary], Entry(plain.lay_out_scalar_binary)),
    ([arithmetic.Comparison], Entry(term=elementwise.comparison_term)),
    ([arithmetic.Prelu], Entry(term=elementwise.prelu_term)),
    ([arithmetic.Select], Entry(term=elementwise.select_term)),
    (
        [conversion.Cast, conversion.ConvertFp16ToFp32, conversion.ConvertFp32ToFp16, conversion.Dequantize],
        _CAST,
    ),
    ([conversion.Quantize], Entry(term=elementwise.quantize_term)),
    ([conversion.Reinterpret], Entry(term=elementwise.reinterpret_term, kernel_refusal=refusals.reinterpret)),
    ([special.Fused], _decomposed(floats, statistics.add_mul_add)),
    # Convolutions, products and pools
    ([convolution.Convolution2d, convolution.DepthwiseConvolution2d], _CONVOLUTION),
    (
        [convolution.TransposeConvolution2d],
        _CONVOLUTION._replace(
            lay_out=transposed.lay_out_transposed,
            takes_producer=transposed.takes_producer,
            decomposition=on_bytes.TRANSPOSED,
        ),
    ),
    (
        [convolution.Convolution3d],
        _decomposed(
            volumes.packable,
            volumes.convolution3d,
            refusal=refusals.window,
            needs_elements=True,
            packs=lambda layer: True,
        ),
    ),
    ([contraction.FullyConnected, contraction.BatchMatMul], _PRODUCT),
    (
        [low_bit.BlockFullyConnected],
        _anchor(products.lay_out_low_bit, refusals.constant_weights, decomposition=on_bytes.BLOCKS),
    ),
    ([contraction.MatMulInteger], _anchor(products.lay_out_product)),
    (
        [pooling.Pooling2d],
        _anchor(
            windows.lay_out_pooling,
            refusals.pooling,
            takes_producer=windows.pooling_takes,
            decomposition=Decomposition(volumes.float_l2, volumes.pooling2d),
            needs_elements=True,
            refusal=refusals.window,
        ),
    ),
    (
        [pooling.Pooling3d],
        _decomposed(volumes.separable, volumes.pooling3d, refusal=refusals.window, needs_elements=True),
    ),
    ([RnnSequence, GruSequence, LstmSequence], _SEQUENCE),
    (
        [dynamic_range.HybridRnnSequence, dynamic_range.DynamicQuantizeLstm],
        _SEQUENCE._replace(packs=lambda layer: True),
    ),
    (
        [
            lstm.Lstm,
            lstm.QLstm,
            lstm.QuantizedLstm,
            lstm.UnidirectionalSequenceLstm,
            dynamic_range.HybridLstm,
        ],
        _RECURRENT._replace(packs=lambda layer: True),
    ),
    # Attention
    ([Attention], _plain(attention.lay_out_attention)._replace(is_anchor=True, needs_elements=True)),
    ([RotaryEmbedding], _decomposed(lambda layer: True, recurrent.wire)),
    (
        [UpdateCache, symbolic.GrowCache],
        Entry(attention.lay_out_cache_update, also_takes=_UNCOMPUTED, takes_empty_parts=True),
    ),
    # Reductions and normalizations
    (
        [reduction.Reduce, reduction.Mean],
        _anchor(
            reductions.lay_out_reduce,
            refusals.reduce,
            takes_producer=reductions.reduce_takes,
            decomposition=Decomposition(statistics.reduces_nothing, statistics.reduce_nothing),
            takes_empty_parts=True,
        ),
    ),
    ([reduction.ArgMinMax], _anchor(reductions.lay_out_arg_min_max, refusals.arg_min_max)),
    ([reduction.Softmax], _anchor(reductions.lay_out_softmax, refusals.softmax)),
    (
        [reduction.LogSoftmax],
        _normalizing(normalizations.lay_out_log_softmax, floats, statistics.log_softmax),
    ),
    (
        [normalization.LayerNormalization, ExactLayerNormalization],
        _anchor(normalizations.lay_out_layer_normalization),
    ),
    ([normalization.BatchNormalization], _decomposed(movable, statistics.batch_normalization)),
    (
        [normalization.InstanceNormalization],
        _normalizing(
            normalizations.lay_out_instance_normalization, floats, statistics.instance_normalization
        ),
    ),
    (
        [normalization.L2Normalization],
        _normalizing(normalizations.lay_out_l2_normalization, floats, statistics.l2_normalization),
    ),
    (
        [normalization.Normalization],
        _normalizing(
            normalizations.lay_out_local_normalization, statistics.odd_brightness, statistics.normalization
        )._replace(refusal=refusals.normalization),
    ),
    ([conversion.DynamicQuantize], Entry(reductions.lay_out_dynamic_quantize)),
    ([dynamic_range.RoundToBytes], _anchor(lay_out_rounding)),
    ([QuantizeRows], Entry(lay_out_quantize_rows)),
    ([spectral.Rfft, spectral.Rfft2d], _FOURIER),
    # Layers that move elements
    ([reshaping.Reshape, reshaping.ExpandDims, reshaping.Squeeze, reshaping.BroadcastTo], _VIEW),
    ([reshaping.Transpose, reshaping.Permute, boundary.MemCopy, boundary.MemImport], _VIEW),
    ([slicing.Slice, slicing.StridedSlice, slicing.Splitter, slicing.ReverseV2], _VIEW),
    (
        [reshaping.Shape, reshaping.Rank],
        Entry(movement.lay_out_shape, also_takes=_UNCOMPUTED, takes_empty_parts=True),
    ),
    ([boundary.Output], Entry(movement.lay_out_output)),
    ([slicing.Concat], Entry(movement.lay_out_concat, also_takes=_UNCOMPUTED, takes_empty_parts=True)),
    (
        [slicing.Pad],
        Entry(
            movement.lay_out_pad,
            decomposition=Decomposition(rearranging.repeats_its_input, rearranging.pad),
            kernel_refusal=refusals.pad,
            also_takes=_UNCOMPUTED,
        ),
    ),
    ([blocks.ChannelShuffle, blocks.DepthToSpace, blocks.SpaceToDepth], _SHUFFLE),
    ([blocks.SpaceToBatchNd], _decomposed(movable, rearranging.space_to_batch, also_takes=_UNCOMPUTED)),
    ([blocks.BatchToSpaceNd], _decomposed(movable, rearranging.batch_to_space, also_takes=_UNCOMPUTED)),
    ([repeating.Stack], _decomposed(movable, rearranging.stack, also_takes=_UNCOMPUTED)),
    ([repeating.Tile], _decomposed(movable, rearranging.tile, also_takes=_UNCOMPUTED)),
    ([repeating.Fill], _decomposed(movable, rearranging.fill)),
    ([gathering.Gather, gathering.GatherNd], _anchor(movement.lay_out_gather)),
    (
        [resize.Resize],
        _anchor(
            movement.lay_out_resize,
            refusals.resize,
            decomposition=Decomposition(sampling.resizes_a_volume, sampling.resize),
            needs_elements=True,
        ),
    ),
    ([resampling.Resample], _decomposed(sampling.has_few_taps, sampling.resample, needs_elements=True)),
    ([GridSample], _decomposed(sampling.is_bilinear, sampling.grid_sample, needs_elements=True)),
    ([ResampleTaps], Entry(movement.lay_out_resample_taps)),
    # Layers that count, search and scatter
    ([counting.Range], _plain(plain.lay_out_range)._replace(refusal=refusals.progression)),
    ([counting.CumSum, counting.CumProd], _plain(plain.lay_out_cumulative)),
    (
        [counting.OneHot],
        _decomposed(
            lambda layer: not layer.inputs[0].info.quantization, retyping.one_hot, takes_empty_parts=True
        ),
    ),
    ([noise.Noise], _plain(plain.lay_out_noise)),
    ([searching.TopK], _plain(plain.lay_out_top_k)),
    ([gathering.ScatterNd], _plain(plain.lay_out_scatter_nd)),
    ([elements.ScatterElements], _plain(plain.lay_out_scatter_elements)),
    (
        [elements.GatherElements],
        Entry(
            plain.lay_out_gather_elements,
            decomposition=Decomposition(retyping.requantizes, retyping.gather_elements),
            takes_empty_parts=True,
        ),
    ),
    ([detection.DetectionPostProcess], Entry(plain.lay_out_detection, takes_empty_parts=True)),
    # Users' functions
    (
        [calls.ScalarCall],
        _anchor(
            users.lay_out_scalar_loop,
            term=users.scalar_term,
            has_term=users.is_elementwise,
            compiler_refusal=users.refusal,
        ),
    ),
    (
        [calls.ArrayCall],
        Entry(
            users.lay_out_array_call,
            compiler_refusal=users.refusal,
            also_takes=_UNCOMPUTED,
            takes_empty_parts=True,
        ),
    ),
    # Layers of a traced network
    ([symbolic.CountedNonZero], Entry(plain.lay_out_non_zero, takes_empty_parts=True)),
    (
        [symbolic.PaddedSuppression],
        Entry(plain.lay_out_suppression, refusal=refusals.suppression, takes_empty_parts=True),
    ),
    ([symbolic.ExtentValues], Entry(movement.lay_out_extent_values)),
    ([symbolic.ReadExtents], Entry(flow.lay_out_read)),
    ([Branch], Entry(flow.lay_out_branch, packs=lambda layer: True, takes_empty_parts=True)),
    ([Loop], Entry(flow.lay_out_loop, packs=lambda layer: True, takes_empty_parts=True)),
]
ENTRIES = {kind: entry for kinds, entry in _TABLE for kind in kinds}
_UNKNOWN = Entry()


def entry_of(layer: Layer) -> Entry:
    kind = type(layer.operation)
    if entry := ENTRIES.get(kind):
        return entry
    only_wired = issubclass(kind, Composite) and kind.compute is Composite.compute
    return _COMPOSITE if only_wired and ENTRIES.keys().isdisjoint(kind.__mro__) else _UNKNOWN


def decomposition_of(layer: Layer) -> Decomposition | None:
    decomposition = entry_of(layer).decomposition
    return decomposition if decomposition and decomposition.applies(layer) else None


def fusion_role(layer: Layer) -> FusionRole | None:
    entry = entry_of(layer)
    if decomposition_of(layer):
        return None
    if entry.term and layer.inputs[0].info.data_type is not DataType.Complex64 and entry.has_term(layer):
        return FusionRole.Elementwise
    return FusionRole.Anchor if entry.is_anchor else None


def lay_out_of(group: Group) -> LayOut:
    lay_out = entry_of(group.anchor).lay_out if group.anchor else elementwise.lay_out_elementwise
    assert lay_out, f"CpuAcc has refused the {group.first}"
    return lay_out


def term_of(operation: Operation, operands: Sequence[Term], inputs: Infos, output: TensorInfo) -> Term:
    rule = ENTRIES[type(operation)].term
    assert rule
    return rule(operation, operands, inputs, output)


def takes_activation(layer: Layer) -> bool:
    """Whether the activation in `layer.activation` can join the layer's epilogue."""
    fused = layer.activation
    known = fused is None or (
        type(fused) in ENTRIES and not refusals.activation_of(fused, layer.outputs[0].info)
    )
    return known and fusion_role(layer) is not None


def refusal(layer: Layer, isa: InstructionSet) -> str | None:
    if isinstance(layer.operation, boundary.Source | boundary.Sink):
        return None
    layer = layer.unbound()  # it may be asked before specialization, which will bind the parameters
    entry, operation, decomposition = entry_of(layer), layer.operation, decomposition_of(layer)
    if entry.refusal and (reason := entry.refusal(layer, operation)):
        return reason
    if not (decomposition or entry.lay_out or entry.term):
        return refusals.no_kernel(layer, operation)
    has_empty_input = any(tensor.info.is_static and not tensor.info.size for tensor in layer.inputs)
    filled = any(tensor.info.is_static and tensor.info.size for tensor in layer.outputs)
    if has_empty_input and (filled or decomposition) and not entry.takes_empty_parts:
        return refusals.FROM_NOTHING
    if reason := _type_refusal(layer, entry, isa) or (
        refusals.of_empty(layer) if entry.needs_elements else None
    ):
        return reason
    if isinstance(operation, Flow):
        return _first_refusal([part for block in operation.blocks for part in block.network.layers], isa)
    if entry.compiler_refusal:
        return entry.compiler_refusal(layer, Settings(isa))
    if entry is _COMPOSITE:
        return _refusal_of_parts(layer, isa)
    return entry.kernel_refusal(layer, operation) if entry.kernel_refusal and not decomposition else None


def _type_refusal(layer: Layer, entry: Entry, isa: InstructionSet) -> str | None:
    packs = entry.packs and entry.packs(layer)
    for slot, tensor in enumerate([*layer.inputs, *layer.outputs]):
        info, quantization = tensor.info, tensor.info.quantization
        if packs and slot and tensor.value is not None:
            continue
        # The bias of quantized sums is added as it is stored, whatever its quantization says.
        is_bias = entry.packs and slot == 2 < len(layer.inputs) and layer.inputs[0].info.quantization
        if quantization and (quantization.per_axis or info.dtype.itemsize > 2) and not is_bias:
            return "only constant weights may be quantized per axis, or to more than 16 bits"
        if info.data_type in _UNCOMPUTED - entry.also_takes:
            return f"it does not compute in {info.data_type}"
        if info.data_type is DataType.Float16 and not converts_halves(isa):
            return f"the {isa.name} instruction set cannot convert Float16"
    return None


def _refusal_of_parts(layer: Layer, isa: InstructionSet) -> str | None:
    """A user's Composite may be wired from any layers, so it is wired once to see which."""
    if not all(tensor.info.is_static for tensor in layer.inputs):
        return None
    network = extract([layer]).network
    (twin,) = [each for each in network.layers if each.guid == layer.guid]
    assert _COMPOSITE.decomposition
    try:
        Parts(network, twin).rebuild(_COMPOSITE.decomposition)
    except ArmjitError as error:
        return f"its parts are no valid layers: {error}"
    return _first_refusal([part for part in network.layers if part is not twin], isa)


def _first_refusal(parts: Sequence[Layer], isa: InstructionSet) -> str | None:
    reasons = ((part, refusal(part, isa)) for part in parts)
    return next((f"its part {part.type} is refused: {reason}" for part, reason in reasons if reason), None)
