"""Recipes for weights of 2, 4 or 8 bits that have a scale for each block."""

import ml_dtypes
import numpy as np

from properties.onnx_operators.drawing import MICROSOFT, fixed, recipe
from properties.onnx_operators.quantized import steps


def _codes(d, shape, dtype):
    bounds = ml_dtypes.iinfo(dtype)
    return fixed(d.integers(shape, int(bounds.min), int(bounds.max)).astype(dtype))


def _scales(d, shape, dtype):
    return d.values(shape, dtype) / np.dtype(dtype).type(8)


@recipe("GatherBlockQuantized", MICROSOFT)
def gather_block_quantized(d):
    kind, block = d.pick(np.uint8, ml_dtypes.int4, np.uint8, ml_dtypes.uint4), d.pick(16, 32)
    shape, packed = [d.pick(3, 1, 17, 40) for _ in range(d.between(2, 3))], kind is np.uint8
    bits = d.pick(4, 8, 2) if packed else 4
    axis, along = (0, len(shape) - 1) if packed else (d.axis(len(shape)), d.axis(len(shape)))
    per_byte, blocks = 8 // bits if packed else 1, list(shape)
    blocks[along] = -(-shape[along] * per_byte // block)
    scales = _scales(d, blocks, d.dtype())
    if packed:
        table, zeros = steps(d, shape, kind), steps(d, [*blocks[:-1], -(-blocks[-1] // per_byte)], kind)
    else:
        table, scales, zeros = _codes(d, shape, kind), fixed(scales), _codes(d, blocks, kind)
    reach = shape[axis] + d.pick(0, 2)
    indices = d.integers(d.shape(0, 2), -reach, reach - 1, d.pick(np.int64, np.int32))
    attributes = {"gather_axis": axis, "quantize_axis": along, "block_size": block, "bits": bits}
    d.node(fixed(table), d.name(indices, fed=True), scales, d.maybe(zeros), **attributes)
