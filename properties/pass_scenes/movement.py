"""Permutes, transposes, reshapes and broadcasts."""

from armjit.layers.reshaping import Reshape
from armjit.tensors import DataType, inverse
from properties.pass_scenes import layers
from properties.pass_scenes.stage import NUMBERS, QUANTIZED, REALS, scene


def _kind(s):
    """The way to reorder axes that the pass is named after."""
    own, other = ("Permute", "Transpose") if "Permute" in s.name else ("Transpose", "Permute")
    return s.unless("it is the other pass's layer", own, other)


def _first_input(s, shape):
    data_type = s.pick(*NUMBERS, *QUANTIZED)
    return s.input(shape, data_type, s.unless_per_axis("the input has several scales", data_type, -1))


def _rescaled_once(s, x, build_first, build_second, shape):
    """Two layers, of which one at most changes the quantization. `shape` is that of the result."""
    data_type, changes = x.info.data_type, s.pick((False, False), (True, False), (False, True))
    if data_type.is_quantized:
        changes = s.unless("both change the quantization", changes, (True, True))
    if x.info.quantization and x.info.quantization.per_axis:
        return build_second(build_first(x, **s.scales(data_type)))
    if data_type.is_quantized and s.misses("the result has several scales"):
        return build_second(build_first(x), **s.scales(data_type, shape, shape.index(max(shape))))
    middle = build_first(x, **s.rescaled(x, changes[0]))
    return build_second(middle, **s.rescaled(middle, changes[1]))


@scene("OptimizeInversePermutes", "OptimizeInverseTransposes")
def two_reorderings(s):
    rank = s.between(2, 4)
    shape = s.pick(s.shape(rank), (3,) * rank)
    y = s.input(shape, s.pick(*NUMBERS), s.pick(None, None, s.between(0, rank - 1)))
    first = identity = tuple(range(rank))
    if s.pick(False, True, True, True):
        first = layers.order(s, rank)
        y = s.bypass(layers.reorder(s, y, first, **s.unless_rescaled("the first rescales", y)))
        second = s.pick(inverse(first), layers.order(s, rank))
    else:
        second = s.unless(
            "it is alone, and moves axes", identity, identity[::-1], (*identity[:-2], -1 % rank, rank - 2)
        )
    s.leaves(*["Transpose"] * (second != inverse(first)))
    return layers.reorder(s, y, second, _kind(s), **s.unless_rescaled("the second rescales", y))


@scene("PermuteAsReshape", "TransposeAsReshape")
def reordered_ones(s):
    shape = s.shuffled([s.pick(2, 3), s.pick(3, 3, 0), s.pick(1, 1, 4), *[1] * s.between(0, 2)])
    axes = list(layers.order(s, len(shape)))
    places = [i for i, axis in enumerate(axes) if shape[axis] != 1]
    long = sorted(axes[i] for i in places)
    long = s.unless("long axes change places", long, long[::-1], long[1:] + long[:1])
    for place, axis in zip(places, long, strict=True):
        axes[place] = axis
    data_type, widest = s.pick(*NUMBERS), shape.index(max(shape))
    make = s.unless("it reads a constant", s.input, s.constant)
    x = make(shape, data_type, s.unless_per_axis("the input has several scales", data_type, widest))
    along = s.unless_per_axis("the result has several scales", data_type, axes.index(widest))
    keywords = s.scales(data_type, [shape[axis] for axis in axes], along) if s.miss or s.flip() else {}
    s.needs_shapes = True
    s.leaves("Reshape")
    return layers.reorder(s, x, axes, _kind(s), **keywords)


def _landing(s, kind, shape, data_type):
    """A tensor at which a rising transpose comes to rest."""
    if kind == "input":
        return s.input(shape, data_type)
    if kind == "inner":
        return s.net.softmax(s.input(shape, data_type))
    if kind == "shared elementwise":
        y = layers.activation(s, s.input(shape, data_type))
    else:
        axes = layers.order(s, len(shape))
        y = layers.reorder(s, s.input([shape[axis] for axis in inverse(axes)], data_type), axes)
    if kind.startswith("shared"):
        square = s.binary("Mul", y, y) if kind.endswith("twice") else y
        s.net.output(y, "shared")
        return square
    return y


def _elementwise(s, y, data_type):
    def with_constant(build):
        shape = [s.pick(n, n, 1) for n in y.shape[s.between(0, y.info.rank) :]]
        return build(*s.shuffled([y, s.constant(shape, data_type)]), **s.scales(data_type))

    choices = [
        lambda: layers.activation(s, y, **s.scales(data_type)),
        lambda: s.net.elementwise_unary(y, s.pick("Neg", "Sin")),
        lambda: s.net.multiplication(y, y),
        lambda: s.net.mem_copy(y),
        lambda: with_constant(s.net.subtraction),
        lambda: with_constant(s.net.prelu),
    ]
    fake = [lambda: s.net.fake_quantization(y, -s.between(1, 3), s.between(1, 3))]
    return s.pick(*choices, *fake * data_type.is_float)()


