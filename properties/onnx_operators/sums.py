"""Recipes for reductions, normalizations, matrix products, recurrent operators and transforms."""

import math

import numpy as np

from properties.onnx_operators.drawing import MICROSOFT, recipe

_GATES = "Tanh Sigmoid Relu Affine LeakyRelu ThresholdedRelu ScaledTanh HardSigmoid Elu Softsign Softplus"


def epsilon(d):
    return d.maybe(0.01, 1.0, 0.001)


def factor(d):
    return d.maybe(0.5, 1.0, 0.0, -2.0, 0.1)


@recipe("ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd")
@recipe("ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum ReduceLogSumExp")
def reduce(d):
    x = d.data()
    x = d.positive(x.shape, x.dtype) + x.dtype.type(1) if d.operator == "ReduceLogSum" else x
    axes = d.axes(x.ndim)
    axes = d.pick(axes, axes, None, axes + [axis % x.ndim for axis in axes[:1]])
    d.node(np.asarray(x), axes=axes, keepdims=d.flag(), noop_with_empty_axes=d.flag())


@recipe("ArgMax ArgMin Softmax LogSoftmax Hardmax LpNormalization")
def along_an_axis(d):
    x = d.data(1)
    axis = d.maybe(d.axis(x.ndim)) if x.ndim > 1 or d.opset >= 13 else 0  # the default was once 1
    d.node(x, axis=axis, keepdims=d.flag(), select_last_index=d.flag(), p=d.maybe(1, 2))


@recipe("CumSum CumProd")
def cumulate(d):
    x = d.data(1)
    d.node(x, np.full(d.pick((), (1,)), d.axis(x.ndim), d.dtype(1)), exclusive=d.flag(), reverse=d.flag())


