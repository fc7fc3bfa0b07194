"""Float data with quantized weights: how LiteRT rounds the data, and weights of 4 and 2 bits that stay small.

By default XNNPACK runs these operators, and it always uses the data's whole range. What it does not take goes
to a built-in kernel, which has an option for that.
"""

import numpy as np

from armjit.graph import Tensor
from armjit.layers.conversion import Cast
from armjit.layers.convolution import Convolution
from armjit.layers.dynamic_range import RoundToBytes
from armjit.layers.gathering import Gather
from armjit.layers.low_bit import BLOCK_MULTIPLE, BlockFullyConnected, pack_codes, unpack_codes
from armjit.layers.reshaping import Reshape
from armjit.readers.tflite.file import enum_names
from armjit.readers.tflite.node import Node
from armjit.readers.tflite.tensors import PackedRows
from armjit.tensors import DataType, TensorInfo


def is_hybrid(x: Tensor, weights: Tensor) -> bool:
    quantized = weights.info.quantization is not None and weights.info.dtype.itemsize == 1
    return quantized and x.info.data_type is DataType.Float32


def built_in_scheme(node: Node) -> str:
    return "Asymmetric" if node.option("AsymmetricQuantizeInputs") else "Symmetric"


def _suits_xnnpack(node: Node) -> bool:
    """It wants dense, constant weights, and an activation that is a clamp."""
    weights, names = node.declared(1), enum_names("ActivationFunctionType")
    clamps = names.get(node.option("FusedActivationFunction")) not in ("TANH", "SIGN_BIT")
    return bool(weights.data.size) and weights.sparsity is None and clamps


def rounded_rows(node: Node, x: Tensor) -> Tensor:
    """The data of a matrix product."""
    weights = node.declared(1)
    channels, depth = (1, 1, *weights.shape)[-2:]
    takes = {"INT8": True, "INT4": depth % 2 == 0, "INT2": depth % 4 == 0 and weights.scales.size == channels}
    whole_range = (
        not weights.has_block_shape if weights.blocks else takes.get(weights.type) and _suits_xnnpack(node)
    )
    return node.add(RoundToBytes(-1, "Asymmetric" if whole_range else built_in_scheme(node)), x)


def rounded_images(node: Node, x: Tensor, operation: Convolution) -> Tensor:
    """The data of a convolution. Each image has a grid, but that XNNPACK takes single pixels as rows."""
    weights, is_plain = node.declared(1), node.record.name == "CONV_2D"
    if is_plain and weights.type == "INT8" and _suits_xnnpack(node):
        is_pointwise = weights.shape[1:3] == operation.stride == (1, 1) and operation.groups == 1
        return node.add(RoundToBytes(-1 if is_pointwise else 1), x)
    is_symmetric = is_plain and len(np.unique(weights.scales)) == 1
    return node.add(RoundToBytes(1, "Symmetric" if is_symmetric else "Asymmetric"), x)


def multiply_packed(node: Node, x: Tensor, rows: PackedRows, *bias: Tensor) -> Tensor:
    """A row with one scale is one block, filled up to a length that the kernels like."""
    (channels, blocks), signs = (
        rows.scales.shape,
        pack_codes(np.full(8 // rows.bits, 1 << rows.bits - 1), rows.bits),
    )
    filling = -rows.block % (2 * BLOCK_MULTIPLE) if blocks == 1 else 0
    codes = np.pad(rows.data, ((0, 0), (0, filling * rows.bits // 8))).reshape(channels, blocks, -1)
    codes ^= signs  # a signed number becomes a code that counts from the lowest
    zero = np.array(1 << rows.bits - 1, np.float32)
    return node.add(BlockFullyConnected(rows.bits), x, codes, rows.scales, zero, *bias)


def look_up_packed(node: Node, indices: Tensor, rows: PackedRows) -> Tensor:
    """Only the rows that are picked are unpacked, by a table of what each byte holds."""
    codes, half = unpack_codes(np.arange(256, dtype=np.uint8)[:, None], rows.bits), 1 << rows.bits - 1
    picked = node.add(Cast(), node.add(Gather(), rows.data, indices), like=TensorInfo(None, np.int32))
    steps = node.add(Gather(), (codes ^ half).astype(np.float32) - half, picked)
    blocks = rows.scales.shape[1]
    scales = node.add(Gather(), rows.scales[..., None], indices)
    values = node.binary("Mul", node.add(Reshape((-1, blocks, rows.block)), steps), scales)
    return node.add(Reshape((-1, blocks * rows.block)), values)
