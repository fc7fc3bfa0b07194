"""The call of a Fourier transform."""

import numpy as np

from armjit.backends.cpu_acc.configure.expressions import express, traffic_of
from armjit.backends.cpu_acc.ir.buffers import constant
from armjit.backends.cpu_acc.ir.calls import Call
from armjit.backends.cpu_acc.ir.dispatches import FourierDispatch
from armjit.backends.cpu_acc.kernels.fourier import Fourier, FourierArguments
from armjit.backends.cpu_acc.rounding import ceil_div
from armjit.backends.cpu_acc.settings import Settings


def configure_fourier(settings: Settings, dispatch: FourierDispatch) -> Call[FourierArguments]:
    lanes, length, (given, rows) = settings.isa.lanes, dispatch.length, dispatch.source.views()[0].shape
    terms, stages = [dispatch.source, dispatch.epilogue, dispatch.imaginary], length.bit_length() - 1
    expressions, (source, real, imaginary) = zip(*map(express, terms), strict=True)
    bit_reversal = np.arange(length, dtype=np.int64).reshape((2,) * stages).T.ravel()
    turns = np.exp(-2j * np.pi * np.arange(max(length // 2, 1)) / length).astype(np.complex64)
    arguments = FourierArguments(
        source=source,
        real=real,
        imaginary=imaginary,
        order=constant(bit_reversal),
        turns=constant(turns),
        length=length,
        given=given,
        stages=stages,
        rows=rows,
    )
    tiles = ceil_div(rows, lanes)
    cycles = tiles * length * (3 * stages + 2 * lanes)
    return Call(
        Fourier(*expressions), arguments, tiles, cycles, traffic_of(terms), scratch=8 * lanes * length
    )
