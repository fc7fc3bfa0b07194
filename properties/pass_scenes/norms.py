"""Layer normalization and RMS normalization, spelled out."""

from armjit.layers.activation import ACTIVATIONS
from armjit.layers.reduction import REDUCTIONS
from armjit.tensors import DataType
from properties.pass_scenes import layers
from properties.pass_scenes.stage import FLOATS, scene

_ROOTS = "Activation.a Activation.b"


def _data(s):
    """A tensor, and how many of its last axes are normalized."""
    rank = s.between(2, 4)
    shape = s.pick(s.shape(rank), (3,) * rank)
    x = s.input(shape, s.unless("it is quantized", s.pick(*FLOATS), DataType.QAsymmS8))
    return x, s.between(1, rank)


def _other_axes(s, x, count):
    """As a near miss, axes that are not the last ones."""
    rank = x.info.rank
    gap = [(0, -1)] * (rank > 2)
    return s.unless("the axes are not the last ones", range(-count, 0), (-2,), (), *gap)


def _mean(s, what, x, axes):
    axes = [s.axis(axis, x.info.rank) for axis in s.shuffled(axes)]
    function = s.only(f"{what} is another reduction", "Mean", REDUCTIONS)
    keeps = len(set(x.shape)) > 1 or not s.misses(f"{what} drops its axes")
    if function == "Mean" and s.flip():
        return s.net.mean(x, axes, keeps)
    return s.net.reduce(x, axes, keeps, function, zero_if_empty=s.flip())


def _total(s, squares, axes):
    """The mean of the squares, plus epsilon."""
    mean = _mean(s, "the mean square", squares, axes)
    epsilon = s.number(
        s.pick(0.05, 0.3), mean, s.unless("epsilon is no lone number", None, squares.shape[-1:], (1,) * 5)
    )
    return s.binary(s.only("epsilon is not added", "Add", layers.BINARIES), mean, epsilon)


def _root(s, total):
    kind, functions = s.pick(("activation", ACTIVATIONS), ("elementwise_unary", layers.UNARIES))
    return getattr(s.net, kind)(total, s.only(f"the {kind} takes no root", "Sqrt", functions))


def _inverse_root(s, total):
    return s.pick(
        lambda: s.net.elementwise_unary(total, s.only("it is no Rsqrt", "Rsqrt", layers.UNARIES)),
        lambda: s.net.elementwise_unary(
            _root(s, total), s.only("the root is not inverted", "Reciprocal", layers.UNARIES)
        ),
        lambda: s.binary(
            "Div", s.number(s.unless("it is not one over the root", 1, 2, 0.5), total), _root(s, total)
        ),
    )()


def _parameter(s, what, x, count):
    """A scale or a shift that is the same for each row."""
    shape = [s.pick(n, n, 1) for n in x.shape[x.info.rank - s.between(0, count) :]]
    shape = s.unless(f"{what} adds an axis", shape, (1,) * (x.info.rank + 1))
    return s.unless(f"{what} is no constant", s.constant, s.input)(shape, x.info.data_type)


@scene("RecognizeLayerNormalization", exact=False, ignores=_ROOTS)
def layer_norm(s):
    x, count = _data(s)
    axes, rank = _other_axes(s, x, count), x.info.rank
    # Anything but x less its own mean over the same axes stays outside, before an RMS normalization.
    way = s.pick("none", "centred", "centred", "centred", "reversed", "other axes", "other tensor", "added")
    data, outside = x, []
    if way != "none":
        own = range(-(count % rank + 1), 0) if way == "other axes" else axes
        mean = s.net.mean(
            s.input_like(x) if way == "other tensor" else x, [s.axis(n, rank) for n in own], True
        )
        data = s.binary("Add" if way == "added" else "Sub", *((mean, x) if way == "reversed" else (x, mean)))
        outside = [] if way == "centred" else ["Mean", "ElementwiseBinary"]
    if way == "centred":  # with other readers, the subtraction is not taken in
        s.expect(lambda layer: layer.operation.centred)
    other = s.input_like(x)
    base = s.unless("the squares are of another tensor", data, other)
    choices = [
        lambda: s.binary(
            s.only("it is no product", "Mul", layers.BINARIES),
            base,
            s.unless("the product is no square", base, other),
        ),
        lambda: s.net.activation(base, s.only("it does not square", "Square", ACTIVATIONS)),
    ]
    if way == "centred" and base is data:
        pairs = (x, mean), (other, mean), (x, x)
        choices.append(lambda: s.binary("SqDiff", *s.unless("the difference is another", *pairs)))
    total = _total(s, s.pick(*choices)(), axes)
    s.leaves("LayerNormalization", *outside)
    if s.flip():
        return s.binary(s.only("it does not multiply", "Mul", layers.BINARIES), data, _inverse_root(s, total))
    operands = data, _root(s, total)
    operands = s.unless("it divides the root", operands, operands[::-1])
    return s.binary(s.only("it does not divide", "Div", layers.BINARIES), *operands)


@scene("RecognizeKerasLayerNormalization", exact=False, ignores=_ROOTS)
def keras_layer_norm(s):
    x, count = _data(s)
    axes, other = _other_axes(s, x, count), s.input_like(x)

    def read(what, tensor):
        return s.unless(f"{what} reads another tensor", tensor, other)

    def function(usual, where):
        return s.only(f"{where} is no {usual}", usual, layers.BINARIES)

    own = s.unless("the means are over different axes", axes, range(-(count % x.info.rank + 1), 0))
    mean = _mean(s, "the mean", read("the mean", x), own)
    pair = s.unless("the squares are of something else", (x, mean), (other, mean), (x, other), (x, x))
    squares = s.binary(function("SqDiff", "the square"), *pair)
    inverse = _inverse_root(s, _total(s, squares, axes))
    gamma, beta = (_parameter(s, what, x, x.info.rank) for what in ("gamma", "beta"))
    factor = s.binary(function("Mul", "the factor"), inverse, gamma)
    correction = s.binary(
        function("Mul", "the correction"), read("the correction", mean), read("its factor", factor)
    )
    operands = s.unless("beta is subtracted", (beta, correction), (correction, beta))
    offset = s.binary(function("Sub", "the offset"), *operands)
    scaled = s.binary(function("Mul", "the scaling"), read("the scaling", x), factor)
    s.needs_shapes = x.info.rank in (gamma.info.rank, beta.info.rank)
    s.leaves("LayerNormalization")
    return s.binary(function("Add", "the last step"), scaled, offset)


@scene("FoldArithmeticIntoLayerNormalization", exact=False)
def scaled_layer_norm(s):
    x, count = _data(s)
    rank, data_type = x.info.rank, x.info.data_type
    narrow = s.misses("the constant is wider than the data")
    x = s.input_like(x, (*x.shape[:-1], 1)) if narrow else x
    function, given = s.pick(("Mul", 0), ("Add", 1))
    given = s.unless(f"{function} is not the next step", given, 1 - given, 2)
    operands = [s.constant(x.shape[-1:], data_type) for _ in range(given)]
    y = s.net.layer_normalization(
        x, *operands, axis=s.axis(-count, rank), epsilon=s.pick(0.05, 0.3), centred=s.flip()
    )
    constant = s.constant((3,), data_type) if narrow else _parameter(s, "the constant", x, count)
    if count < rank and s.misses("the constant differs between rows"):
        constant = s.constant(x.shape[-count - 1 :], data_type)
    s.needs_shapes = constant.info.rank == rank
    s.leaves("LayerNormalization")
    return s.binary(s.only(f"it is no {function}", function, layers.BINARIES), y, constant)
