"""Layer normalization and RMS normalization, as exporters spell them out."""

from typing import NamedTuple

from armjit.graph import Layer, Tensor
from armjit.layers.arithmetic import ElementwiseBinary
from armjit.layers.normalization import LayerNormalization
from armjit.layers.reduction import Reduce
from armjit.optimizer.passes.driver import Replacement, rewrite
from armjit.optimizer.passes.edit import Edit, insist
from armjit.optimizer.passes.matching import both_ways, is_float, made_by, operands, scalar
from armjit.tensors import TensorInfo


class _Spread(NamedTuple):
    """mean(squares) + epsilon, over the axes from `axis` on."""

    squares: Tensor
    axis: int
    epsilon: float
    layers: list[Layer]


def _trailing_mean(tensor: Tensor) -> tuple[Tensor, int] | None:
    """What `tensor` is the mean of, and its first axis from the back, if it is over the last axes."""
    mean = made_by(tensor, Reduce)
    if not mean or mean.function != "Mean" or not mean.keep_dims or not mean.axes:
        return None
    x = tensor.producer.inputs[0]
    axes = sorted(axis if axis < 0 else axis - (x.info.rank or 0) for axis in mean.axes)
    return (x, axes[0]) if axes == list(range(-len(axes), 0)) else None


def _spread(root: Tensor, *outer: Layer) -> _Spread | None:
    """The argument of a Sqrt or an Rsqrt, below which lie the layers `outer`."""
    total = root.producer.inputs[0]
    for mean, other in both_ways(operands(total, "Add")):
        if (epsilon := scalar(other, mean)) is not None and (found := _trailing_mean(mean)):
            return _Spread(*found, epsilon, [*outer, root.producer, total.producer, mean.producer])
    return None


def _inverse_spread(factor: Tensor) -> _Spread | None:
    """What `factor` is one over the root of."""
    if operands(factor, "Rsqrt"):
        return _spread(factor)
    inputs = operands(factor, "Reciprocal", "Div")
    if inputs and operands(inputs[-1], "Sqrt") and (len(inputs) == 1 or scalar(*inputs) == 1):
        return _spread(inputs[-1], factor.producer)
    return None


def _is_square(squares: Tensor, of: Tensor) -> bool:
    if (difference := operands(squares, "SqDiff")) and (centring := operands(of, "Sub")):
        return set(difference) == set(centring)
    return set(operands(squares, "Square", "Mul")) == {of}


def _fits(constant: Tensor, x: TensorInfo) -> bool:
    """Whether `constant` surely broadcasts to the shape of `x`."""
    if constant.value is None or constant.value.ndim > (x.rank or 0):
        return False
    extents = zip(reversed(constant.value.shape), reversed(x.shape or ()), strict=False)
    return all(own in (1, other) for own, other in extents)


@rewrite("RecognizeLayerNormalization", ElementwiseBinary)
def recognize_norm(edit: Edit, layer: Layer, operation: ElementwiseBinary) -> Replacement:
    """x, or x less its mean, over the root of its mean square becomes a LayerNormalization."""
    if not is_float(layer.outputs[0]):
        return None
    if operation.function == "Div" and operands(layer.inputs[1], "Sqrt"):
        readings = [(layer.inputs[0], _spread(layer.inputs[1]))]
    elif operation.function == "Mul":
        readings = [(x, _inverse_spread(factor)) for x, factor in both_ways(layer.inputs)]
    else:
        return None
    for x, spread in readings:
        if not spread or not _is_square(spread.squares, x):
            continue
        layers = [*spread.layers, spread.squares.producer]
        pair = operands(x, "Sub")
        centred = bool(pair) and _trailing_mean(pair[1]) == (pair[0], spread.axis)
        if centred:
            x, layers = pair[0], [*layers, x.producer, pair[1].producer]
        edit.absorb(*layers)
        return edit.instead(LayerNormalization(spread.axis, spread.epsilon, centred), x)
    return None


@rewrite("RecognizeKerasLayerNormalization", ElementwiseBinary)
def recognize_keras_norm(edit: Edit, layer: Layer, operation: ElementwiseBinary) -> Replacement:
    """x * s + (beta - mean * s), where s is gamma over the deviation, becomes a LayerNormalization."""
    if operation.function != "Add" or not is_float(layer.outputs[0]):
        return None
    for scaled, offset in both_ways(layer.inputs):
        if not (shifted := operands(offset, "Sub")):
            continue
        beta, correction = shifted
        for x, factor in both_ways(operands(scaled, "Mul")):
            means = [a for a, b in both_ways(operands(correction, "Mul")) if b is factor]
            for inverse, gamma in both_ways(operands(factor, "Mul") if means else []):
                spread = _inverse_spread(inverse)
                if not spread or _trailing_mean(means[0]) != (x, spread.axis):
                    continue
                if set(operands(spread.squares, "SqDiff")) != {x, means[0]}:
                    continue
                insist(
                    _fits(gamma, x.info) and _fits(beta, x.info), "its scale or shift may not fit the data"
                )
                parts = (scaled, offset, correction, factor, means[0], spread.squares)
                edit.absorb(*spread.layers, *(part.producer for part in parts))
                return edit.instead(LayerNormalization(spread.axis, spread.epsilon), x, gamma, beta)
    return None


@rewrite("FoldArithmeticIntoLayerNormalization", ElementwiseBinary)
def fold_scale_and_shift(edit: Edit, layer: Layer, operation: ElementwiseBinary) -> Replacement:
    """A constant factor after a LayerNormalization becomes its scale, and then a constant term its shift."""
    inputs_so_far = {"Mul": 1, "Add": 2}.get(operation.function)
    for x, constant in both_ways(layer.inputs if inputs_so_far else []):
        norm = made_by(x, LayerNormalization)
        if not norm or len(x.producer.inputs) != inputs_so_far or constant.value is None or not is_float(x):
            continue
        # Backends expect the same scale and shift for each row.
        by_column = constant.value.ndim <= (-norm.axis if norm.axis < 0 else (x.info.rank or 0) - norm.axis)
        insist(by_column and _fits(constant, x.info), "the constant may not fit the normalized axes")
        edit.absorb(x.producer)
        return edit.instead(norm, *x.producer.inputs, constant, name=x.producer.name)
    return None
