"""The subgraph that a caller enters, with its inputs and outputs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from armjit.errors import ArmjitError, LimitError, ModelFormatError, UnsupportedError
from armjit.graph import Tensor
from armjit.readers.tflite import operators  # noqa: F401 - it registers the converters
from armjit.readers.tflite.file import Subgraph
from armjit.readers.tflite.node import require
from armjit.readers.tflite.scope import Reading, Scope
from armjit.readers.tflite.state import unique_name
from armjit.readers.tflite.tensors import admitted_shape, tensor_info
from armjit.tensors import Dims, Shape


@contextmanager
def explained(reading: Reading) -> Iterator[None]:
    """Errors get the file's name, and all that is unsupported comes in one."""
    try:
        yield
    except UnsupportedError as error:
        reading.unsupported[str(error)] = None
    except ArmjitError as error:
        if not reading.unsupported:
            kind = LimitError if isinstance(error, LimitError) else ModelFormatError
            raise kind(f"{reading.file.name}: {error}") from error
    if reading.unsupported:
        raise UnsupportedError(
            f"{reading.file.name} uses what armjit does not implement: {'; '.join(reading.unsupported)}. "
            "Convert the model without these; the manual's page on TFLite lists what is read"
            + "".join(
                ". Or write it as an armjit.operator, and supply that as "
                f"operators={{{name.removeprefix('custom operator ')}: ...}}"
                for name in [
                    x
                    for x in reading.unsupported
                    if x.startswith("custom operator ") and x.endswith(("'", '"'))
                ][:1]
            )
        )


def end_names(subgraph: Subgraph, indices: Dims, role: str) -> list[str]:
    """What the network calls these inputs or outputs."""
    taken: set[str] = set()
    return [unique_name(subgraph.tensors[t].name or f"{role}{i}", taken) for i, t in enumerate(indices)]


def walk(scope: Scope, shapes: Mapping[int, Shape]) -> None:
    """Add the inputs, the layers and the outputs. `shapes` overrides those of inputs, by tensor index."""
    network, subgraph = scope.network, scope.subgraph
    require(len(set(subgraph.inputs)) == len(subgraph.inputs), "it lists one tensor as two inputs")
    inputs = dict(zip(end_names(subgraph, subgraph.inputs, "input"), subgraph.inputs, strict=True))
    outputs = dict(zip(end_names(subgraph, subgraph.outputs, "output"), subgraph.outputs, strict=True))
    scope.reading.names.update(inputs, outputs)
    scope.run([_input(scope, name, index, shapes.get(index)) for name, index in inputs.items()])
    for name, index in outputs.items():
        tensor, stored = scope.tensor(index), subgraph.tensors[index].shape
        network.output(tensor, name)
        if stored and min(stored) >= 0 and not tensor.info.is_static:
            network.declared_shapes.setdefault(name, stored)


def _input(scope: Scope, name: str, index: int, override: Shape) -> Tensor:
    record = scope.subgraph.tensors[index]
    try:
        info = tensor_info(record)
    except UnsupportedError as error:
        scope.reading.unsupported[str(error)] = None
        return scope.network.input(name, None)
    if override is not None:
        info = info.with_shape(override)
    elif (admitted := admitted_shape(record)) != info.shape:
        scope.network.declared_shapes[name] = info.dims
        info = info.with_shape(admitted)
    return scope.network.input(name, info)
