import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest

from armjit.graph import Network
from armjit.graph.dot import to_dot
from tests.graph.saved_example import example

ARM_NN = r"""digraph Optimized {
    node [shape="record"];
    edge [fontsize=8 fontcolor="blue" fontname="arial-bold"];
    0 [label="{Input|Guid : 0\lLayerType : Input\lBackendID : CpuRef\l}"];
    1 [label="{Addition|Guid : 1\lLayerType : Addition\lBackendID : CpuRef\l}"];
    2 [label="{Output|Guid : 2\lLayerType : Output\lBackendID : CpuRef\l}"];
    0 -> 1 [label=< [4] >];
    0 -> 1 [label=< [4] >];
    1 -> 2 [label=< [4] >];
}
"""


def drawn_texts(network):
    if not shutil.which("dot"):
        pytest.skip("Graphviz is not installed")
    done = subprocess.run(["dot", "-Tsvg"], input=to_dot(network).encode(), capture_output=True, check=True)
    assert not done.stderr
    texts = ElementTree.fromstring(done.stdout).iter("{http://www.w3.org/2000/svg}text")
    return [text.text.replace("\xa0", " ") for text in texts]


def test_arm_nn_s_example():
    network = Network()
    x = network.input("", (4,))
    network.output(network.addition(x, x), "")
    for layer in network.layers:
        layer.backend = "CpuRef"
    assert to_dot(network) == ARM_NN


def test_parameters_have_arm_nn_s_names():
    network = Network()
    x = network.input("x", (1, 9, 9, 2))
    network.convolution2d(x, np.ones((4, 3, 2, 2), "f"), stride=(2, 1), padding="Same")
    network.softmax(network.concat(network.splitter(x, 2, -1), 0), beta=2)
    text = to_dot(network)
    assert r"OutputChannels : 4\lFilterWidth : 2\lFilterHeight : 3\lPadding(T,L,B,R) : (1,0,1,1)\l" in text
    assert r"Stride(X,Y) : (1,2)\lDilation(X,Y) : (1,1)\lBiasEnabled : false\lDataLayout : NHWC\l" in text
    assert r"ViewSizes#1 : [1,9,9,1]\lConcatAxis : 3\lMergeTo#0 : [0,0,0,0]\lMergeTo#1 : [0,0,0,1]\l" in text
    assert r"Beta : 2.000000\l" in text


def test_names_show_as_their_text():
    names = ['a"|{<b>}', "back\\", r"\N\l\G\\", "&lt; & &#65;", "two  spaces", "é 名", '"]; 9 [label="']
    unprintable = {"a\nb\0": r"a\nb\x00", "\ud800": r"\ud800"}
    network = Network()
    for name in [*names, *unprintable]:
        network.input(name, ())
    shown = [text.removeprefix("LayerName : ") for text in drawn_texts(network) if "LayerName" in text]
    assert sorted(shown) == sorted([*names, *unprintable.values()])


def test_long_labels_unknown_shapes_and_nested_networks():
    network = example()
    network.splitter(network.input("wide", (600,)), 600)
    assert {"MergeTo#599 : [599]", "FusedActivation : BoundedReLu", "If"} <= set(drawn_texts(network))
