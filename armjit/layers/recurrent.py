"""Recurrent layers in ONNX's form, and what they share with Arm NN's LSTMs."""

from collections.abc import Callable, Sequence
from typing import ClassVar, TypeVar

import numpy as np

from armjit.extents import same_dims
from armjit.layers.activation import Activation
from armjit.layers.arithmetic import Comparison, ElementwiseBinary, Select
from armjit.layers.composite import Apply, Composite, Wire
from armjit.layers.contraction import FullyConnected
from armjit.layers.conversion import Cast
from armjit.layers.counting import Range
from armjit.layers.operation import Element, Infos, require, require_choice, require_same_kind
from armjit.layers.reshaping import BroadcastTo, Reshape
from armjit.layers.slicing import Slice
from armjit.tensors import DataType, Dims, Quantization, Shape, TensorInfo

T = TypeVar("T")
Cell = Callable[..., list[Wire]]

ADD, MUL, SUB = (ElementwiseBinary(function) for function in ("Add", "Mul", "Sub"))
DENSE = FullyConnected(transpose_weights=True, keep_dims=True)
_TIMES = TensorInfo(None, DataType.Signed64)
COMPLEMENT = Activation("Linear", -1.0, 1.0)


def part(apply: Apply, x: Wire, axis: int, start: int, size: int) -> Wire:
    """`size` elements along one axis."""
    begin, sizes = [0] * len(x.info.dims), list(x.info.dims)
    begin[axis], sizes[axis] = start, size
    return x if size == x.info.dims[axis] else apply(Slice(tuple(begin), tuple(sizes)), x)


def parts(apply: Apply, x: Wire, count: int) -> list[Wire]:
    """Equal parts of the last axis."""
    size = x.info.dims[-1] // count
    return [part(apply, x, -1, i * size, size) for i in range(count)]


def entry(apply: Apply, x: Wire, index: int, axis: int = 0) -> Wire:
    """One index of an axis, which is dropped."""
    dims, quantization, like = x.info.dims, x.info.quantization, None
    if quantization and quantization.axis is not None and quantization.axis > axis:
        moved = Quantization(quantization.scales, quantization.zero_points, quantization.axis - 1)
        like = TensorInfo(None, x.info.data_type, moved)
    return apply(Reshape((*dims[:axis], *dims[axis + 1 :])), part(apply, x, axis, index, 1), like=like)


def clipped(apply: Apply, x: Wire, bound: float) -> Wire:
    """A bound of 0 means none."""
    return apply(Activation("BoundedReLu", bound, -bound), x) if bound else x


class Recurrent(Composite, abstract=True):
    """The inputs are those in `required`, then the ones of `optional` that `given` names, in its order."""

    required: ClassVar[tuple[str, ...]]
    optional: ClassVar[tuple[str, ...]]
    takes_no_steps: ClassVar[bool] = False
    given: tuple[str, ...] = ()

    def named(self, inputs: Sequence[T]) -> dict[str, T]:
        return dict(zip((*self.required, *self.given), inputs, strict=True))

    def steps(self, x: Dims) -> int:
        """The length of the sequence in data of this shape."""
        raise NotImplementedError

    def dense(self, apply: Apply, x: Wire, *weights: Wire, like: TensorInfo | None = None) -> Wire:
        """The rows of `x` times a matrix, plus any bias."""
        return apply(DENSE, x, *weights, like=like)

    def check(self, inputs: Infos, outputs: Infos) -> None:
        for name in self.given:
            require_choice("given", name, self.optional)
        names = (*self.required, *self.given)
        require(len(set(names)) == len(names) == len(inputs), f"its inputs should be: {', '.join(names)}")
        found = [(info.data_type, info.quantization) for info in outputs]
        require(found == self.elements(inputs), "its outputs keep the types and quantizations of its state")

    def check_shapes(self, inputs: Sequence[Dims], **expected: Dims) -> None:
        require(self.steps(inputs[0]) or self.takes_no_steps, "its sequence is empty")
        for name, shape in self.named(inputs).items():
            wanted = expected.get(name, shape)
            require(same_dims(shape, wanted), f"its input {name} has shape {shape}; expected {wanted}")


