"""A graph's picture: a page to zoom, search and open blocks in, or a still of it."""

import base64
import json
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import Any

from armjit.display.text import printable
from armjit.graph import Layer, Network
from armjit.optimizer.optimize import OptimizedNetwork
from armjit.views.drawing import Painter, heat, title_of
from armjit.views.folding import Box, Folding, Kernel, function_of
from armjit.views.graphviz import Drawing, as_label, as_svgs
from armjit.views.view import Picture

_MOST_STILL_BOXES = 150
_BLOCKS_ACROSS = 4


class GraphPicture(Picture):
    formats = Drawing.formats

    def __init__(self, subject: Network | OptimizedNetwork, kernels: Sequence[Kernel] = ()) -> None:
        self._subject, self._kernels = subject, kernels

    def _fold(self) -> tuple[list[Box], Painter]:
        subject, seconds = self._subject, sum(kernel.seconds for kernel in self._kernels)
        if isinstance(subject, Network):
            return Folding(subject, {}, (), {}).page, Painter(subject.layers, {}, {}, 0)
        bridges = {layer: strategy.name for layer, strategy in subject.edges.bridges.items()}
        page = Folding(subject.graph, _fused_groups(subject), self._kernels, bridges).page
        return page, Painter(subject.layers, subject.reasons, bridges, seconds)

    def render(self, form: str) -> bytes:
        return _still(*self._fold(), _MOST_STILL_BOXES).render(form)

    def as_html(self) -> str:
        """The still is for viewers that run no script. The script puts the pages in its place."""
        first, painter = self._fold()
        pages: list[list[Box]] = [first]
        records: list[dict[str, Any]] = [{"parent": None, "title": "Model"}]
        boxes = {}
        for number, page in enumerate(pages):  # the list grows meanwhile
            for box in page:
                inner = list(range(len(pages), len(pages) + len(box.pages)))
                boxes[painter.ids[box]] = {"page": number, "opens": inner, "details": _details(box, painter)}
                pages += box.pages
                records += _page_records(box, painter)
        drawings = [Drawing([painter.legend() * (page is first), *painter.page(page)]) for page in pages]
        still, *svgs = as_svgs([_still(first, painter, _MOST_STILL_BOXES // 3), *drawings])
        data = {
            "pages": [record | {"svg": svg} for record, svg in zip(records, svgs, strict=True)],
            "boxes": boxes,
        }
        # Without any "<", nothing in a script element means something to an HTML parser.
        text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
        style, script = (
            files(__package__).joinpath(f"explorer.{x}").read_text("utf-8") for x in ("css", "js")
        )
        return (
            f'<div class="armjit-graph"><style>{style}</style><img alt="the graph" style="max-width:100%" '
            f'src="data:image/svg+xml;base64,{base64.b64encode(still.encode()).decode()}">'
            f'<script type="application/json">{text}</script></div><script>{script}</script>'
        )


def _still(first: list[Box], painter: Painter, most_boxes: int) -> Drawing:
    """The first page and, beside it, the first page of each block, while there is room."""
    shown = [("", first)]
    for _, page in shown:  # the list grows meanwhile
        for box in sorted(
            (box for box in page if box.pages), key=lambda box: (-box.seconds, -len(box.layers))
        ):
            if sum(len(each) for _, each in shown) + len(box.pages[0]) <= most_boxes:
                letter = painter.letters[box] = _letters(len(shown))
                shown.append(
                    (f"{letter}: {'the first of ' * (len(box.pages) > 1)}{title_of(box)}", box.pages[0])
                )
    statements = [painter.legend()]
    for number, (title, page) in enumerate(shown):
        heading = f'label=<{as_label(title) or " "}> color="{"#bbbbbb" if title else "white"}"'
        statements += [f"subgraph cluster_{number} {{ {heading}", *painter.page(page), "}"]
        if number > _BLOCKS_ACROSS:
            # This puts the page under an earlier one. Graphviz's `pack` would drop the edges' labels.
            above = shown[number - _BLOCKS_ACROSS][1][-1]
            statements.append(f"{painter.ids[above]} -> {painter.ids[page[0]]} [style=invis minlen=3]")
    painter.letters.clear()
    return Drawing(statements)


def _letters(number: int) -> str:
    """A for 1, and AA after Z."""
    return _letters((number - 1) // 26) + chr(ord("A") + (number - 1) % 26) if number else ""


def _page_records(box: Box, painter: Painter) -> Iterator[dict[str, Any]]:
    times = [sum(inner.seconds for inner in page) for page in box.pages]
    for seconds in times:
        colour = heat(seconds / max(times)) if any(times) else ""
        yield {
            "parent": painter.ids[box],
            "title": title_of(box),
            "colour": colour,
            "time": painter.share(seconds),
        }


def _details(box: Box, painter: Painter) -> list[list[str]]:
    """The paragraphs that a click on a box shows and the search looks through. Each starts with a heading."""
    if box.is_folded:
        return []
    paragraphs = [
        [
            f"{function_of(layer)}{f' on {layer.backend}' * bool(layer.backend)}",
            layer.name,
            *(f"{'in' if t.value is None else 'constant'}: {t.info}" for t in layer.inputs),
            *(f"out: {t.info}" for t in layer.outputs),
            *painter.reasons.get(layer.guid, ()),
        ]
        for layer in box.layers
    ]
    for kernel in box.kernels:
        speed = f"{kernel.macs / kernel.seconds / 1e9:.1f} GMAC/s" if kernel.macs and kernel.seconds else ""
        work = f"{kernel.macs:,} multiply-adds, {kernel.bytes:,} bytes" * bool(kernel.bytes)
        heading = "Kernel" if kernel.number is None else f"Kernel {kernel.number}"
        paragraphs.append([heading, kernel.name, painter.share(kernel.seconds), speed, work])
    return [[printable(line) for line in lines if line] for lines in paragraphs]


def _fused_groups(optimized: OptimizedNetwork) -> dict[Layer, list[Layer]]:
    groups: dict[Layer, list[Layer]] = {}
    for layers in optimized.subgraphs:
        by_number: dict[int, list[Layer]] = {}
        for layer in layers:
            if layer.kernel_group is not None:
                groups[layer] = by_number.setdefault(layer.kernel_group, [])
                groups[layer].append(layer)
    return groups
