"""The table of operators. A lowering's signature says which inputs and attributes it implements.

    @lowers("Squeeze", moves=True)
    def squeeze(node: Node, x: Tensor, axes: Tensor | None = None) -> Tensor: ...

Inputs are positional, and attributes go by name. An attribute that later opsets made an input (`axes`
here) arrives as a constant tensor. `Literal` lists the values that are implemented. Whatever the
signature lacks is refused.
"""

import importlib
import inspect
import pkgutil
import types
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Literal, TypeAlias, TypeVar, Union, get_args, get_origin

from onnx import AttributeProto, GraphProto, SparseTensorProto, TensorProto, helper

from armjit.errors import ModelFormatError
from armjit.graph import Tensor
from armjit.readers.onnx.values import Value
from armjit.system.locks import uninterrupted
from armjit.tensors import Dims

MICROSOFT = "com.microsoft"
Flag: TypeAlias = Literal[0, 1]
Floats: TypeAlias = tuple[float, ...]
Strings: TypeAlias = tuple[str, ...]
Function = TypeVar("Function", bound=Callable[..., Any])

_ATTRIBUTE_TYPES: dict[Any, tuple[int, ...]] = {
    int: (AttributeProto.INT,),
    float: (AttributeProto.FLOAT,),
    str: (AttributeProto.STRING,),
    Dims: (AttributeProto.INTS,),
    Floats: (AttributeProto.FLOATS,),
    Strings: (AttributeProto.STRINGS,),
    GraphProto: (AttributeProto.GRAPH,),
    TensorProto: (AttributeProto.TENSOR,),
    SparseTensorProto: (AttributeProto.SPARSE_TENSOR,),
    Tensor: (AttributeProto.INT, AttributeProto.INTS, AttributeProto.FLOAT, AttributeProto.FLOATS),
}


def value_of(attribute: AttributeProto) -> Any:
    """With text as str and lists as tuples."""
    value = helper.get_attribute_value(attribute)
    if isinstance(value, list):
        return tuple(x.decode(errors="replace") if isinstance(x, bytes) else x for x in value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _alternatives(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, types.UnionType) else (annotation,)


@dataclass
class Lowering:
    function: Callable[..., Any]
    moves: bool
    quantized: bool

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @cached_property
    def kinds(self) -> dict[str, Any]:
        """Each parameter's type, without its `| None`."""
        parameters = list(self.signature.parameters.values())[1:]
        return {parameter.name: _alternatives(parameter.annotation)[0] for parameter in parameters}

    @cached_property
    def inputs(self) -> list[inspect.Parameter]:
        return [p for p in list(self.signature.parameters.values())[1:] if p.kind < p.KEYWORD_ONLY]

    def takes_as_it_is(self, index: int, tensor: Tensor) -> bool:
        """If not, the input must lose its quantization, and be the plain integers that ONNX says it is."""
        quantization = tensor.info.quantization
        return not quantization or self.quantized or (self.moves and index == 0 and not quantization.per_axis)

    def refusals(self, attributes: Iterable[AttributeProto]) -> Iterator[str]:
        """The attributes, or their values, that are not implemented."""
        for attribute in attributes:
            kind = self.kinds.get(attribute.name)
            if kind is None:
                yield f"attribute {attribute.name}"
            elif attribute.ref_attr_name:
                continue
            elif get_origin(kind) is Literal:
                if (value := value_of(attribute)) not in get_args(kind):
                    yield f"{attribute.name}={value!r:.40}"
            elif attribute.type not in _ATTRIBUTE_TYPES.get(kind, ()):
                found = AttributeProto.AttributeType.Name(attribute.type)
                raise ModelFormatError(f"attribute {attribute.name} cannot be of type {found}")

    def check_inputs(self, inputs: list[Value | None], attributes: dict[str, Any]) -> None:
        """Refuse surplus inputs, missing ones, and a sequence or a tensor where the other belongs."""
        for i, tensor in enumerate(inputs):
            parameter = self.inputs[min(i, len(self.inputs) - 1)] if self.inputs else None
            if parameter is None or (i >= len(self.inputs) and parameter.kind != parameter.VAR_POSITIONAL):
                raise ModelFormatError(f"it has {len(inputs)} inputs, but takes {len(self.inputs)} at most")
            if tensor is None and type(None) not in _alternatives(parameter.annotation):
                raise ModelFormatError(f"its input {parameter.name} is missing")
            if not isinstance(tensor, _alternatives(parameter.annotation)):
                found = "a tensor" if isinstance(tensor, Tensor) else "a sequence"
                raise ModelFormatError(f"its input {parameter.name} cannot be {found}")
        try:
            self.signature.bind(None, *inputs, **attributes)
        except TypeError as error:
            raise ModelFormatError(f"its inputs and attributes do not fit: {error}") from None


_TABLE: dict[tuple[str, str], Lowering] = {}


def lowers(
    *operators: str, domains: Iterable[str] = ("",), moves: bool = False, quantized: bool = False
) -> Callable[[Function], Function]:
    """Enter a function in the table.

    The integers that QuantizeLinear gives carry their quantization along. An operator that only `moves`
    the elements of its first input keeps it, and a `quantized` one deals with it on every input.
    """

    def enter(function: Function) -> Function:
        lowering = Lowering(function, moves, quantized)
        _TABLE.update({(domain, operator): lowering for domain in domains for operator in operators})
        return function

    return enter


@cache
def lowerings() -> dict[tuple[str, str], Lowering]:
    """Every lowering by domain and operator. A function in any module of `operators` is found."""
    with uninterrupted():
        package = importlib.import_module("armjit.readers.onnx.operators")
        for module in pkgutil.iter_modules(package.__path__):
            importlib.import_module(f"{package.__name__}.{module.name}")
    return _TABLE
