"""Fetch tensors from inside a network, with a plan of their own."""

from collections import Counter
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from armjit.display.text import own_name
from armjit.errors import DataTypeError, UnknownNameError
from armjit.graph import Network, Tensor
from armjit.layers.boundary import Output
from armjit.runtime.compiler import Compiler
from armjit.runtime.planner import Planner
from armjit.tensors import Array


def find_tensors(network: Network, names: Iterable[str] | None) -> dict[str, Tensor]:
    # Where one operator has become several layers of one name, the last gives the file's tensor.
    known = {tensor.name: tensor for layer in network.layers for tensor in layer.outputs if tensor.name}
    known |= {layer.name: layer.inputs[0] for layer in network.output_layers}
    known |= {layer.name: layer.outputs[0] for layer in network.input_layers}
    if names is None:
        return {name: tensor for name, tensor in known.items() if tensor.producer.inputs}
    owners = Counter(map(own_name, known))
    known = {own_name(name): tensor for name, tensor in known.items() if owners[own_name(name)] == 1} | known
    found = {}
    for name in names if isinstance(names, Iterable) and not isinstance(names, str) else [names]:
        if not isinstance(name, str):
            raise DataTypeError(f"a tensor's name is a string, not {name!r}")
        if (tensor := known.get(name) or known.get(network.aliases.get(name, ""))) is None:
            nearest = get_close_matches(name, known, cutoff=0)
            raise UnknownNameError(f"the model has no tensor {name!r}; the nearest names are {nearest}")
        found[name] = tensor
    return found


class Probe:
    """The model's network with `tensors` as its first outputs."""

    def __init__(self, compiler: Compiler, tensors: Sequence[Tensor]) -> None:
        self.tensors = tensors
        original, network = compiler.network, compiler.network.copy()
        twins = dict(zip(original.layers, network.layers, strict=True))
        # The model's own outputs stay, so that the rewrites meet the same graph.
        own, network.output_layers = network.output_layers, []
        for tensor in tensors:
            twin = twins[tensor.producer].outputs[tensor.producer.outputs.index(tensor)]
            network.attach(Output(), [twin], ())
        network.output_layers += own
        with compiler.backends.lock:
            self._selector = Planner(network, compiler.options, compiler.backends).selector()

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return self._selector.run(inputs)[: len(self.tensors)]
