"""Folds a graph into pages of boxes, each of which fits a screen.

The layers that one kernel computes make a box. Boxes are put in an order in which each follows those that it
reads, so any stretch of them can fold into one box without closing a cycle. Stretches that repeat fold first,
and what is still too long is cut into sections where few tensors cross.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from armjit.graph import Layer, Network, Tensor
from armjit.graph.flow import Flow

_PAGE_BOXES = 14
_SECTION_BOXES = 10
_LONGEST_PERIOD = 512
_LEAST_FOLDED = 3
"""A shorter section is easier to read as it is."""
_MOST_NAMESAKES = 40
"""One operator of a file becomes several layers of one name. More than this share it by chance."""
_FEW_ENDS = 4
"""So many inputs, or outputs, stay on the first page. More, as a decoder has, go with their layers."""


class Kernel(NamedTuple):
    number: int | None
    """As `views.kernel` takes it, if it is CpuAcc's."""
    name: str
    layers: Sequence[str]
    macs: int
    bytes: int
    seconds: float = 0.0


@dataclass(eq=False)
class Box:
    layers: list[Layer]
    kernels: list[Kernel] = field(default_factory=list)
    kind: str = "layers"
    """Or "repeat", "section" or "nested" for one that opens."""
    pages: list[list["Box"]] = field(default_factory=list)
    """What it opens to: each repetition, the section, or each network of a branch or a loop."""

    @property
    def is_folded(self) -> bool:
        """Whether it stands for other boxes, and not for layers of its own."""
        return self.kind in ("repeat", "section")

    @property
    def seconds(self) -> float:
        return sum(kernel.seconds for kernel in self.kernels)

    @property
    def functions(self) -> tuple[str, ...]:
        """Of the layers with weights, or else of the first. Boxes that agree in these count as alike."""
        return tuple(
            map(function_of, [x for x in self.layers if weights_of(x) is not None] or self.layers[:1])
        )

    @property
    def main_layer(self) -> Layer:
        """The first with weights, or else the first."""
        return next((layer for layer in self.layers if weights_of(layer) is not None), self.layers[0])


def weights_of(layer: Layer) -> Tensor | None:
    """A constant second input with several axes, unless it is only an elementwise operand."""
    found = [t for t in layer.inputs[1:2] if t.value is not None and sum(n > 1 for n in t.value.shape) > 1]
    return found[0] if found and not layer.type.startswith(("Elementwise", "Pad")) else None


def function_of(layer: Layer) -> str:
    """What to call a layer: its type or, where that says little, its function."""
    is_generic = layer.type == "Activation" or layer.type.startswith("Elementwise")
    return str(getattr(layer.operation, "function", "") if is_generic else "") or layer.type


