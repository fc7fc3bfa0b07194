"""Arm NN's and TFLite's LSTMs: float, with quantized weights, or wholly in integers."""

from collections.abc import Sequence

import numpy as np

from armjit.layers.activation import Activation
from armjit.layers.composite import Apply, Wire
from armjit.layers.conversion import Dequantize, Quantize
from armjit.layers.normalization import LayerNormalization
from armjit.layers.operation import Element, Infos, per_tensor, require, require_choice
from armjit.layers.recurrent import ADD, COMPLEMENT, MUL, Recurrent, clipped, entry, parts
from armjit.layers.reshaping import BroadcastTo, ExpandDims, Transpose
from armjit.tensors import Array, DataType, Dims, Quantization, Shape, TensorInfo

CELL_ACTIVATIONS = {
    "None": Activation("Linear"),
    **{function: Activation(function) for function in ("ReLu", "BoundedReLu", "TanH", "Sigmoid")},
    "ReLuN1To1": Activation("BoundedReLu", 1.0, -1.0),
}

# The fixed-point formats of an integer cell's gates, before and after their activation.
_SUMS = TensorInfo(None, DataType.QSymmS16, Quantization(2.0**-12))
_UNIT = TensorInfo(None, DataType.QSymmS16, Quantization(2.0**-15))
_FLOAT = TensorInfo(None)
_NORMALIZE = LayerNormalization(epsilon=1e-8)


def stack_gates(
    arrays: Sequence[Array], quantizations: Sequence[Quantization | None]
) -> tuple[Array, Quantization | None]:
    """The gates' matrices one below the other, each row with the scale that it had."""
    known = [quantization for quantization in quantizations if quantization]
    if not known:
        return np.concatenate(arrays), None
    fits = len(known) == len(arrays) and all(q.axis == 0 or not q.per_axis for q in known)
    require(fits, "the gates' weights must all be quantized, per tensor or per row")
    rows = [(q, len(array)) for q, array in zip(known, arrays, strict=True)]
    scales = np.concatenate([np.broadcast_to(q.scales, count) for q, count in rows])
    zero_points = np.concatenate([np.broadcast_to(q.zero_points, count) for q, count in rows])
    return np.concatenate(arrays), Quantization(scales, zero_points, 0)


