"""A transposed convolution, as one ordinary convolution for each pair of phases."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from armjit.backends.cpu_acc.ir import terms
from armjit.backends.cpu_acc.ir.buffers import constant
from armjit.backends.cpu_acc.ir.dispatches import (
    GemmDispatch,
    GemmOperands,
)
from armjit.backends.cpu_acc.ir.geometry import Geometry
from armjit.backends.cpu_acc.ir.groups import Group
from armjit.backends.cpu_acc.ir.views import Space, View
from armjit.backends.cpu_acc.ir.weights import Weights
from armjit.backends.cpu_acc.lay_out import windows
from armjit.backends.cpu_acc.lay_out.builder import Builder
from armjit.backends.cpu_acc.lay_out.convolutions import (
    groups_outside,
    if_known,
    padded_input,
    placed_result,
    windows_on,
)
from armjit.backends.cpu_acc.methods import choose_dot
from armjit.backends.cpu_acc.rounding import ceil_div
from armjit.backends.cpu_acc.settings import Settings
from armjit.backends.cpu_acc.staging.dot import DotInstruction
from armjit.extents import maximum, ordered
from armjit.graph import Layer
from armjit.layers.window import Slide


class _Phase(NamedTuple):
    """Outputs of a transposed convolution that lie a stride apart on one axis, and so share their taps."""

    first_output: int
    pixels: int
    taps: tuple[int, ...]
    """In the order of the inputs that they meet."""
    first_input: int
    dilation: int

    @property
    def kernel(self) -> int:
        """A phase without taps gets one, which meets zeros."""
        return len(self.taps) or 1

    def window(self, slide: Slide) -> Slide:
        return replace(slide, kernel=self.kernel, stride=1, dilation=self.dilation, count=self.pixels)


def _phases(slide: Slide) -> list[_Phase]:
    phases, before = [], int(slide.before)
    for start in range(slide.stride if ordered(slide.stride, slide.size) else slide.size):
        reached = {k: start + before - k * slide.dilation for k in reversed(range(slide.kernel))}
        inputs = {k: place // slide.stride for k, place in reached.items() if place % slide.stride == 0}
        first, second, *_ = *inputs.values(), 0, 0
        count = ceil_div(slide.size - start, slide.stride)
        phases.append(_Phase(start, count, tuple(inputs), first, second - first if len(inputs) > 1 else 1))
    return phases


def _padding_for(phases: Sequence[_Phase], inputs: int) -> tuple[int, int]:
    start = min(phase.first_input for phase in phases)
    stop = reduce(maximum, [x.first_input + x.pixels + (x.kernel - 1) * x.dilation for x in phases])
    return max(-start, 0), maximum(stop - inputs, 0)


def _only_zeros(data: View, dot: DotInstruction) -> View:
    """One pixel of zeros, in place of every pixel of `data`."""
    zeros = np.full(data.shape[3] + 4 * dot.group, data.encoding.zero, data.encoding.dtype)
    return data._replace(address=constant(zeros), strides=(0, 0, 0, data.itemsize))


def _of_phases(view: View, phases: Sequence[_Phase], slides: Sequence[Slide]) -> View:
    for axis, (phase, slide) in enumerate(zip(phases, slides, strict=True), 1):
        view = view.taken(axis, phase.first_output, phase.pixels, slide.stride)
    return view


def _within(phase: _Phase, slide: Slide) -> tuple[int, Slide]:
    """The inputs that a phase skips at the start, and its window on the rest."""
    skipped = max(phase.first_input, 0)
    return skipped, replace(
        phase.window(slide), size=maximum(slide.count - skipped, 0), before=skipped - phase.first_input
    )


def _lay_out_depthwise(
    builder: Builder, group: Group, shape: Geometry, phases: Sequence[Sequence[_Phase]]
) -> None:
    layer, space = group.first, Space.ordered(group.result.info.dims, shape.order)
    image = builder.view(layer.inputs[0]).transposed(shape.order)
    target = builder.place(group.result, shape.order, lambda view: view.is_contiguous_along(shape.order[3]))
    for pair in itertools.product(*phases):
        reducer = windows.depthwise(builder.settings, layer, (pair[0].taps, pair[1].taps))
        (top, down), (left, across) = map(_within, pair, shape.slides)
        source = terms.load(image.taken(1, top, down.size).taken(2, left, across.size), reducer.element)
        epilogue = builder.storing(builder.epilogue(group, reducer.result), space, target)
        outputs = epilogue.with_views(partial(_of_phases, phases=pair, slides=shape.slides))
        builder.add(windows.dispatch_of(reducer, layer.inputs[0], (down, across), source, outputs))


def takes_producer(settings: Settings, layer: Layer, producer: Group) -> bool:
    """Elementwise layers fill its padded input, if it has one."""
    return producer.anchor is None and not Geometry.of(layer).is_depthwise


def lay_out_transposed(builder: Builder, group: Group) -> None:
    layer, shape, cache = group.first, Geometry.of(group.first), builder.settings.weights
    phases = [_phases(slide) for slide in shape.slides]
    if shape.is_depthwise and shape.channels == 1 and all(x.taps for axis in phases for x in axis):
        _lay_out_depthwise(builder, group, shape, phases)
        return
    pairs = [_padding_for(axis, slide.count) for axis, slide in zip(phases, shape.slides, strict=True)]
    dot = choose_dot(
        builder.settings, layer.inputs[0].info, Weights.of_convolution(cache, layer, shape.groups)
    )
    padded = padded_input(builder, group, shape, dot, pairs)
    term, target = placed_result(builder, group, shape, terms.anchor(dot.sums))
    batch, height, width, _ = (target.shape[axis] for axis in shape.order)
    space = Space(target.shape, shape.order, (batch, height, width, shape.groups, shape.channels))
    epilogue = builder.storing(term, space, target)
    for down, across in itertools.product(*phases):
        top, left = down.first_input + pairs[0][0], across.first_input + pairs[1][0]
        data = padded.taken(1, top, down.pixels).taken(2, left, across.pixels)
        if not (down.taps and across.taps):  # only the bias reaches these outputs
            data = _only_zeros(data, dot)
        weights = Weights.of_convolution(cache, layer, shape.groups, (down.taps or (0,), across.taps or (0,)))
        window = shape._replace(slides=[down.window(shape.slides[0]), across.window(shape.slides[1])])
        work = GemmOperands(
            dot, windows_on(data, window, dot, 2), weights, shape.channels, if_known(across.pixels)
        )
        outputs = epilogue.with_views(partial(_of_phases, phases=(down, across), slides=shape.slides))
        builder.add(GemmDispatch(operands=work, epilogue=groups_outside(outputs)))
