"""Chooses the rule for each layer, and carries the bounds through a network."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from armjit.graph import Layer, Network, Tensor
from armjit.layers import conversion
from armjit.layers.activation import Activation, ElementwiseUnary
from armjit.layers.arithmetic import Broadcasting
from armjit.layers.attention import Attention, UpdateCache
from armjit.layers.boundary import Sink, Source
from armjit.layers.calls import ScalarCall
from armjit.layers.composite import Composite
from armjit.layers.contraction import Contraction
from armjit.layers.convolution import Convolution2d, Convolution3d
from armjit.layers.operation import Movement, Operation
from armjit.layers.pooling import Pooling2d
from armjit.layers.reduction import ArgMinMax, Reduce
from armjit.layers.resize import Resize
from armjit.layers.runtime_parameters import RuntimeParameters
from armjit.tensors import Array
from armjit.testing.bounds import calls, elementwise, sums, transformers
from armjit.testing.bounds.estimate import Estimate, unknown_if_nan

_ELEMENTWISE = (
    *(Activation, ElementwiseUnary, Broadcasting),
    *(conversion.Quantize, conversion.Dequantize, conversion.Cast, conversion.Reinterpret),
)
_RULES = sums.RULES | transformers.RULES
_FLOOR = 2.0**-110
"""Covers the flushed denormals of a long sum. Being above zero, it also leaves a zero's sign open."""
_HUGE = 1e18
"""Sums of squares or products of such values overflow in float32, and where depends on the order."""
_WITHOUT_RULE = 2.0**-15
"""A layer type without a rule is held to this share of the largest value that it reads or writes.

So is a user's function on arrays, of whose arithmetic nothing is known.
"""
_WITHOUT_RULE_IN_BFLOAT16 = 2.0**-5
"""The same for one that is made of others, such as an LSTM, whose products may be in bfloat16."""


def estimate_network(
    network: Network, inputs: Sequence[Array], winograd: bool, bfloat16: bool = False
) -> list[Estimate]:
    """An estimate for each output. Variables have their initial values."""
    given = dict(zip(network.input_layers, inputs, strict=True))
    estimates: dict[Tensor, Estimate] = {}
    for layer in network.layers:
        if isinstance(layer.operation, Source):
            (tensor,) = layer.outputs
            value = given.get(layer, layer.initial if tensor.value is None else tensor.value)
            estimates[tensor] = Estimate.given(np.asarray(value), tensor.info)
        elif not isinstance(layer.operation, Sink):
            results = estimate_layer(
                layer, [estimates[tensor] for tensor in layer.inputs], winograd, bfloat16
            )
            estimates.update(zip(layer.outputs, results, strict=True))
    return [estimates[layer.inputs[0]] for layer in network.output_layers]


def estimate_layer(
    layer: Layer, inputs: Sequence[Estimate], winograd: bool, bfloat16: bool = False
) -> list[Estimate]:
    """An estimate for each of the layer's outputs."""
    if layer.activation is not None:
        results = estimate_layer(dataclasses.replace(layer, activation=None), inputs, winograd, bfloat16)
        return estimate_layer(
            Layer(layer.activation, "", 0, layer.outputs, layer.outputs), results, winograd, bfloat16
        )
    if isinstance(layer.operation, RuntimeParameters):
        count = len(inputs) - len(layer.operation.fields)
        operation = layer.operation.bound([x.value for x in inputs[count:]])
        layer, inputs = (
            dataclasses.replace(layer, operation=operation, inputs=layer.inputs[:count]),
            inputs[:count],
        )
    values = layer.compute([x.value for x in inputs])
    results = []
    with np.errstate(all="ignore"):
        for index, (value, tensor) in enumerate(zip(values, layer.outputs, strict=True)):
            y = Estimate(np.asarray(value), tensor.info, np.zeros(()))
            error = unknown_if_nan(_error(layer, inputs, y, index, winograd, bfloat16))
            results.append(Estimate(y.value, y.info, np.broadcast_to(error, y.value.shape)))
    return results


