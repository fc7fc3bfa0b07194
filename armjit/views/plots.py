"""The arena over time and the roofline, drawn by Matplotlib."""

import base64
import io
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from armjit.display.text import Table, printable, shortened
from armjit.errors import MissingDependencyError
from armjit.runtime.model import Model
from armjit.runtime.profile import Profile
from armjit.system.locks import uninterrupted
from armjit.views.code import compiled_workloads
from armjit.views.tables import kernel_kinds_table, kind_of
from armjit.views.view import Folded, Picture, View, require

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from armjit.backends.interface import Block

_INCHES, _DOTS_PER_INCH = (9, 4.8), 150
_COLOURS = ("#9ecae1", "#a1d99b", "#fdd0a2", "#dadaeb", "#fcbba1", "#c7e9c0", "#c6dbef")
_LETTERS_ACROSS = 120
"""How many letters of a block's label would fill the plot's width."""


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
    rows = [(shortened(b.name, 56), f"{b.offset:,}", f"{b.size:,}", b.first, b.last) for b in blocks]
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
        room = min(span * _LETTERS_ACROSS // steps, 40)
        if room >= min(len(block.name), 10) and block.size > size / 25:
            label, middle = shortened(printable(block.name), room), (block.first + block.last) / 2
            axes.text(middle, bottom + height / 2, label, ha="center", va="center", size=7, parse_math=False)
    axes.stairs(live, np.arange(steps + 1) - 0.5, baseline=None, color="#333333", label="in use")
    axes.axhline(size / unit, color="#b2182b", linestyle="--", linewidth=1, label=f"arena: {size:,} bytes")
    axes.set(xlabel="kernel, in the order of a run", ylabel=f"offset in the arena ({unit_name})")
    axes.set(xlim=(-0.5, max(steps, 1) - 0.5), ylim=(0, max(size, 64) / unit * 1.15))
    axes.locator_params("x", integer=True)
    axes.legend(loc="upper right", ncols=2, frameon=False)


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
