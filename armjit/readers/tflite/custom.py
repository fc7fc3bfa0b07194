"""Custom operators: their options, and those that the user supplies."""

import inspect
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from flatbuffers import flexbuffers

from armjit.errors import ModelFormatError
from armjit.layers.calls import Call
from armjit.operators import Operator, ScalarOperator
from armjit.readers.tflite.file import DECODING_ERRORS
from armjit.readers.tflite.node import Node

if TYPE_CHECKING:
    from armjit.readers.tflite.scope import Value

RAW_OPTIONS = "custom_options"
"""A function with a parameter of this name gets the bytes as they are, as for options that are a C struct."""


def call_operator(node: Node, operator: Operator) -> "Value | Sequence[Value]":
    data, attributes = node.record.custom_options, dict[str, Any]()
    if RAW_OPTIONS in inspect.signature(operator.function).parameters:
        attributes[RAW_OPTIONS] = data
    elif data:
        try:
            attributes = flexbuffers.GetRoot(data).AsMap.Value
        except (*DECODING_ERRORS, AssertionError, RecursionError):
            raise ModelFormatError(
                f"its options are no FlexBuffers map; to get their bytes, give {operator.name} a "
                f"parameter {RAW_OPTIONS}"
            ) from None
    like = [node.result()] if isinstance(operator, ScalarOperator) else []
    return node.add_layer(Call.of(operator, attributes), node.inputs(), like)
