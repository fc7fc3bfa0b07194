"""The tables that the views and the command share."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from armjit.backends.interface import Placement
from armjit.display.text import Table, shortened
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
    rows = [(shortened(p.name, _NAME_WIDTH), p.type, p.backend, p.reason) for p in placement]
    return Table(["layer", "type", "backend", "why not an earlier backend"], rows)


def layers_table(layers: Sequence["Layer"]) -> Table:
    rows = [
        (
            layer.guid,
            shortened(layer.name, _NAME_WIDTH),
            layer.type,
            ", ".join(str(t.producer.guid) for t in layer.inputs if t.value is None),
            ", ".join(str(t.info) for t in layer.outputs),
        )
        for layer in layers
        if layer.type != "Constant"
    ]
    return Table([">#", "layer", "type", "reads", "gives"], rows)


def rewrites_table(steps: Sequence["Step"]) -> Table:
    rows, fired = [], 0
    for step in steps:
        rows.append((fired if step.reason is None else "", step.rewrite, step.layer, step.reason or ""))
        fired += step.reason is None
    return Table([">step", "rewrite", "at", "declined because"], rows)


def profile_table(profile: Profile, slowest: int | None = None) -> Table:
    """In the order of a run, or only the slowest. CpuAcc's kernels have the numbers that `kernel` takes."""
    rows, number = [], 0
    for row in profile.rows:
        compiled = row.backend == "CpuAcc"
        name = row.name if compiled else f"{row.name} ({row.backend})"
        layers = shortened(", ".join(filter(None, row.layers)), 40)
        rows.append((row.seconds, (number if compiled else "", name, layers, *_figures([row], profile))))
        number += compiled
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