class Folding:
    def __init__(
        self,
        network: Network,
        groups: Mapping[Layer, list[Layer]],
        kernels: Sequence[Kernel],
        bridges: Mapping[Layer, object],
    ) -> None:
        """`groups` has the layers that the optimizer has fused. A bridge is drawn as an edge."""
        self._bridges = bridges
        layers = [x for x in network.layers if x.type != "Constant" and x not in bridges]
        boxes = _boxes(layers, groups, kernels)
        self._owners = {layer: box for box in boxes for layer in box.layers}
        first = [self._owners[x] for x in network.input_layers] * (len(network.input_layers) <= _FEW_ENDS)
        last = [self._owners[x] for x in network.output_layers] * (len(network.output_layers) <= _FEW_ENDS)
        ends = {*first, *last}
        self._order = [box for box in self._in_order(boxes) if box not in ends]
        self._crossings = self._count_crossings()
        kinds: dict[tuple[str, ...], int] = {}
        self._kinds = np.array([kinds.setdefault(box.functions, len(kinds)) for box in self._order])
        self.page = [*first, *self._page(0, len(self._order)), *last]
        for box in boxes:
            if nested := [each for layer in box.layers for each in _networks_in(layer)]:
                box.kind, box.pages = "nested", [Folding(each, {}, (), {}).page for each in nested]

    def _sources(self, box: Box) -> list[Box]:
        tensors = (tensor for layer in box.layers for tensor in layer.inputs)
        producers = (behind_bridge(tensor, self._bridges).producer for tensor in tensors)
        return list(dict.fromkeys(x for each in producers if (x := self._owners.get(each, box)) is not box))

    def _in_order(self, boxes: list[Box]) -> Iterator[Box]:
        """Depth first, and the longest path first, so that each block's side branches lie within it."""
        sources, depths = {box: self._sources(box) for box in boxes}, dict[Box, int]()
        for box in boxes:
            depths[box] = 1 + max((depths.get(source, 0) for source in sources[box]), default=0)
        read = {source for box in boxes for source in sources[box]}
        sinks = defaultdict[Box, list[Box]](list)
        for box in boxes:
            if box not in read and len(sources[box]) == 1:
                sinks[sources[box][0]].append(box)
        seen, stack = set[Box](), [(box, False) for box in sorted(boxes, key=depths.__getitem__)]
        while stack:
            box, is_ready = stack.pop()
            if is_ready:
                yield box
                stack += [(sink, False) for sink in sinks[box]]
            elif box not in seen:
                seen.add(box)
                stack += [(box, True), *((x, False) for x in sorted(sources[box], key=depths.__getitem__))]

    def _count_crossings(self) -> np.ndarray:
        """For each place in the order, how many boxes before it are read from there on."""
        places = {box: place for place, box in enumerate(self._order)}
        last_reads = {x: places[box] for box in self._order for x in self._sources(box) if x in places}
        changes = np.zeros(len(places) + 2, int)
        for source, place in last_reads.items():
            changes[places[source] + 1] += 1
            changes[place + 1] -= 1
        return changes.cumsum()

    def _page(self, start: int, stop: int) -> list[Box]:
        if stop - start <= _PAGE_BOXES:
            return self._order[start:stop]
        placed, waiting = list[tuple[int, Box]](), [(start, stop)]
        while waiting:
            begin, end = waiting.pop()
            if (repeat := self._best_repeat(begin, end)) is None:
                placed += [(place, self._order[place]) for place in range(begin, end)]
                continue
            pages = [self._page(place, place + repeat.step) for place in repeat]
            placed.append((repeat.start, _folded("repeat", pages)))
            waiting += [(begin, repeat.start), (repeat.stop, end)]
        return self._in_sections(sorted(placed, key=lambda pair: pair[0]))

    def _best_repeat(self, start: int, stop: int) -> range | None:
        """Where each repetition starts, for the stretch whose folding hides the most boxes."""
        kinds, best, hidden = self._kinds[start:stop], None, 0
        for period in range(1, min(len(kinds) // 2, _LONGEST_PERIOD) + 1):
            is_same = np.concatenate([[False], kinds[period:] == kinds[:-period], [False]])
            edges = np.flatnonzero(is_same[1:] != is_same[:-1]).reshape(-1, 2)
            if len(edges):
                first, last = map(int, edges[np.argmax(edges[:, 1] - edges[:, 0])])
                count = (last - first) // period + 1
                # A row of like boxes is no block: a section shows more of it at once.
                is_block = len(set(kinds[first : first + period].tolist())) > 1
                if (count - 1) * period > hidden and count > 1 and is_block:
                    best, hidden = (start + first, start + last + period, period), (count - 1) * period
        if best is None:
            return None
        # A period can begin at any of its boxes. A block begins where the fewest tensors cross.
        first, last, period = best
        begins = range(first, min(first + period, last - 2 * period + 1))
        begin = min(begins, key=lambda place: self._crossings[place + period])
        return range(begin, begin + (last - begin) // period * period, period)

    def _in_sections(self, placed: list[tuple[int, Box]]) -> list[Box]:
        """A repeat that has a large share of the layers stays in sight."""
        if len(placed) <= _PAGE_BOXES:
            return [box for _, box in placed]
        total = sum(len(box.layers) for _, box in placed)
        large = [i for i, (_, box) in enumerate(placed) if box.pages and len(box.layers) > total / 5]
        cuts = {0, len(placed), *large, *(i + 1 for i in large)}
        size, start = max(_SECTION_BOXES, -(-len(placed) // _SECTION_BOXES)), 0
        for stop in sorted(cuts):
            while stop - start > 1.4 * size:
                choices = range(start + size // 2, min(start + int(1.4 * size), stop - size // 2) + 1)
                aim = start + size
                start = min(choices, key=lambda i: (self._crossings[placed[i][0]], abs(i - aim)))
                cuts.add(start)
            start = stop
        page = []
        for start, stop in pairwise(sorted(cuts)):
            boxes = self._in_sections(placed[start:stop])
            page += boxes if len(boxes) < _LEAST_FOLDED else [_folded("section", [boxes])]
        return page


def behind_bridge(tensor: Tensor, bridges: Mapping[Layer, object]) -> Tensor:
    return tensor.producer.inputs[0] if tensor.producer in bridges else tensor


def _folded(kind: str, pages: list[list[Box]]) -> Box:
    boxes = [box for page in pages for box in page]
    return Box(
        [x for box in boxes for x in box.layers], [x for box in boxes for x in box.kernels], kind, pages
    )


def _networks_in(layer: Layer) -> list[Network]:
    if isinstance(layer.operation, Flow):
        return [block.network for block in layer.operation.blocks]
    return [value for value in vars(layer.operation).values() if isinstance(value, Network)]


def _boxes(
    layers: Sequence[Layer], groups: Mapping[Layer, list[Layer]], kernels: Sequence[Kernel]
) -> list[Box]:
    """A kernel tells its layers by name. One that several kernels name goes with the busiest of them."""
    inner = [layer for layer in layers if layer.inputs and layer.outputs]
    namesakes = Counter(layer.name for layer in inner)
    owners = {
        name: place
        for place, kernel in sorted(enumerate(kernels), key=lambda pair: (pair[1].macs, pair[1].bytes))
        for name in kernel.layers
        if name and 0 < namesakes[name] <= _MOST_NAMESAKES
    }
    boxes: dict[object, Box] = {}
    for layer in layers:
        group = groups.get(layer, [layer])
        named = [x.name for x in (layer, *group) if x.name in owners and x.inputs and x.outputs]
        box = boxes.pop(key := owners[named[0]] if named else group[0], None) or Box([])
        box.layers.append(layer)
        boxes[key] = box  # last, so that it follows all that it reads
    for place, kernel in enumerate(kernels):
        homes = (place, *(owners[name] for name in kernel.layers if name in owners))
        if home := next((boxes[key] for key in homes if key in boxes), None):
            home.kernels.append(kernel)
    return list(boxes.values())
