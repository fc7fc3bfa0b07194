"""Weights as integers: with a scale for each channel, or for each block of a row."""

import numpy as np

from armjit.errors import InvalidArgumentError
from armjit.graph import Layer, Network, Tensor
from armjit.layers.contraction import Contraction, FullyConnected
from armjit.layers.conversion import Dequantize, Quantize
from armjit.layers.convolution import Convolution
from armjit.layers.gathering import Gather
from armjit.layers.low_bit import BlockFullyConnected, pack_codes
from armjit.layers.reshaping import Reshape
from armjit.quantizing.calibration import LEAST_SCALE
from armjit.tensors import Array, DataType, Quantization, TensorInfo

_BLOCKS = {4: 32, 8: 64}
"""By the bits of a weight: how many weights share a scale."""
_SMALLEST_TABLE = (64, 16)
"""Smaller ones save little, and tend to hold coordinates rather than embeddings."""


def is_weighted(layer: Layer) -> bool:
    """Whether it is a float32 convolution or fully connected layer with constant weights."""
    operation = layer.operation
    return (
        isinstance(operation, Convolution | FullyConnected)
        and operation.built_in
        and all(x.info.data_type is DataType.Float32 for x in layer.inputs)
        and all(x.value is not None and x.value.size for x in layer.inputs[1:])
    )


def is_lookup(layer: Layer) -> bool:
    """Whether it gathers rows from a float32 table of embeddings."""
    if not isinstance(gather := layer.operation, Gather) or gather.axis or gather.batch_dims:
        return False
    table = layer.inputs[0].value
    if table is None or table.dtype != np.float32 or table.ndim != 2:
        return False
    return bool(np.greater_equal(table.shape, _SMALLEST_TABLE).all() and np.isfinite(table).all())


def finite_values(layer: Layer, slot: int) -> Array:
    values = layer.inputs[slot].value
    if values is None or not np.isfinite(values).all():
        raise InvalidArgumentError(f"the {layer} has weights that are not finite; keep it in float")
    return values


def channel_scales(weights: Array, axis: int) -> Array:
    """The steps that bring each channel's largest magnitude to 127."""
    others = tuple(i for i in range(weights.ndim) if i != axis)
    return np.asarray(np.maximum(np.abs(weights).max(others) / 127, LEAST_SCALE), np.float32)


def int8_constant(network: Network, weights: Tensor, scales: Array, axis: int) -> Tensor:
    """Layers that share their weights go on sharing them, if they ask for the same scales."""
    quantization, name = Quantization(scales, 0, axis), weights.producer.name
    twins = (
        x for reader in weights.consumers for x in reader.outputs if isinstance(reader.operation, Quantize)
    )
    if twin := next((x for x in twins if x.info.quantization == quantization), None):
        return twin
    like = TensorInfo(None, DataType.QSymmS8, quantization)
    return network.add(Quantize(), weights, like=like, name=name)


def quantize_table(network: Network, lookup: Layer) -> None:
    """The optimizer then widens only the rows that are gathered."""
    table, indices = lookup.inputs
    stored = int8_constant(network, table, channel_scales(finite_values(lookup, 0), 0), 0)
    network.connect(lookup, [network.add(Dequantize(), stored, name=lookup.name), indices])


def quantize_weights_alone(network: Network, layers: list[Layer], bits: int) -> None:
    """Fully connected layers get blocks of `bits`. Convolutions, and rows shorter than a block, get int8."""
    packed: dict[tuple[Tensor, int], list[Tensor]] = {}
    for layer in layers:
        operation, (x, weights, *bias) = layer.operation, layer.inputs
        assert isinstance(operation, Contraction)
        values, axis = finite_values(layer, 1), operation.channel_axes()[0]
        if not isinstance(operation, FullyConnected) or (depth := values.shape[1 - axis]) < _BLOCKS[bits]:
            network.connect(
                layer, [x, int8_constant(network, weights, channel_scales(values, axis), axis), *bias]
            )
            continue
        if (weights, axis) not in packed:
            packed[weights, axis] = list(
                map(network.constant, _in_blocks(values.T if axis else values, bits))
            )
        if not operation.keep_dims:
            x = network.add(Reshape((-1, depth)), x)
        y = network.add(BlockFullyConnected(bits), x, *packed[weights, axis], *bias, name=layer.name)
        y.name, y.producer.hint = layer.outputs[0].name, layer.hint
        network.replace(layer.outputs[0], y)


def _in_blocks(rows: Array, bits: int) -> tuple[Array, Array, Array]:
    """The codes, scales and zero of a BlockFullyConnected.

    There is one more code below zero than above, so a scale's sign puts the block's extreme on that side.
    Of a few scales near the one that just reaches it, each block takes that with the least error.
    """
    block, zero = _BLOCKS[bits], 1 << bits - 1
    blocks = np.pad(rows, ((0, 0), (0, -rows.shape[1] % block))).reshape(len(rows), -1, block)
    extremes = np.take_along_axis(blocks, np.abs(blocks).argmax(-1, keepdims=True), -1)
    extremes = np.where(np.abs(extremes) < LEAST_SCALE, np.float32(LEAST_SCALE), extremes)

    def steps(scales: Array) -> Array:
        return np.asarray(np.clip(np.rint(blocks / scales), -zero, zero - 1))

    tried = np.stack([extremes / np.float32(offset - zero) for offset in (0, -0.8, -0.4, 0.4, 1)])
    errors = [np.square(steps(each) * each - blocks).sum(-1, keepdims=True) for each in tried]
    scales = np.take_along_axis(tried, np.argmin(errors, 0)[None], 0)[0]
    return pack_codes(steps(scales) + zero, bits), scales[..., 0], np.asarray(zero, np.float32)
