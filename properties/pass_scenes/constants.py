"""Work that can be done once, before the first run."""

import numpy as np

from armjit.graph import Network
from armjit.layers.reshaping import Reshape
from armjit.layers.runtime_parameters import RuntimeParameters
from armjit.layers.slicing import Pad, Slice, Splitter
from armjit.tensors import DataType
from properties.pass_scenes import layers
from properties.pass_scenes.stage import NUMBERS, QUANTIZED, REALS, scene


def _operand(s, what, shape, data_type, axis=None):
    return s.unless(f"{what} is no constant", s.constant, s.input)(shape, data_type, axis)


def _branch(s, x):
    branch = Network()
    branch.output(branch.softmax(branch.input("x", x.info)))
    return s.net.if_([s.net.constant(True), x], branch, branch)


@scene("ConstantFolding", ignores=None)
def constant_layer(s):
    data_type, shape = s.pick(*REALS), s.shape(3)
    left_to_others = s.unless(
        "the layer is not this pass's to fold",
        None,
        s.net.debug,
        s.net.dequantize,
        s.net.transpose,
        s.net.convert_fp16_to_fp32,
        s.net.convert_fp32_to_fp16,
        lambda x: s.net.add(RuntimeParameters(Reshape(), ("target",)), x, s.net.constant([-1])),
        lambda x: _branch(s, x),
        lambda x: s.net.variable("state", x.value),
        lambda x: x,
    )
    if left_to_others:
        return left_to_others(s.constant(shape, data_type))

    def first(shape):
        return _operand(s, "the first operand", shape, data_type)

    def second(shape, axis=None):
        return _operand(s, "the second operand", shape, data_type, axis)

    s.leaves()
    return s.pick(
        lambda: s.binary("Sub", first(shape), second(shape[1:]), **s.scales(data_type)),
        lambda: s.net.subtraction(*[first(shape)] * 2),
        lambda: layers.activation(s, first(shape), **s.scales(data_type)),
        lambda: layers.contraction(s, first(shape), "fully_connected", "NWC", second),
        lambda: s.net.splitter(first(shape), 2, 1, (1, -1))[::-1],
        lambda: s.net.quantize(first(shape), **s.scales(DataType.QAsymmU8, shape, s.pick(None, 1))),
        lambda: s.net.tile(first(shape), (1, 2, 1)),
        lambda: s.net.fill(shape, 1.5),
    )()


@scene("ConvertConstDequantisationLayersToConstLayers")
def dequantized_constant(s):
    table = _operand(s, "it", s.shape(2), s.pick(*QUANTIZED, DataType.Float16), s.pick(None, 0, 1))
    s.leaves()
    return s.net.dequantize(table, data_type=s.pick(DataType.Float32, DataType.Float16))


@scene("FusePermuteIntoConstLayer")
def reordered_constant(s):
    x = _operand(s, "it", s.shape(3), s.pick(*NUMBERS), s.pick(None, 0, 1, 2))
    s.leaves()
    return layers.reorder(s, x, layers.order(s, 3), **s.rescaled(x, s.flip()))


@scene("ConvertConstantsFloatToHalf", "ConvertConstantsHalfToFloat", "ConvertConstants")
def converted_constant(s):
    narrows = s.flip() if s.name == "ConvertConstants" else s.name.endswith("Half")
    if s.name != "ConvertConstants" and s.misses("it converts the other way"):
        narrows = not narrows
    x = _operand(s, "it", s.shape(), DataType.Float32 if narrows else DataType.Float16)
    s.leaves()
    return (s.net.convert_fp32_to_fp16 if narrows else s.net.convert_fp16_to_fp32)(x)


@scene("FoldShape")
def known_shape(s):
    x = s.input(s.shape(s.between(0, 4)), s.pick(*NUMBERS))
    if s.misses("the shape depends on the data"):
        x = s.net.reshape(x, target=layers.late(s, (1, -1)))
    s.needs_shapes = True
    s.leaves()
    return s.pick(s.net.shape, s.net.rank)(x, data_type=s.pick(np.int32, np.int64))


@scene("BindLateParameters")
def constant_parameters(s):
    x = s.input((4, 6), s.pick(*NUMBERS))
    operation, parameters = s.pick(
        (Reshape(zero_keeps=True), {"target": [0, 2, -1]}),
        (Slice(), {"size": [2, 3], "begin": [s.between(0, 2), 1]}),
        (Pad(axes=(1,)), {"padding": [[2, 1]], "value": s.between(1, 3)}),
        (Splitter(2, 1), {"sizes": [2, 4]}),
    )
    tensors = [
        s.unless(f"parameter {i} is no constant", s.net.constant, s.given)(np.int32(value))
        for i, value in enumerate(parameters.values())
    ]
    own = s.rescaled(x, s.flip())
    s.leaves(operation.type)
    late = RuntimeParameters(operation, tuple(parameters))
    return s.net.add_layer(late, [x, *tensors], [tuple(own.values()) or None]).outputs