@scene("MovePermuteUp", "MoveTransposeUp")
def reordered_elementwise(s):
    shape, data_type, merging = s.shape(s.between(2, 4)), s.pick(*REALS), s.pick(0, 1, 1, 2)
    others = [s.pick("input", "inner") for _ in range(merging + 1)]
    kinds = ["transposed"] * merging + others[: s.between(0, merging)] if merging else ["input"]
    kinds = s.unless("it would add transposes", kinds, ["transposed"] * max(merging, 1) + others + others[:1])
    kinds = s.unless("it would add one transpose", kinds, ["transposed", "input", "inner"])
    kinds = s.unless("it would meet no transpose", kinds, ["inner"], ["input"] * 2, ["input", "inner"])
    kinds = s.unless(
        "what it meets has other readers", kinds, ["shared"], ["shared twice"], ["shared elementwise"]
    )
    y, *rest = (_landing(s, kind, shape, data_type) for kind in s.shuffled(kinds))
    for other in rest:
        y = s.binary(s.pick("Add", "Sub"), _elementwise(s, y, data_type) if s.flip() else y, other)
    for _ in range(
        s.unless("it has too far to rise", s.between(not rest, 2), 26) if kinds == ["input"] else not rest
    ):
        y = _elementwise(s, y, data_type)
    if s.misses("the layer above is not elementwise"):
        y = s.net.softmax(y)
    if merging and s.misses("an operand has fewer axes"):
        y = s.binary("Add", y, _landing(s, "transposed", shape[1:], data_type))
    if data_type.is_quantized and s.misses("an operand has several scales"):
        y = s.net.addition(y, s.constant(shape, data_type, 0))
    keywords = s.unless_rescaled("it changes the quantization", y)
    return layers.reorder(s, y, layers.order(s, len(shape)), _kind(s), **keywords)


@scene("PermuteAndBatchToSpaceAsDepthToSpace", "TransposeAndBatchToSpaceAsDepthToSpace")
def channels_to_pixels(s):
    side = s.pick(2, 3)
    block = s.unless("the blocks are not square", (side, side), (side, 1), (1, side * side), (side,))
    batch, planes = s.unless("the result is not one plane", (1, 1), (2, 1), (1, 2))
    x = _first_input(s, (batch, *s.shape(2), planes * side * side))
    axes = s.unless("the axes go elsewhere", (3, 1, 2, 0), (3, 2, 1, 0), (3, 0, 1, 2))
    crops = s.pick(None, ((0, 0),) * len(block))
    crops = s.unless("it crops", crops, ((0, 1), (0, 0)), ((0, 0), (1, 0)))
    layout, kind = s.unless("the layout is NCHW", "NHWC", "NCHW"), _kind(s)
    s.needs_shapes = True
    s.leaves("DepthToSpace")
    return _rescaled_once(
        s,
        x,
        lambda x, **keywords: layers.reorder(s, x, axes, kind, **keywords),
        lambda x, **keywords: s.net.batch_to_space_nd(x, block, crops, layout, **keywords),
        (1, x.shape[1] * side, x.shape[2] * side, 1),
    )


@scene("OptimizeConsecutiveReshapes")
def two_reshapes(s):
    x = _first_input(s, (*s.shuffled((1, *s.shape(2))), 2))

    def first(x, **keywords):
        if s.misses("the first is no reshape"):
            return s.net.transpose(x, **keywords)
        return s.bypass(layers.reshape(s, x, **keywords))

    def second(middle, **keywords):
        if "quantization" in keywords and keywords["quantization"].per_axis:
            return s.net.reshape(middle, (-1,), **keywords)
        return layers.reshape(s, middle, **keywords)

    y = _rescaled_once(s, x, first, second, (x.info.size,))
    operation = y.producer.operation
    s.needs_shapes = not isinstance(operation, Reshape) or operation.zero_keeps
    s.leaves("Reshape")
    return y


@scene("MoveActivationBeforeReshape")
def reshaped_before_activation(s):
    sums = layers.any_contraction(s, s.pick(*REALS))
    if s.misses("no contraction comes before it"):
        sums = s.net.softmax(sums)
    if s.misses("the layer between is no reshape"):
        middle = s.net.transpose(sums)
    else:
        middle = layers.reshape(s, sums, **s.unless_rescaled("the reshape rescales", sums))
    y = layers.activation(s, middle, **s.unless_rescaled("the activation rescales", middle))
    s.expect(lambda layer: layer.inputs[0].producer.operation == y.producer.operation)
    return [y, *s.unless("the contraction has another reader", [], [sums])]


@scene("BroadcastToOptimizationLayer")
def broadcast_operand(s):
    shape, data_type = s.shape(3), s.pick(*NUMBERS)
    small = (*s.pick((), (1,), shape[:1]), 1, shape[2])
    x = s.input(small, data_type, s.unless_per_axis("the operand has several scales", data_type, -1))
    keywords = s.unless_rescaled("the broadcast rescales", x)
    if s.misses("the operand is tiled"):
        wide = s.net.tile(x, (*[1] * (len(small) - 2), shape[1], 1))
    else:
        wide = s.bypass(s.net.broadcast_to(x, s.pick(shape, (*shape[:2], 1)), **keywords))
    others = s.pick(shape, (*shape[:2], 1), (2, *shape))
    other = s.input(s.unless("the result would be smaller", others, (shape[0], 1, 1), ()), data_type)
    function = s.pick("Add", "Sub", "Maximum", "Div" if data_type is DataType.Signed32 else "Mul")
    s.needs_shapes = True
    s.leaves("ElementwiseBinary")
    return s.binary(function, *s.shuffled([wide, other]), **s.scales(data_type))
