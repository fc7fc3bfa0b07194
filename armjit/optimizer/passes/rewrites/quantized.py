"""From floats between Dequantize and Quantize layers to quantized layers.

Dequantize layers sink, and Quantize layers rise, past whatever gives the same values either way. A layer
that ends up between them then becomes quantized. Only that last step changes any rounding.
"""

import math
from collections.abc import Sequence

import numpy as np

from armjit.graph import Layer, Tensor
from armjit.layers.activation import Activation, ElementwiseUnary
from armjit.layers.arithmetic import ElementwiseBinary, Prelu
from armjit.layers.blocks import Shuffling
from armjit.layers.calls import ScalarCall
from armjit.layers.contraction import Contraction
from armjit.layers.conversion import Cast, Dequantize, Quantize, Reinterpret
from armjit.layers.gathering import Gather
from armjit.layers.operation import Movement, Operation, to_real
from armjit.layers.pooling import Pooling2d
from armjit.layers.reduction import Reduce, Softmax
from armjit.layers.repeating import Stack
from armjit.layers.reshaping import Reordering, Reshape, Reshaping
from armjit.layers.resize import Resize
from armjit.layers.runtime_parameters import RuntimeParameters
from armjit.layers.slicing import Concat, Pad, Splitter
from armjit.optimizer.passes.driver import Replacement, rewrite
from armjit.optimizer.passes.edit import Declined, Edit, insist, only_watches
from armjit.optimizer.passes.matching import (
    always_sees_image,
    data_inputs,
    is_empty,
    made_by,
    moved_inputs,
    per_axis,
    same_elements,
    unbound,
)
from armjit.tensors import Array, DataType, TensorInfo

_LOOKAHEAD = 32
"""How many layers above a Quantize are searched for a Dequantize."""
_MOST_PARTS = 64
"""The work of rising above a Splitter grows with the square of its parts."""
_BIAS_ERROR = 0.01
"""The share of an output step by which rounding may move a bias."""
_SAFE_BIAS = 1 << 30
_BINARY = ("Add", "Sub", "Mul", "Maximum", "Minimum")


def _stored(tensor: Tensor) -> Tensor | None:
    """The quantized tensor that `tensor` is the float32 form of."""
    if not made_by(tensor, Dequantize) or tensor.info.data_type is not DataType.Float32:
        return None
    source = tensor.producer.inputs[0]
    return source if source.info.quantization else None


def _all_stored(tensors: Sequence[Tensor]) -> list[Tensor]:
    found = [source for tensor in tensors if (source := _stored(tensor))]
    return found if len(found) == len(tensors) else []


def _may_pick_from_nothing(layer: Layer) -> bool:
    """Whether it may take the largest or the least of no elements.

    That is an infinity in floats, but only the end of the input's range in quantized values.
    """
    operation, x = unbound(layer), layer.inputs[0]
    if isinstance(operation, Pooling2d) and operation.function == "Max":
        return isinstance(layer.operation, RuntimeParameters) or not always_sees_image(operation, x)
    return isinstance(operation, Reduce) and operation.function in ("Max", "Min") and is_empty(x)


def _selected_inputs(layer: Layer) -> list[Tensor]:
    """The inputs of a layer whose every result is one of their elements, or a pad's value."""
    operation = unbound(layer)
    if isinstance(operation, Pooling2d):
        return layer.inputs[:1] if operation.function == "Max" and not _may_pick_from_nothing(layer) else []
    if isinstance(operation, Resize):
        return layer.inputs[:1] if operation.method == "NearestNeighbor" else []
    computed = layer.operation.fields if isinstance(layer.operation, RuntimeParameters) else ()
    return [] if "value" in computed else moved_inputs(layer)


def _moved_first(edit: Edit, layer: Layer, sources: Sequence[Tensor], conversion: Operation) -> list[Tensor]:
    """`layer` on `sources` in the place of its first inputs, and then `conversion` on each output."""
    inputs, like = [*sources, *layer.inputs[len(sources) :]], [sources[0].info] * len(layer.outputs)
    moved = edit.add_layer(layer.operation, inputs, like, layer.name)
    name = layer.inputs[0].producer.name
    pairs = zip(moved.outputs, layer.outputs, strict=True)
    return [edit.add(conversion, new, like=old.info, name=name) for new, old in pairs]


