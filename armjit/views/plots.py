"""The arena over time and the roofline, drawn by Matplotlib."""

import base64
import io
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from armjit.display.text import Table, printable, short_name
from armjit.errors import MissingDependencyError
from armjit.runtime.model import Model
from armjit.runtime.profile import Profile
from armjit.system.locks import uninterrupted
from armjit.views.code import compiled_workloads
from armjit.views.tables import kernel_kinds_table, kernel_numbers, kind_of, layers_of
from armjit.views.view import Folded, Picture, View, require

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from armjit.backends.interface import Block

_INCHES, _DOTS_PER_INCH = (9, 5.6), 110
_COLOURS = ("#9ecae1", "#a1d99b", "#fdd0a2", "#dadaeb", "#fcbba1", "#c7e9c0", "#c6dbef")
_LABELLED = 8
"""How many of the largest blocks, or of the slowest kernels, are named."""


class Plot(Picture):
    def __init__(self, draw: Callable[["Axes"], None]) -> None:
        self._draw = draw

    def render(self, form: str) -> bytes:
        try:
            with uninterrupted():
                from matplotlib.figure import Figure
        except ImportError:
            raise MissingDependencyError.for_extra("Plots need Matplotlib", "plots") from None
        figure, data = Figure(_INCHES, layout="constrained"), io.BytesIO()
        axes = figure.subplots()
        axes.spines[["top", "right"]].set_visible(False)
        self._draw(axes)
        figure.savefig(data, format=form, dpi=_DOTS_PER_INCH)
        return data.getvalue()

    def as_html(self) -> str:
        data = base64.b64encode(self.render("png")).decode()
        return f'<img alt="a plot" style="width:56em;max-width:100%" src="data:image/png;base64,{data}">'


def arena(model: Model) -> View:
    """Where each tensor lies in CpuAcc's working memory, from its writer to its last reader."""
    blocks, steps, size = [], 0, 0
    # Each has an arena of its own, which is drawn above the one before.
    for workload in compiled_workloads(model, or_with_blocks=True):
        blocks += [
            b._replace(name=name, offset=b.offset + size, first=b.first + steps, last=b.last + steps)
            for b in workload.blocks
            for name in [b.name or "".join(workload.kernels[b.first].layers[-1:])]
        ]
        steps, size = steps + len(workload.kernels), size + workload.arena_bytes
    rows = [(short_name(b.name, 56), f"{b.offset:,}", f"{b.size:,}", b.first, b.last) for b in blocks]
    table = Table(["tensor", ">offset", ">bytes", ">first kernel", ">last kernel"], rows)
    title = f"{len(blocks)} block(s) of {sum(b.size for b in blocks):,} bytes share an arena of {size:,}"
    return View(title, [Plot(partial(_draw_arena, blocks, steps, size)), Folded("Blocks", table)])


def _draw_arena(blocks: Sequence["Block"], steps: int, size: int, axes: "Axes") -> None:
    unit, unit_name = (1 << 20, "MiB") if size >= 4 << 20 else (1 << 10, "KiB")
    live = np.zeros(steps)
    for number, block in enumerate(blocks):
        span, bottom, height = block.last + 1 - block.first, block.offset / unit, block.size / unit
        live[block.first : block.last + 1] += height
        colour = _COLOURS[number % len(_COLOURS)]
        axes.bar(
            block.first - 0.5, height, span, bottom, align="edge", color=colour, edgecolor="white", lw=0.5
        )
    axes.stairs(live, np.arange(steps + 1) - 0.5, baseline=None, color="#333333", label="in use")
    axes.axhline(size / unit, color="#b2182b", linestyle="--", linewidth=1, label=f"arena: {size:,} bytes")
    axes.set(xlabel="kernel, in the order of a run", ylabel=f"offset in the arena ({unit_name})")
    axes.set(xlim=(-0.5, max(steps, 1) - 0.5), ylim=(0, max(size, 64) / unit * 1.15))
    axes.locator_params("x", integer=True)
    axes.legend(loc="upper right", ncols=2, frameon=False)
    largest = sorted(sorted(blocks, key=lambda block: -block.size)[:_LABELLED], key=lambda block: block.first)
    labels = [
        _Label(
            str(number),
            ((block.first + block.last) / 2, (block.offset + block.size / 2) / unit),
            f"{short_name(block.name, 44) or 'unnamed'}, {block.size / unit:,.1f} {unit_name}",
        )
        for number, block in enumerate(largest, 1)
    ]
    _label(axes, labels, "The largest blocks", distance=0)


