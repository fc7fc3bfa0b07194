"""The Fourier transform, and what is done with its complex results."""

import numpy as np

from armjit.backends.cpu_acc.ir import terms
from armjit.backends.cpu_acc.ir.dispatches import FourierDispatch
from armjit.backends.cpu_acc.ir.groups import Group
from armjit.backends.cpu_acc.ir.views import Encoding, Space, View
from armjit.backends.cpu_acc.lay_out.builder import Builder
from armjit.backends.cpu_acc.staging.values import F32, F64
from armjit.layers.activation import ElementwiseUnary
from armjit.layers.spectral import Rfft


def _parts(view: View) -> list[View]:
    """The real and the imaginary parts."""
    return [
        view._replace(address=view.address.plus(offset), encoding=Encoding(np.dtype(np.float32)))
        for offset in (0, 4)
    ]


def lay_out_rfft(builder: Builder, group: Group) -> None:
    layer, result = group.first, group.result
    assert isinstance(layer.operation, Rfft)
    data = builder.view(layer.inputs[0])
    *leading, last = range(len(data.shape))
    space, result_space = (
        Space.grouped(shape, [[last], leading]) for shape in (data.shape, result.info.dims)
    )
    target = builder.place(result, (*leading, last), result_space.arrange)
    source = builder.arranged(terms.load(data, F32), space)
    real, imaginary = (builder.storing(terms.anchor(F32), result_space, part) for part in _parts(target))
    builder.add(
        FourierDispatch(source=source, epilogue=real, imaginary=imaginary, length=layer.operation.length)
    )


def lay_out_complex_part(builder: Builder, group: Group) -> None:
    layer = group.first
    assert isinstance(layer.operation, ElementwiseUnary)
    view = builder.view(layer.inputs[0])
    real, imaginary = map(terms.stored, _parts(view))
    # In float64 the squares cannot overflow.
    wide = [part.to(F64) for part in (real, imaginary)]
    size = (wide[0] * wide[0] + wide[1] * wide[1]).apply("sqrt").to(F32)
    term = {"Real": real, "Imag": imaginary, "Abs": size}[layer.operation.function]
    builder.assign(term, builder.place(layer.outputs[0], view.order))
