"""Changes of data type. The output tensor's declared type says into what."""

from collections.abc import Sequence

import numpy as np

from armjit.layers.operation import (
    Element,
    Infos,
    SameShape,
    from_real,
    requantize,
    require,
    require_real,
    to_real,
)
from armjit.tensors import Array, DataType, Dims, Shape


class Quantize(SameShape):
    """Float values quantized, or quantized values rescaled."""

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require_real(*inputs)
        require(outputs[0].quantization, "its output needs a type and a quantization")

    def compute(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        if inputs[0].quantization:
            return [requantize(arrays[0], inputs[0], outputs[0])]
        return [from_real(arrays[0], outputs[0])]


class Dequantize(SameShape):
    """Quantized or narrow float values as floats."""

    def elements(self, inputs: Infos) -> list[Element]:
        return [(DataType.Float32, None)]

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require_real(*inputs)
        require(outputs[0].data_type.is_float, f"its output must be float, not {outputs[0].data_type}")

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0]


class Cast(SameShape):
    """Real values in another type. Integers wrap; floats are cut towards zero, and saturate."""

    def compute(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        x, target = to_real(arrays[0], inputs[0]), outputs[0]
        if x.dtype.kind == "c" and target.dtype.kind != "c":
            x = x.real
        if x.dtype.kind == "f" and target.dtype.kind in "iu" and not target.quantization:
            bounds, x = np.iinfo(target.dtype), np.nan_to_num(x.astype(np.float64))
            inside = np.clip(x, bounds.min, np.nextafter(float(bounds.max) + 1, 0)).astype(target.dtype)
            return [np.where(x >= bounds.max, target.dtype.type(bounds.max), inside)]
        return [from_real(x, target)]


class ConvertFp16ToFp32(Cast):
    """A Cast to Float32."""

    def elements(self, inputs: Infos) -> list[Element]:
        return [(DataType.Float32, None)]


class ConvertFp32ToFp16(Cast):
    """A Cast to Float16."""

    def elements(self, inputs: Infos) -> list[Element]:
        return [(DataType.Float16, None)]


class Reinterpret(SameShape):
    """The same bits under another type or quantization of the same width."""

    def check(self, inputs: Infos, outputs: Infos) -> None:
        source, target = inputs[0].dtype, outputs[0].dtype
        fits = source.itemsize == target.itemsize and (target.kind != "b" or source == target)
        require(fits, f"{source} cannot be read as {target}")

    def compute(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        return [arrays[0].view(outputs[0].dtype)]


class DynamicQuantize(SameShape):
    """Float values as plain uint8 over their own range, then the scale and the zero point."""

    def elements(self, inputs: Infos) -> list[Element]:
        return [(DataType.Unsigned8, None), (DataType.Float32, None), (DataType.Unsigned8, None)]

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require(inputs[0].data_type is DataType.Float32, f"it takes Float32, not {inputs[0].data_type}")
        found = [(info.data_type, info.quantization) for info in outputs]
        require(found == self.elements(inputs), "its outputs are Unsigned8, Float32 and Unsigned8")

    def shapes(self, *inputs: Dims) -> Sequence[Shape]:
        return [inputs[0], (), ()]

    def evaluate(self, *inputs: Array) -> tuple[Array, ...]:
        x = inputs[0]
        low, high = x.min(initial=0), x.max(initial=0)
        scale = np.float32(1) if high == low else (high - low) / np.float32(255)
        zero = np.minimum(np.fmax(np.rint(-low / scale), 0), 255)
        return np.minimum(np.fmax(np.rint(x / scale) + zero, 0), 255), np.asarray(scale), np.asarray(zero)
