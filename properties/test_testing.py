"""The test tools themselves: the cases are varied and valid, and the bounds are sound and tight."""

import numpy as np
import pytest
from hypothesis import given

from armjit.graph.evaluate import evaluate
from armjit.testing import LAYER_TYPES, compare_network, random_case, strategies
from armjit.testing.bounds import Estimate, estimate_layer, estimate_network
from armjit.testing.checking import same_bits
from tests.testing.planted import Stepwise


@pytest.mark.parametrize("layer_type", LAYER_TYPES)
def test_each_recipe_gives_a_valid_layer_of_its_type(layer_type):
    for seed in range(5):
        case = random_case(seed, layer_type, most_layers=1)
        case.network.validate()
        assert [layer.type for layer in case.layers] == [layer_type]


@given(strategies.graph_cases())
def test_a_script_rebuilds_its_case(case):
    namespace = {}
    exec(case.script(), namespace)
    rebuilt = namespace["case"]
    assert repr(rebuilt) == repr(case)
    results = [evaluate(each.network, each.inputs) for each in (case, rebuilt)]
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@given(strategies.tensor_infos().flatmap(lambda info: strategies.arrays(info).map(lambda x: (info, x))))
def test_an_array_fits_its_info(pair):
    info, array = pair
    assert (array.shape, array.dtype) == (info.shape, info.dtype)


def test_a_seed_names_one_case():
    assert all(map(same_bits, random_case(7).inputs, random_case(7).inputs))
    assert random_case(7).script() == random_case(7).script() != random_case(8).script()


def test_quantized_convolutions_reach_the_hard_cases():
    seen, saturated = set(), []
    for seed in range(150):
        case = random_case(seed, "Convolution2d", ["QAsymmS8", "QAsymmU8"], most_layers=1)
        (layer,), (y,) = case.layers, evaluate(case.network, case.inputs)
        data, weights, result = (t.info.quantization for t in (*layer.inputs[:2], *layer.outputs))
        features = {
            "per axis with zero points": weights.per_axis and len(set(weights.zero_points)) > 1,
            "rescale above 1": result and data.scales[0] * weights.scales[0] > result.scale,
            "groups": layer.operation.groups > 1,
            "dilation": max(layer.operation.dilation) > 1,
            "NCHW": layer.operation.layout == "NCHW",
            "ragged beyond a tile": layer.inputs[1].shape[0] > 64 and layer.inputs[1].shape[0] % 16,
            "empty": not y.size,
        }
        seen |= {name for name, present in features.items() if present}
        if result and y.size > 100:
            saturated.append(np.isin(y, [np.iinfo(y.dtype).min, np.iinfo(y.dtype).max]).mean())
    assert seen == set(features)
    assert 0 < np.mean(saturated) < 0.1


def erring(random):
    """Computes each layer nearly as wrongly as the bound for that layer alone allows."""

    def compute(layer, arrays):
        inputs = [
            Estimate(np.asarray(x), t.info, np.zeros(np.shape(x)))
            for x, t in zip(arrays, layer.inputs, strict=True)
        ]
        results = []
        for y in estimate_layer(layer, inputs, winograd=False):
            with np.errstate(all="ignore"):
                shift = np.nan_to_num(y.error, posinf=0) * random.choice([-0.5, 0.5], y.value.shape)
                results.append(np.asarray(y.real + shift, y.value.dtype) if shift.any() else y.value)
        return results

    return compute


@pytest.mark.parametrize("data_type", ["Float32", "Float16"])
def test_errors_within_each_layers_bound_stay_within_the_graphs(data_type):
    for seed in range(150):
        case = random_case(seed, data_types=data_type)
        results = Stepwise(case.network, erring(np.random.default_rng(seed))).run(case.inputs)
        assert compare_network(case.network, case.inputs, results) is None, (seed, case)


def test_a_float_graphs_bound_is_mostly_below_a_thousandth_of_its_values():
    tight = []
    for seed in range(150):
        case = random_case(seed, data_types="Float32")
        outputs = [y for y in estimate_network(case.network, case.inputs, winograd=True) if y.value.size]
        tight += [np.median(y.error) <= 1e-3 * y.size.mean() + 1e-30 for y in outputs]
    assert np.mean(tight) > 0.85
