"""Scripts catch the errors that the original engine raises, so armjit's are those too."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NoReturn

from armjit.errors import ArmjitError, UnsupportedError


def also(error: ArmjitError, *kinds: type[Exception]) -> Exception:
    """`error` as an instance of these types as well as of its own."""
    own, earlier = getattr(error, "_joined_from", (type(error), ()))
    return _joined_error(own, tuple(dict.fromkeys(earlier + kinds)), error.args, vars(error))


def _joined_error(
    own: type[Exception], kinds: tuple[type[Exception], ...], args: tuple[Any, ...], state: dict[str, Any]
) -> Exception:
    error = _joined_type(own, kinds)(*args)  # type: ignore[arg-type]  # classes are hashable
    vars(error).update(state)
    return error


@cache
def _joined_type(own: type[Exception], kinds: tuple[type[Exception], ...]) -> type[Exception]:
    # Pickle cannot find the new class by name, so it is told how to make it.
    members = {
        "__module__": own.__module__,
        "_joined_from": (own, kinds),
        "__reduce__": lambda error: (_joined_error, (own, kinds, error.args, vars(error))),
    }
    return type(own.__name__, (own, *(kind for kind in kinds if not issubclass(own, kind))), members)


@contextmanager
def raising(built_in: type[Exception]) -> Iterator[None]:
    try:
        yield
    except ArmjitError as error:
        if isinstance(error, built_in):
            raise
        raise also(error, built_in) from error


def lacking(name: str, reason: str) -> UnsupportedError:
    return UnsupportedError(f"armjit has no {name}: {reason}")


def refused_function(name: str, reason: str) -> Callable[..., NoReturn]:
    """A function or a method that exists, and tells why it does not work when it is called."""

    def refuse(*arguments: Any, **keywords: Any) -> NoReturn:
        raise lacking(name, reason)

    refuse.__name__ = refuse.__qualname__ = name
    refuse.__doc__ = f"Not in armjit: {reason}."
    return refuse


class RefusedClass(type):
    """The type of a class that cannot be instantiated, and tells why.

    A library may import it, derive from it, test for it and name its members as defaults, all of which
    happen when that library is imported, and still work for as long as it makes no use of it.
    """

    _reason: str

    def __call__(cls, *arguments: Any, **keywords: Any) -> NoReturn:
        raise lacking(cls.__name__, cls._reason)

    def __getattr__(cls, name: str) -> "RefusedClass":
        if name.startswith("_"):
            raise AttributeError(name)
        setattr(cls, name, member := refused_class(f"{cls.__name__}.{name}", cls._reason))
        return member

    def __iter__(cls) -> NoReturn:
        raise lacking(cls.__name__, cls._reason)


def refused_class(name: str, reason: str) -> RefusedClass:
    return RefusedClass(name, (), {"_reason": reason, "__doc__": f"Not in armjit: {reason}."})


def refused_names(reasons: dict[str, str]) -> dict[str, RefusedClass]:
    """From each reason, and the names that it holds for with spaces between them."""
    return {name: refused_class(name, reason) for reason, names in reasons.items() for name in names.split()}
