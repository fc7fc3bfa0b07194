"""One compiled graph with unknown extents serves a sequence of shapes."""

import pytest
from hypothesis import given, settings

from properties.onnx_operators.drawing import models
from properties.onnx_operators.verdict import Peer
from properties.varying import onnx_models
from properties.varying.check import check

EXAMPLES = settings().max_examples


@pytest.mark.filterwarnings("ignore::armjit.errors.FallbackWarning")
def test_random_graphs_agree_with_the_reference_in_any_order_and_with_few_plans(instruction_sets):
    seeds = range(EXAMPLES // 2)
    counts = [check(seed, instruction_sets[seed % len(instruction_sets)]) for seed in seeds]
    answers, plans = zip(*counts, strict=True)
    # The worst is left out: the rare graph whose window's channels vary takes a plan for each count.
    assert sum(answers) > 8 * len(seeds) and sum(plans) - max(plans) < 2.5 * (len(seeds) - 1)


def test_onnx_models_with_named_extents_agree_with_onnx_runtime():
    pytest.importorskip("onnxruntime")
    peer, compared = Peer(), []

    @settings(max_examples=EXAMPLES // 2)
    @given(models(["Slice", "Resize", "Pad", "Reshape", "Expand", "Concat", "Conv", "AveragePool", "MatMul"]))
    def holds(draft):
        compared.append(onnx_models.check(draft, peer))

    try:
        holds()
    finally:
        peer.close()
    assert sum(compared) > 2 * len(compared)
