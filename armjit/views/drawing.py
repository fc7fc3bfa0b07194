"""The boxes and edges of a graph's picture. `armjit.graph.dot` writes Arm NN's full form instead."""

import os
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle

import numpy as np

from armjit.display.text import duration, own_name, short_name, shortened
from armjit.graph import Layer, Network, Tensor
from armjit.views.folding import Box, behind_bridge, function_of, weights_of
from armjit.views.graphviz import Drawing, as_label, small

_BACKEND_COLOURS = {None: "#eef1f5", "CpuAcc": "#cfe5f7", "CpuRef": "#fde0b8"}
_FURTHER_COLOURS = ("#d3eecd", "#e5d8f0", "#fbd3dc", "#f5f2b8")
_REMOVED, _ADDED, _FUSED, _FALLEN_BACK = "#fbd3dc", "#d3eecd", "#1f5f99", "#b35806"
_HEAT = ((255, 255, 250), (254, 224, 144), (252, 141, 98))
"""From no time to the most on a page."""
_BRIDGES = {
    "CopyToTarget": ("copy", 'color="#b2182b" fontcolor="#b2182b" penwidth=2'),
    "ExportToTarget": ("import", 'color="#1b7837" fontcolor="#1b7837" penwidth=2 style=dashed'),
}
_NAME_WIDTH = 40
_MOST_LINES = 5
_MOST_STUBS = 4
"""Of the tensors that enter a page, and of those that leave it."""


def heat(share: float) -> str:
    channels = (np.interp(share, (0, 0.4, 1), channel) for channel in zip(*_HEAT, strict=True))
    return "#" + "".join(f"{round(value):02x}" for value in channels)


def title_of(box: Box) -> str:
    if box.kind == "repeat":
        return f"{len(box.pages)} \N{MULTIPLICATION SIGN} block"
    return f"{len(box.layers)} layers" if box.kind == "section" else function_of(box.main_layer)


class Painter:
    """Writes the statements for pages of boxes. `ids` has the name of each box in them."""

    def __init__(
        self,
        layers: Sequence[Layer],
        reasons: Mapping[int, list[str]],
        bridges: Mapping[Layer, str],
        seconds: float,
    ) -> None:
        """`bridges` has each one's strategy. `seconds` is the whole time, or 0 to colour by backend."""
        self.reasons, self._bridges, self._seconds = reasons, bridges, seconds
        backends, spare = (
            dict.fromkeys(x.backend for x in layers if x.type != "Constant"),
            cycle(_FURTHER_COLOURS),
        )
        self._colours = {backend: _BACKEND_COLOURS.get(backend) or next(spare) for backend in backends}
        self.ids: dict[Box, str] = defaultdict(lambda: f"b{len(self.ids)}")
        self.letters: dict[Box, str] = {}
        """In a still, these tell which picture shows the inside of a box."""

    def page(self, boxes: Sequence[Box]) -> list[str]:
        most = max((box.seconds for box in boxes), default=0)
        return [*(self._box(box, most) for box in boxes), *self._edges(boxes)]

    def legend(self) -> str:
        if self._seconds:
            cells = [(heat(0), "little time"), (heat(0.4), "more"), (heat(1), "the most")]
        else:
            cells = [(colour, backend) for backend, colour in self._colours.items() if backend]
        row = "".join(f'<td bgcolor="{colour}">{as_label(text)}</td>' for colour, text in cells)
        return row and f'label=<<table border="0" cellspacing="4" cellpadding="3"><tr>{row}</tr></table>>'

    def share(self, seconds: float) -> str:
        return f"{duration(seconds)}, {seconds / self._seconds:.1%}" if self._seconds and seconds else ""

    def _box(self, box: Box, most_seconds: float) -> str:
        lines = _summary(box) if box.is_folded else _layer_lines(box.layers)
        if box in self.letters:
            lines[0] = f"<b>{self.letters[box]}:</b> {lines[0]}"
        reasons = dict.fromkeys(x for layer in box.layers for x in self.reasons.get(layer.guid, ()))
        if box.is_folded and reasons:
            fallen = Counter(x.backend for x in box.layers if self.reasons.get(x.guid))
            lines += [small(f"{count} on {backend}", _FALLEN_BACK) for backend, count in fallen.items()]
        elif reasons:
            wrapped = (line for x in reasons for line in textwrap.wrap(shortened(x, 200), 70))
            lines += [small(line, _FALLEN_BACK) for line in wrapped]
        numbers = [] if box.is_folded else [str(x.number) for x in box.kernels if x.number is not None]
        notes = [self.share(box.seconds), f"kernel {shortened(', '.join(numbers), 24)}" * bool(numbers)]
        lines += [small(" \N{MIDDLE DOT} ".join(filter(None, notes)), "#000000")] * any(notes)
        # A block shows the backend that it falls back to, if it does.
        backend = max(box.layers, key=lambda layer: bool(self.reasons.get(layer.guid))).backend
        colour = self._colours.get(backend, _BACKEND_COLOURS[None])
        colour = heat(box.seconds / (most_seconds or 1)) if self._seconds else colour
        is_fused = len(box.layers) > 1 or box.layers[0].activation
        border = (
            'shape=box3d style=filled color=black margin="0.14,0.1"'
            if box.pages
            else f'color="{_FUSED}" penwidth=2' * bool(is_fused)
        )
        name, label = self.ids[box], "<br/>".join(lines)
        return f'{name} [id={name} fillcolor="{colour}" {border} label=<{label}>]'

    def _edges(self, boxes: Sequence[Box]) -> Iterator[str]:
        """Tensors between the same two boxes share an edge. One from or to another page ends in a stub."""
        owners = {layer: self.ids[box] for box in boxes for layer in box.layers}
        links = defaultdict[tuple[str, str], dict[Tensor, None]](dict)
        for layer, target in owners.items():
            for tensor in layer.inputs:
                source = owners.get(behind_bridge(tensor, self._bridges).producer, "")
                if tensor.value is None and source != target:
                    links[source, target][tensor] = None
            for tensor in layer.outputs:
                readers = [
                    y
                    for x in tensor.consumers
                    for y in (x.outputs[0].consumers if x in self._bridges else [x])
                ]
                if any(reader not in owners for reader in readers):
                    links[target, ""][tensor] = None
        stubs = Counter[bool]()
        for (source, target), tensors in links.items():
            first = next(iter(tensors))
            word, style = _BRIDGES.get(self._bridges.get(first.producer, ""), ("", ""))
            text = (
                f"{word}: " * bool(word)
                + str(first.info)
                + f" and {len(tensors) - 1} more" * (len(tensors) > 1)
            )
            if source and target:
                yield _edge(source, target, text, style)
                continue
            stubs[not source] += 1
            stub, shown = f"{source or target}_{'out' if source else 'in'}", stubs[not source] <= _MOST_STUBS
            yield f"{stub} [shape=plain style=solid label=<{small(shortened(text, 60) if shown else '...')}>]"
            yield f"{source or stub} -> {target or stub} [style=dotted]"


