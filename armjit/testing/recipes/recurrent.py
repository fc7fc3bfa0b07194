"""Recipes for recurrent layers in floats.

No rule carries an error through them, so they have no weight in graphs: each is drawn alone.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from armjit.graph import Layer, Tensor
from armjit.layers.lstm import Lstm, UnidirectionalSequenceLstm
from armjit.layers.recurrent import GruSequence, LstmSequence, RnnSequence
from armjit.tensors import DataType, Dims, TensorInfo
from armjit.testing.recipes.table import recipe
from armjit.testing.sketch import Sketch, UnfitError

_MOST_CELLS = 33


def _weights(s: Sketch, x: Tensor, *shape: int) -> Tensor:
    """So small that the recurrence damps a rounding error, as that of a trained layer does."""
    info = x.info.with_shape(shape)
    return s.constant(info, s.array(info, 0.5 / max(shape[-1], 1) ** 0.5))


def _sequence(kind: type[RnnSequence], s: Sketch, x: Tensor) -> Layer:
    (steps, batch, depth), hidden = x.info.dims, s.channels(_MOST_CELLS)
    direction = s.pick("Forward", "Reverse", "Bidirectional")
    sides, rows = 1 + (direction == "Bidirectional"), kind.gates * hidden
    state = partial(s.operand, (sides, batch, hidden), x.info.data_type, besides=x)
    makers: dict[str, Callable[[], Tensor]] = {
        "bias": partial(_weights, s, x, sides, 2 * rows),
        "lengths": lambda: s.input(
            TensorInfo((batch,), DataType.Signed32), s.random.integers(steps + 1, size=batch, dtype=np.int32)
        ),
        "initial_h": state,
        "initial_c": state,
        "peepholes": partial(_weights, s, x, sides, 3 * hidden),
    }
    given = tuple(name for name in kind.optional if s.one_in(2))
    if kind is GruSequence:
        operation: RnnSequence = GruSequence(given, direction, linear_before_reset=s.one_in(2))
    else:
        operation = kind(given, direction, clip=s.pick(0.0, 0.0, 1.5))
    weights = _weights(s, x, sides, rows, depth), _weights(s, x, sides, rows, hidden)
    return s.add(operation, x, *weights, *(makers[name]() for name in given))


for _kind in (RnnSequence, GruSequence, LstmSequence):
    recipe(_kind.__name__, "f", [3], weight=0)(partial(_sequence, _kind))


def _lstm(s: Sketch, x: Tensor) -> Layer:
    if x.info.data_type is not DataType.Float32:
        raise UnfitError
    cells, cifg, time_major = s.channels(_MOST_CELLS), s.one_in(3), s.one_in(2)
    width, rows = s.pick(cells, cells, s.channels(_MOST_CELLS)), (4 - cifg) * cells
    optional: dict[str, Dims] = {"projection": (width, cells)} if width != cells else {}
    if s.one_in(3):
        optional |= {f"{gate}_peephole": (cells,) for gate in ("input", "forget", "output")[cifg:]}
    given, clip = tuple(optional), s.pick(0.0, 0.0, 1.5)
    if x.info.rank == 2:
        operation, batch = Lstm(given, cifg=cifg, cell_clip=clip), x.info.dims[0]
    else:
        operation = UnidirectionalSequenceLstm(given, cifg=cifg, cell_clip=clip, time_major=time_major)
        batch = x.info.dims[time_major]
    states = [s.operand((batch, n), DataType.Float32, besides=x) for n in (width, cells)]
    shapes = [(rows, x.info.dims[-1]), (rows, width), (rows,), *optional.values()]
    return s.add(operation, x, *states, *(_weights(s, x, *shape) for shape in shapes))


recipe("Lstm", "f", [2], weight=0)(_lstm)
recipe("UnidirectionalSequenceLstm", "f", [3], weight=0)(_lstm)
