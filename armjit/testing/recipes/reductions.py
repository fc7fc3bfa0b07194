"""Recipes for layers that combine the elements along some axes."""

from armjit.graph import Layer, Tensor
from armjit.layers import counting, normalization, reduction, searching
from armjit.tensors import DataType
from armjit.testing.recipes.table import WITH_AXES, recipe
from armjit.testing.sketch import Sketch, kind_of


def _reduced_axes(s: Sketch, x: Tensor) -> tuple[int, ...] | None:
    rank = len(x.info.dims)
    if rank == 4 and not s.one_in(2):
        return (2, 3) if s.channels_first else (1, 2)
    return None if s.one_in(8) else s.axes(rank)


@recipe("Reduce", weight=3)
def _reduce(s: Sketch, x: Tensor) -> Layer:
    function = s.pick("Max", "Min") if kind_of(x.info.data_type) == "b" else s.pick(*reduction.REDUCTIONS)
    return s.add(reduction.Reduce(_reduced_axes(s, x), not s.one_in(3), function), x)


@recipe("Mean", "fq", weight=3)
def _mean(s: Sketch, x: Tensor) -> Layer:
    return s.add(reduction.Mean(_reduced_axes(s, x), not s.one_in(3)), x)


@recipe("ArgMinMax", "fqi", WITH_AXES)
def _arg_min_max(s: Sketch, x: Tensor) -> Layer:
    operation = reduction.ArgMinMax(s.pick("Max", "Min"), s.axis(len(x.info.dims)), s.one_in(2), s.one_in(3))
    return s.add(operation, x, element=(s.pick(DataType.Signed32, DataType.Signed64), None))


@recipe("TopK", "fqi", WITH_AXES)
def _top_k(s: Sketch, x: Tensor) -> Layer:
    axis = s.axis(len(x.info.dims))
    return s.add(searching.TopK(min(s.pick(1, 2, 5, 200), x.info.dims[axis]), axis, not s.one_in(3)), x)


@recipe("CumSum", "fqi", WITH_AXES)
def _cumulative_sum(s: Sketch, x: Tensor) -> Layer:
    return s.add(counting.CumSum(s.axis(len(x.info.dims)), s.one_in(2), s.one_in(2)), x)


def _axis_and_beta(s: Sketch, x: Tensor) -> tuple[int, float]:
    return s.axis(len(x.info.dims)) if s.one_in(2) else -1, s.pick(1.0, 1.0, 1.0, 0.25, 3.0, -0.5)


@recipe("Softmax", "fq", WITH_AXES, weight=3)
def _softmax(s: Sketch, x: Tensor) -> Layer:
    return s.add(reduction.Softmax(*_axis_and_beta(s, x)), x)


@recipe("LogSoftmax", "fq", WITH_AXES)
def _log_softmax(s: Sketch, x: Tensor) -> Layer:
    return s.add(reduction.LogSoftmax(*_axis_and_beta(s, x)), x)


@recipe("BatchNormalization", "fq", range(2, 6), weight=3)
def _batch_normalization(s: Sketch, x: Tensor) -> Layer:
    operation = normalization.BatchNormalization(s.pick(1e-4, 0.1), s.layout(4))
    count = x.info.dims[operation.channel_axis]
    mean, beta, gamma = s.random.standard_normal((3, count))
    statistics = (mean, s.random.uniform(0.2, 3, count), beta, gamma)
    return s.add(operation, x, *(s.constant_near(values, x.info.data_type) for values in statistics))


@recipe("LayerNormalization", "fq", WITH_AXES, weight=2)
def _layer_normalization(s: Sketch, x: Tensor) -> Layer:
    axis = s.axis(len(x.info.dims)) if s.one_in(3) else -1
    shapes = [s.broadcastable(x.info.dims[axis:]) for _ in range(s.pick(0, 1, 2, 2))]
    operands = [s.operand(shape, x.info.data_type, besides=x) for shape in shapes]
    return s.add(normalization.LayerNormalization(axis, s.pick(1e-5, 0.1), not s.one_in(3)), x, *operands)


@recipe("InstanceNormalization", "fq", range(3, 6))
def _instance_normalization(s: Sketch, x: Tensor) -> Layer:
    gamma, beta = s.pick((1.0, 0.0), (-0.6, 1.5))
    return s.add(normalization.InstanceNormalization(gamma, beta, s.pick(1e-5, 0.1), s.layout(4)), x)


@recipe("L2Normalization", "fq", range(2, 6))
def _l2_normalization(s: Sketch, x: Tensor) -> Layer:
    return s.add(normalization.L2Normalization(s.pick(1e-12, 2.0), s.layout(4)), x)


@recipe("Normalization", "fq", [4])
def _normalization(s: Sketch, x: Tensor) -> Layer:
    operation = normalization.Normalization(
        size=s.between(1, 5),
        alpha=s.pick(1.0, 0.01),
        beta=s.pick(0.5, 0.75, 1.0),
        k=s.pick(1.0, 2.0),
        channel_type=s.pick("Across", "Across", "Within"),
        method=s.pick("LocalBrightness", "LocalBrightness", "LocalContrast"),
        layout=s.layout(4),
        exact_size=s.one_in(2),
    )
    return s.add(operation, x)