class Lstm(Recurrent):
    """One step over x [batch, in]. It gives the output, the output state (the same) and the cell state.

    `weights` [gates * cells, in], `recurrent_weights` [gates * cells, out], `bias` and `norm_weights`
    stack the gates: input (left out with `cifg`), forget, cell, output. A clip of 0 means none.

    With quantized x, the states and the peepholes are quantized too, and the biases are integers. The
    gates are then 16-bit fixed point, and what is projected has `hidden_scale` and `hidden_zero_point`.
    `norm_weights` are always float, and make `bias` a float shift after the normalization.
    """

    arity = (6, 12)
    required = ("x", "output_state", "cell_state", "weights", "recurrent_weights", "bias")
    optional = (
        "input_peephole",
        "forget_peephole",
        "output_peephole",
        "projection",
        "projection_bias",
        "norm_weights",
    )

    takes_no_steps = True
    activation: str = "TanH"
    cifg: bool = False
    cell_clip: float = 0.0
    projection_clip: float = 0.0
    hidden_scale: float = 1 / 128
    hidden_zero_point: int = 0

    @property
    def gates(self) -> tuple[str, ...]:
        return ("input", "forget", "cell", "output")[self.cifg :]

    @property
    def time_axis(self) -> int | None:
        return None

    def steps(self, x: Dims) -> int:
        return 1 if self.time_axis is None else x[self.time_axis]

    def elements(self, inputs: Infos) -> list[Element]:
        return [(inputs[i].data_type, inputs[i].quantization) for i in (1, 1, 2)]

    def _hidden(self, output_state: TensorInfo) -> TensorInfo:
        if "projection" not in self.given or not output_state.quantization:
            return output_state
        return TensorInfo(
            None, output_state.data_type, Quantization(self.hidden_scale, self.hidden_zero_point)
        )

    def check(self, inputs: Infos, outputs: Infos) -> None:
        super().check(inputs, outputs)
        require_choice("activation", self.activation, CELL_ACTIVATIONS)
        require(self.cell_clip >= 0 and self.projection_clip >= 0, "a clip is 0 (for none) or more")
        require("projection" in self.given or "projection_bias" not in self.given, "it lacks its projection")
        integer, normalized = bool(inputs[0].quantization), "norm_weights" in self.given
        self._hidden(inputs[1])
        for name, info in self.named(inputs).items():
            floating = info.data_type is DataType.Float32
            if name in ("weights", "recurrent_weights", "projection"):
                by_row = info.quantization and (info.quantization.axis == 0 or per_tensor(info))
                fits = by_row or (floating and not integer)
            elif not integer or (normalized and name in ("bias", "norm_weights")):
                fits = floating
            else:
                fits = info.dtype.kind == "i" if name.endswith("bias") else per_tensor(info)
            require(fits, f"its input {name} cannot be {info.data_type} for x of {inputs[0].data_type}")

    def outline(self, *inputs: Shape) -> Shape:
        x, state = inputs[:2]
        return (*x[:-1], state[-1] if state else None) if x else None

    def shapes(self, *inputs: Dims) -> Sequence[Shape]:
        x, output_state, cell_state = inputs[:3]
        fits = len(x) == (2 if self.time_axis is None else 3) and len(output_state) == len(cell_state) == 2
        require(fits and cell_state[1], f"data {x} and states {output_state}, {cell_state} do not fit")
        batch, cells = x[self.time_axis == 0], cell_state[1]
        width, rows = output_state[1] if "projection" in self.given else cells, len(self.gates) * cells
        self.check_shapes(
            inputs,
            output_state=(batch, width),
            cell_state=(batch, cells),
            weights=(rows, x[-1]),
            recurrent_weights=(rows, width),
            bias=(rows,),
            norm_weights=(rows,),
            projection=(width, cells),
            projection_bias=(width,),
            **{f"{gate}_peephole": (cells,) for gate in ("input", "forget", "output")},
        )
        return [(*x[:-1], width), output_state, cell_state]

    def wire(self, apply: Apply, inputs: Sequence[Wire]) -> list[Wire]:
        named, (x, h, c), axis = self.named(inputs), inputs[:3], self.time_axis
        if not self.steps(x.info.dims):
            nothing = BroadcastTo((*x.info.dims[:-1], h.info.dims[-1]))
            return [apply(nothing, apply(ExpandDims((axis or 0,)), h)), h, c]
        if "norm_weights" in named:
            projected = self.dense(apply, x, named["weights"], like=_FLOAT)
        else:
            sums = _SUMS if x.info.quantization else _FLOAT
            projected = self.dense(apply, x, named["weights"], named["bias"], like=sums)
        if axis is None:
            h, c = self._step(apply, named, projected, h, c)
            return [h, h, c]

        def step(index: int, h: Wire, c: Wire) -> list[Wire]:
            h, c = self._step(apply, named, entry(apply, projected, index, axis), h, c)
            return [h, h, c]

        outputs, h, c = apply.scan(self.steps(x.info.dims), step, [h, c])
        return [apply(Transpose((1, 0, 2)), outputs) if axis else outputs, h, c]

    def _step(
        self, apply: Apply, named: dict[str, Wire], projected: Wire, h: Wire, c: Wire
    ) -> tuple[Wire, Wire]:
        count, activation = len(self.gates), CELL_ACTIVATIONS[self.activation]
        total = apply(ADD, self.dense(apply, h, named["recurrent_weights"], like=projected.info), projected)
        sums = parts(apply, total, count)
        unit = _UNIT if h.info.quantization else _FLOAT

        def real(x: Wire) -> Wire:
            return apply(Dequantize(), x) if x.info.quantization else x

        def gate(name: str, function: Activation, seen: Wire) -> Wire:
            index = self.gates.index(name)
            x = sums[index]
            if peephole := named.get(f"{name}_peephole"):
                pair = [t if x.info.quantization else real(t) for t in (seen, peephole)]
                x = apply(ADD, x, apply(MUL, *pair, like=x.info))
            if "norm_weights" in named:
                scale, shift = (parts(apply, named[key], count)[index] for key in ("norm_weights", "bias"))
                x = apply(_NORMALIZE, x, scale, shift)
                x = apply(Quantize(), x, like=_SUMS) if unit.quantization else x
            return apply(function, x, like=unit)

        sigmoid = CELL_ACTIVATIONS["Sigmoid"]
        keep = gate("forget", sigmoid, c)
        admit = apply(COMPLEMENT, keep) if self.cifg else gate("input", sigmoid, c)
        admitted = apply(MUL, admit, gate("cell", activation, c), like=c.info)
        c = clipped(apply, apply(ADD, apply(MUL, c, keep), admitted), self.cell_clip)
        hidden = apply(
            MUL, gate("output", sigmoid, c), apply(activation, c, like=unit), like=self._hidden(h.info)
        )
        if "projection" in named:
            weights = [named[key] for key in ("projection", "projection_bias") if key in named]
            hidden = clipped(apply, self.dense(apply, hidden, *weights, like=h.info), self.projection_clip)
        return hidden, c


class QLstm(Lstm):
    """Arm NN's name for an Lstm on int8."""


class QuantizedLstm(Lstm):
    """Arm NN's name for a plain Lstm on uint8."""


class UnidirectionalSequenceLstm(Lstm):
    """An Lstm over x [batch, steps, in], or [steps, batch, in] if `time_major`. The output has every step."""

    time_major: bool = False

    @property
    def time_axis(self) -> int:
        return 0 if self.time_major else 1