class _Label(NamedTuple):
    mark: str
    place: tuple[float, float]
    text: str


def _label(axes: "Axes", labels: Sequence[_Label], title: str, distance: float) -> None:
    """Names are too long to stand in a plot. Each place gets a mark, which a key below the plot explains."""
    from matplotlib.lines import Line2D

    axes.autoscale_view()
    taken: list[np.ndarray] = []
    for label in labels:
        centre = axes.transData.transform(label.place) * 72 / axes.figure.dpi  # in points, as offsets are
        offsets = [
            r * np.array([np.cos(a), np.sin(a)])
            for r in (distance, 18, 32)
            for a in np.arange(1, 9) * np.pi / 4
        ]
        offset = next(
            (x for x in offsets if all(np.hypot(*(centre + x - y)) > 16 for y in taken)), offsets[-1]
        )
        taken.append(centre + offset)
        axes.annotate(
            label.mark,
            label.place,
            (offset[0], offset[1]),
            textcoords="offset points",
            ha="center",
            va="center",
            size=7,
            bbox={"boxstyle": "round,pad=0.25", "facecolor": "white", "linewidth": 0.5},
            arrowprops={"arrowstyle": "-", "linewidth": 0.5, "shrinkA": 0, "shrinkB": 0},
        )
    if labels:
        key = axes.figure.legend(
            [Line2D([], [], linestyle="")] * len(labels),
            [f"{label.mark}:  {printable(label.text)}" for label in labels],
            title=title,
            loc="outside lower center",
            ncols=2,
            fontsize=8,
            frameon=False,
            handlelength=0,
        )
        for text in key.get_texts():
            text.set_parse_math(False)


def roofline(profile: Profile) -> View:
    """Each kernel's speed against its multiply-adds for a byte, under this machine's measured peaks."""
    require(profile, Profile)
    return View("Roofline", [roofline_plot(profile), Folded("Kinds of kernel", kernel_kinds_table(profile))])


def roofline_plot(profile: Profile) -> Plot:
    return Plot(partial(_draw_roofline, profile))


def _draw_roofline(profile: Profile, axes: "Axes") -> None:
    with uninterrupted():
        from matplotlib.ticker import LogLocator

        from armjit.backends.cpu_acc.peak import measure_peak

    rows = [row for row in profile.rows if row.macs and row.bytes and row.seconds]
    peak, threads = measure_peak(profile.instruction_set), profile.threads
    intensities = [
        *(row.macs / row.bytes for row in rows),
        1,
        max(peak.int8_macs, peak.float32_macs) / peak.bytes,
    ]
    across = np.geomspace(min(intensities) / 2, max(intensities) * 2, 200)
    for name, macs, style in (("int8", peak.int8_macs, "--"), ("float32", peak.float32_macs, "-")):
        roof = np.minimum(macs, across * peak.bytes) * threads / 1e9
        axes.plot(across, roof, style, color="#333333", lw=1, label=f"{name} peak: {roof[-1]:.0f} GMAC/s")
    for kind in dict.fromkeys(map(kind_of, rows)):
        chosen = [row for row in rows if kind_of(row) == kind]
        areas = [12 + 900 * row.seconds / profile.seconds for row in chosen]
        axes.scatter(
            [r.macs / r.bytes for r in chosen], [r.gmacs for r in chosen], areas, alpha=0.6, label=kind
        )
    shown = sum(row.seconds for row in rows) / (profile.seconds or 1)
    axes.set_title(
        f"{len(rows)} kernel(s) that multiply take {shown:.0%} of the time on {threads} thread(s). "
        f"A dot's area shows its time; the slope is {peak.bytes * threads / 1e9:.0f} GB/s.",
        size=9,
    )
    axes.set(
        xscale="log", yscale="log", xlabel="multiply-adds for each byte read or written", ylabel="GMAC/s"
    )
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("")
    axes.grid(alpha=0.25)
    for handle in axes.legend(loc="lower right", frameon=False).legend_handles[2:]:
        handle.set(sizes=[40])  # type: ignore[union-attr]
    numbered = [pair for pair in zip(profile.rows, kernel_numbers(profile), strict=True) if pair[0] in rows]
    labels = [
        _Label(
            row.backend if number is None else str(number),
            (row.macs / row.bytes, row.gmacs),
            f"{layers_of(row, 44) or kind_of(row)}, {row.seconds / profile.seconds:.1%}",
        )
        for row, number in sorted(numbered, key=lambda pair: -pair[0].seconds)[:_LABELLED]
    ]
    _label(axes, labels, "The slowest kernels, by their numbers in the profile", distance=18)
