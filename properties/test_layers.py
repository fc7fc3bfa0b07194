"""What holds for every layer type."""

import contextlib
import dataclasses
import os
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from armjit.errors import ArmjitError, LayerValidationError
from armjit.graph import Network, storage
from armjit.graph.evaluate import evaluate, evaluate_all
from armjit.graph.layer import compatible
from armjit.graph.specialize import specialize
from armjit.layers import layer_types
from armjit.layers.operation import Movement, to_real
from armjit.layers.parameters import field_types, parameters
from armjit.system.limits import limits
from armjit.tensors import DataType, Quantization, TensorInfo
from armjit.testing import LAYER_TYPES, random_case, strategies

SEEDS = range(80 if os.environ.get("ARMJIT_TEST_PROFILE") == "long" else 8)
WITH_LAYOUT = [name for name in LAYER_TYPES if "layout" in field_types(layer_types()[name])]
MOVING = [name for name in LAYER_TYPES if issubclass(layer_types()[name], Movement)]


def single_layers(layer_type, data_types=None, seeds=SEEDS):
    """Random layers, each with an array for every input."""
    for seed in seeds:
        case = random_case(seed, layer_type, data_types, most_layers=1)
        layer, values = case.layers[-1], evaluate_all(case.network, case.inputs)
        yield layer, [values[tensor] for tensor in layer.inputs]


def run(operation, infos, arrays, elements=()):
    """The new layer, and its results."""
    network = Network()
    layer = network.add_layer(operation, [network.input("", info) for info in infos], elements)
    results = layer.compute(arrays)
    for result, tensor in zip(results, layer.outputs, strict=True):
        assert isinstance(result, np.ndarray)
        assert result.dtype == tensor.info.dtype
        assert compatible(result.shape, tensor.shape)
    return layer, results


def elements_of(layer):
    return [(tensor.info.data_type, tensor.info.quantization) for tensor in layer.outputs]


def assert_same(found, expected):
    assert [(x.shape, x.dtype, x.tobytes()) for x in found] == [
        (x.shape, x.dtype, x.tobytes()) for x in expected
    ]


@pytest.mark.parametrize("layer_type", LAYER_TYPES)
def test_shape_rules_agree_with_the_reference(layer_type):
    """Also where extents or ranks are unknown until the arrays come. Inputs are never written to."""
    choices = random.Random(0)
    for layer, arrays in single_layers(layer_type):
        arrays = [np.broadcast_to(x, x.shape) for x in arrays]  # read-only
        infos = [tensor.info for tensor in layer.inputs]
        _, expected = run(layer.operation, infos, arrays, elements_of(layer))
        vague = [[choices.choice([n, n, None]) for n in info.shape] for info in infos]
        vague = [
            info.with_shape(choices.choice([s, s, s, None])) for info, s in zip(infos, vague, strict=True)
        ]
        assert_same(run(layer.operation, vague, arrays, elements_of(layer))[1], expected)


@pytest.mark.parametrize("layer_type", WITH_LAYOUT)
def test_channels_first_agrees_with_channels_last(layer_type):
    compared = 0
    for layer, arrays in single_layers(layer_type, ["Float32", "QAsymmU8"], range(30)):
        operation, infos = layer.operation, [tensor.info for tensor in layer.inputs]
        output = layer.outputs[0].info
        if not operation.layout.startswith("NC") or getattr(operation, "axes", None):
            continue
        order = (0, *range(2, arrays[0].ndim), 1)
        expected = layer.compute(arrays)[0].transpose(order)
        for i in (0, 1) if layer_type in ("Convolution2d", "TransposeConvolution2d") else (0,):
            infos[i], arrays[i] = infos[i].transposed(order), arrays[i].transpose(order)
        twin = dataclasses.replace(operation, layout=f"N{operation.layout[2:]}C")
        element = output.data_type, output.transposed(order).quantization
        np.testing.assert_allclose(run(twin, infos, arrays, [element])[1][0], expected, rtol=1e-6, atol=1e-7)
        compared += 1
    assert compared


@pytest.mark.parametrize("layer_type", LAYER_TYPES)
def test_each_data_type_is_computed_or_refused(layer_type):
    layer, arrays = next(single_layers(layer_type))
    first, accepted = layer.inputs[0].info.data_type if arrays else None, 0
    for data_type in DataType:
        infos = [
            TensorInfo(t.shape, data_type) if t.info.data_type is first else t.info for t in layer.inputs
        ]
        ones = [
            x if x.dtype == i.dtype else np.ones(x.shape, i.dtype) for x, i in zip(arrays, infos, strict=True)
        ]
        for elements in ((), elements_of(layer)):
            with contextlib.suppress(ArmjitError):
                run(layer.operation, infos, ones, elements)
                accepted += 1
    assert accepted


