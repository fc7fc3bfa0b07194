"""The reader of .tflite models."""

from collections.abc import Mapping

from armjit.errors import ArmjitError, LimitError, ModelFormatError, UnknownNameError, UnsupportedError
from armjit.graph import Network, Tensor
from armjit.readers.tflite import operators  # noqa: F401 - it registers the converters
from armjit.readers.tflite.file import ModelFile, Subgraph, decode
from armjit.readers.tflite.node import require
from armjit.readers.tflite.scope import Reading, Scope
from armjit.readers.tflite.state import State, unique_name
from armjit.readers.tflite.tensors import tensor_info
from armjit.tensors import Dims, Shape


def read_tflite(data: bytes | memoryview, name: str, signature: str | None = None) -> Network:
    """The model's first subgraph, or that of the named signature. Its weights are views of `data`."""
    return to_network(decode(data, name), signature)


def to_network(
    file: ModelFile, signature: str | None = None, shapes: Mapping[int, Shape] | None = None
) -> Network:
    """`shapes` overrides the shapes of inputs, by tensor index."""
    if signature is not None and signature not in file.signatures:
        raise UnknownNameError(f"{file.name} has no signature {signature!r}, only {list(file.signatures)}")
    index = 0 if signature is None else file.signatures[signature].subgraph
    reading, network = Reading(file), Network()
    try:
        _build(Scope(reading, index, network, State(network)), signature, shapes or {})
    except UnsupportedError as error:
        reading.unsupported[str(error)] = None
    except ArmjitError as error:
        if not reading.unsupported:
            kind = LimitError if isinstance(error, LimitError) else ModelFormatError
            raise kind(f"{file.name}: {error}") from error
    if reading.unsupported:
        raise UnsupportedError(
            f"{file.name} uses what armjit does not implement: {'; '.join(reading.unsupported)}. "
            "Convert the model without these; the manual's page on TFLite lists what is read"
        )
    return network


def end_names(subgraph: Subgraph, indices: Dims, role: str) -> list[str]:
    """What the network calls these inputs or outputs."""
    taken: set[str] = set()
    return [unique_name(subgraph.tensors[t].name or f"{role}{i}", taken) for i, t in enumerate(indices)]


def _build(scope: Scope, signature: str | None, shapes: Mapping[int, Shape]) -> None:
    network, subgraph = scope.network, scope.subgraph
    require(subgraph.outputs, "it has no outputs")
    require(len(set(subgraph.inputs)) == len(subgraph.inputs), "it lists one tensor as two inputs")
    inputs = dict(zip(end_names(subgraph, subgraph.inputs, "input"), subgraph.inputs, strict=True))
    outputs = dict(zip(end_names(subgraph, subgraph.outputs, "output"), subgraph.outputs, strict=True))

    scope.run([_input(scope, name, index, shapes.get(index)) for name, index in inputs.items()])
    for name, index in outputs.items():
        tensor, stored = scope.tensor(index), subgraph.tensors[index].shape
        network.output(tensor, name)
        if stored and min(stored) >= 0 and not tensor.info.is_static:
            network.declared_shapes.setdefault(name, stored)
    scope.state.keep()
    network.prune()

    for key, candidate in scope.reading.file.signatures.items():
        if candidate.subgraph == scope.index and signature in (None, key):
            for aliases, ends in ((candidate.inputs, inputs), (candidate.outputs, outputs)):
                names = {index: name for name, index in ends.items()}
                for alias, index in aliases.items():
                    if index in names and alias not in ends:
                        network.aliases.setdefault(alias, names[index])


def _input(scope: Scope, name: str, index: int, override: Shape) -> Tensor:
    record = scope.subgraph.tensors[index]
    try:
        info = tensor_info(record)
    except UnsupportedError as error:
        scope.reading.unsupported[str(error)] = None
        return scope.network.input(name, None)
    if override is not None:
        info = info.with_shape(override)
    elif -1 in record.signature and len(record.signature) == len(info.dims):
        scope.network.declared_shapes[name] = info.dims
        info = info.with_shape(
            [None if s == -1 else n for s, n in zip(record.signature, info.dims, strict=True)]
        )
    return scope.network.input(name, info)
