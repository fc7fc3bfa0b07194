"""The Fourier transform, and what is done with its complex results."""

import numpy as np

from armjit.backends.cpu_acc.kernels.fourier import Fourier
from armjit.backends.cpu_acc.lowering import terms
from armjit.backends.cpu_acc.lowering.context import Context
from armjit.backends.cpu_acc.lowering.plan import Bound, traffic_of
from armjit.backends.cpu_acc.lowering.views import Encoding, Space, View
from armjit.backends.cpu_acc.rounding import ceil_div
from armjit.backends.cpu_acc.staging.values import F32, F64
from armjit.graph import Layer
from armjit.layers.activation import ElementwiseUnary
from armjit.layers.spectral import Rfft


def _parts(view: View) -> list[View]:
    """The real and the imaginary parts."""
    return [
        view._replace(address=view.address.plus(offset), encoding=Encoding(np.dtype(np.float32)))
        for offset in (0, 4)
    ]


def lower_rfft(context: Context, layer: Layer) -> None:
    assert isinstance(layer.operation, Rfft)
    plan, length, (result,) = context.plan, layer.operation.length, layer.outputs
    data = context.view(layer.inputs[0])
    *leading, last = range(len(data.shape))
    space = Space.grouped(data.shape, [[last], leading])
    result_space = Space.grouped(result.info.dims, [[last], leading])
    target = context.place(result, (*leading, last), result_space.arrange)
    stages, rows = length.bit_length() - 1, space.dims[1]
    order = np.arange(length, dtype=np.int64).reshape((2,) * stages).T.ravel()
    turns = np.exp(-2j * np.pi * np.arange(max(length // 2, 1)) / length).astype(np.complex64)
    arguments: Bound = {"order": plan.constant(order), "turns": plan.constant(turns)}
    arguments |= {"length": length, "given": data.shape[-1], "stages": stages, "rows": rows}
    real, imaginary = _parts(target)
    kernel = Fourier(
        plan.bind(arguments, "source", terms.load(data, F32), space),
        plan.bind(arguments, "real", terms.head(F32), result_space, real),
        plan.bind(arguments, "imaginary", terms.head(F32), result_space, imaginary),
    )
    tiles = ceil_div(rows, plan.isa.lanes)
    cycles = tiles * length * (3 * stages + 2 * plan.isa.lanes)
    plan.add(
        kernel, arguments, tiles, cycles, traffic_of([data, target]), scratch=8 * plan.isa.lanes * length
    )


def lower_complex_part(context: Context, layer: Layer) -> None:
    assert isinstance(layer.operation, ElementwiseUnary)
    view = context.view(layer.inputs[0])
    real, imaginary = map(terms.stored, _parts(view))
    # In float64 the squares cannot overflow.
    wide = [part.to(F64) for part in (real, imaginary)]
    size = (wide[0] * wide[0] + wide[1] * wide[1]).apply("sqrt").to(F32)
    term = {"Real": real, "Imag": imaginary, "Abs": size}[layer.operation.function]
    context.plan.assign(term, context.place(layer.outputs[0], view.order))