def _error(
    layer: Layer, inputs: Sequence[Estimate], y: Estimate, index: int, winograd: bool, bfloat16: bool
) -> Array:
    operation, exact = layer.operation, all(x.is_exact for x in inputs)
    if isinstance(operation, ScalarCall) and y.value.size:
        return _scalar_call(operation, inputs, y, exact)
    if not y.value.size or (exact and (y.value.dtype.kind in "iub" or isinstance(operation, Movement))):
        return np.zeros(())
    unit = 2.0**-53 if y.value.dtype == np.float64 else 2.0**-24
    if any(x.value.dtype.kind == "c" for x in (*inputs, y)):
        return _without_rule(inputs, y)
    if isinstance(operation, UpdateCache):
        cache, rows, starts = inputs
        return (
            operation.evaluate(cache.error, rows.error, starts.value) if starts.is_exact else np.array(np.inf)
        )
    if _selects(operation):
        return _selected(layer, inputs, y, index)
    if isinstance(operation, _ELEMENTWISE) or layer.type == "FakeQuantization":
        error = elementwise.inherited(layer, inputs, y)
        if not y.info.data_type.is_float:
            return error
        if elementwise.is_exact(layer):
            return error + _FLOOR
        unit = max([unit, *(2.0**-24 for x in inputs if x.value.dtype != np.float64)])
        return _stored(error + sums.SLACK * unit * elementwise.magnitude(layer, inputs, y), y, exact)
    if isinstance(operation, ArgMinMax):
        return _contested(operation, inputs[0])
    rule = next((rule for kind, rule in _RULES.items() if isinstance(operation, kind)), None)
    if rule is None or not (y.info.quantization or y.info.data_type.is_float):
        is_rounded = bfloat16 and isinstance(operation, Composite)
        return _without_rule(inputs, y, _WITHOUT_RULE_IN_BFLOAT16 if is_rounded else _WITHOUT_RULE)
    # An attention's bias may be the lowest float.
    multiplied = inputs[:3] if isinstance(operation, Attention) else inputs
    if unit > 2.0**-53 and any(x.size.max(initial=0) > _HUGE for x in multiplied):
        return np.array(np.inf)
    # Quantized arithmetic is defined to the bit, so only the inputs' errors count.
    error = rule(operation, inputs, 0 if y.info.quantization else unit)
    if (
        winograd
        and isinstance(operation, Convolution2d | Convolution3d)
        and sums.may_use_winograd(operation, inputs)
    ):
        error = error + sums.winograd(operation, inputs, unit)
    if bfloat16 and isinstance(operation, Contraction) and inputs[0].info.data_type.is_float:
        error = error + sums.in_bfloat16(operation, inputs, unit)
    return _stored(error, y, exact)


def _scalar_call(operation: ScalarCall, inputs: Sequence[Estimate], y: Estimate, exact: bool) -> Array:
    is_real = y.info.quantization or y.info.data_type.is_float
    if exact and (not is_real or operation.has_few_inputs([x.info for x in inputs], y.info)):
        return np.zeros(())
    error = calls.scalar_call(operation, inputs) if is_real else np.array(np.inf)
    if error is None:
        return _without_rule(inputs, y)
    return _stored(error + sums.SLACK * 2.0**-24 * y.size, y, exact) if is_real else error


def _stored(error: Array, y: Estimate, exact: bool) -> Array:
    """The error once it is rounded to the output's type. Unless the inputs are `exact`, theirs is too."""
    if quantization := y.info.quantization:
        scales = quantization.broadcast(y.value.ndim)[0]
        return np.where(error == 0, 0, (np.floor(error / scales + 0.05) + 1) * scales)
    import ml_dtypes

    limits = ml_dtypes.finfo(y.value.dtype)  # type: ignore[no-untyped-call]
    error = (
        error
        + (1 if exact else 2) * (float(limits.eps) * (y.size + error) + float(limits.smallest_subnormal))
        + _FLOOR
    )
    return np.where(y.size + error > float(limits.max), np.inf, error)


def _selects(operation: Operation) -> bool:
    """Whether each result is one of the input's elements, and never falls when one of those rises."""
    if isinstance(operation, Pooling2d | Reduce):
        return operation.function in ("Max", "Min")
    return isinstance(operation, Movement) or (
        isinstance(operation, Resize) and operation.method != "Bilinear"
    )


def _selected(layer: Layer, inputs: Sequence[Estimate], y: Estimate, index: int) -> Array:
    moves = isinstance(layer.operation, Movement)
    if not all(x.is_exact for x in inputs[getattr(layer.operation, "data_inputs", 1) :]):
        return np.array(np.inf)
    low, high = (y.distance(layer.compute([x.end(side) for x in inputs])[index]) for side in (-1, 1))
    if moves or not y.info.data_type.is_float:
        return np.asarray(np.maximum(low, high))
    # An element that may be anything may be NaN, which wins even against an infinity.
    x = inputs[0]
    may_be_nan = np.isnan(
        layer.compute([np.where(np.isinf(x.error), np.nan, 0).astype(x.value.dtype)])[index]
    )
    return np.where(may_be_nan, np.inf, np.maximum(low, high) + _FLOOR)


def _contested(operation: ArgMinMax, x: Estimate) -> Array:
    """Any index will do where the errors could change the winner."""
    axis, keep = operation.axis, operation.keep_dims
    real = x.real if operation.function == "Max" else -x.real
    rivals = (real + 1.5 * x.error >= (real - 1.5 * x.error).max(axis, keepdims=True)) & (x.error > 0).any(
        axis, keepdims=True
    )
    return np.where(
        (rivals.sum(axis, keepdims=keep) > 1) | np.isinf(x.error).any(axis, keepdims=keep), np.inf, 0
    )


def _without_rule(inputs: Sequence[Estimate], y: Estimate, share: float = _WITHOUT_RULE) -> Array:
    """Nothing says how such a layer amplifies an error, so it is judged only on exact inputs."""
    if not all(x.is_exact for x in inputs):
        return np.array(np.inf)
    largest = max(
        x.size.max(initial=0) for x in (*inputs, y) if x.info.quantization or x.value.dtype.kind not in "iub"
    )
    error = np.array(share * largest)
    return _stored(error, y, exact=True) if y.info.data_type.is_float else error
