"""A progress bar for work that may take over a second. It leaves nothing behind."""

import sys
from collections.abc import Collection, Iterable, Iterator
from typing import Any, TypeVar

from tqdm import tqdm

T = TypeVar("T")


def progress(items: Collection[T], title: str, unit: str) -> Iterable[T]:
    shell = sys.modules["IPython"].get_ipython() if "ipykernel" in sys.modules else None
    if hasattr(shell, "kernel"):
        return _in_notebook(items, title, unit)
    return tqdm(items, title, unit=unit, delay=1, leave=False, disable=None)  # only on a terminal


def _in_notebook(items: Collection[T], title: str, unit: str) -> Iterator[T]:
    """Jupyter paints standard error red and keeps it, so the bar goes into a display that is emptied."""
    output: Any = _CellOutput()
    try:
        yield from tqdm(items, title, unit=unit, delay=1, file=output, leave=False, ncols=80, ascii=False)
    finally:
        output.close()


class _CellOutput:
    """A file that shows only its last line."""

    def __init__(self) -> None:
        self._handle: Any = None

    def write(self, text: str) -> None:
        if line := text.strip():
            if self._handle is None:
                self._handle = sys.modules["IPython.display"].display(
                    {"text/plain": line}, raw=True, display_id=True
                )
            else:
                self._handle.update({"text/plain": line}, raw=True)

    def close(self) -> None:
        if self._handle is not None:
            self._handle.update({}, raw=True)
