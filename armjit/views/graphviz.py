"""Pictures that Graphviz lays out."""

import html
import re
import subprocess
from collections.abc import Sequence

from armjit.display.text import printable
from armjit.errors import LimitError, MissingDependencyError
from armjit.views.view import Picture

FAINT = "#444444"
# Graphviz measures text in whole pixels. These sizes are whole ones, so a browser's text fits the boxes.
_PREAMBLE = (
    'graph [fontname="Arial" fontsize=12 ranksep=0.12 nodesep=0.25 labelloc=t nslimit=20]',
    'node [fontname="Arial" fontsize=12 shape=box style="rounded,filled" color="#888888"]',
    'node [margin="0.1,0.04" height=0.25]',
    'edge [fontname="Arial" fontsize=9 color="#666666" fontcolor="#555555" arrowsize=0.6]',
)
_NEEDLESS = re.compile(
    r'<!--.*?-->\n|<title>.*?</title>\n| font-family="[^"]*"'
    r'| id="(?:page[0-9,]+_)?(?:edge|graph|node|clust)[0-9]+"'
)
_LAYOUT_SECONDS = 60


class Drawing(Picture):
    formats = (*Picture.formats, "dot")

    def __init__(self, statements: Sequence[str]) -> None:
        self.source = "\n".join(["digraph armjit {", *_PREAMBLE, *statements, "}\n"])

    def render(self, form: str) -> bytes:
        return self.source.encode() if form == "dot" else _run_dot(self.source, form)

    def as_html(self) -> str:
        return as_svgs([self])[0]


def as_svgs(drawings: Sequence[Drawing]) -> list[str]:
    """In one run of the program, and without what only repeats its names for the nodes."""
    text = _run_dot("".join(drawing.source for drawing in drawings), "svg").decode()
    text = _NEEDLESS.sub("", text)
    return [
        svg.replace("<svg ", '<svg font-family="Arial,Helvetica,sans-serif" ', 1)
        for svg in re.findall("<svg .*?</svg>", text, re.DOTALL)
    ]


def as_label(text: object) -> str:
    """Within Graphviz's HTML labels, a backslash still starts an escape such as the node's name."""
    return html.escape(printable(text)).replace("\\", "\\\\")


def small(text: object, colour: str = FAINT) -> str:
    return f'<font point-size="9" color="{colour}">{as_label(text) or " "}</font>'


def _run_dot(source: str, form: str) -> bytes:
    try:
        return subprocess.run(
            ["dot", f"-T{form}"],
            input=source.encode(),
            capture_output=True,
            check=True,
            timeout=_LAYOUT_SECONDS,
        ).stdout
    except FileNotFoundError:
        raise MissingDependencyError(
            "Drawing a graph needs Graphviz's program `dot`: apt install graphviz, "
            "brew install graphviz, or see https://graphviz.org/download"
        ) from None
    except subprocess.TimeoutExpired:
        raise LimitError(f"Graphviz needs over {_LAYOUT_SECONDS} s for this graph; save it as .dot") from None
    except subprocess.CalledProcessError as error:
        raise LimitError(
            f"Graphviz cannot draw this graph: {error.stderr.decode(errors='replace')}"
        ) from None
