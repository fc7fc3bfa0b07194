"""How a network, an optimized network, a model, a profile and the optimizer's trace show themselves."""

import os
from collections import Counter, defaultdict
from itertools import count
from typing import TypeAlias

from armjit.display.text import Table, duration
from armjit.errors import IndexOutOfRangeError, InvalidArgumentError
from armjit.graph import Network
from armjit.optimizer.optimize import OptimizedNetwork
from armjit.optimizer.passes import Trace
from armjit.runtime.model import Model
from armjit.runtime.placement import computing_layers, placement_of
from armjit.runtime.profile import Profile
from armjit.views import tables
from armjit.views.drawing import draw_change
from armjit.views.explorer import GraphPicture
from armjit.views.folding import Kernel
from armjit.views.graphviz import Drawing
from armjit.views.plots import roofline_plot
from armjit.views.view import Folded, Part, View, require, suffix_of

Subject: TypeAlias = Network | OptimizedNetwork | Model | Profile

_MOST_DRAWN_LAYERS = 10_000
"""More take seconds and megabytes, which a value at the end of a notebook's cell should not."""
_DRAWN_STEPS = 3
"""Of each pass."""


def graph(subject: Network | OptimizedNetwork | Model, profile: Profile | None = None) -> View:
    """The layers, with fused kernels and repeated blocks folded. With a model's profile, coloured by time."""
    require(subject, Network, OptimizedNetwork, Model)
    if profile is not None:
        require(subject, Model)
        require(profile, Profile)
    return View(*_graph_page(subject, profile, always_drawn=True))


def _kernels(model: Model, profile: Profile | None) -> list[Kernel]:
    own = [(workload, kernel) for workload in model.workloads for kernel in workload.kernels]
    if profile is None:
        numbers = count()
        return [
            Kernel(next(numbers) if workload.has_code else None, x.name, x.layers, x.macs, x.bytes)
            for workload, x in own
        ]
    if not {kernel.name for _, kernel in own} <= {row.name for row in profile.rows}:
        raise InvalidArgumentError("this profile is not of the model's latest plan; call model.profile again")
    return [
        Kernel(number, row.name, row.layers, row.macs, row.bytes, row.seconds)
        for row, number in zip(profile.rows, tables.kernel_numbers(profile), strict=True)
    ]


def _graph_page(
    subject: Network | OptimizedNetwork | Model, profile: Profile | None, always_drawn: bool
) -> tuple[str, list[Part]]:
    if isinstance(subject, Network):
        table = tables.layers_table(subject.layers)
        title, drawing = f"Network of {len(table.rows)} layer(s)", GraphPicture(subject)
    else:
        optimized = subject.optimized if isinstance(subject, Model) else subject
        placement = placement_of(optimized, computing_layers(optimized))
        counts = Counter(entry.backend for entry in placement)
        title = (
            ", ".join(f"{count} layer(s) on {backend}" for backend, count in counts.items()) or "No layers"
        )
        title += _timing(profile) if profile else ""
        kernels = _kernels(subject, profile) if isinstance(subject, Model) else []
        table, drawing = tables.placement_table(placement), GraphPicture(optimized, kernels)
    if always_drawn or len(table.rows) <= _MOST_DRAWN_LAYERS:
        return title, [drawing, Folded("Layers", table)]
    return title, ["A graph this large is drawn only by armjit.views.graph(...).", table]


def _timing(profile: Profile) -> str:
    """A kernel tells its layers by name, so the time of layers without names has no box."""
    unnamed = sum(row.seconds for row in profile.rows if not any(row.layers)) / (profile.seconds or 1)
    note = f", and {unnamed:.0%} of that is not shown, since its layers have no names" * (unnamed > 0.02)
    return f"; a run takes {duration(profile.seconds)}{note}"


def show(subject: Subject) -> View:
    """What Jupyter displays for the subject."""
    require(subject, Network, OptimizedNetwork, Model, Profile)
    if isinstance(subject, Profile):
        title = f"{duration(subject.seconds)} in {len(subject.rows)} kernel(s), over {subject.runs} run(s)"
        kernels = [tables.kernel_kinds_table(subject), tables.profile_table(subject)]
        return View(title, [*kernels, roofline_plot(subject)])
    title, parts = _graph_page(subject, None, always_drawn=False)
    if isinstance(subject, Model):
        memory = f"; {subject.arena_bytes:,} bytes of working memory" if subject.workloads else ""
        return View(title + memory, [tables.ports_table(subject), *parts])
    return View(title, parts)


def save(subject: Subject, path: str | os.PathLike[str]) -> None:
    """Write what `show` gives, in the form that the suffix names. A profile's .json is its Chrome trace."""
    if isinstance(subject, Profile) and suffix_of(path) == "json":
        subject.save_chrome_trace(path)
    elif isinstance(subject, Profile) or suffix_of(path) in ("html", "txt"):
        show(subject).save(path)
    else:
        graph(subject).save(path)


def rewrites(subject: OptimizedNetwork | Model) -> View:
    """What each pass did or declined. With `snapshots=True`, its first steps open to pictures."""
    trace = _trace_of(subject)
    parts: list[Part] = list(tables.rewrites_tables(trace.steps))
    numbers = defaultdict[str, list[int]](list)
    for number, step in enumerate(fired := trace.fired):
        numbers[step.rewrite].append(number)
    for name, own in numbers.items():
        drawn = own[:_DRAWN_STEPS] if trace.snapshots else []
        pictures = [Folded(f"{number}: {fired[number]}", _change(trace, number)) for number in drawn]
        table = Table([">step", "at"], [(number, tables.place_of(fired[number])) for number in own])
        parts.append(Folded(f"{name}: {len(own)} step(s)", [*pictures, table]))
    return View(f"{len(trace.fired)} rewrite(s) fired and {len(trace.declined)} declined", parts)


def rewrite(subject: OptimizedNetwork | Model, step: int) -> View:
    """What one rewrite changed, before and after. Steps count from 0. It needs `snapshots=True`."""
    trace = _trace_of(subject)
    if not trace.snapshots:
        raise InvalidArgumentError("drawing a rewrite needs snapshots=True in optimize or compile")
    if step not in range(len(trace.fired)):
        raise IndexOutOfRangeError(
            f"there are {len(trace.fired)} step(s), counted from 0, and no step {step!r}"
        )
    return View(f"{step}: {trace.fired[step]}", [_change(trace, step)])


def _trace_of(subject: OptimizedNetwork | Model) -> Trace:
    require(subject, OptimizedNetwork, Model)
    return (subject.optimized if isinstance(subject, Model) else subject).trace


def _change(trace: Trace, step: int) -> Drawing:
    before, after = trace.fired[step - 1].graph if step else trace.start, trace.fired[step].graph
    assert before is not None and after is not None
    return draw_change(before, after)