@recipe("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(d):
    x = d.data(2)
    labels = d.integers([x.shape[0], *x.shape[2:]], 0, x.shape[1] - 1, d.dtype(1))
    weights = d.maybe(d.positive([x.shape[1]], x.dtype))
    d.node(x, labels, weights, ignore_index=d.maybe(0, -1), reduction=d.maybe("none", "sum", "mean"))


@recipe("BatchNormalization")
def batch_normalization(d):
    x, spatial = d.data(1), d.maybe(0, 1) if d.opset < 9 else None
    shape = (x.shape[1:] if spatial == 0 else x.shape[1:2]) or (1,)
    types = [d.pick(x.dtype, x.dtype, np.float32) if d.opset >= 15 else x.dtype for _ in range(2)]
    statistics = [d.values(shape, types[0]), d.values(shape, types[0]), d.values(shape, types[1])]
    d.node(
        x, *statistics, d.positive(shape, types[1]), epsilon=epsilon(d), spatial=spatial, momentum=factor(d)
    )


@recipe("InstanceNormalization GroupNormalization")
def image_normalization(d):
    shape, dtype, groups = d.shape(2, 5), d.dtype(), d.between(1, 3)
    shape[1] *= groups
    scale, bias = d.values([2, shape[1]], dtype)
    # A few values may have next to no variance, and a small epsilon then magnifies ONNX Runtime's rounding.
    least = epsilon(d) if math.prod(shape[2:]) > 4 else d.pick(0.1, 1.0)
    d.node(d.values(shape, dtype), scale, bias, epsilon=least, num_groups=groups)


@recipe("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def layer_normalization(d):
    x, centred = d.data(1), d.operator == "LayerNormalization"
    axis = d.maybe(d.axis(x.ndim))
    shape = list(x.shape[-1 if axis is None else axis :])
    scale, bias = (d.values(d.pick(shape, shape, d.narrowed(list(x.shape))), x.dtype) for _ in range(2))
    outputs = d.between(1, 3 if centred else 1 if d.schema else 2)
    d.node(x, scale, d.maybe(bias) if centred else None, axis=axis, epsilon=epsilon(d), outputs=outputs)


@recipe("MeanVarianceNormalization")
def mean_variance(d):
    x = d.data(1)
    d.node(x, axes=d.maybe(d.axes(x.ndim, 1)) if x.ndim == 4 else d.axes(x.ndim, 1))


@recipe("LRN")
def local_response(d):
    alpha, beta, bias = (d.maybe(0.5, 1.0, 2.0) for _ in range(3))
    d.node(d.data(4, 4), size=d.pick(3, 1, 5, 2, 9), alpha=alpha, beta=beta, bias=bias)


def product_shapes(d):
    """Those of the two operands of a MatMul."""
    batch, (rows, depth, columns) = d.shape(0, 2), d.shape(3, 3)
    a, b = [*d.narrowed(batch), rows, depth], [*d.narrowed(batch), depth, columns]
    return d.pick(a, a, a, [depth]), d.pick(b, b[-2:], b, [depth])


@recipe("MatMul")
def mat_mul(d):
    dtype = d.dtype()
    d.node(*(d.values(shape, dtype) for shape in product_shapes(d)))


@recipe("FusedMatMul", MICROSOFT)
def fused_mat_mul(d):
    operands, flags = [], {}
    for side, shape in zip("AB", product_shapes(d), strict=True):
        x, swap, batch = d.values(shape), d.flag(), d.one_in(5) and len(shape) > 2
        x = x.mT if swap and x.ndim > 1 else x
        operands.append(np.ascontiguousarray(np.moveaxis(x, -2, 0) if batch else x))
        flags |= {f"trans{side}": swap, f"transBatch{side}": 1 if batch else None}
    d.node(*operands, alpha=factor(d), **flags)


@recipe("Gemm")
@recipe("FusedGemm", MICROSOFT)
def gemm(d):
    (rows, depth, columns), dtype, flags = d.shape(3, 3), d.dtype(), (d.flag(), d.flag())
    a, b = ([rows, depth][:: -1 if flags[0] else 1], [depth, columns][:: -1 if flags[1] else 1])
    c = d.values(d.narrowed([rows, columns]), dtype)
    fused = {}
    if d.operator == "FusedGemm":
        names = [*_GATES.split(), "Selu", "ParametricSoftplus", "Celu"]
        fused = {f"activation_{name}": d.pick(0.5, 2.0, -1.0) for name in ("alpha", "beta", "gamma")}
        fused["activation"] = d.pick(*names)
    attributes = {"alpha": factor(d), "beta": factor(d), "transA": flags[0], "transB": flags[1], **fused}
    d.node(d.values(a, dtype), d.values(b, dtype), d.pick(c, c, None), **attributes)


@recipe("Einsum")
def einsum(d):
    extents, batch, dtype = dict(zip("abcD", d.shape(4, 4), strict=True)), d.shape(0, 2), d.dtype()
    terms, operands, spread = [], [], d.one_in(3)
    for _ in range(d.pick(2, 1, 2, 3)):
        labels = [d.pick(*extents) for _ in range(d.between(0, 3))]
        own = {label: 1 if d.one_in(6) else extent for label, extent in extents.items()}
        shape, place = [own[label] for label in labels], d.between(0, len(labels))
        if spread and not d.one_in(4):
            labels.insert(place, "...")
            shape[place:place] = [d.pick(n, n, 1) for n in batch]
        terms.append("".join(labels))
        operands.append(d.values(shape, dtype))
    result = d.shuffled(sorted(set("".join(terms)) - {"."}))
    result = result[: d.between(0, len(result))]
    if "..." in "".join(terms):
        result.insert(d.between(0, len(result)), "...")
    d.node(*operands, equation=d.pick(",", ", ").join(terms) + d.pick("->" + "".join(result), ""))


@recipe("RNN GRU LSTM")
def recurrent(d):
    gates, functions = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[d.operator]
    direction, dtype = d.maybe("reverse", "bidirectional", "forward"), d.dtype()
    sides, steps, batch = 1 + (direction == "bidirectional"), d.pick(2, 1, 3, 4, 2, 0), d.extent()
    depth, hidden = d.several(2, 1, 5)

    def small(*shape):
        return d.values(shape, dtype) / dtype(4)

    inputs = [
        small(steps, batch, depth),
        small(sides, gates * hidden, depth),
        small(sides, gates * hidden, hidden),
    ]
    inputs += [d.maybe(small(sides, 2 * gates * hidden)), d.maybe(d.integers([batch], 0, steps, np.int32))]
    names = d.maybe([d.pick(*_GATES.split()) for _ in range(functions * sides)])
    alphas, betas = (names and d.maybe([d.pick(0.5, 0.3, 1.0) for _ in names]) for _ in range(2))
    d.node(
        *inputs,
        initial_h=d.maybe(small(sides, batch, hidden)),
        initial_c=d.maybe(small(sides, batch, hidden)),
        P=d.maybe(small(sides, 3 * hidden)),
        hidden_size=hidden,
        direction=direction,
        activations=names,
        activation_alpha=alphas,
        activation_beta=betas,
        clip=d.maybe(0.5, 3.0),
        input_forget=d.flag(),
        linear_before_reset=d.flag(),
        outputs=d.pick(3 if gates == 4 else 2, 1, ['""', "y1"]),
    )


@recipe("DFT")
def dft(d):
    shape, inverse, onesided = d.shape(2, 3), d.flag(), d.flag()
    parts = d.between(1, 2) if not onesided else 2 if inverse else 1
    axis = d.between(0, len(shape) - 1)
    x, length = d.values([*shape, parts], d.dtype()), d.maybe(4, 1, 2, 5, 16)
    d.node(x, length, axis=d.maybe(axis, axis - x.ndim), inverse=inverse, onesided=onesided)


@recipe("STFT")
def stft(d):
    length, onesided = d.pick(4, 1, 2, 5, 16), d.flag()
    shape = [d.extent(), length + d.between(-1, 9), d.between(1, 2) if onesided == 0 else 1]
    x = d.values(shape, d.dtype())
    window = d.maybe(d.values([length], x.dtype))
    d.node(x, d.between(1, 6), window, length if window is None else d.maybe(length), onesided=onesided)