@rewrite("MoveDequantizeDown", Movement, Pooling2d, Resize, RuntimeParameters)
def sink_dequantize(edit: Edit, layer: Layer, operation: Operation) -> Replacement:
    """Elements are moved, or picked, while they are still quantized. So a table is never expanded."""
    if not layer.inputs or not _stored(layer.inputs[0]):
        return None
    if not (sources := _all_stored(_selected_inputs(layer))):
        return None
    info, quantization = sources[0].info, sources[0].info.quantization
    if quantization is None or not all(same_elements(info, source.info) for source in sources):
        return None
    if quantization.per_axis:
        return _move_weights(edit, layer, sources[0])
    if isinstance(pad := unbound(layer), Pad) and pad.mode == "Constant":
        value = np.array(pad.value, np.float32)
        insist(
            to_real(quantization.quantize(value, info.dtype), info) == value, f"{value} has no stored form"
        )
    return _moved_first(edit, layer, sources, Dequantize())


def _move_weights(edit: Edit, layer: Layer, weights: Tensor) -> Replacement:
    """A constant with a scale for each channel, transposed or reshaped, and only then dequantized."""
    operation, info, quantization = layer.operation, weights.info, weights.info.quantization
    if weights.value is None or quantization is None or not isinstance(operation, Reordering | Reshaping):
        return None
    value = operation.evaluate(weights.value)
    if isinstance(operation, Reordering):
        info = info.transposed(operation.order(value.ndim))
    else:
        place = math.prod(info.dims[: quantization.axis]), len(quantization.scales)
        axes = [i for i, n in enumerate(value.shape) if (math.prod(value.shape[:i]), n) == place]
        insist(axes, "the reshape breaks up the quantization axis")
        info = TensorInfo(value.shape, info.data_type, quantization.along(axes[0]))
    return edit.instead(Dequantize(), edit.constant(value, info, weights.producer.name))


@rewrite("GatherBeforeDequantize", Gather)
def gather_first(edit: Edit, layer: Layer, gather: Gather) -> Replacement:
    """Rows of a float16 table, or of one with several scales, are gathered before they are widened."""
    widened, indices = layer.inputs
    if not made_by(widened, Dequantize) or (value := (table := widened.producer.inputs[0]).value) is None:
        return None
    quantization, like = table.info.quantization, layer.outputs[0].info
    if quantization is None:
        return _moved_first(edit, layer, [table], Dequantize())
    if quantization.axis is None or not quantization.per_axis or like.data_type is not DataType.Float32:
        return None
    axis = gather.axis % value.ndim
    insist(quantization.axis >= axis and not gather.batch_dims, "the scales lie before the gathered axis")
    insist(value.itemsize <= 2, "float32 cannot hold the table's integers")

    def for_rows(values: Array) -> Tensor:
        if quantization.axis == axis:
            return edit.add(gather, edit.constant(values, like), indices)
        return edit.constant(values.reshape(values.shape[axis + 1 :]), like)

    scales, zeros = quantization.broadcast(value.ndim)
    rows = edit.add(gather, edit.constant(value, TensorInfo(None, value.dtype)), indices, name=layer.name)
    centred = edit.add(ElementwiseBinary("Sub"), edit.add(Cast(), rows, like=like), for_rows(zeros))
    return edit.instead(ElementwiseBinary("Mul"), centred, for_rows(scales), name=widened.producer.name)


@rewrite("MoveReinterpretDown", Movement, Pooling2d, Resize, RuntimeParameters)
def sink_reinterpret(edit: Edit, layer: Layer, operation: Operation) -> Replacement:
    """Plain integers that were quantized a moment ago, and will be again, are moved as quantized ones."""
    if not layer.inputs or not made_by(layer.inputs[0], Reinterpret):
        return None
    plain, source = layer.inputs[0], layer.inputs[0].producer.inputs[0]
    if plain.info.quantization or not source.info.quantization or plain.info.dtype != source.info.dtype:
        return None
    # These two pad with a real zero, which is another integer once it is quantized.
    pads = isinstance(unbound(layer), Pad) or layer.type == "SpaceToBatchNd"
    if pads or per_axis(source) or _selected_inputs(layer) != [plain]:
        return None
    return _moved_first(edit, layer, [source], Reinterpret())


