"""The marks that backend passes leave. A layer with a hint is on that backend, the others on the first."""

from dataclasses import replace

from armjit.layers.activation import Activation
from armjit.tensors import DataType
from properties.pass_scenes import layers
from properties.pass_scenes.stage import REALS, scene


def _backend(s):
    return s.unless("its backend takes no such mark", None, "Plain", "Absent")


def _batch_norm(s, x, **keywords):
    statistics = [s.number(value, x, x.shape[-1:]) for value in (0.5, 2.0, -0.25, 1.5)]
    return s.net.batch_normalization(x, *statistics, **keywords)


@scene("NodeFusion", ignores=None)
def activated(s):
    data_type, backend = s.pick(*REALS), _backend(s)
    x, below = s.input(s.shape(), data_type), s.unless("the layers are on two backends", backend, "Plain")
    y = s.pick(
        lambda: layers.any_contraction(s, data_type, backend=below),
        lambda: s.binary("Sub", x, s.input_like(x), backend=below),
        lambda: _batch_norm(s, x, backend=below),
    )()
    if s.misses("the layer takes no activation"):
        y = s.net.softmax(x)
    if s.misses("it has an activation already"):
        y.producer.activation = Activation("Abs")
    result = layers.activation(s, y, backend=backend, **s.unless_rescaled("the activation rescales", y))
    s.leaves(y.producer.type)
    s.expect(lambda layer: layer.activation == result.producer.operation)
    return result


def _pointwise_depthwise(s, x, **keywords):
    window = {"kernel": (1, 1), "stride": (1, 1), "padding": s.pick("Valid", "Same", ((0, 0), (0, 0)))}
    window |= s.unless(
        "a result depends on other pixels",
        {},
        {"kernel": (3, 1), "padding": "Same"},
        {"kernel": (1, 2), "padding": "Same"},
        {"kernel": (2, 2), "stride": (2, 2), "padding": [(n, 0) for n in x.shape[1:3]]},
        {"stride": (2, 1), "padding": ((0, x.shape[1]), (0, 0))},
    )
    multiplier = s.unless("it has more channels than its input", 1, 2)
    weights = s.constant((1, *window.pop("kernel"), x.shape[3] * multiplier), x.info.data_type, size=0.2)
    return s.net.depthwise_convolution2d(x, weights, **window, **keywords)


@scene("InPlaceOperation", ignores=None)
def overwritten(s):
    data_type, shape, backend = s.pick(*REALS), s.shape(4), _backend(s)
    source, outputs = s.input(shape, data_type), []
    x = s.unless(
        "the memory is not the layer's to take",
        lambda: s.net.softmax(source, backend=backend),
        lambda: source,
        lambda: s.constant(shape, data_type),
        lambda: s.net.softmax(source, backend="Plain"),
        lambda: s.net.reshape(source, shape),
        lambda: s.net.reinterpret(source),
    )()
    if s.misses("its shape depends on the data"):
        return layers.activation(s, s.net.softmax(s.net.reshape(source, target=layers.late(s, shape))))
    if s.misses("another layer reads the input"):
        outputs.append(x)
    keywords = {"backend": backend, "data_type": data_type, "quantization": x.info.quantization}
    keywords |= s.unless_rescaled("the quantization changes", x)
    other = s.input(s.unless("the result is larger", s.pick(shape, shape[2:]), (2, *shape)), data_type)
    choices = [
        lambda: s.net.subtraction(x, other, **keywords),
        lambda: s.net.subtraction(other, x, **keywords),
    ]
    if other.info.rank < 5:
        choices += [
            lambda: s.net.multiplication(x, x, **keywords),
            lambda: layers.activation(s, x, **keywords),
            lambda: s.net.elementwise_unary(x, "Neg", **keywords),
            lambda: s.net.debug(x, **keywords),
            lambda: _batch_norm(s, x, **keywords),
            lambda: _pointwise_depthwise(s, x, **keywords),
            lambda: _pointwise_depthwise(s, x, **keywords),
        ]
    y = s.net.softmax(x) if s.misses("the layer is not elementwise") else s.pick(*choices)()
    if s.misses("it is marked already"):
        y.producer.in_place = y.producer.inputs.index(x)
    s.needs_shapes = True
    s.expect(lambda layer: layer.in_place == y.producer.inputs.index(x))
    return [y, *outputs]


@scene("DepthConcatSubTensor")
def joined(s):
    data_type, shape, backend = s.pick(*REALS), s.shape(3), _backend(s)
    x = s.input(shape, data_type, s.unless_per_axis("they have several scales", data_type))
    writer = s.unless("a part comes from another backend", backend, "Plain")
    parts = [
        layers.activation(s, x, backend=writer, **s.unless_rescaled("a part has another quantization", x))
    ]
    parts += [s.pick(x, layers.activation(s, x, backend=backend)) for _ in range(s.between(1, 2))]
    parts = s.unless("no layer writes a part", s.shuffled(parts), [x, x])
    y = s.net.concat(
        parts,
        s.axis(s.between(1, 2), 3),
        backend=backend,
        data_type=data_type,
        quantization=x.info.quantization,
    )
    y.producer.sub_tensors = s.misses("it is marked already")
    s.expect(lambda layer: layer.sub_tensors)
    return y


@scene("SplitLayerSubTensor")
def split(s):
    data_type, backend, count = s.pick(*REALS), _backend(s), s.between(2, 3)
    x = s.input((2, 6, 6), data_type, s.unless_per_axis("they have several scales", data_type))
    sizes, keywords = (
        s.pick(None, (*[1] * (count - 1), -1)),
        s.unless_rescaled("a part has another quantization", x),
    )
    parts = s.net.splitter(x, count, s.pick(1, -1), sizes, backend=backend, **keywords)
    reader = layers.activation(
        s, parts[-1], backend=s.unless("another backend reads a part", backend, "Plain")
    )
    s.net.output(parts[0], "elsewhere").hint = "Plain"  # an output is no reader
    parts[0].producer.sub_tensors = s.misses("it is marked already")
    s.expect(lambda layer: layer.sub_tensors)
    return [parts[0], reader]


@scene("NodeExecutionMethod")
def unfit_method(s):
    method, backend = s.pick(("Winograd", None), ("Winograd", "Plain"), ("Direct", "Plain"))
    method, backend = s.unless("the method fits", (method, backend), ("Direct", None), ("Default", "Plain"))
    y = layers.any_contraction(s, DataType.Float32, layers.CONVOLUTIONS, method=method, backend=backend)
    s.expect(lambda layer: layer.operation == replace(y.producer.operation, method="Default"))
    return y
