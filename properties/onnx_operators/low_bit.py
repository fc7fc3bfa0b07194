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


@recipe("MatMulNBits", MICROSOFT)
def mat_mul_n_bits(d):
    bits, block = d.pick(4, 8, 2), d.pick(16, 32, 128)
    depth, columns = d.pick(32, 1, 16, 17, 40, 64, 130, 0), d.pick(3, 1, 17, 3, 1, 17, 0)
    a, blocks = d.values([*d.shape(0, 2), depth], d.dtype()), -(-depth // block)
    b = steps(d, [columns, blocks, block * bits // 8], np.uint8)
    scales = _scales(d, d.pick([columns * blocks], [columns, blocks]), a.dtype)
    zeros = d.maybe(steps(d, [columns * -(-blocks * bits // 8)], np.uint8), d.values(scales.shape, a.dtype))
    shuffled = d.random.permutation(np.arange(depth, dtype=np.int32) // block)
    groups = d.pick(shuffled, d.integers([depth], 0, blocks - 1, np.int32)) if d.one_in(4) else None
    stored = [b, scales, zeros, groups]
    if not d.one_in(4):
        stored = [x if x is None else fixed(x) for x in stored]
    attributes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    d.node(
        a, *stored, d.maybe(d.values([columns], a.dtype)), accuracy_level=d.maybe(4, 0, 1, 2, 3), **attributes
    )


@recipe("DequantizeLinear+MatMul DequantizeLinear+Gemm DequantizeLinear+Gather")
def blocked_weights(d):
    reader = d.full_name.partition("+")[2]
    kind = d.pick(ml_dtypes.int4, ml_dtypes.uint4, np.int8, np.uint8, ml_dtypes.int2, ml_dtypes.uint2)
    shape, axis, block = [d.pick(32, 3, 40, 97) for _ in range(2)], d.axis(2), d.pick(16, 32, 48, 8, 100)
    blocks, d.case.opset = list(shape), 25
    blocks[axis] = -(-shape[axis] // block)
    zeros = d.maybe(_codes(d, blocks, kind))
    operands = ", ".join(map(d.name, (_codes(d, shape, kind), fixed(_scales(d, blocks, np.float32)), zeros)))
    d.write(f"w = DequantizeLinear<axis={axis}, block_size={block}>({operands})")
    weights = "w"
    if d.one_in(3):
        d.write(f"turned = Transpose{d.pick('', '<perm=[1, 0]>')}(w)")
        weights, shape = "turned", shape[::-1]
    if reader == "Gather":
        along = d.axis(2)
        indices = d.name(d.integers(d.shape(0, 2), -shape[along], shape[along] - 1), fed=True)
        d.write(f"y = Gather<axis={along}>({weights}, {indices})")
    elif reader == "MatMul":
        d.write(f"y = MatMul({d.name(d.values([*d.shape(0, 2), shape[0]]), fed=True)}, {weights})")
    else:
        swaps = d.between(0, 1)
        x, bias = (
            d.name(d.values([d.extent(), shape[swaps]]), fed=True),
            d.maybe(d.values([shape[1 - swaps]])),
        )
        d.write(f"y = Gemm<transB={swaps}, alpha={d.pick(1.0, 0.5)}>({x}, {weights}, {d.name(bias)})")
