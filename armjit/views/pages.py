"""How a network, an optimized network, a model, a profile and the optimizer's trace show themselves."""

import os
from collections import Counter
from typing import TypeAlias

from armjit import Model, Network, OptimizedNetwork, Profile
from armjit.display.text import duration
from armjit.errors import IndexOutOfRangeError, InvalidArgumentError
from armjit.optimizer.passes import Trace
from armjit.runtime.placement import computing_layers, placement_of
from armjit.views import tables
from armjit.views.drawing import Drawing, draw_change, draw_network, draw_optimized
from armjit.views.plots import roofline_plot
from armjit.views.view import Folded, Part, View, require, suffix_of

Subject: TypeAlias = Network | OptimizedNetwork | Model | Profile

_MOST_DRAWN_LAYERS = 1000
"""Graphviz takes long over more, which a value at the end of a notebook's cell should not."""
_MOST_DRAWN_STEPS = 40


def graph(subject: Network | OptimizedNetwork | Model) -> View:
    """The layers. Once optimized, they show their backends, fused groups and edge strategies."""
    require(subject, Network, OptimizedNetwork, Model)
    return View(*_graph_page(subject, always_drawn=True))


def _graph_page(subject: Network | OptimizedNetwork | Model, always_drawn: bool) -> tuple[str, list[Part]]:
    if isinstance(subject, Network):
        table = tables.layers_table(subject.layers)
        title, drawing = f"Network of {len(table.rows)} layer(s)", draw_network(subject)
    else:
        optimized = subject.optimized if isinstance(subject, Model) else subject
        placement = placement_of(optimized, computing_layers(optimized))
        counts = Counter(entry.backend for entry in placement)
        title = (
            ", ".join(f"{count} layer(s) on {backend}" for backend, count in counts.items()) or "No layers"
        )
        workloads = subject.workloads if isinstance(subject, Model) else []
        kernels = [kernel.layers for workload in workloads for kernel in workload.kernels]
        table, drawing = tables.placement_table(placement), draw_optimized(optimized, kernels)
    if always_drawn or len(table.rows) <= _MOST_DRAWN_LAYERS:
        return title, [drawing, Folded("Layers", table)]
    return title, ["A graph this large is drawn only by armjit.views.graph(...).", table]


def show(subject: Subject) -> View:
    """What Jupyter displays for the subject."""
    require(subject, Network, OptimizedNetwork, Model, Profile)
    if isinstance(subject, Profile):
        title = f"{duration(subject.seconds)} in {len(subject.rows)} kernel(s), over {subject.runs} run(s)"
        kernels = [tables.kernel_kinds_table(subject), tables.profile_table(subject)]
        return View(title, [*kernels, roofline_plot(subject)])
    title, parts = _graph_page(subject, always_drawn=False)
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
    """What each pass did or declined. With `snapshots=True`, each step opens to a picture of its change."""
    trace = _trace_of(subject)
    parts: list[Part] = [tables.rewrites_table(trace.steps)]
    if trace.snapshots:
        drawn = trace.fired[:_MOST_DRAWN_STEPS]
        parts += [Folded(f"{number}: {step}", _change(trace, number)) for number, step in enumerate(drawn)]
        parts += ["armjit.views.rewrite(..., step) draws any later step."] * (len(trace.fired) > len(drawn))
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
