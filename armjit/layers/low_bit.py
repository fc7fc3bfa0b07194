"""Products with weights of 2, 4 or 8 bits, which have a scale for each block of a row."""

import numpy as np

from armjit.extents import same_dims
from armjit.layers.operation import Element, Infos, Operation, require
from armjit.tensors import Array, DataType, Dims, Shape

BLOCK_MULTIPLE = 16
"""A block's length is a multiple of this."""


def unpack_codes(packed: Array, bits: int) -> Array:
    """The fields of the bytes along the last axis, the lowest first."""
    fields = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)
    return np.asarray(fields & (2**bits - 1)).reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)


def pack_codes(codes: Array, bits: int) -> Array:
    """The inverse of `unpack_codes`."""
    codes, count = codes.astype(np.uint8, copy=False), 8 // bits
    return np.asarray(sum(codes[..., i::count] << i * bits for i in range(count)), np.uint8)


class BlockFullyConnected(Operation):
    """x [..., in] times weights [out, in] that are (code - zero) * scale, plus an optional bias.

    `codes` are bytes [out, blocks, bytes of a block], each with 8 / `bits` codes, the lowest first. The last
    block may reach beyond `in`. `scales` are [out, blocks], and `zeros` are the same or one number. They
    and the bias are Float32, and so is the result. x is Float32 or Signed8.

    With `quantize_data`, each block of a row of floats is first rounded to 127 steps of its largest
    magnitude, so that 8-bit instructions can multiply it.
    """

    arity = (4, 5)
    input_names = "x codes scales zeros bias"
    bits: int = 4
    quantize_data: bool = False

    def block(self, codes: Dims) -> int:
        """The weights in a block."""
        return codes[2] * 8 // self.bits

    def elements(self, inputs: Infos) -> list[Element]:
        return [(DataType.Float32, None)]

    def check(self, inputs: Infos, outputs: Infos) -> None:
        x, codes, *others = inputs
        require(self.bits in (2, 4, 8), f"its codes have 2, 4 or 8 bits, not {self.bits}")
        takes = (DataType.Float32,) if self.quantize_data else (DataType.Float32, DataType.Signed8)
        require(x.data_type in takes, f"its data cannot be {x.data_type}")
        require(codes.data_type is DataType.Unsigned8, f"its codes are Unsigned8, not {codes.data_type}")
        floats = all(info.data_type is DataType.Float32 for info in (*others, *outputs))
        require(floats, "its scales, zeros, bias and result are Float32")

    def outline(self, *inputs: Shape) -> Shape:
        x, codes = inputs[:2]
        return (*x[:-1], codes[0] if codes else None) if x else None

    def shape(self, *inputs: Dims) -> Shape:
        x, codes, scales, zeros, *bias = inputs
        require(x and len(codes) == 3, f"it takes rows and codes with three axes, not {x} and {codes}")
        (channels, blocks), block, depth = codes[:2], int(self.block(codes)), int(x[-1])
        require(
            block and block % BLOCK_MULTIPLE == 0, f"a block of {block} is no multiple of {BLOCK_MULTIPLE}"
        )
        require(
            depth and -(-depth // block) == blocks, f"rows of {depth} do not fit {blocks} blocks of {block}"
        )
        fits = same_dims(scales, codes[:2]) and (not zeros or same_dims(zeros, scales))
        require(fits, f"scales {scales} and zeros {zeros} do not fit codes {codes}")
        require(all(same_dims(each, (channels,)) for each in bias), f"its bias must have shape ({channels},)")
        return (*x[:-1], channels)

    def data(self, x: Array, codes: Dims) -> Array:
        """What is multiplied: [..., blocks * block], in float64."""
        padding = [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % self.block(codes))]
        x = np.pad(x, padding)
        if not self.quantize_data:
            return x.astype(np.float64)
        blocks = x.reshape(*x.shape[:-1], codes[1], self.block(codes))
        largest = np.abs(blocks).max(-1, keepdims=True)
        # Below this, the factor would overflow. Such a block counts as zeros.
        steps = np.rint(blocks * np.where(largest > 1e-36, np.float32(127) / largest, 0))
        return np.asarray(steps.astype(np.float64) * (largest / np.float32(127))).reshape(x.shape)

    def weights(self, codes: Array, scales: Array, zeros: Array) -> Array:
        """As [out, blocks * block], in float32."""
        steps = unpack_codes(codes, self.bits) - zeros[..., None]
        return np.asarray(steps * scales[..., None]).reshape(
            len(codes), codes.shape[1] * self.block(codes.shape)
        )

    def evaluate(self, *inputs: Array) -> Array:
        x, codes, scales, zeros, *bias = inputs
        return np.asarray(sum(bias, self.data(x, codes.shape) @ self.weights(codes, scales, zeros).T))
