"""Stage 4, configure: from dispatches to calls.

It takes a `Layout` and gives a `Configuration`. For each dispatch it chooses the kernel's form (the tile of
sums in registers, the unrolling), cuts the work into tiles for the caches and the threads, packs the weights
and fills in the arguments. None of that changes what is computed or where it lies, so this is the stage in
which speed is tuned. A kernel's form is the same for all shapes, while its tiles are formulas of them.
"""

from collections.abc import Callable
from typing import Any

from armjit.backends.cpu_acc.configure import (
    attention,
    gemm,
    maps,
    movement,
    plain,
    reductions,
    spectra,
    windows,
    winograd,
)
from armjit.backends.cpu_acc.configure.threads import is_worth_sharing
from armjit.backends.cpu_acc.ir import dispatches
from armjit.backends.cpu_acc.ir.calls import Call, Configuration
from armjit.backends.cpu_acc.ir.control import Control, loops_of
from armjit.backends.cpu_acc.settings import Settings
from armjit.extents import minimum

_BY_DISPATCH: dict[type, Callable[[Settings, Any], Call[Any]]] = {
    dispatches.MapDispatch: maps.configure_map,
    dispatches.GemmDispatch: gemm.configure_gemm,
    dispatches.QuantizeDispatch: gemm.configure_quantize,
    dispatches.WinogradDispatch: winograd.configure_winograd,
    dispatches.WindowDispatch: windows.configure_window,
    dispatches.SeparableDispatch: windows.configure_separable,
    dispatches.ReductionDispatch: reductions.configure_reduction,
    dispatches.GatherDispatch: movement.configure_gather,
    dispatches.ResizeDispatch: movement.configure_resize,
    dispatches.FourierDispatch: spectra.configure_fourier,
    dispatches.AttentionDispatch: attention.configure_attention,
    dispatches.ChunksDispatch: attention.configure_chunks,
    dispatches.MergeDispatch: attention.configure_merge,
    dispatches.PlainDispatch: plain.configure_plain,
}


def configure(layout: dispatches.Layout, settings: Settings) -> Configuration:
    for start, end in (*loops_of(layout.steps), (0, len(layout.steps))):
        gemm.note_cached_weights(layout.steps[start:end])
    steps = [step if isinstance(step, Control) else _call_for(step, settings) for step in layout.steps]
    gemm.chain_prefetches([step for step in steps if isinstance(step, Call)])
    return Configuration(steps, layout.interface)


def _call_for(dispatch: dispatches.Dispatch | dispatches.PlainDispatch, settings: Settings) -> Call[Any]:
    call = _BY_DISPATCH[type(dispatch)](settings, dispatch)
    if isinstance(dispatch, dispatches.Dispatch):
        call.tiles *= minimum(dispatch.target.size, 1)  # kernels rely on every tile having work
        if dispatch.overwrites:
            call.overwrites = dispatch.overwrites, dispatch.target.address.buffer
    call.layers, call.culprit = [layer.name for layer in dispatch.layers], str(dispatch.layers[0])
    call.shared = is_worth_sharing(settings.threads, call.cycles, call.tiles)
    return call