@pytest.mark.parametrize("layer_type", MOVING)
def test_moved_elements_keep_their_scales_or_are_refused(layer_type):
    for layer, arrays in single_layers(layer_type, "QAsymmS8"):
        operation, data = layer.operation, min(layer.operation.data_inputs, len(arrays))
        if data > 1 or getattr(operation, "value", 0):
            continue  # other values would join those of the input
        for axis, count in enumerate(arrays[0].shape):
            if count < 2:
                continue
            scales = Quantization(np.linspace(0.1, 3, count), np.arange(count) % 7, axis)
            infos = [TensorInfo(arrays[0].shape, "QAsymmS8", scales), *(t.info for t in layer.inputs[1:])]
            floats = [TensorInfo(arrays[0].shape), *infos[1:]]
            _, expected = run(operation, floats, [scales.dequantize(arrays[0]), *arrays[1:]])
            try:
                moved, results = run(operation, infos, arrays)
            except LayerValidationError as error:
                assert "declare the output's quantization" in str(error)
                assert layer_type not in (
                    "Transpose",
                    "Permute",
                    "ExpandDims",
                    "Squeeze",
                    "BroadcastTo",
                    "Stack",
                )
                continue
            assert_same([to_real(y, t.info) for y, t in zip(results, moved.outputs, strict=True)], expected)


ODD_VALUES = (
    0,
    -1,
    1,
    2,
    -9,
    70,
    10**5,
    2**31 - 1,
    2**63,
    10**30,
    1.5,
    np.nan,
    -np.inf,
    None,
    "x",
    (),
    ((1,),),
)


def _spoiled(value, choices):
    if isinstance(value, tuple) and value and choices.random() < 0.8:
        i = choices.randrange(len(value))
        return choices.choice([(*value[:i], _spoiled(value[i], choices), *value[i + 1 :])] * 4 + [value[1:]])
    return choices.choice(ODD_VALUES)


@pytest.mark.parametrize("layer_type", LAYER_TYPES)
def test_odd_parameters_and_shapes_are_computed_or_refused_by_name(layer_type, monkeypatch):
    monkeypatch.setattr(limits, "tensor_bytes", 1 << 21)
    choices = random.Random(layer_type)
    for layer, arrays in single_layers(layer_type):
        for _ in range(12):
            operation, given = layer.operation, list(arrays)
            infos = [tensor.info for tensor in layer.inputs]
            if (fields := parameters(operation)) and (choices.random() < 0.6 or not arrays):
                name = choices.choice(list(fields))
                operation = dataclasses.replace(operation, **{name: _spoiled(fields[name], choices)})
            else:
                i = choices.randrange(len(given))
                shape = [choices.choice([n, n, n, 0, 1, n + 1]) for n in (*given[i].shape, 1)]
                given[i] = np.ones(shape[: choices.choice([-1, -1, -1, -1, -2, 0, 9])], given[i].dtype)
                infos[i] = TensorInfo(given[i].shape, infos[i].data_type)
            try:
                run(operation, infos, given, elements_of(layer))
            except ArmjitError as error:
                assert f"{layer_type} layer" in str(error) or "a tensor" in str(error)


@given(strategies.graph_cases())
def test_a_saved_network_is_the_same_network(case):
    data = storage.dumps(case.network)
    loaded = storage.loads(data)
    assert storage.dumps(loaded) == data
    assert [layer.operation for layer in loaded.layers] == [layer.operation for layer in case.network.layers]
    assert_same(evaluate(loaded, case.inputs), evaluate(case.network, case.inputs))


@given(strategies.graph_cases(), st.booleans())
def test_specializing_recovers_the_static_network(case, with_values):
    vague = case.network.copy()
    for tensor in (t for layer in vague.layers for t in layer.outputs if t.value is None):
        tensor.info = tensor.info.with_shape(None)
    shapes = {name: x.shape for name, x in case.feeds.items()}
    static = specialize(vague, shapes, case.feeds if with_values else None)
    ends = [[layer.inputs[0].shape for layer in network.output_layers] for network in (static, case.network)]
    assert ends[0] == ends[1]
    assert_same(evaluate(static, case.inputs), evaluate(case.network, case.inputs))
