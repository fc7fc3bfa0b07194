"""A page of text, tables and pictures, in each of the forms that it can take."""

import html
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from armjit.display.text import Table, printable
from armjit.errors import DataTypeError, InvalidArgumentError, LimitError, MissingDependencyError
from armjit.system.files import replacing

_SCROLLING = '<div style="max-height:42em;overflow:auto;margin:0.5em 0">{}</div>'
_PAGE = """<!doctype html>
<meta charset="utf-8">
<title>{title}</title>
<style>
body {{ font-family: sans-serif; margin: 1em 2em; --graph-height: 88vh }}
div {{ max-height: none !important }}
table {{ border-collapse: collapse }}
th, td {{ padding: 0.15em 0.7em; text-align: left }}
tbody tr:nth-child(odd) {{ background: #f3f3f3 }}
summary {{ cursor: pointer }}
</style>
{body}
"""


class Picture:
    """It is drawn only when it is shown or saved."""

    formats: tuple[str, ...] = ("svg", "png", "pdf")

    def render(self, form: str) -> bytes:
        raise NotImplementedError

    def as_html(self) -> str:
        raise NotImplementedError


class Code(NamedTuple):
    text: str

    def __str__(self) -> str:
        return self.text


class Folded(NamedTuple):
    """A part that opens on a click, or by itself if a picture beside it cannot be drawn."""

    summary: str
    part: "Part | list[Part]"
    """A list is detail that the text form leaves out."""

    def __str__(self) -> str:
        if isinstance(self.part, list):
            return ""
        return printable(self.summary) + ("" if isinstance(self.part, Picture) else f"\n{self.part}")


Part: TypeAlias = str | Table | Code | Folded | Picture


class View:
    """Displays itself in Jupyter, prints as text without its pictures, and saves as a file."""

    def __init__(self, title: str, parts: Sequence[Part]) -> None:
        self._title, self._parts = title, parts

    def __repr__(self) -> str:
        texts = (str(part) for part in self._parts if not isinstance(part, Picture))
        return "\n\n".join([printable(self._title), *filter(None, texts)])

    def _repr_html_(self) -> str:
        problems: list[str] = []
        body = "\n".join(_as_html(part, problems) for part in self._parts)
        # The classes keep a notebook from setting what stands between two dollar signs as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore"><b>{_escaped(self._title)}</b>\n{body}</div>'

    def save(self, path: str | os.PathLike[str]) -> None:
        """By the suffix: all of it as .html or .txt, or its picture as .svg, .png, .pdf or .dot."""
        form = suffix_of(path)
        picture = next((part for part in self._parts if isinstance(part, Picture)), None)
        if form == "html":
            data = _PAGE.format(title=_escaped(self._title), body=self._repr_html_()).encode()
        elif form == "txt":
            data = f"{self}\n".encode()
        elif picture and form in picture.formats:
            data = picture.render(form)
        else:
            known = ", ".join(f".{name}" for name in ("html", "txt", *(picture.formats if picture else ())))
            raise InvalidArgumentError(
                f"cannot tell how to write {path}; its name should end in one of {known}"
            )
        with replacing(path) as file:
            file.write(data)


def suffix_of(path: str | os.PathLike[str]) -> str:
    if not isinstance(path, str | os.PathLike):
        raise DataTypeError(f"a view is saved to a path, not to {type(path).__name__}")
    return Path(path).suffix.lower().removeprefix(".")


def require(subject: object, *kinds: type) -> None:
    if not isinstance(subject, kinds):
        expected = " or ".join(kind.__name__ for kind in kinds)
        raise DataTypeError(f"this view takes an armjit {expected}, not {type(subject).__name__}")


def _escaped(text: str) -> str:
    return html.escape(printable(text))


def _as_html(part: Part, problems: list[str]) -> str:
    """`problems` collects why pictures are missing."""
    if isinstance(part, Picture):
        try:
            return _SCROLLING.format(part.as_html())
        except (MissingDependencyError, LimitError) as error:
            problems.append(str(error))
            return f"<p><i>{_escaped(str(error))}</i></p>"
    if isinstance(part, Folded):
        state = " open" if problems and isinstance(part.part, Table) else ""
        content = "".join(
            _as_html(x, problems) for x in (part.part if isinstance(part.part, list) else [part.part])
        )
        return f"<details{state}><summary>{_escaped(part.summary)}</summary>{content}</details>"
    if isinstance(part, Table):
        return _SCROLLING.format(part.formatted("html"))
    if isinstance(part, Code):
        return _SCROLLING.format(f"<pre>{html.escape(part.text)}</pre>")
    return f"<p>{_escaped(part)}</p>"