class RnnSequence(Recurrent):
    """ONNX's RNN, with that operator's tensors, over time-major data.

    x is [steps, batch, in], weights [directions, gates * hidden, in], and recurrent_weights
    [directions, gates * hidden, hidden]. The outputs are [steps, directions, batch, hidden] and the last
    states. `activations` lists (function, a, b) for each direction in turn. A `clip` of 0 means none.
    The last states of a sequence without steps are zeros, as in ONNX Runtime.
    """

    arity = (3, 8)
    required = ("x", "weights", "recurrent_weights")
    optional: ClassVar[tuple[str, ...]] = ("bias", "lengths", "initial_h")
    takes_no_steps = True
    gates: ClassVar[int] = 1
    states: ClassVar[tuple[str, ...]] = ("initial_h",)
    usual_activations: ClassVar[tuple[str, ...]] = ("TanH",)

    direction: str = "Forward"
    activations: tuple[tuple[str, float | None, float | None], ...] = ()
    clip: float = 0.0

    @property
    def directions(self) -> int:
        return 2 if self.direction == "Bidirectional" else 1

    def functions(self, direction: int) -> list[Activation]:
        count = len(self.usual_activations)
        chosen = [Activation(*triple) for triple in self.activations[direction * count :][:count]]
        return chosen or [Activation(function) for function in self.usual_activations]

    def steps(self, x: Dims) -> int:
        return x[0]

    def elements(self, inputs: Infos) -> list[Element]:
        return [(inputs[0].data_type, None)] * (1 + len(self.states))

    def check(self, inputs: Infos, outputs: Infos) -> None:
        super().check(inputs, outputs)
        require_choice("direction", self.direction, ("Forward", "Reverse", "Bidirectional"))
        require(self.clip >= 0, f"clip is {self.clip}, not 0 or more")
        named = self.named(inputs)
        lengths = named.pop("lengths", None)
        plain = lengths is None or (lengths.dtype.kind == "i" and not lengths.quantization)
        require(plain and inputs[0].data_type.is_float, "it takes floats, and integers as lengths")
        require_same_kind(*named.values())
        count = self.directions * len(self.usual_activations)
        require(len(self.activations) in (0, count), f"it takes {count} activation(s)")
        for triple in self.activations:
            Activation(*triple).check(inputs[:1], inputs[:1])

    def outline(self, *inputs: Shape) -> Shape:
        steps, batch = inputs[0][:2] if inputs[0] else (None, None)
        return steps, self.directions, batch, inputs[2][-1] if inputs[2] else None

    def shapes(self, *inputs: Dims) -> Sequence[Shape]:
        require(len(inputs[0]) == len(inputs[2]) == 3, "its data and weights must have three axes")
        (steps, batch, depth), hidden, sides = inputs[0], inputs[2][2], self.directions
        require(hidden, "its state is empty")
        rows, state = self.gates * hidden, (sides, batch, hidden)
        self.check_shapes(
            inputs,
            weights=(sides, rows, depth),
            recurrent_weights=(sides, rows, hidden),
            bias=(sides, 2 * rows),
            lengths=(batch,),
            initial_h=state,
            initial_c=state,
            peepholes=(sides, 3 * hidden),
        )
        return [(steps, *state), *[state] * len(self.states)]

    def wire(self, apply: Apply, inputs: Sequence[Wire]) -> list[Wire]:
        named, element = self.named(inputs), inputs[0].info
        if not element.dims[0]:
            shapes = [TensorInfo(shape).dims for shape in self.shapes(*(x.info.dims for x in inputs))]
            return [apply(BroadcastTo(shape), np.zeros((), element.dtype)) for shape in shapes]
        lengths = named.pop("lengths", None)
        narrow = element.dtype.itemsize == 2  # rounding at every step would add up
        if narrow:
            named = {name: apply(Cast(), x, like=TensorInfo(None)) for name, x in named.items()}
        x = named.pop("x")
        runs = [
            self._run(apply, x, {name: entry(apply, t, side) for name, t in named.items()}, lengths, side)
            for side in range(self.directions)
        ]
        results = [apply.stack(sides, int(i == 0)) for i, sides in enumerate(zip(*runs, strict=True))]
        return [apply(Cast(), result, like=element) for result in results] if narrow else results

    def _run(
        self, apply: Apply, x: Wire, own: dict[str, Wire], lengths: Wire | None, side: int
    ) -> list[Wire]:
        """One direction's outputs at every step, and its last state."""
        (steps, batch, _), (rows, hidden) = x.info.dims, own["recurrent_weights"].info.dims
        dtype = x.info.dtype
        zeros = apply(BroadcastTo((batch, hidden)), np.zeros((), dtype))
        bias, own["recurrent_bias"] = parts(
            apply, own.get("bias") or apply(Reshape((2 * rows,)), np.zeros(2 * rows, dtype)), 2
        )
        cell = self.cell(apply, own, self.functions(side))
        state, running = [own.get(name, zeros) for name in self.states], None
        if lengths is not None:
            times = apply(Reshape((steps, 1, 1)), apply(Range(0, steps), like=_TIMES))
            ends = apply(Reshape((batch, 1)), apply(Cast(), lengths, like=_TIMES))
            running = apply(Comparison("Greater"), ends, times)
            starts = apply(Comparison("Greater"), ends, np.zeros((), np.int64))
            state = [x if x is zeros else apply(Select(), starts, x, zeros) for x in state]
        projected = self.project(apply, x, (own["weights"], bias), running)

        def step(index: int, *old: Wire) -> list[Wire]:
            new = cell(entry(apply, projected, index), *old)
            if running is None:
                return [new[0], *new]
            goes_on = entry(apply, running, index)
            return [
                apply(Select(), goes_on, *pair) for pair in zip((new[0], *new), (zeros, *old), strict=True)
            ]

        return apply.scan(steps, step, state, reverse=bool(side) or self.direction == "Reverse")

    def project(self, apply: Apply, x: Wire, weights: Sequence[Wire], running: Wire | None) -> Wire:
        """All steps' data times the weights. `running` tells for each step which sequences have it."""
        return self.dense(apply, x, *weights)

    def cell(self, apply: Apply, own: dict[str, Wire], functions: list[Activation]) -> Cell:
        """A function from one step's projected input and the state to the next state."""

        def step(projected: Wire, h: Wire) -> list[Wire]:
            sums = apply(
                ADD, self.dense(apply, h, own["recurrent_weights"], own["recurrent_bias"]), projected
            )
            return [self.gate(apply, functions[0], sums)]

        return step

    def gate(self, apply: Apply, function: Activation, sums: Wire) -> Wire:
        return apply(function, clipped(apply, sums, self.clip))


