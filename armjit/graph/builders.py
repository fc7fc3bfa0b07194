"""A network's method for each layer type. The methods are made from the types' classes."""

import inspect
import keyword
import re
from collections.abc import Callable
from functools import cached_property
from inspect import Parameter
from typing import TYPE_CHECKING, Any

import numpy as np

from armjit.errors import ArmjitError, DataTypeError, LayerValidationError
from armjit.graph.layer import Tensor
from armjit.layers import layer_types
from armjit.layers.calls import Call
from armjit.layers.operation import Operation
from armjit.layers.parameters import field_types
from armjit.layers.runtime_parameters import RuntimeParameters
from armjit.tensors import DataType, Quantization

if TYPE_CHECKING:
    from armjit.graph.builder_types import TypedMethods
    from armjit.graph.network import Network
else:
    TypedMethods = object


class BuilderMethods(TypedMethods):
    """`install_methods` gives it armjit's own types. Editors read those from builder_types.pyi."""

    def __getattr__(self, method: str) -> Any:
        """A type that a user has defined."""
        kind = None if method.startswith("_") else builder_methods().get(method)
        if kind is None:
            raise AttributeError(f"a Network has no method or layer type {method!r}", name=method, obj=self)
        return _Method(method, kind).__get__(self)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *builder_methods()})


def builder_methods() -> dict[str, type[Operation]]:
    """Each layer type by the name of its method."""
    methods = {}
    for name, kind in layer_types().items():
        method = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()
        if not issubclass(kind, RuntimeParameters | Call) and method.isidentifier():
            methods[f"{method}_" if keyword.iskeyword(method) else method] = kind
    return methods


def install_methods(network: type["Network"]) -> None:
    for method, kind in builder_methods().items():
        if kind.built_in and not hasattr(network, method):
            setattr(network, method, _Method(method, kind))


class _Method:
    """Becomes a function when it is first used: the signatures of all would slow the import down."""

    def __init__(self, name: str, kind: type[Operation]) -> None:
        self._name, self._kind = name, kind

    @cached_property
    def _function(self) -> Any:
        def method(network: "Network", /, *arguments: Any, **parameters: Any) -> Tensor | list[Tensor]:
            return build(network, self._kind, *arguments, **parameters)

        method.__name__, method.__qualname__ = self._name, f"Network.{self._name}"
        method.__doc__ = self._kind.__doc__
        method.__dict__["__signature__"] = _signature(self._kind)
        return method

    def __get__(self, network: object, owner: type | None = None) -> Any:
        return self._function.__get__(network, owner)


def _signature(kind: type[Operation]) -> inspect.Signature:
    """The inputs, the type's parameters, and the keywords that all methods have."""
    least, most = kind.arity
    inputs = [Parameter("inputs", Parameter.VAR_POSITIONAL)]
    is_named = len(names := kind.input_names.split()[:most]) == most
    if is_named:
        defaults = [Parameter.empty] * least + [None] * (most - least)
        inputs = [
            Parameter(name, Parameter.POSITIONAL_ONLY, default=default)
            for name, default in zip(names, defaults, strict=True)
        ]
    style = Parameter.POSITIONAL_OR_KEYWORD if is_named else Parameter.KEYWORD_ONLY
    own = [each.replace(kind=style, annotation=each.empty) for each in _parameters(kind)]
    shared = [
        each.replace(annotation=each.empty)
        for each in _parameters(build)
        if each.kind is Parameter.KEYWORD_ONLY
    ]
    return inspect.Signature([Parameter("self", Parameter.POSITIONAL_ONLY), *inputs, *own, *shared])


def _parameters(function: Callable[..., Any]) -> list[Parameter]:
    return list(inspect.signature(function).parameters.values())


def build(
    network: "Network",
    kind: type[Operation],
    /,
    *arguments: Any,
    name: str = "",
    backend: str | None = None,
    data_type: Any = None,
    quantization: Quantization | None = None,
    **parameters: Any,
) -> Tensor | list[Tensor]:
    if arguments and kind.arity[1] > 99 and isinstance(arguments[0], list | tuple):
        operands, rest = list(arguments[0]), arguments[1:]
    else:
        operands, rest = list(arguments[: kind.arity[1]]), arguments[kind.arity[1] :]
    while operands and operands[-1] is None:
        operands.pop()
    label, fields = f"{kind.type} layer {name!r}" if name else kind.type, list(field_types(kind))
    usage = f"{label} takes its inputs, then: {', '.join(fields) or 'nothing'}"
    if len(rest) > len(fields) or set(parameters) - set(fields[len(rest) :]):
        raise DataTypeError(usage)
    parameters |= dict(zip(fields, rest, strict=False))
    late = {field: value for field, value in parameters.items() if isinstance(value, Tensor)}
    try:
        operation = kind(**{key: value for key, value in parameters.items() if key not in late})
    except TypeError:
        raise DataTypeError(usage) from None
    elements = []
    try:
        if any(x is None for x in operands):
            raise LayerValidationError("an input is unconnected; only the last ones may be None")
        if not isinstance(backend, str | None):
            raise DataTypeError(f"a backend is named by a string, not {backend!r}")
        inputs = network._tensors(kind, operands)
        if data_type is None and quantization is not None:
            data_type = inputs[0].info.data_type if inputs and inputs[0].info.quantization else np.int8
        if data_type is not None:
            elements = [(DataType.of(data_type, quantization is not None), quantization)]
    except ArmjitError as error:
        raise type(error)(f"{label}: {error}") from None
    layer = network.add_layer(operation, inputs, elements, name, late)
    layer.hint = backend
    return layer.outputs[0] if len(layer.outputs) == 1 else list(layer.outputs)
