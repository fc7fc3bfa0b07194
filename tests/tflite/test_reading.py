"""What `armjit.read` makes of good files, and how it refuses bad ones."""

import gzip
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import armjit
from armjit.errors import LimitError, MissingFileError, ModelFormatError, UnknownNameError, UnsupportedError
from armjit.readers.tflite.file import decode
from armjit.readers.tflite.node import CONVERTERS
from tests.tflite.recipes import RECIPES
from tests.tflite.writer import ABSENT, Graph, new_graph, options, sample_models


def dense():
    """Tensors 0 to 2 are the data, the output and the weights."""
    g = new_graph()
    inputs = [g.input([1, 3], name="x"), np.ones((2, 3), np.float32), ABSENT]
    g.output(g.operator("FULLY_CONNECTED", inputs, g.tensor([1, 2], name="y"), options("FullyConnected")))
    return g


def test_the_content_tells_the_format(tmp_path):
    path = tmp_path / "misnamed.onnx"
    path.write_bytes(dense().model.bytes())
    assert [layer.type for layer in armjit.read(path).layers] == [
        "Input",
        "Constant",
        "FullyConnected",
        "Output",
    ]


def test_weights_are_read_only_views_of_the_file():
    content = dense().model.bytes()
    (weights,) = [layer.outputs[0].value for layer in armjit.read(content).layers if layer.type == "Constant"]
    assert np.shares_memory(weights, np.frombuffer(content, np.uint8))
    assert not weights.flags.writeable


def test_reading_imports_no_other_engine(tmp_path):
    (path := tmp_path / "dense.tflite").write_bytes(dense().model.bytes())
    script = "import sys, armjit; armjit.read(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, path], text=True).split()
    assert not {"ai_edge_litert", "tensorflow", "onnx", "numba"} & set(modules)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\n<!DOCTYPE html>", "a web page"),
        (gzip.compress(b"model"), "gzip"),
        (b"\x89PNG\r\n\x1a\n", "no .tflite, .onnx or .armjit model"),
        (dense().model.bytes()[:100], "truncated"),
    ],
    ids=range(6),
)
def test_a_file_that_is_no_model_is_named_and_explained(tmp_path, content, message):
    (path := tmp_path / "net.tflite").write_bytes(content)
    with pytest.raises(ModelFormatError, match=f"net.tflite.*{message}"):
        armjit.read(path)


def test_a_missing_file(tmp_path):
    with pytest.raises(MissingFileError, match="nowhere"):
        armjit.read(tmp_path / "nowhere.tflite")


def test_every_truncation_that_loses_content_is_refused():
    content = dense().model.bytes()
    for length in range(len(content.rstrip(b"\0")) - 4):
        with pytest.raises(ModelFormatError):
            armjit.read(content[:length])


def first_operator(g):
    return g.record.operators[0]


@pytest.mark.parametrize(
    ("owner", "field", "value", "message"),
    [
        (first_operator, "inputs", [0, 99], "tensor 99"),
        (first_operator, "inputs", [0, -2], "tensor -2"),
        (first_operator, "inputs", [0], "lacks input 1"),
        (first_operator, "inputs", [1, 2], "nothing has computed it"),
        (first_operator, "outputs", [], "lacks output 0"),
        (first_operator, "opcodeIndex", 5, "operator code 5"),
        (lambda g: g.record, "outputs", [], "no outputs"),
        (lambda g: g.record, "inputs", [0, 0], "two inputs"),
        (lambda g: g.model.record, "subgraphs", [], "subgraph 0"),
        (lambda g: g[2], "buffer", 9, "buffer 9"),
        (lambda g: g[2], "shape", [3, 3], "needs 36 bytes, but has 24"),
        (lambda g: g[2], "shape", [-2, -3], "negative"),
        (lambda g: g[2], "shape", [6], "must be a matrix"),
        (lambda g: g[0], "shape", [1] * 9, "at most 8 axes"),
        (lambda g: g[0], "shape", [1, 4], "rows of 3"),
        (lambda g: g[1], "type", 2, "mixes the types"),
    ],
)
def test_a_contradiction_is_refused(owner, field, value, message):
    g = dense()
    setattr(owner(g), field, value)
    with pytest.raises(ModelFormatError, match=message):
        armjit.read(g.model.bytes())


@pytest.mark.parametrize(
    ("quantization", "message"),
    [
        ((-1.0, 0), "positive"),
        ((np.nan, 0), "positive"),
        ((1.0, 300), "zero points"),
        (([1, 2, 3], 0), "3 scales"),
        (([1, 2], 0, 5), "no axis 5"),
    ],
)
def test_a_bad_quantization_is_refused(quantization, message):
    g = new_graph()
    with pytest.raises(ModelFormatError, match=message):
        armjit.read(g.output(g.input([2, 2], np.int8, quantization)).bytes())


def test_sparse_indices_stay_inside_their_tensor():
    model = RECIPES["sparse_weights-elements"](g := new_graph(), np.random.default_rng(0))
    g[0].sparsity.dimMetadata[1].arrayIndices.values[0] = 4
    with pytest.raises(ModelFormatError, match="sparse indices"):
        armjit.read(model.bytes())


@pytest.mark.parametrize("kind", ["input", "variable", "result"])
def test_a_vast_tensor_is_refused_before_it_is_made(kind):
    g, vast = new_graph(), [2**31 - 1] * 3
    if kind == "result":
        x = g.operator("FILL", [vast, np.int32(0)], g.tensor((), np.int32))
    else:
        x = g.input(vast) if kind == "input" else g.tensor(vast, isVariable=True)
    with pytest.raises(LimitError, match="tensor_bytes"):
        armjit.read(g.output(x).bytes())


