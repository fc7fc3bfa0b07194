"""Graphs for people to look at, drawn by Graphviz. `armjit.graph.dot` writes Arm NN's full form instead.

To stay legible, constants are left out, names are cut short, and layers that share a kernel share a box.
"""

import html
import subprocess
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import cycle
from typing import TYPE_CHECKING

from armjit.display.text import printable, shortened
from armjit.errors import LimitError, MissingDependencyError
from armjit.views.view import Picture

if TYPE_CHECKING:
    from armjit import Network, OptimizedNetwork
    from armjit.graph import Layer, Tensor

_BACKEND_COLOURS = {None: "#eef1f5", "CpuAcc": "#cfe5f7", "CpuRef": "#fde0b8"}
_FURTHER_COLOURS = ("#d3eecd", "#e5d8f0", "#fbd3dc", "#f5f2b8")
_REMOVED, _ADDED, _FAINT, _FUSED = "#fbd3dc", "#d3eecd", "#555555", "#1f5f99"
_BRIDGES = {
    "CopyToTarget": ("copy", 'color="#b2182b" fontcolor="#b2182b" penwidth=2'),
    "ExportToTarget": ("import", 'color="#1b7837" fontcolor="#1b7837" penwidth=2 style=dashed'),
}
_PREAMBLE = (
    'graph [fontname="Helvetica" fontsize=11 ranksep=0.12 nodesep=0.25 labelloc=t nslimit=20]',
    'node [fontname="Helvetica" fontsize=10 shape=box style="rounded,filled" color="#888888"]',
    'node [margin="0.1,0.04" height=0.25]',
    'edge [fontname="Helvetica" fontsize=8 color="#666666" fontcolor="#555555" arrowsize=0.6]',
)
_NAME_WIDTH = 36
_LAYOUT_SECONDS = 60


