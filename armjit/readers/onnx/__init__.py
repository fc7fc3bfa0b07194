"""The ONNX reader. `scope` walks the graphs, and the functions in `operators` turn nodes into layers."""

from collections import Counter

import numpy as np
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import ModelProto, TypeProto, ValueInfoProto

from armjit.errors import ArmjitError, ModelFormatError, UnsupportedError
from armjit.graph import Network, Tensor
from armjit.operators import Operators
from armjit.readers.onnx.constants import Constants, data_type_of, declared_shape, known_extents
from armjit.readers.onnx.float16 import compute_in_float32
from armjit.readers.onnx.functions import Functions, opsets_of
from armjit.readers.onnx.operators.sequences import packed
from armjit.readers.onnx.scope import MALFORMED, Reading, RefusalError, Scope, UndefinedError
from armjit.readers.onnx.values import Packed, TensorSequence, Value
from armjit.sources import Source
from armjit.tensors import MAX_RANK

__all__ = ["read_onnx"]


def read_onnx(data: bytes | memoryview, source: Source, operators: Operators) -> Network:
    """The network in a serialized model. `source` has its name and its external data."""
    model, name = ModelProto(), source.name
    try:
        model.ParseFromString(data)
    except DecodeError:
        raise ModelFormatError(f"{name} is no ONNX model, or is damaged or cut short") from None
    try:
        return _read(model, source, operators)
    except UndefinedError as error:
        raise ModelFormatError(
            f"{name}: nothing gives tensor {error.args[0]!r}, or it depends on itself"
        ) from None
    except ArmjitError as error:
        raise type(error)(f"{name}: {error}") from error
    except MALFORMED as error:
        raise ModelFormatError(f"{name} is damaged ({error})") from error


def _read(model: ModelProto, source: Source, operators: Operators) -> Network:
    if not model.graph.output:
        raise ModelFormatError("it has no graph with outputs: it is no ONNX model, or is cut short")
    reading = Reading(Constants(source), Functions(model, operators))
    reading.functions.check_expansion(model.graph.node)
    scope = Scope(reading, Network(), {})
    try:
        scope.opsets = opsets_of(model.opset_import)
        _read_graph(scope, model)
    except (RefusalError, UnsupportedError) as error:
        # One refusal ends the lowering, but the user should hear of all that stands in their way.
        others = reading.functions.refusals(model.graph.node, scope.opsets.get("", 0)) if scope.opsets else ()
        lacking = sorted({str(error), *others})
        advice = (
            f". Write an operator as an armjit.operator, and supply it as operators={{{name!r}: ...}}"
            for name in lacking
            if " " not in name
        )
        raise UnsupportedError(f"armjit does not implement {'; '.join(lacking)}{next(advice, '')}") from None
    compute_in_float32(scope.network)
    return scope.network


def _read_graph(scope: Scope, model: ModelProto) -> None:
    graph, network = model.graph, scope.network
    # Old files list their weights as inputs too.
    weights = {t.name for t in graph.initializer} | {t.values.name for t in graph.sparse_initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    for value in (*graph.output, *inputs):
        if not value.name or not isinstance(value.name, str):
            raise ModelFormatError(f"{value.name!r} is no name for an input or an output")
        if (kind := _element_type(value).WhichOneof("value")) not in ("tensor_type", None):
            raise UnsupportedError(f"a {kind.removesuffix('_type')} as input or output ({value.name!r})")
        if (declared := declared_shape(value)) is not None:
            network.declared_shapes[value.name] = declared
    for value in inputs:
        scope.tensors[value.name] = _input(network, value)
    listings: Counter[str] = Counter()
    for value, result in zip(graph.output, scope.read(graph), strict=True):
        dtype = result.info.dtype if isinstance(result, Tensor) else result.dtype
        if (code := _element_type(value).tensor_type.elem_type) and data_type_of(code).dtype != dtype:
            raise ModelFormatError(
                f"output {value.name!r} is declared as {data_type_of(code)}, but is {dtype}"
            )
        # armjit.compat.onnxruntime knows an output by these names.
        listings[value.name] += 1
        name = value.name if listings[value.name] == 1 else f"{value.name} (listing {listings[value.name]})"
        if isinstance(result, Tensor):
            network.output(result, name)
        else:
            store = packed(scope, result, name)
            network.output(store.values, f"{name} (values)")
            network.output(store.shapes, f"{name} (shapes)")


def _element_type(value: ValueInfoProto) -> TypeProto:
    """A sequence's is that of its elements."""
    return value.type.sequence_type.elem_type if value.type.HasField("sequence_type") else value.type


def _input(network: Network, value: ValueInfoProto) -> Value:
    data_type = data_type_of(_element_type(value).tensor_type.elem_type)
    if not value.type.HasField("sequence_type"):
        return network.input(value.name, known_extents(value), data_type)
    values = network.input(f"{value.name} (values)", (None,), data_type)
    shapes = network.input(f"{value.name} (shapes)", (None, MAX_RANK), np.int64)
    return TensorSequence(data_type.dtype, (Packed(values, shapes),))
