"""Stage 4, configure: from dispatches to calls.

It takes a `Layout` and gives a `Configuration`. For each dispatch it chooses the kernel's form (the tile of
sums in registers, the unrolling), cuts the work into tiles for the caches and the threads, packs the weights
and fills in the arguments. None of that changes what is computed or where it lies, so this is the stage in
which speed is tuned.
"""

from collections.abc import Callable
from typing import Any

from armjit.backends.cpu_acc.configure import gemm, maps, movement, reductions, spectra, windows, winograd
from armjit.backends.cpu_acc.configure.threads import is_worth_sharing
from armjit.backends.cpu_acc.ir import dispatches
from armjit.backends.cpu_acc.ir.calls import Call, Configuration
from armjit.backends.cpu_acc.settings import Settings

_BY_DISPATCH: dict[type[dispatches.Dispatch], Callable[[Settings, Any], Call[Any]]] = {
    dispatches.MapDispatch: maps.configure_map,
    dispatches.GemmDispatch: gemm.configure_gemm,
    dispatches.WinogradDispatch: winograd.configure_winograd,
    dispatches.WindowDispatch: windows.configure_window,
    dispatches.ReductionDispatch: reductions.configure_reduction,
    dispatches.GatherDispatch: movement.configure_gather,
    dispatches.ResizeDispatch: movement.configure_resize,
    dispatches.FourierDispatch: spectra.configure_fourier,
}


def configure(layout: dispatches.Layout, settings: Settings) -> Configuration:
    calls = []
    for dispatch in layout.dispatches:
        call = _BY_DISPATCH[type(dispatch)](settings, dispatch)
        call.layers = dispatch.layers
        call.shared = call.tiles > 1 and is_worth_sharing(settings.threads, call.cycles)
        if dispatch.overwrites:
            call.overwrites = dispatch.overwrites, dispatch.target.address.buffer
        calls.append(call)
    return Configuration(calls, layout.outputs)