class Drawing(Picture):
    formats = (*Picture.formats, "dot")

    def __init__(self, statements: Sequence[str]) -> None:
        self._source = "\n".join(["digraph armjit {", *_PREAMBLE, *statements, "}\n"]).encode()

    def render(self, form: str) -> bytes:
        if form == "dot":
            return self._source
        try:
            return subprocess.run(
                ["dot", f"-T{form}"],
                input=self._source,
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
            raise LimitError(
                f"Graphviz needs over {_LAYOUT_SECONDS} s for this graph; save it as .dot"
            ) from None
        except subprocess.CalledProcessError as error:
            raise LimitError(
                f"Graphviz cannot draw this graph: {error.stderr.decode(errors='replace')}"
            ) from None

    def as_html(self) -> str:
        svg = self.render("svg").decode()
        return svg[svg.index("<svg") :]


def draw_network(network: "Network") -> Drawing:
    layers = _computing(network.layers)
    return Drawing([*(_box([layer], _BACKEND_COLOURS[None]) for layer in layers), *_plain_edges(layers)])


def draw_optimized(optimized: "OptimizedNetwork", kernels: Sequence[Sequence[str]] = ()) -> Drawing:
    """`kernels` has the names of the layers in each kernel of a model that is compiled."""
    bridges = optimized.edges.bridges
    layers = [layer for layer in _computing(optimized.layers) if layer not in bridges]
    backends, spare = dict.fromkeys(layer.backend for layer in layers), cycle(_FURTHER_COLOURS)
    colours = {backend: _BACKEND_COLOURS.get(backend) or next(spare) for backend in backends}
    fused = _fused_groups(optimized)
    groups = {layer: fused.get(layer, [layer]) for layer in layers}
    joined = _joined_boxes(groups, kernels)
    statements = [_legend(colours)]
    for layer, group in groups.items():
        if layer is group[0]:
            reasons = optimized.reasons.get(layer.guid, ())
            statements.append(_box(group, colours[layer.backend], reasons, joined.get(layer, ())))
        for tensor in dict.fromkeys(t for t in layer.inputs if t.value is None):
            word, style = "", ""
            if strategy := bridges.get(tensor.producer):
                (word, style), tensor = _BRIDGES[strategy.name], tensor.producer.inputs[0]
            if (source := groups[tensor.producer]) is not group:
                statements.append(_edge(f"n{source[0].guid}", f"n{group[0].guid}", tensor, word, style))
    return Drawing(list(dict.fromkeys(statements)))


def draw_change(before: "Network", after: "Network") -> Drawing:
    """Side by side, the layers that differ between two states of a graph, with their neighbours."""
    statements = []
    for title, graph, other, colour in (
        ("before", before, after, _REMOVED),
        ("after", after, before, _ADDED),
    ):
        twins = {layer.guid: layer for layer in other.layers}
        changed = {layer for layer in graph.layers if not _is_same(layer, twins.get(layer.guid))}
        rewired = {la for la in graph.layers if la.guid in twins and _sources(la) != _sources(twins[la.guid])}
        near = (
            changed | rewired | {reader for layer in changed for t in layer.outputs for reader in t.consumers}
        )
        near |= {t.producer for layer in changed | rewired for t in layer.inputs if t.value is None}
        layers = [layer for layer in graph.layers if layer in near]
        boxes = [
            _box([la], colour if la in changed else _BACKEND_COLOURS[None], prefix=title) for la in layers
        ]
        statements += [f'subgraph cluster_{title} {{ label="{title}" color="#cccccc"', *boxes]
        statements += [*_plain_edges(layers, title), "}"]
    return Drawing(statements)


def _is_same(layer: "Layer", twin: "Layer | None") -> bool:
    return (
        twin is not None and layer.operation is twin.operation and _annotations(layer) == _annotations(twin)
    )


def _sources(layer: "Layer") -> list[int]:
    return [tensor.producer.guid for tensor in layer.inputs]


def _computing(layers: Sequence["Layer"]) -> list["Layer"]:
    return [layer for layer in layers if layer.type != "Constant"]


def _fused_groups(optimized: "OptimizedNetwork") -> dict["Layer", list["Layer"]]:
    groups: dict[Layer, list[Layer]] = {}
    for layers in optimized.subgraphs:
        by_number: dict[int, list[Layer]] = {}
        for layer in layers:
            if layer.kernel_group is not None:
                groups[layer] = by_number.setdefault(layer.kernel_group, [])
                groups[layer].append(layer)
    return groups


def _joined_boxes(
    groups: Mapping["Layer", list["Layer"]], kernels: Sequence[Sequence[str]]
) -> dict["Layer", list[int]]:
    """By a box's first layer: the kernels that it shares with other boxes."""
    boxes: dict[str, set[Layer]] = {}
    for layer, group in groups.items():
        if layer.inputs and layer.outputs:
            boxes.setdefault(layer.name, set()).add(group[0])
    unambiguous = {name: found.pop() for name, found in boxes.items() if len(found) == 1}
    joined: dict[Layer, list[int]] = {}
    for number, names in enumerate(kernels):
        if len(members := {unambiguous[name] for name in names if name in unambiguous}) > 1:
            for first in members:
                joined.setdefault(first, []).append(number)
    return joined


def _text(text: object) -> str:
    """Within Graphviz's HTML labels, a backslash still starts an escape such as the node's name."""
    return html.escape(printable(text)).replace("\\", "\\\\")


def _annotations(layer: "Layer") -> list[str]:
    """What the backend passes have decided."""
    method = getattr(layer.operation, "method", None)
    return (
        [f"+ {layer.activation.function}" if layer.activation else ""]
        + ["(in place)"] * (layer.in_place is not None)
        + ["(views)"] * layer.sub_tensors
        + [f"({method})"] * (method == "Winograd")
    )


def _box(
    group: Sequence["Layer"],
    colour: str,
    reasons: Sequence[str] = (),
    kernels: Sequence[int] = (),
    prefix: str = "n",
) -> str:
    lines = []
    for layer in group:
        function = getattr(layer.operation, "function", "")
        kind = function if layer.type == "Activation" or layer.type.startswith("Elementwise") else ""
        weights = [t.info.dims for t in layer.inputs[1:2] if t.value is not None and t.value.ndim > 1]
        details = [*("x".join(map(str, dims)) for dims in weights), *_annotations(layer)]
        lines.append(f"<b>{_text(kind or layer.type)}</b> {_text(' '.join(filter(None, details)))}")
    names = dict.fromkeys(shortened(layer.name, _NAME_WIDTH) for layer in group if layer.name)
    notes = [*names, *(shortened(reason, 200) for reason in reasons)]
    lines += [f'<font point-size="8" color="{_FAINT}">{_text(note)}</font>' for note in notes]
    lines += [f'<font point-size="8" color="{_FUSED}">joined in kernel {n}</font>' for n in kernels]
    border = f' color="{_FUSED}" penwidth=2' if len(group) > 1 or group[0].activation or kernels else ""
    return f'{prefix}{group[0].guid} [fillcolor="{colour}"{border} label=<{"<br/>".join(lines)}>]'


def _edge(source: str, target: str, tensor: "Tensor", word: str = "", style: str = "") -> str:
    return f'{source} -> {target} [label="  {f"{word}: " if word else ""}{tensor.info}" {style}]'


def _plain_edges(layers: Collection["Layer"], prefix: str = "n") -> Iterator[str]:
    shown = set(layers)
    for layer in layers:
        for tensor in dict.fromkeys(t for t in layer.inputs if t.producer in shown):
            yield _edge(f"{prefix}{tensor.producer.guid}", f"{prefix}{layer.guid}", tensor)


def _legend(colours: Mapping[str | None, str]) -> str:
    cells = [f'<td bgcolor="{colour}">{_text(backend)}</td>' for backend, colour in colours.items()]
    cells.append(f'<td border="2" color="{_FUSED}">fused</td>')
    cells.append(
        '<td>edges: direct, <font color="#1b7837">import</font>, <font color="#b2182b">copy</font></td>'
    )
    return f'label=<<table border="0" cellspacing="4" cellpadding="3"><tr>{"".join(cells)}</tr></table>>'
