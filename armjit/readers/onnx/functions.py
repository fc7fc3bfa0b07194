"""Operators that are defined by other operators: in the model, or in ONNX's own schemas."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto, OperatorSetIdProto, TypeProto, helper

from armjit.errors import LimitError, ModelFormatError, UnsupportedError
from armjit.operators import Operators
from armjit.readers.onnx.constants import code_of
from armjit.readers.onnx.lowering import lowerings
from armjit.system.limits import limits
from armjit.tensors import TensorInfo

OLDEST_OPSET = 7


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def label(node: NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if domain_of(node.domain) else f"{node.op_type}"


def check_nesting(depth: int) -> None:
    if depth > limits.nesting:
        raise LimitError(
            f"graphs and functions nest over {limits.nesting} deep, or a function calls itself; "
            "raise armjit.limits.nesting if that is meant"
        )


def check_node_count(count: int) -> None:
    if count > limits.layers:
        raise LimitError(f"it expands to over {limits.layers:,} nodes; raise armjit.limits.layers")


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    opsets = {domain_of(entry.domain): entry.version for entry in imports}
    newest = onnx.defs.onnx_opset_version()
    if not OLDEST_OPSET <= (version := opsets.get("", newest)) <= newest:
        advice = "convert it with onnx.version_converter" if version < newest else "upgrade onnx and armjit"
        raise UnsupportedError(f"opset {version} (armjit reads {OLDEST_OPSET} to {newest}: {advice})")
    return opsets


def _schema(node: NodeProto, opset: int) -> Any:
    """The operator's schema, if it has a function."""
    if domain_of(node.domain) or not isinstance(node.op_type, str) or not onnx.defs.has(node.op_type, opset):
        return None
    schema: Any = onnx.defs.get_schema(node.op_type, opset)
    return schema if schema.has_function or schema.has_context_dependent_function else None


def _best(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


class Functions:
    def __init__(self, model: ModelProto, operators: Operators) -> None:
        self.supplied = operators
        """By the user. They go before any other definition."""
        self._local = {(domain_of(f.domain), f.name, f.overload): f for f in model.functions}

    def local(self, node: NodeProto) -> FunctionProto | None:
        return self._local.get((domain_of(node.domain), node.op_type, node.overload)) if self._local else None

    def check_expansion(self, nodes: Iterable[NodeProto]) -> None:
        """Refuse, before any work is done, functions that call each other too deeply or too often."""
        sizes: dict[int, int] = {}

        def size(nodes: Iterable[NodeProto], depth: int) -> int:
            check_nesting(depth)
            total = 0
            for node in nodes:
                total += 1 + sum(size(a.g.node, depth + 1) for a in node.attribute if a.HasField("g"))
                if (function := self.local(node)) is not None:
                    if id(function) not in sizes:
                        sizes[id(function)] = size(function.node, depth + 1)
                    total += sizes[id(function)]
            return total

        if self._local:
            check_node_count(size(nodes, 0))

    def find(
        self,
        node: NodeProto,
        attributes: Sequence[AttributeProto],
        inputs: Sequence[TensorInfo | None],
        opset: int,
    ) -> tuple[FunctionProto, dict[str, AttributeProto]]:
        """The node's function, and the attributes to expand it with."""
        given = {attribute.name: attribute for attribute in attributes}
        if (function := self.local(node)) is not None:
            return function, {default.name: default for default in function.attribute_proto} | given
        if (schema := _schema(node, opset)) is None:
            raise UnsupportedError
        declared = schema.attributes
        for name in given.keys() - declared.keys():
            raise UnsupportedError(f"attribute {name}")
        defaults = {name: a.default_value for name, a in declared.items() if a.default_value.type}
        return _schema_body(schema, node, attributes, inputs, opset), defaults | given

    def refusals(self, nodes: Iterable[NodeProto], opset: int) -> Iterator[str]:
        """What the nodes, their graphs and their functions use that is not implemented."""
        stack, seen = list(nodes), set()
        while stack:
            node = stack.pop()
            for attribute in node.attribute:
                stack += attribute.g.node
            if label(node) in self.supplied:
                continue
            if (function := self.local(node)) is not None:
                if id(function) not in seen:
                    seen.add(id(function))
                    stack += function.node
            elif lowering := lowerings().get((domain_of(node.domain), node.op_type)):
                yield from (f"{label(node)} with {what}" for what in lowering.refusals(node.attribute))
            elif schema := _schema(node, opset):
                unknown = [a.name for a in node.attribute if a.name not in schema.attributes]
                yield from (f"{label(node)} with attribute {name}" for name in unknown)
            else:
                yield label(node)


def _schema_body(
    schema: Any,
    node: NodeProto,
    attributes: Sequence[AttributeProto],
    inputs: Sequence[TensorInfo | None],
    opset: int,
) -> FunctionProto:
    call = NodeProto(op_type=node.op_type, input=node.input, output=node.output, attribute=attributes)
    infos = [*inputs, *[None] * (len(node.input) - len(inputs))]
    types = [helper.make_tensor_type_proto(code_of(i.dtype), i.shape) if i else TypeProto() for i in infos]
    try:
        # The builders of bodies are C++ that counts on a valid node.
        context = onnx.checker.C.CheckerContext()
        context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset}
        onnx.checker.check_node(call, context)
        if schema.has_context_dependent_function:
            version = _best(schema.context_dependent_function_opset_versions, opset)
            body = schema.get_context_dependent_function_with_opset_version(
                version, call.SerializeToString(), [proto.SerializeToString() for proto in types]
            )
        else:
            body = schema.get_function_with_opset_version(_best(schema.function_opset_versions, opset))
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, RuntimeError) as error:
        raise ModelFormatError(str(error).partition("\n")[0]) from None
    function: FunctionProto = FunctionProto.FromString(body)
    if not function.node:
        raise UnsupportedError("these attributes and input types")
    return function
