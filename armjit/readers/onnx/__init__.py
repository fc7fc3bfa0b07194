"""The ONNX reader. `scope` walks the graphs, and the functions in `operators` turn nodes into layers."""

from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import ModelProto, ValueInfoProto

from armjit._source import Source
from armjit.errors import ArmjitError, ModelFormatError, UnsupportedError
from armjit.graph import Network
from armjit.readers.onnx.constants import Constants, data_type_of
from armjit.readers.onnx.functions import Functions, opsets_of
from armjit.readers.onnx.scope import MALFORMED, Reading, RefusalError, Scope, UndefinedError

__all__ = ["read_onnx"]


def read_onnx(data: bytes | memoryview, source: Source) -> Network:
    """The network in a serialized model. `source` has its name and its external data."""
    model, name = ModelProto(), source.name
    try:
        model.ParseFromString(data)
    except DecodeError:
        raise ModelFormatError(f"{name} is no ONNX model, or is damaged or cut short") from None
    try:
        return _read(model, source)
    except UndefinedError as error:
        raise ModelFormatError(
            f"{name}: nothing gives tensor {error.args[0]!r}, or it depends on itself"
        ) from None
    except ArmjitError as error:
        raise type(error)(f"{name}: {error}") from error
    except MALFORMED as error:
        raise ModelFormatError(f"{name} is damaged ({error})") from error


def _read(model: ModelProto, source: Source) -> Network:
    if not model.graph.output:
        raise ModelFormatError("it has no graph with outputs: it is no ONNX model, or is cut short")
    reading = Reading(Constants(source), Functions(model))
    reading.functions.check_expansion(model.graph.node)
    scope = Scope(reading, Network(), {})
    try:
        scope.opsets = opsets_of(model.opset_import)
        _read_graph(scope, model)
    except (RefusalError, UnsupportedError) as error:
        # One refusal ends the lowering, but the user should hear of all that stands in their way.
        others = reading.functions.refusals(model.graph.node, scope.opsets.get("", 0)) if scope.opsets else ()
        raise UnsupportedError(
            f"armjit does not implement {'; '.join(sorted({str(error), *others}))}"
        ) from None
    scope.network.prune()
    return scope.network


def _read_graph(scope: Scope, model: ModelProto) -> None:
    graph, network = model.graph, scope.network
    # Old files list their weights as inputs too.
    weights = {t.name for t in graph.initializer} | {t.values.name for t in graph.sparse_initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    for value in (*graph.output, *inputs):
        kind = value.type.WhichOneof("value")
        if kind not in ("tensor_type", None):
            raise UnsupportedError(f"a {kind.removesuffix('_type')} as input or output ({value.name!r})")
        if not value.name or not isinstance(value.name, str):
            raise ModelFormatError(f"{value.name!r} is no name for an input or an output")
        if (declared := _declared_shape(value)) is not None:
            network.declared_shapes[value.name] = declared
    for value in inputs:
        declared = _declared_shape(value)
        shape = None if declared is None else [n if isinstance(n, int) else None for n in declared]
        data_type = data_type_of(value.type.tensor_type.elem_type)
        scope.tensors[value.name] = network.input(value.name, shape, data_type)
    for value, tensor in zip(graph.output, scope.read(graph), strict=True):
        code = value.type.tensor_type.elem_type
        if code and data_type_of(code) is not tensor.info.data_type:
            raise ModelFormatError(
                f"output {value.name!r} is declared as {data_type_of(code)}, but is {tensor.info.data_type}"
            )
        network.output(tensor, value.name)


def _declared_shape(value: ValueInfoProto) -> tuple[int | str | None, ...] | None:
    """Some exporters write -1 for an extent that is not fixed."""
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else str(dim.dim_param) or None
        for dim in tensor.shape.dim
    )
