"""How objects show themselves, without knowing the views that draw them."""

from collections.abc import Callable
from typing import Any, ClassVar


class Displayed:
    """Jupyter shows an instance as `armjit.views.show` does."""

    _view: ClassVar[Callable[[Any], Any]]

    def _repr_html_(self) -> str:
        return str(Displayed._view(self)._repr_html_())


def register(view: Callable[[Any], Any]) -> None:
    """The top of the package calls this, since the views need everything below them."""
    Displayed._view = view