def _summary(box: Box) -> list[str]:
    """What the first repetition, or the section, is made of."""
    counts = Counter(function for inner in _leaves(box.pages[0]) for function in inner.functions)
    weighty = {function_of(x) for x in box.layers if _weights(x) or x.type == "Attention"}
    ranked = sorted(counts.most_common(), key=lambda pair: pair[0] not in weighty)
    kinds = [f"{count} {kind}" if count > 1 else kind for kind, count in ranked[:3]]
    lines = [f"<b>{title_of(box)}</b>", as_label(", ".join(kinds + ["..."] * (len(ranked) > 3)))]
    names = [own_name(layer.name) for layer in box.layers if layer.name and _weights(layer)]
    prefix = os.path.commonprefix(names)  # noqa: RUF071 - these are no paths
    shared = prefix.rstrip("0123456789").rstrip("/._-")
    return lines + [small(shortened(shared, _NAME_WIDTH))] * (len(shared) > 3)


def _leaves(page: Sequence[Box]) -> Iterator[Box]:
    for box in page:
        if box.is_folded:
            yield from (leaf for inner in box.pages for leaf in _leaves(inner))
        else:
            yield box


def _weights(layer: Layer) -> list[str]:
    return ["x".join(map(str, tensor.info.dims))] if (tensor := weights_of(layer)) else []


def _layer_lines(layers: Sequence[Layer]) -> list[str]:
    """Of a long group, the layers with weights come first."""
    shown = set(
        sorted(layers, key=lambda layer: not _weights(layer))[: _MOST_LINES - (len(layers) > _MOST_LINES)]
    )
    lines = [
        f"<b>{as_label(function_of(layer))}</b>&#160;&#160;"
        + as_label(" ".join(_weights(layer) + _annotations(layer)))
        for layer in layers
        if layer in shown
    ]
    lines += [f"and {len(layers) - len(shown)} more"] * (len(layers) > len(shown))
    named = [layer for layer in layers if layer.name and _weights(layer)] or [x for x in layers if x.name]
    return lines + [small(short_name(layer.name, _NAME_WIDTH)) for layer in named[:1]]


def _annotations(layer: Layer) -> list[str]:
    """What the backend passes have decided."""
    method = getattr(layer.operation, "method", None)
    return (
        ([f"+ {layer.activation.function}"] if layer.activation else [])
        + ["(in place)"] * (layer.in_place is not None)
        + ["(views)"] * layer.sub_tensors
        + [f"({method})"] * (method == "Winograd")
    )


def _edge(source: str, target: str, text: object, style: str = "") -> str:
    return f"{source} -> {target} [label=<  {as_label(shortened(str(text), 60))}> {style}]"


def draw_change(before: Network, after: Network) -> Drawing:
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
        statements.append(f'subgraph cluster_{title} {{ label="{title}" color="#cccccc"')
        for layer in layers:
            fill, label = (
                colour if layer in changed else _BACKEND_COLOURS[None],
                "<br/>".join(_layer_lines([layer])),
            )
            statements.append(f'{title}{layer.guid} [fillcolor="{fill}" label=<{label}>]')
            tensors = dict.fromkeys(tensor for tensor in layer.inputs if tensor.producer in near)
            statements += [
                _edge(f"{title}{t.producer.guid}", f"{title}{layer.guid}", t.info) for t in tensors
            ]
        statements.append("}")
    return Drawing(statements)


def _is_same(layer: Layer, twin: Layer | None) -> bool:
    return (
        twin is not None and layer.operation is twin.operation and _annotations(layer) == _annotations(twin)
    )


def _sources(layer: Layer) -> list[int]:
    return [tensor.producer.guid for tensor in layer.inputs]
