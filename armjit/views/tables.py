"""The tables that the views and the command share."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import count
from typing import TYPE_CHECKING

from armjit.backends.interface import Placement
from armjit.display.text import Table, own_name, short_name
from armjit.runtime.model import Model
from armjit.runtime.profile import Profile, Row
from armjit.tensors import Quantization

if TYPE_CHECKING:
    from armjit.graph import Layer
    from armjit.optimizer.passes.trace import Step

_NAME_WIDTH = 56


def ports_table(model: Model) -> Table:
    rows = [
        (role, port.name, port.describe(port.info.shape or port.shape), _quantization(port.quantization))
        for role, ports in (("input", model.inputs), ("output", model.outputs))
        for port in ports
    ]
    return Table(["", "name", "type", "quantization"], rows)


def _quantization(steps: Quantization | None) -> str:
    if steps and steps.per_axis:
        return f"{len(steps.scales)} scales along axis {steps.axis}"
    return f"scale {steps.scale:.6g}, zero point {steps.zero_point}" if steps else ""


def placement_table(placement: Sequence[Placement]) -> Table:
    rows = [(short_name(p.name, _NAME_WIDTH), p.type, p.backend, p.reason) for p in placement]
    return Table(["layer", "type", "backend", "why not an earlier backend"], rows)


def layers_table(layers: Sequence["Layer"]) -> Table:
    rows = [
        (
            layer.guid,
            short_name(layer.name, _NAME_WIDTH),
            layer.type,
            ", ".join(str(t.producer.guid) for t in layer.inputs if t.value is None),
            ", ".join(str(t.info) for t in layer.outputs),
        )
        for layer in layers
        if layer.type != "Constant"
    ]
    return Table([">#", "layer", "type", "reads", "gives"], rows)


def rewrites_tables(steps: Sequence["Step"]) -> list[Table]:
    """A row for each pass that fired, and one for each reason why a pass declined."""
    counts = Counter((step.rewrite, step.reason) for step in steps)
    places = {(step.rewrite, step.reason): step for step in reversed(steps)}
    rows = [(name, n, place_of(places[name, reason]), reason) for (name, reason), n in counts.items()]
    fired = Table(["pass", ">fired", "first at"], [row[:3] for row in rows if row[3] is None])
    declined = Table(
        ["pass", ">declined", "first at", "because"], sorted(x for x in rows if x[3] is not None)
    )
    return [table for table in (fired, declined) if table.rows]


def place_of(step: "Step") -> str:
    """A step has its layer as text, with the name in quotes."""
    kind, quote, name = step.layer.partition("'")
    return f"{kind}'{short_name(name[:-1], _NAME_WIDTH)}'" if quote and name.endswith("'") else step.layer


def kernel_numbers(profile: Profile) -> list[int | None]:
    """For each row, the number that `views.kernel` takes. Only CpuAcc's have one."""
    numbers = count()
    return [next(numbers) if row.backend == "CpuAcc" else None for row in profile.rows]


def layers_of(row: Row, most: int) -> str:
    """The first layer's name, and how many more there are."""
    names = list(dict.fromkeys(filter(None, row.layers)))
    if len(joined := ", ".join(map(own_name, names))) <= most:
        return joined
    more = f" +{len(names) - 1}" * (len(names) > 1)
    return short_name(names[0], most - len(more)) + more


def profile_table(profile: Profile, slowest: int | None = None) -> Table:
    """In the order of a run, or only the slowest."""
    rows = []
    for row, number in zip(profile.rows, kernel_numbers(profile), strict=True):
        cells = ("", f"{row.name} ({row.backend})") if number is None else (number, row.name)
        rows.append((row.seconds, (*cells, layers_of(row, 44), *_figures([row], profile))))
    if slowest:
        rows = sorted(rows, key=lambda pair: -pair[0])[:slowest]
    return Table([">#", "kernel", "layers", *_FIGURES], [cells for _, cells in rows])


def kind_of(row: Row) -> str:
    """A kernel's name starts with its kind, and goes on with its types and its tile."""
    if row.backend != "CpuAcc":
        return row.backend
    return "+".join(part.split("_")[0] for part in row.name.split("+"))


def kernel_kinds_table(profile: Profile) -> Table:
    kinds = defaultdict(list)
    for row in profile.rows:
        kinds[kind_of(row)].append(row)
    ordered = sorted(kinds.items(), key=lambda item: -sum(row.seconds for row in item[1]))
    return Table(
        ["kind", ">kernels", *_FIGURES], [(k, len(rows), *_figures(rows, profile)) for k, rows in ordered]
    )


_FIGURES = (">us", ">time", ">GMAC/s", ">bytes", ">of peak")


def _figures(rows: Sequence[Row], profile: Profile) -> list[str]:
    seconds, macs, size = (sum(getattr(row, name) for row in rows) for name in ("seconds", "macs", "bytes"))
    at_peak = sum(row.seconds * (row.share_of_peak or 0) for row in rows)
    return [
        f"{seconds * 1e6:,.1f}",
        f"{seconds / (profile.seconds or 1):.1%}",
        f"{macs / seconds / 1e9:.1f}" if macs and seconds else "",
        f"{size:,}" if size else "",
        f"{at_peak / seconds:.0%}" if at_peak else "",
    ]
