"""Fourier transforms and mel filters."""

import numpy as np
from onnx import TensorProto

from armjit.graph import Tensor
from armjit.layers.contraction import FullyConnected
from armjit.layers.fourier import Dft
from armjit.layers.gathering import Gather
from armjit.layers.repeating import Stack
from armjit.layers.reshaping import ExpandDims, Squeeze
from armjit.layers.spectral import Rfft
from armjit.readers.onnx.constants import data_type_of
from armjit.readers.onnx.lowering import Flag, lowers
from armjit.readers.onnx.scope import Node
from armjit.tensors import Array, DataType

_SHORT_FRAME = 512
"""Up to this length, a frame is transformed by a matrix product."""


@lowers("DFT")
def dft(
    node: Node,
    x: Tensor,
    length: Tensor | None = None,
    axis: Tensor | None = None,
    *,
    inverse: Flag = 0,
    onesided: Flag = 0,
) -> Tensor:
    operation = Dft(None, 1 if node.opset < 20 else -2, bool(inverse), bool(onesided))
    y = node.layer(operation, x, length=length and node.scalar(length), axis=axis and node.scalar(axis))
    return node.expect_rank(y, x.info.rank)


def _basis(length: int) -> Array:
    """The one-sided transform as weights of shape [length, frequencies, (real, imaginary)].

    The angles are float32, as in ONNX Runtime. Vocoders divide the two parts to get a phase, and exact
    angles would give them 0 / 0 for a frame that is constant.
    """
    turns = np.outer(np.arange(length), np.arange(length // 2 + 1)) % length / length
    angles = (-2 * np.pi * turns).astype(np.float32)
    return np.stack([np.cos(angles), np.sin(angles)], -1)


@lowers("STFT")
def stft(
    node: Node,
    signal: Tensor,
    step: Tensor,
    window: Tensor | None = None,
    length: Tensor | None = None,
    *,
    onesided: Flag = 1,
) -> Tensor:
    if signal.info.rank != 3:  # PyTorch leaves out the axis of a real signal's one part
        signal = node.reshape(
            signal, node.extent(signal, 0), node.extent(signal, 1), node.product(node.shape(signal, 2))
        )
    samples, step = node.extent(signal, 1), node.cast(node.scalar(step), np.int64)
    length = node.cast(node.scalar(length or (node.extent(window, 0) if window else samples)), np.int64)
    starts = node.mul(node.range(node.add(node.binary("FloorDiv", node.sub(samples, length), step), 1)), step)
    frames = node.layer(Gather(1), signal, node.add(node.layer(ExpandDims((1,)), starts), node.range(length)))
    if window is not None:
        frames = node.mul(frames, node.layer(ExpandDims((1,)), window))
    if not onesided or signal.info.data_type is not DataType.Float32:
        return node.layer(Dft(onesided=bool(onesided)), frames)
    frames = node.layer(Squeeze((3,)), frames)
    if length.value is not None and 0 < length.value <= _SHORT_FRAME:
        basis = _basis(int(length.value))
        terms = node.layer(
            FullyConnected(keep_dims=True), frames, node.constant(basis.reshape(len(basis), -1))
        )
        return node.reshape(terms, 0, 0, *basis.shape[1:], zero_keeps=True)
    spectrum = node.layer(Rfft(), frames, length=length)
    return node.expect_rank(
        node.layer(Stack(-1), node.unary("Real", spectrum), node.unary("Imag", spectrum)), 4
    )


@lowers("MelWeightMatrix")
def mel_weight_matrix(
    node: Node,
    filters: Tensor,
    length: Tensor,
    rate: Tensor,
    lowest: Tensor,
    highest: Tensor,
    *,
    output_datatype: int = TensorProto.FLOAT,
) -> Tensor:
    def real(x: Tensor) -> Tensor:
        return node.cast(x, np.float64)

    # The corners of the triangles are evenly spaced in log(700 + frequency), and fall on whole bins.
    count = node.add(node.cast(node.scalar(filters), np.int64), 2)
    low, high = (node.unary("Log", node.add(real(edge), 700)) for edge in (lowest, highest))
    logs = node.add(low, node.mul(real(node.range(count)), node.div(node.sub(high, low), real(count))))
    hertz = node.binary("Maximum", node.sub(node.unary("Exp", logs), 700), real(lowest))
    corners = node.binary("FloorDiv", node.mul(hertz, node.add(real(length), 1)), real(rate))
    left, peak, right = (
        node.slice(corners, 0, 0, -2),
        node.slice(corners, 0, 1, -1),
        node.slice(corners, 0, 2),
    )
    bins = node.range(node.add(node.div(node.cast(node.scalar(length), np.int64), 2), 1))
    offsets = node.sub(real(node.layer(ExpandDims((1,)), bins)), peak)
    widths = node.select(node.compare("Less", offsets, 0), node.sub(left, peak), node.sub(right, peak))
    slopes = node.activation("ReLu", node.sub(1, node.unary("Abs", node.div(offsets, widths))))
    return node.cast(node.select(node.compare("Equal", offsets, 0), 1, slopes), data_type_of(output_datatype))
