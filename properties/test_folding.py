"""However a graph is folded, each layer is shown once, and no page has a cycle or too many boxes."""

from graphlib import TopologicalSorter

from hypothesis import given
from hypothesis import strategies as st

import armjit
from armjit.views.folding import Folding


@st.composite
def repetitive_networks(draw):
    """Stretches of a repeated block, in which a layer may also read one some way back."""
    network = armjit.Network()
    tensors = [network.input("x", (4,))]
    layers = st.tuples(st.sampled_from(["ReLu", "TanH", "Abs", "Sigmoid"]), st.integers(0, 12))
    for block, count in draw(
        st.lists(st.tuples(st.lists(layers, min_size=1), st.integers(1, 9)), min_size=1)
    ):
        for function, distance in block * count:
            x = (
                network.addition(tensors[-1], tensors[-min(distance, len(tensors))])
                if distance
                else tensors[-1]
            )
            tensors.append(network.activation(x, function))
    for number, tensor in enumerate({tensors[-1], *draw(st.lists(st.sampled_from(tensors), max_size=6))}):
        network.output(tensor, f"y{number}")
    return network


def layers_on(page):
    owners = {layer: box for box in page for layer in box.layers}
    sources = {
        box: {owners.get(t.producer, box) for layer in box.layers for t in layer.inputs} - {box}
        for box in page
    }
    TopologicalSorter(sources).prepare()
    assert len(page) <= 30
    for box in page:
        yield from (layer for inner in box.pages for layer in layers_on(inner)) if box.pages else box.layers


@given(repetitive_networks())
def test_each_layer_is_on_one_small_page(network):
    shown = layers_on(Folding(network, {}, (), {}).page)
    assert sorted(layer.guid for layer in shown) == sorted(layer.guid for layer in network.layers)