def chain_of_calls(length, calls=1):
    """Subgraphs that each call the next."""
    graphs = [new_graph()]
    graphs += [Graph(graphs[0].model) for _ in range(length)]
    for g in graphs:
        x = g.input([1])
        for _ in range(calls if g is not graphs[-1] else 0):
            table = options("StableHLOComposite", decompositionSubgraphIndex=g.index + 1)
            x = g.operator("STABLEHLO_COMPOSITE", [x], table=table)
        g.output(x)
    return graphs


def test_a_subgraph_may_not_call_itself():
    graphs = chain_of_calls(2)
    first_operator(graphs[1]).builtinOptions2.decompositionSubgraphIndex = 0
    with pytest.raises(ModelFormatError, match="calls itself"):
        armjit.read(graphs[0].model.bytes())


def test_nesting_and_unfolding_are_limited(monkeypatch):
    with pytest.raises(LimitError, match="nesting"):
        armjit.read(chain_of_calls(40)[0].model.bytes())
    monkeypatch.setattr(armjit.limits, "layers", 1000)
    with pytest.raises(LimitError, match="unfolds"):
        armjit.read(chain_of_calls(30, calls=2)[0].model.bytes())


def test_one_error_lists_all_that_is_unsupported():
    g = new_graph()
    x = g.operator("FlexErf", [g.input([1, 3])])
    x = g.operator("LSH_PROJECTION", [x])
    x = g.operator("ADD", [x, x], table=options("Add", fusedActivationFunction=9))
    table = options("FullyConnected", weightsFormat=1)
    x = g.operator("FULLY_CONNECTED", [x, np.ones((3, 3), np.float32)], table=table)
    x = g.operator("RESHAPE", [g.input([3], "STRING"), [3]])
    with pytest.raises(UnsupportedError) as caught:
        armjit.read(g.output(x).bytes())
    for part in ("'FlexErf'", "LSH_PROJECTION", "FusedActivationFunction = 9", "WeightsFormat = 1", "STRING"):
        assert part in str(caught.value)


def test_signatures_give_other_names_and_other_entry_points():
    g = dense()
    g.signature("project", {"features": 0}, {"scores": 1})
    other = Graph(g.model)
    other.output(other.operator("NEG", [other.input([2])]))
    other.signature("negate", {"a": 0}, {"minus": 1})
    content = g.model.bytes()

    results = armjit.compile(content, ["CpuRef"]).run({"features": np.ones((1, 3), np.float32)})
    assert (list(results), results["scores"].tolist()) == (["y"], [[3, 3]])
    negate = armjit.compile(armjit.read(content, signature="negate"), ["CpuRef"])
    assert negate.run({"a": np.ones(2, np.float32)})["minus"].tolist() == [-1, -1]
    with pytest.raises(UnknownNameError, match="negate"):
        armjit.read(content, signature="other")


def test_a_signature_s_name_may_serve_an_input_and_an_output(tmp_path):
    g = dense()
    g.signature("decode", {"cache": 0}, {"cache": 1})
    armjit.read(g.model.bytes()).save(tmp_path / "saved.armjit")
    for source in (g.model.bytes(), tmp_path / "saved.armjit"):
        model, out = armjit.compile(source, ["CpuRef"]), np.zeros((1, 2), np.float32)
        assert model.run({"cache": np.ones((1, 3), np.float32)}, {"cache": out})["cache"] is out
        assert out.tolist() == [[3, 3]]


def test_inner_tensors_of_one_name_are_numbered():
    g = new_graph()
    x = g.fed(np.float32(1))
    for _ in range(3):
        x = g.operator("ADD", [x, x], g.tensor(name="sum"))
    found = armjit.compile(g.output(x).bytes(), ["CpuRef"]).intermediates(g.model.feed)
    assert found.pop("sum") == 8
    assert sorted(found.values()) == [2, 4]


def test_a_variable_tensor_keeps_what_an_operator_writes_to_it():
    g = new_graph()
    total = g.tensor(isVariable=True)
    g.operator("ADD", [total, g.input()], total)
    model = armjit.compile(g.output(total).bytes(), ["CpuRef"])
    assert [model(np.float32(2)) for _ in range(3)] == [2, 4, 6]


@pytest.mark.parametrize("name", ["resource_variable", "loop-stateful", "rnn-RNN"])
def test_reset_brings_back_the_first_run(name):
    moved_on = []
    for seed in range(6):  # some loops have no turns
        written = RECIPES[name](new_graph(), np.random.default_rng(seed))
        model = armjit.compile(written.bytes(), ["CpuRef"])
        first, second = (list(model.run(written.feed).values())[:2][-1] for _ in range(2))
        model.reset()
        np.testing.assert_array_equal(list(model.run(written.feed).values())[:2][-1], first)
        moved_on.append(not np.array_equal(first, second))
    assert any(moved_on)


def test_every_operator_has_a_recipe_and_is_in_the_manual():
    files = [decode(content, "sample") for content in sample_models()]
    used = {operator.name for file in files for graph in file.subgraphs for operator in graph.operators}
    assert used == set(CONVERTERS)
    manual = (Path(__file__).parents[2] / "docs" / "tflite.md").read_text()
    manual = manual.partition("## Operators")[2].partition("\n## ")[0]
    listed = set(re.findall(r"`([\w.]+)`", "".join(re.findall(r"^\|.*", manual, re.MULTILINE))))
    assert listed == {name.split()[-1].strip("'") for name in CONVERTERS}
