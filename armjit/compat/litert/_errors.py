"""Scripts catch the built-in errors that LiteRT raises, so armjit's are those too."""

from collections.abc import Iterator
from contextlib import contextmanager

from armjit.errors import ArmjitError


def also(error: ArmjitError, *built_ins: type[Exception]) -> Exception:
    """`error` as an instance of these types as well as of its own. It is pickled as its own alone."""
    own = type(error)
    bases = own, *(kind for kind in built_ins if not issubclass(own, kind))
    joined: type[Exception] = type(own.__name__, bases, {"__reduce__": lambda self: (own, self.args)})
    return joined(*error.args)


@contextmanager
def raising(built_in: type[Exception]) -> Iterator[None]:
    try:
        yield
    except ArmjitError as error:
        if isinstance(error, built_in):
            raise
        raise also(error, built_in) from error
