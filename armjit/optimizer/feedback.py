"""The option `state`: outputs that the next call gets as inputs.

If the runtime only kept those arrays, a decoder's keys and values would be copied whole for each token.
So an input that the network extends becomes a buffer with spare rows, and gets a *measure*: a second input,
without elements, whose extent on that axis says how many rows are filled. Its output gets one too.
A measure is float16 where the caller gives float16 rows for a buffer of float32.

    buffer ─ Slice ─▶ past ─ Concat ─▶ present        buffer ─ GrowCache ─▶ buffer ─ Slice ─▶ present
    measure ──┘    new rows ──┘                    new rows ──────┘
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from armjit.errors import DataTypeError, InvalidArgumentError, UnknownNameError
from armjit.extents import less, where
from armjit.graph import Layer, Network, Tensor
from armjit.graph.control import If
from armjit.layers.attention import UpdateCache
from armjit.layers.conversion import Cast, ConvertFp16ToFp32, ConvertFp32ToFp16, Quantize
from armjit.layers.reshaping import Reshape, Shape
from armjit.layers.slicing import Concat, Slice
from armjit.layers.symbolic import ExtentValues, GrowCache
from armjit.optimizer.options import measure_of
from armjit.tensors import MAX_RANK, DataType, Dims, TensorInfo

_WIDE = TensorInfo(None, DataType.Signed64)
_LEAST_SPARE_ROWS = 64
ROOM_FOR = "room for "
"""Before the name of an extent, it names that of the buffer."""


def _end(network: Network, ends: list[Layer], name: str, role: str) -> Layer:
    by_name = {layer.name: layer for layer in ends}
    for key in (name, network.aliases.get(f"{role}:{name}"), network.aliases.get(name)):
        if key in by_name:
            return by_name[key]
    raise UnknownNameError(f"state names the {role} {name!r}, but the model has {list(by_name)}")


def state_ends(network: Network, state: Mapping[str, str]) -> list[tuple[Layer, Layer]]:
    return [
        (
            _end(network, network.input_layers, source, "input"),
            _end(network, network.output_layers, sink, "output"),
        )
        for source, sink in state.items()
    ]


class Growth(NamedTuple):
    axis: int
    shape: tuple[int | None, ...]
    """That of the input, with any extent that the file leaves open but the new rows have."""


def growth_of(past: Tensor) -> Growth | None:
    """How the network appends to this input along an open axis, if it does."""
    if not past.shape or len(past.shape) >= MAX_RANK:
        return None
    for reader in past.consumers:
        operation, later = reader.unbound().operation, []
        if isinstance(operation, Concat | UpdateCache) and reader.inputs[0] is past:
            axis, rows = operation.axis % len(past.shape), reader.inputs[:2][-1].shape or past.shape
            if axis and past.shape[axis] is None:
                pairs = enumerate(zip(past.shape, rows, strict=True))
                return Growth(axis, tuple(new if n is None and i != axis else n for i, (n, new) in pairs))
        elif isinstance(operation, Cast):
            later = reader.outputs
        elif isinstance(operation, If) and past in reader.inputs[1:]:
            slot, branches = reader.inputs.index(past, 1) - 1, (operation.then_branch, operation.else_branch)
            later = [branch.input_layers[slot].outputs[0] for branch in branches]
        for growth in filter(None, map(growth_of, later)):
            if len(growth.shape) == len(past.shape) and past.shape[growth.axis] is None:
                extents = zip(past.shape, growth.shape, strict=True)
                return Growth(growth.axis, tuple(new if n is None else n for n, new in extents))
    return None


def add_feedback(network: Network, state: Mapping[str, str]) -> None:
    """Check `state`, and give the inputs that grow their measures."""
    ends = state_ends(network, state)
    if len({source for source, _ in ends}) < len(ends) or len({sink for _, sink in ends}) < len(ends):
        raise InvalidArgumentError(f"state names an input or an output twice: {dict(state)}")
    for source, sink in ends:
        past, present = source.outputs[0].info, sink.inputs[0].info
        if past.quantization and present.quantization and past.quantization != present.quantization:
            network.connect(sink, [network.add(Quantize(), sink.inputs[0], like=past, name=sink.name)])
        shapes = past.shape or (), present.shape or ()
        fits = all(a == b or None in (a, b) for a, b in zip(*shapes, strict=False))
        fits = fits and (past.rank == present.rank or None in (past.rank, present.rank))
        if not fits or sink.inputs[0].info.dtype != past.dtype:
            raise DataTypeError(
                f"the output {sink.name!r} is {present}, and cannot feed the input {source.name!r}, {past}"
            )
        if growth := growth_of(buffer := source.outputs[0]):
            buffer.info = past.with_shape(growth.shape)
            widened = _hold_in_float32(network, buffer, sink)
            _add_measures(network, source, sink, growth.axis, np.float16 if widened else np.uint8)


def _hold_in_float32(network: Network, buffer: Tensor, sink: Layer) -> bool:
    """If a float16 cache is extended in float32. Each call would otherwise convert all of it, twice."""
    widenings = [x for x in buffer.consumers if isinstance(x.operation, ConvertFp16ToFp32)]
    narrowing = sink.inputs[0].producer
    if not (widenings and isinstance(narrowing.operation, ConvertFp32ToFp16)):
        return False
    half, buffer.info = buffer.info, TensorInfo(buffer.shape)
    others = network.attach(ConvertFp32ToFp16(), [buffer], [half], f"{buffer.name}/float16")
    network.replace(buffer, others.outputs[0], keep=[others])
    for widening in widenings:
        network.replace(widening.outputs[0], buffer)
    network.connect(sink, narrowing.inputs)
    network.prune([*widenings, narrowing])
    return True


def _add_measures(network: Network, source: Layer, sink: Layer, axis: int, dtype: type[np.generic]) -> None:
    buffer, rank = source.outputs[0], len(source.outputs[0].shape or ())

    def with_length(x: Tensor, others: int, *last: int) -> Tensor:
        """A shape with the extent of `x` on the axis."""
        length = network.add(Slice((axis,), (1,)), network.add(Shape(), x, like=_WIDE))
        before, after = (
            np.full(axis, others, np.int64),
            np.array([*[others] * (rank - axis - 1), *last], np.int64),
        )
        return network.add(Concat(), network.constant(before), length, network.constant(after))

    shape = (*[1] * axis, None, *[1] * (rank - axis - 1), 0)
    measure, readers = network.input(measure_of(source.name), shape, dtype), list(buffer.consumers)
    past = network.add(Slice((0,) * rank), buffer, late={"size": with_length(measure, -1)}, name=source.name)
    past.info = buffer.info
    network.replace(buffer, past, keep=[x for x in buffer.consumers if x not in readers])
    target = with_length(sink.inputs[0], 1, 0)
    network.output(network.add(Reshape(), measure, late={"target": target}), measure_of(sink.name))
    declared = list(network.declared_shapes.get(source.name, ()))
    if len(declared) == rank and isinstance(name := declared[axis], str):
        network.declared_shapes[measure_of(source.name)] = tuple(name if n is None else n for n in shape)
        declared[axis] = f"{ROOM_FOR}{name}"
        network.declared_shapes[source.name] = tuple(declared)


def without_measures(
    network: Network, state: Mapping[str, str], shapes: Mapping[str, Dims]
) -> dict[str, Dims]:
    """The inputs' shapes as the caller knows them: a buffer has only its filled rows."""
    known, inputs = dict(shapes), {layer.name: layer.outputs[0] for layer in network.input_layers}
    for source, _ in state_ends(network, state):
        if measure := known.pop(measure_of(source.name), None):
            extents = zip(
                inputs[measure_of(source.name)].shape or (), measure, known[source.name], strict=False
            )
            known[source.name] = tuple(filled if own is None else n for own, filled, n in extents)
    return known


