"""What the views show, and the files that they save."""

import html
import json
import re
import shutil
import sys

import numpy as np
import pytest

import armjit
from armjit import views

NAME = 'a"|{<b>}'
INPUTS = {"x": np.ones((1, 4, 4, 8), np.float32)}
needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


def build(name=NAME):
    network = armjit.Network()
    x = network.input("x", (1, 4, 4, 8))
    y = network.convolution2d(x, np.ones((8, 1, 1, 8), np.float32), name=name)
    y = network.activation(y, "ReLu", name=name)
    y = network.softmax(network.addition(x, y, name="sum"), name="soft")
    network.output(network.normalization(y, size=4, name="even"), "y")
    return network


@pytest.fixture(scope="module")
def model():
    return armjit.compile(build(), snapshots=True)


def saved(view, path):
    view.save(path)
    return path.read_bytes().decode(errors="replace")


def test_everything_displays_itself_with_names_as_text(model):
    pages = [views.rewrites(model), views.kernel(model, NAME)]
    for subject in (model.network, model.optimized, model, model.profile(INPUTS, 1), *pages):
        page = subject._repr_html_()
        assert NAME in html.unescape(page)
        assert "{<b>}" not in page
    assert all(NAME in repr(page) for page in pages)


@needs_dot
@pytest.mark.parametrize("name", [NAME, r"\N \\ &amp; ] $x^$ é"])
def test_a_name_is_drawn_as_it_is(name, tmp_path):
    svg = saved(views.graph(armjit.optimize(build(name))), tmp_path / "g.svg")
    assert name in map(html.unescape, re.findall("<text[^>]*>([^<]*)</text>", svg))


@pytest.mark.parametrize("name", [NAME, "$x^$"])
def test_a_name_is_plotted_as_it_is(name, tmp_path):
    network = build()
    for layer in network.layers[1:-1]:
        layer.outputs[0].name = name
    assert name in html.unescape(saved(views.arena(armjit.compile(network)), tmp_path / "a.svg"))


def test_the_graph_marks_backends_fused_groups_and_edges(model, tmp_path):
    lines = saved(views.graph(model), tmp_path / "g.dot").splitlines()
    fused, fallen = (
        next(line for line in lines if word in line) for word in ("Convolution2d", "Normalization")
    )
    assert "ReLu" in fused
    assert "Addition" in fused
    assert "must be odd" in fallen
    assert len({re.search('fillcolor="(.*?)"', line)[1] for line in (fused, fallen)}) == 2
    assert any("import: Float32" in line for line in lines)
    assert "copy: Float32" in saved(
        views.graph(armjit.optimize(build(), import_memory=False)), tmp_path / "g.dot"
    )


def test_the_layers_of_one_kernel_share_a_box(tmp_path):
    network = armjit.Network()
    x = network.convolution2d(
        network.input("x", (1, 56, 56, 16)), np.ones((96, 1, 1, 16), "f"), name="expand"
    )
    x = network.depthwise_convolution2d(x, np.ones((1, 3, 3, 96), "f"), name="filter")
    network.output(network.softmax(x, name="apart"), "y")
    model = armjit.compile(network)
    number = next(i for i, k in enumerate(model.workloads[0].kernels) if {"expand", "filter"} <= {*k.layers})
    lines = saved(views.graph(model), tmp_path / "g.dot").splitlines()
    (box,) = [line for line in lines if f"kernel {number}<" in line]
    assert "<b>Convolution2d" in box and "<b>DepthwiseConvolution2d" in box and "Softmax" not in box


def test_a_step_shows_only_what_it_changed(model, tmp_path):
    step = next(i for i, step in enumerate(model.optimized.trace.fired) if step.rewrite == "NodeFusion")
    before, after = saved(views.rewrite(model, step), tmp_path / "r.dot").split("cluster_after")
    assert "<b>ReLu</b>" in before
    assert "+ ReLu" in after
    assert "Normalization" not in before + after


def test_without_graphviz_the_table_stands_in(model, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert re.search("install graphviz.*<details open>.*must be odd", model._repr_html_(), re.DOTALL)
    with pytest.raises(armjit.ArmjitError, match="install graphviz"):
        views.save(model, tmp_path / "g.png")


def test_without_matplotlib_the_table_stands_in(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert re.search(r"\.\[plots\].*<details open>", views.arena(model)._repr_html_(), re.DOTALL)


def test_a_profile_saves_in_the_form_of_the_suffix(model, tmp_path):
    profile = model.profile(INPUTS, 1)
    for name, mark in {"p.PNG": b"PNG", "p.pdf": b"%PDF", "p.html": b"<table", "p.txt": b"GMAC/s"}.items():
        views.save(profile, tmp_path / name)
        assert mark in (tmp_path / name).read_bytes()
    views.save(profile, tmp_path / "p.json")
    assert json.loads((tmp_path / "p.json").read_text()) == profile.chrome_trace()


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        (lambda model: views.graph("net.tflite"), "not str"),
        (lambda model: views.roofline(model), "Profile"),
        (lambda model: views.kernel(model, "none"), "no kernel has"),
        (lambda model: views.rewrite(model, 99), "no step 99"),
        (lambda model: views.rewrite(armjit.optimize(build()), 0), "snapshots=True"),
        (lambda model: views.arena(armjit.compile(build(), ["CpuRef"])), "no kernels"),
        (lambda model: views.save(model, "graph.doc"), ".svg"),
    ],
)
def test_a_mistake_gets_a_message(model, mistake, said):
    with pytest.raises(armjit.ArmjitError, match=said):
        mistake(model)


def test_rewrites_are_counted_by_pass():
    network = armjit.Network()
    x = network.input("x", (4,))
    network.output(network.concat([network.activation(x, "TanH") for _ in range(30)], 0), "y")
    lines = [line for line in repr(views.rewrites(armjit.optimize(network))).splitlines() if "Common" in line]
    assert len(lines) == 1 and " 29 " in lines[0]


def test_the_graph_tells_of_time_that_it_cannot_place():
    network = armjit.Network()
    network.output(network.softmax(network.input("x", (1, 4, 4, 8))), "y")
    model = armjit.compile(network)
    assert "100% of that is not shown" in repr(views.graph(model, model.profile(INPUTS, 1)))


def test_the_roofline_names_its_slowest_kernels(model, tmp_path):
    assert NAME in html.unescape(saved(views.roofline(model.profile(INPUTS, 1)), tmp_path / "r.svg"))


def test_a_profile_colours_the_graph_by_time(model, tmp_path):
    profile = model.profile(INPUTS, 1)
    boxes = re.findall(
        r'fillcolor="#(\w+)".*, ([\d.]+)%', saved(views.graph(model, profile), tmp_path / "g.dot")
    )
    blues = [colour[4:] for colour, _ in sorted(boxes, key=lambda box: float(box[1]))]
    assert blues[0] > blues[-1]
    assert sum(float(share) for _, share in boxes) == pytest.approx(100, abs=1)
