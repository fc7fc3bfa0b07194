"""Names and tables for people to read."""

from collections.abc import Sequence
from typing import NamedTuple

from armjit.system.locks import uninterrupted


def printable(text: object) -> str:
    """With control characters spelled out, so that a name in a model cannot steer a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def shortened(text: str, most: int) -> str:
    """Converters put what tells a name from its neighbours at its end."""
    return text if len(text) <= most else f"...{text[3 - most :]}"


def own_name(name: str) -> str:
    """TensorFlow's converter joins names with ";". Only the first is sure to be the layer's own."""
    return name.partition(";")[0] or name


def short_name(name: str, most: int) -> str:
    """The name of a layer or a tensor, in at most so many characters."""
    return name if len(name) <= most else shortened(own_name(name), most)


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.4g} {unit}"


class Table(NamedTuple):
    """A header that starts with ">" marks a column of figures, which is aligned to the right."""

    headers: Sequence[str]
    rows: Sequence[Sequence[object]]

    def __str__(self) -> str:
        return self.formatted("simple")

    def formatted(self, style: str) -> str:
        with uninterrupted():
            from tabulate import tabulate

        cells = [[printable(cell) for cell in row] for row in self.rows]
        sides = ["right" if header.startswith(">") else "left" for header in self.headers]
        headers = [header.removeprefix(">") for header in self.headers]
        return tabulate(cells, headers, style, disable_numparse=True, colalign=sides if cells else None)