class GruSequence(RnnSequence):
    """ONNX's GRU; see RnnSequence. The gates are update, reset and hidden."""

    gates = 3
    usual_activations = ("Sigmoid", "TanH")
    linear_before_reset: bool = False

    def cell(self, apply: Apply, own: dict[str, Wire], functions: list[Activation]) -> Cell:
        weights = own["recurrent_weights"], own["recurrent_bias"]
        hidden = weights[0].info.dims[1]
        of_gates = [part(apply, t, 0, 0, 2 * hidden) for t in weights]
        of_candidate = [part(apply, t, 0, 2 * hidden, hidden) for t in weights]

        def step(projected: Wire, h: Wire) -> list[Wire]:
            sums = apply(ADD, self.dense(apply, h, *of_gates), part(apply, projected, 1, 0, 2 * hidden))
            update, reset = parts(apply, self.gate(apply, functions[0], sums), 2)
            if self.linear_before_reset:
                recalled = apply(MUL, self.dense(apply, h, *of_candidate), reset)
            else:
                recalled = self.dense(apply, apply(MUL, reset, h), *of_candidate)
            sums = apply(ADD, recalled, part(apply, projected, 1, 2 * hidden, hidden))
            candidate = self.gate(apply, functions[1], sums)
            return [apply(ADD, candidate, apply(MUL, update, apply(SUB, h, candidate)))]

        return step


class LstmSequence(RnnSequence):
    """ONNX's LSTM; see RnnSequence. The gates are input, output, forget and cell."""

    optional = (*RnnSequence.optional, "initial_c", "peepholes")
    gates = 4
    states = ("initial_h", "initial_c")
    usual_activations = ("Sigmoid", "TanH", "TanH")
    input_forget: bool = False

    def cell(self, apply: Apply, own: dict[str, Wire], functions: list[Activation]) -> Cell:
        peepholes = parts(apply, own["peepholes"], 3) if "peepholes" in own else []

        def step(projected: Wire, h: Wire, c: Wire) -> list[Wire]:
            total = apply(
                ADD, self.dense(apply, h, own["recurrent_weights"], own["recurrent_bias"]), projected
            )
            sums = parts(apply, total, 4)

            def gate(index: int, seen: Wire) -> Wire:
                x = apply(ADD, sums[index], apply(MUL, seen, peepholes[index])) if peepholes else sums[index]
                return self.gate(apply, functions[0], x)

            admit = gate(0, c)
            keep = apply(COMPLEMENT, admit) if self.input_forget else gate(2, c)
            c = apply(ADD, apply(MUL, keep, c), apply(MUL, admit, self.gate(apply, functions[1], sums[3])))
            return [apply(MUL, gate(1, c), apply(functions[2], c)), c]

        return step