def _lets_quantize_pass(layer: Layer) -> bool:
    """Whether quantizing its inputs instead gives the same bits, for no more work."""
    operation = unbound(layer)
    if isinstance(operation, Activation):
        return operation.function in ("ReLu", "BoundedReLu")
    kinds = Reshaping | Reordering | Shuffling | Concat | Stack | Pad | Splitter | Resize | Pooling2d
    return isinstance(operation, kinds) and bool(_selected_inputs(layer))


def _follows_dequantize(tensor: Tensor) -> bool:
    """Whether a rising Quantize would meet a Dequantize, or a layer that reads one."""
    ahead = [tensor]
    for _ in range(_LOOKAHEAD):
        if not ahead:
            break
        layer = ahead.pop().producer
        if any(_stored(x) for x in (*layer.outputs[:1], *layer.inputs[:1])):
            return True
        if _lets_quantize_pass(layer):
            ahead += (_selected_inputs(layer) or layer.inputs)[_LOOKAHEAD::-1]
    return False


def _quantized_float(layer: Layer) -> Tensor | None:
    """The input of a Quantize layer, if that is float32 and gets a single scale."""
    x = layer.inputs[0]
    fits = x.info.data_type is DataType.Float32 and x.producer.activation is None
    return x if fits and not per_axis(layer.outputs[0]) else None


@rewrite("MoveQuantizeUp", Quantize)
def hoist_quantize(edit: Edit, layer: Layer, quantize: Quantize) -> Replacement:
    """A Quantize moves above layers that move or clamp elements, towards a Dequantize."""
    x, like = _quantized_float(layer), layer.outputs[0].info
    if x is None or not _lets_quantize_pass(above := x.producer) or not _follows_dequantize(x):
        return None
    if len(above.outputs) == 1:
        edit.absorb(above, despite_watchers=True)
    else:
        # Each part's Quantize makes the same new layers, which then merge.
        insist(len(above.outputs) <= _MOST_PARTS, f"{above} has over {_MOST_PARTS} parts")
        for reader in (reader for part in above.outputs for reader in part.consumers):
            alike = isinstance(reader.operation, Quantize) and same_elements(reader.outputs[0].info, like)
            insist(alike or only_watches(reader), f"{reader} reads another part of {above}")
    data = _selected_inputs(above) or above.inputs
    inputs = [edit.add(quantize, tensor, like=like, name=layer.name) for tensor in data]
    inputs += above.inputs[len(data) :]
    moved = edit.add_layer(above.operation, inputs, [like] * len(above.outputs), above.name)
    return moved.outputs[above.outputs.index(x)]


@rewrite("FoldDequantizeQuantize", Quantize)
def cancel_dequantize(edit: Edit, layer: Layer, quantize: Quantize) -> Replacement:
    """Quantizing what was just dequantized is nothing, or a rescale."""
    if not (source := _stored(layer.inputs[0])):
        return None
    return source if same_elements(source.info, layer.outputs[0].info) else edit.instead(quantize, source)


def _has_quantized_form(operation: Operation) -> bool:
    if isinstance(operation, ElementwiseBinary):
        return operation.function in _BINARY
    if isinstance(operation, Reduce):
        return operation.function != "Prod"
    return isinstance(
        operation, Activation | ElementwiseUnary | Prelu | Pooling2d | Softmax | Resize | ScalarCall
    )


@rewrite("FoldQuantizedLayer", Quantize)
def fold_layer(edit: Edit, layer: Layer, quantize: Quantize) -> Replacement:
    """Arithmetic, an activation, a pool, a reduction, a softmax or a resize on dequantized 8-bit data."""
    x = _quantized_float(layer)
    if x is None or not _has_quantized_form(unbound(middle := x.producer)):
        return None
    if not (sources := _all_stored(data_inputs(middle))):
        return None
    narrow = all(tensor.info.dtype.itemsize == 1 for tensor in (*sources, *layer.outputs))
    insist(narrow and not per_axis(*sources), "not every tensor has 8 bits and a single scale")
    same_range = same_elements(sources[0].info, layer.outputs[0].info)
    insist(same_range or not _may_pick_from_nothing(middle), "it may have no element to pick")
    edit.absorb(middle, despite_watchers=True)
    return edit.instead(middle.operation, *sources, *middle.inputs[len(sources) :], name=middle.name)


