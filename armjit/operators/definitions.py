"""The two decorators, and what they give."""

import functools
import inspect
import pickle
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any, TypeAlias, overload

from armjit.errors import DataTypeError
from armjit.operators.dependencies import digest_of, python_function
from armjit.system.locks import uninterrupted
from armjit.tensors import TensorInfo

ShapeRule: TypeAlias = Callable[..., TensorInfo | Sequence[TensorInfo]]


class Operator:
    """A function that `network.call` and the option `operators` take. Calling it calls the function."""

    def __init__(self, function: Callable[..., Any], name: str | None) -> None:
        plain = python_function(function)
        if not isinstance(plain, FunctionType):
            raise DataTypeError(
                f"an operator is made of a Python function, which {function!r} is not; wrap it in one"
            )
        if not isinstance(name, str | None):
            raise DataTypeError(f"an operator's name is a string, not {name!r}")
        functools.update_wrapper(self, plain, updated=())
        self.function, self.name = plain, name or plain.__name__
        self.options = dict(getattr(function, "targetoptions", {}))
        """Those of `@njit`, if it had that."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)

    def __repr__(self) -> str:
        return f"<operator {self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """With its code, since pickle's own way finds neither a lambda nor a decorated function by name."""
        with uninterrupted():
            import cloudpickle

        return _unpickle, (type(self), cloudpickle.dumps(vars(self)))

    def digest(self) -> str:
        """Changes with the function, its callees and the values that they capture, as they are now."""
        return digest_of(
            [type(self).__name__, {key: x for key, x in vars(self).items() if not key.startswith("__")}]
        )

    def constants(self, leading: int, attributes: Mapping[str, Any]) -> tuple[Any, ...]:
        """The values of the parameters that follow so many tensors and indices, in their order."""
        signature = inspect.signature(self.function)
        try:
            bound = signature.bind(*[None] * leading, **attributes)
        except TypeError as error:
            raise DataTypeError(
                f"{self.name}{signature} cannot take {leading} argument(s) and the attributes "
                f"{list(attributes)}: {error}"
            ) from None
        bound.apply_defaults()
        return (*bound.args[leading:], *bound.kwargs.values())


def _unpickle(kind: type[Operator], data: bytes) -> Operator:
    made = object.__new__(kind)
    vars(made).update(pickle.loads(data))
    return made


class ScalarOperator(Operator):
    pass


class ArrayOperator(Operator):
    def __init__(
        self, function: Callable[..., Any], name: str | None, outputs: ShapeRule, split: int | None
    ) -> None:
        super().__init__(function, name)
        self.outputs, self.split = outputs, split


Operators: TypeAlias = Mapping[str, Operator]


@overload
def elementwise(function: Callable[..., Any], /, *, name: str | None = None) -> ScalarOperator: ...
@overload
def elementwise(*, name: str | None = None) -> Callable[[Callable[..., Any]], ScalarOperator]: ...
def elementwise(function: Callable[..., Any] | None = None, /, *, name: str | None = None) -> Any:
    """Makes an operator of a function from one number of each input to one number. The inputs broadcast.

    CpuAcc computes it in vector form, inside the kernel before it.
    """
    return (
        functools.partial(ScalarOperator, name=name) if function is None else ScalarOperator(function, name)
    )


def operator(
    outputs: ShapeRule, *, split: int | None = None, name: str | None = None
) -> Callable[[Callable[..., Any]], ArrayOperator]:
    """Makes an operator of a function that takes input arrays, output arrays to fill, and attributes.

    `outputs` gives the outputs' TensorInfos from those of the inputs and the attributes. With `split`,
    threads share that axis of the first output: the function also takes `start` and `stop`, after the arrays.
    """
    if not callable(outputs) or not isinstance(split, int | None):
        raise DataTypeError("use it as @armjit.operator(outputs=lambda x: x), where any `split` is an axis")
    return functools.partial(ArrayOperator, name=name, outputs=outputs, split=split)


def check_operators(operators: Any) -> dict[str, Operator]:
    if not isinstance(operators, Mapping) or not all(isinstance(key, str) for key in operators):
        raise DataTypeError(f"operators is like {{'com.example.Blur': blur}}, not {operators!r}")
    for key, given in operators.items():
        if not isinstance(given, Operator):
            raise DataTypeError(
                f"the operator {key!r} is {given!r}; decorate it with armjit.elementwise or armjit.operator"
            )
    return dict(operators)