def grow_in_place(network: Network, state: Mapping[str, str]) -> None:
    """In a traced network: an output that is its buffer's rows and some more is written into that buffer."""
    measured = {layer.name for layer in network.input_layers}
    for source, sink in state_ends(network, state):
        buffer, present = source.outputs[0], sink.inputs[0]
        join, operation = present.producer, present.producer.operation
        if measure_of(source.name) not in measured or not isinstance(operation, Concat | UpdateCache):
            continue
        past, axis = join.inputs[0], operation.axis % len(buffer.info.dims)
        length, filled, room = (x.info.dims[axis] for x in (present, past, buffer))
        whole_rows = Slice(
            (0,) * len(past.info.dims), tuple(filled if i == axis else -1 for i in range(len(past.info.dims)))
        )
        if (
            past.producer.inputs != [buffer]
            or past.producer.operation != whole_rows
            or buffer.info.quantization
        ):
            continue
        if isinstance(operation, Concat) and len(join.inputs) == 2:
            starts = network.attach(ExtentValues((filled,), ()), (), [_WIDE.with_shape(())]).outputs[0]
        elif isinstance(operation, UpdateCache) and past.consumers == [join]:  # it may replace rows
            starts = join.inputs[2]
        else:
            continue
        capacity = where(less(room, length), length + length // 2 + _LEAST_SPARE_ROWS, room)
        clears = isinstance(operation, UpdateCache) and operation.clears
        grow = GrowCache(axis, length, clears, filled, capacity)
        shape = tuple(capacity if i == axis else n for i, n in enumerate(present.info.dims))
        grown = network.attach(
            grow, [buffer, join.inputs[1], starts], [present.info.with_shape(shape)], join.name
        ).outputs[0]
        rows = network.attach(
            Slice(whole_rows.begin, present.info.dims), [grown], [present.info], join.name
        ).outputs[0]
        network.connect(sink, [grown])
        network.replace(present, rows)
    network.prune()