def _stored_operands(layer: Layer, contraction: Contraction) -> list[Tensor]:
    """The quantized data and weights of a float contraction, if it has both."""
    if not (sources := _all_stored(layer.inputs[:2])):
        return []
    x, weights = (tensor.info for tensor in sources)
    insist(x.dtype.itemsize <= 2 and weights.dtype.itemsize == 1, "its integers are too wide")
    insist(contraction.sums_exactly([x, weights]), "its scales do not go by output channel")
    return sources


def _bias_range(contraction: Contraction, x: Tensor, weights: Tensor) -> tuple[Array | int, Array | int]:
    """The least and the largest bias of each channel that no data can make overflow.

    Quantizers give a channel whose weights are nearly zero a bias close to the limit.
    """
    data, own = x.info.quantization, weights.info.quantization
    if weights.value is None or data is None or own is None or x.info.dtype.itemsize > 1:
        return -_SAFE_BIAS, _SAFE_BIAS
    rows = np.moveaxis(own.centred(weights.value), contraction.channel_axes()[0], 0)
    rows, stored, sums = rows.reshape(len(rows), -1), np.iinfo(x.info.dtype), np.iinfo(np.int32)
    ends = rows * (stored.min - data.zero_point), rows * (stored.max - data.zero_point)
    return sums.min - np.minimum(*ends).sum(1), sums.max - np.maximum(*ends).sum(1)


def _integer_bias(
    edit: Edit, layer: Layer, contraction: Contraction, sources: Sequence[Tensor], error: float
) -> list[Tensor]:
    """The layer's bias, if any, on the scale of its sums. Rounding may move it by `error`."""
    if len(layer.inputs) < 3:
        return []
    bias = _stored(layer.inputs[2]) or layer.inputs[2]
    data, weights, own = (tensor.info.quantization for tensor in (*sources, bias))
    if bias.value is None or data is None or weights is None:
        raise Declined("the bias is no constant")
    real = own.centred(bias.value) * own.broadcast(1)[0].astype(np.float64) if own else bias.value
    step = (np.float32(data.scale) * np.array(weights.scales, np.float32)).astype(np.float64)
    with np.errstate(all="ignore"):
        steps = np.rint(real / step)
    if (np.abs(steps) > _SAFE_BIAS).any():
        steps = np.clip(steps, *_bias_range(contraction, *sources))
    close = np.abs(steps * step - real) <= np.maximum(error, np.abs(real) * 2.0**-22)
    insist(close.all(), "the bias is too fine or too large for the sums' 32 bits")
    return [edit.constant(steps, TensorInfo(None, DataType.Signed32), bias.producer.name)]


@rewrite("FoldQuantizedContraction", Quantize)
def fold_contraction(edit: Edit, layer: Layer, quantize: Quantize) -> Replacement:
    """A convolution or a matrix product of dequantized data and weights gives quantized results directly."""
    x, result = _quantized_float(layer), layer.outputs[0].info.quantization
    if x is None or result is None or not (contraction := made_by(x, Contraction)):
        return None
    if not (sources := _stored_operands(x.producer, contraction)):
        return None
    same_width = layer.outputs[0].info.dtype.itemsize == sources[0].info.dtype.itemsize
    insist(same_width, "its data and its result differ in width")
    edit.absorb(x.producer, despite_watchers=True)
    bias = _integer_bias(edit, x.producer, contraction, sources, _BIAS_ERROR * result.scale)
    return edit.instead(contraction, *sources, *bias, name=x.producer.name)


@rewrite("ContractAsIntegers", Contraction)
def contract_as_integers(edit: Edit, layer: Layer, contraction: Contraction) -> Replacement:
    """A contraction of dequantized data and weights whose result stays float sums integers all the same."""
    if not (sources := _stored_operands(layer, contraction)):
        return None
    try:
        return edit.instead(contraction, *sources, *_integer_bias(edit, layer, contraction, sources, 0))
    except Declined:
        spread = Reshape((-1, *[1] * (-1 - contraction.channel_axes()[1])))
        sums, bias = edit.instead(contraction, *sources), layer.inputs[2]
        bias = edit.add(Dequantize(), bias) if bias.info.quantization else bias
        return edit.add(ElementwiseBinary("Add"), sums, edit.add(spread, bias), name=f"{layer.name}+bias")
