"""Conversions between float types. tests/passes/test_precision.py has the synthetic uint8 network."""

import numpy as np

from armjit.graph import Network
from armjit.tensors import DataType
from properties.pass_scenes import layers
from properties.pass_scenes.stage import scene


@scene("OptimizeInverseConversionsFp16", "OptimizeInverseConversionsFp32", exact=False)
def there_and_back(s):
    steps = [(s.net.convert_fp16_to_fp32, DataType.Float32), (s.net.convert_fp32_to_fp16, DataType.Float16)]
    (there, middle), (back, own) = steps if s.name.endswith("16") else steps[::-1]
    x = s.input(s.shape(), s.unless("it began as another type", own, middle, DataType.Float64))
    y = s.bypass(s.unless("the first is a Cast", there, s.net.cast)(x, data_type=middle))
    s.leaves()
    return s.unless("the second is a Cast", back, s.net.cast)(y, data_type=own)


def _huge_constant(s, x):
    values = s.values(x.shape, DataType.Float32)
    values.flat[0] = s.pick(np.inf, -np.inf, np.nan, 1)
    values.flat[-1] = s.unless("a constant is too large", s.pick(65504, -65504), 65505, -1e5)
    return s.binary("Maximum", x, s.net.constant(values))


def _shape_arithmetic(s, x):
    """A float layer that a shape depends on, and a tensor of that shape."""
    extent = s.net.activation(s.given(np.float32([2049])), "Abs")
    target = s.net.cast(s.net.activation(extent, "ReLu"), data_type=np.int32)
    return [extent, s.net.broadcast_to(s.net.mean(x), target=target)]


def _branch(s, x):
    branch = Network()
    branch.output(branch.softmax(branch.input("x", x.info)))
    return s.net.if_([s.given(np.array(True)), x], branch, branch)


@scene("Fp32NetworkToFp16Converter", exact=False, ignores=None)
def single_precision(s):
    x = s.input(s.shape(3))
    s.single_error = 4e-3
    kept = s.unless(
        "the layer keeps its types",
        None,
        lambda: layers.activation(s, s.input(x.shape, DataType.Float64)),
        lambda: s.net.shape(x),
        lambda: s.net.reinterpret(x, data_type=np.int32),
        lambda: s.net.convert_fp32_to_fp16(x),
        lambda: s.net.convert_fp16_to_fp32(s.input(x.shape, DataType.Float16)),
        lambda: s.net.dynamic_quantize(x),
        lambda: s.net.variable("state", np.ones(3, np.float32)),
        lambda: _shape_arithmetic(s, x),
        lambda: _branch(s, x),
    )
    if kept:
        return kept()
    y = s.pick(
        lambda: layers.activation(s, x, "TanH"),
        lambda: layers.any_contraction(s, DataType.Float32),
        lambda: _huge_constant(s, x),
        lambda: s.net.splitter(x, 2, 0, (1, -1))[1],
        lambda: s.net.gather(x, layers.indices(s, (3,), 2)),
        lambda: s.net.pad(x, ((1, 1),), axes=(0,), value=layers.late(s, 0.5)),
        lambda: s.net.pad(x, padding=layers.late(s, ((1, 1),)), axes=(0,), value=layers.late(s, 0.5)),
        lambda: s.net.concat([x, s.input_like(x)], axis=layers.late(s, 1)),
        lambda: s.net.dequantize(s.input(x.shape, DataType.QAsymmS8)),
        lambda: s.net.cast(s.input(x.shape, DataType.Signed8), data_type=np.float32),
        lambda: s.net.elementwise_unary(x, "IsNan"),
    )()

    def computes_in_halves(layer):
        layer = layer.inputs[0].producer if layer.type == "ConvertFp16ToFp32" else layer
        tensors = [*layer.inputs[: 1 if layer.type == "Pad" else None], *layer.outputs]
        return layer.type == y.producer.type and all(t.info.dtype != np.float32 for t in tensors)

    s.expect(computes_in_halves)
    # Only the extents of `y` reach this shape, and rounding does not change them.
    return [y, s.net.broadcast_to(s.input((), DataType.Signed32), target=s.net.shape(y))]
