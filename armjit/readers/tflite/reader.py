"""From a .tflite file to a Network."""

from armjit.errors import UnknownNameError
from armjit.graph import Network
from armjit.operators import Operators
from armjit.readers.tflite.entry import end_names, explained, walk
from armjit.readers.tflite.file import decode
from armjit.readers.tflite.node import require
from armjit.readers.tflite.scope import Reading, Scope
from armjit.readers.tflite.state import State


def read_tflite(
    data: bytes | memoryview, name: str, signature: str | None = None, operators: Operators | None = None
) -> Network:
    """The model's first subgraph, or that of the named signature. Its weights are views of `data`."""
    file, network = decode(data, name), Network()
    if signature is not None and signature not in file.signatures:
        raise UnknownNameError(f"{name} has no signature {signature!r}, only {list(file.signatures)}")
    index = 0 if signature is None else file.signatures[signature].subgraph
    scope = Scope(Reading(file, operators or {}), index, network, State(network))
    with explained(scope.reading):
        require(scope.subgraph.outputs, "it has no outputs")
        walk(scope, {})
        scope.state.keep()
    network.prune()
    _add_aliases(scope, signature)
    return network


def _add_aliases(scope: Scope, key: str | None) -> None:
    """A name that an input has already, such as a cache's, is listed for the output as "output:name"."""
    subgraph, aliases = scope.subgraph, scope.network.aliases
    signatures = [
        signature
        for name, signature in scope.reading.file.signatures.items()
        if signature.subgraph == scope.index and key in (None, name)
    ]
    for role, indices in (("input", subgraph.inputs), ("output", subgraph.outputs)):
        ends = end_names(subgraph, indices, role)
        names, taken = dict(zip(indices, ends, strict=True)), set(aliases)
        for signature in signatures:
            for alias, index in (signature.inputs if role == "input" else signature.outputs).items():
                if index in names and alias not in ends:
                    aliases.setdefault(f"{role}:{alias}" if alias in taken else alias, names[index])
