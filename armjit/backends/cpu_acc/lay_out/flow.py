"""Loops, branches, and the layer that turns a tensor's elements into extents.

A nested network is laid out in line, between jumps. What leaves it is copied into a place that the steps
after it know: a loop's carried tensors at the end of each turn, and a branch's results at its end. Where that
place has one size throughout, the layer that computes the result can write straight into it.
"""

from collections.abc import Sequence
from itertools import accumulate

from armjit.backends.cpu_acc.ir import terms
from armjit.backends.cpu_acc.ir.buffers import Buffer
from armjit.backends.cpu_acc.ir.control import Jump, Label, Read, Reserve
from armjit.backends.cpu_acc.ir.groups import Group, Schedule
from armjit.backends.cpu_acc.ir.views import Encoding, View
from armjit.backends.cpu_acc.lay_out.builder import Builder
from armjit.backends.cpu_acc.lay_out.placement import same_elements
from armjit.graph import Layer, Tensor
from armjit.graph.flow import Branch, Loop
from armjit.layers.boundary import Output
from armjit.layers.elements import ScatterElements
from armjit.layers.gathering import ScatterNd
from armjit.layers.operation import Movement
from armjit.layers.slicing import Concat, Slice
from armjit.layers.symbolic import ReadExtents
from armjit.tensors import Dims, TensorInfo


def lay_out_read(builder: Builder, group: Group) -> None:
    assert isinstance(group.first.operation, ReadExtents)
    builder.add(Read(group.first.operation.symbols, builder.dense(group.first.inputs[0])))


def _seen_as(view: View, source: TensorInfo, target: TensorInfo) -> View:
    """Stored values pass in and out of a nested network as they are, whatever the quantizations say."""
    shift = terms.natural_encoding(target).zero - terms.natural_encoding(source).zero
    return view._replace(encoding=Encoding(view.encoding.dtype, view.encoding.zero + shift))


class _Place:
    """Where one of a layer's results is kept. Its memory `moves` if its shape changes on the way."""

    def __init__(self, builder: Builder, result: Tensor, moves: bool) -> None:
        self._builder, self.result, self.moves, self._fixed = builder, result, moves, builder.allocate(result)

    def view(self, shape: Dims, like: Tensor) -> View:
        """For a tensor of this shape, and of the type of `like`. It holds until the next one is asked for."""
        view = self._fixed
        if self.moves:
            base, size = (
                self._builder.scope.fresh_symbol("address"),
                view._replace(shape=shape).size * view.itemsize,
            )
            self._builder.add(Reserve(self.result.name, self, size, base))
            view = View.dense(Buffer(self.result.name, size, base=base), view.encoding, shape)
        return _seen_as(view, self.result.info, like.info)

    def fill(self, tensor: Tensor, source: View) -> None:
        self._builder.copy(source, self.view(source.shape, tensor), tensor.info, tensor.info)

    def hand_over(self) -> None:
        self._builder.views[self.result] = self.view(self.result.info.dims, self.result)


def _run_block(builder: Builder, block: Schedule, inputs: Sequence[View]) -> list[Tensor]:
    """Lays a nested network out, and gives its results."""
    builder.views.update(
        (end.outputs[0], x) for end, x in zip(block.network.input_layers, inputs, strict=True)
    )
    builder.lay_out_groups(block.groups)
    return [end.inputs[0] for end in block.network.output_layers]


def lay_out_branch(builder: Builder, group: Group) -> None:
    layer, branch = group.first, group.first.operation
    assert isinstance(branch, Branch)
    inputs, outputs = list(map(builder.view, layer.inputs)), [x.network.output_layers for x in group.blocks]
    places = [
        _Place(builder, y, moves=any(end.inputs[0].shape != y.shape for end in ends))
        for y, *ends in zip(layer.outputs, *outputs, strict=True)
    ]
    labels = [
        Label(name, (block.start,)) for name, block in zip(("then", "else"), branch.blocks, strict=True)
    ]
    end = Label("end", branch.symbols)

    builder.add(Jump(labels[1], unless=branch.condition))
    for label, block, schedule in zip(labels, branch.blocks, group.blocks, strict=True):
        builder.add(label)
        for output, place in zip(schedule.network.output_layers, places, strict=True):
            if not place.moves:
                builder.destinations.outputs[output] = place.view(
                    output.inputs[0].info.dims, output.inputs[0]
                )
        for tensor, place in zip(_run_block(builder, schedule, inputs), places, strict=True):
            if place.moves:
                place.fill(tensor, builder.view(tensor))
        builder.add(Jump(end, block.passed_on))
    builder.add(end)
    for place in places:
        place.hand_over()


def lay_out_loop(builder: Builder, group: Group) -> None:
    layer, loop, (test, body) = group.first, group.first.operation, group.blocks
    assert isinstance(loop, Loop)
    inputs = list(map(builder.view, layer.inputs))
    before, after = [end.outputs[0] for end in body.network.input_layers], body.network.output_layers
    places = [
        _Place(
            builder,
            y,
            moves=before[i].shape != layer.inputs[i].shape if i < loop.carried else loop.may_not_end,
        )
        for i, y in enumerate(layer.outputs)
    ]
    changing = [i for i in range(loop.carried) if after[i].inputs[0] is not before[i]]
    top, end = Label("top", (*loop.symbols, loop.blocks[0].start)), Label("end", loop.final)

    for i in changing:
        places[i].fill(layer.inputs[i], inputs[i])
    builder.add(Jump(top, loop.initial))
    builder.add(top)
    for i in changing:
        inputs[i] = places[i].view(before[i].info.dims, before[i])
    _run_block(builder, test, inputs)
    builder.add(Jump(end, loop.symbols, unless=loop.condition))

    builder.add(Label("body", (loop.blocks[1].start,)))
    parts = list(zip(after[loop.carried :], places[loop.carried :], loop.starts, strict=True))
    for output, place, start in parts:
        if not place.moves:
            builder.destinations.outputs[output] = _part(place, output.inputs[0], start)
    for i in changing:
        pair = before[i], after[i].inputs[0]
        if not places[i].moves and (_replaces_a_part(*pair) or _can_overwrite(body, *pair)):
            builder.destinations.outputs[after[i]] = places[i].view(before[i].info.dims, after[i].inputs[0])
    results = _run_block(builder, body, inputs)
    for output, place, start in parts:
        if place.moves:
            (part,) = output.inputs
            builder.copy(builder.view(part), _part(place, part, start), part.info, part.info)
    # A new value that is a view of an old one must be put aside, since those are about to be replaced.
    old = {inputs[i].address.buffer for i in changing}
    new = {i: builder.view(results[i]) for i in changing if after[i] not in builder.destinations.outputs}
    for i, view in {i: builder.copied(x) if x.address.buffer in old else x for i, x in new.items()}.items():
        places[i].fill(results[i], view)
    builder.add(Jump(top, loop.blocks[1].passed_on, counted=str(layer) if loop.may_not_end else ""))

    builder.add(end)
    for i, place in enumerate(places):
        if i < loop.carried and i not in changing:
            builder.views[place.result] = _seen_as(inputs[i], layer.inputs[i].info, place.result.info)
        else:
            place.hand_over()


def _replaces_a_part(old: Tensor, new: Tensor) -> bool:
    """Whether a carried tensor only gets some new elements in each turn, as a Keras layer's list of outputs
    does.

    Done in place, a turn then costs those elements and not the whole tensor.
    """
    writer, operation = new.producer, new.producer.operation
    if old.shape != new.shape or not same_elements(old.info, new.info):
        return False
    if isinstance(operation, ScatterNd | ScatterElements):
        return old.consumers == [writer] and writer.inputs[0] is old
    if not isinstance(operation, Concat):
        return False
    axis, rank = operation.axis % len(new.info.dims), len(new.info.dims)
    starts = dict(
        zip(writer.inputs, accumulate([x.info.dims[axis] for x in writer.inputs], initial=0), strict=False)
    )

    def stays(reader: Layer) -> bool:
        if type(reader.operation) is not Slice or reader.outputs[0].consumers != [writer]:
            return False
        return reader.operation.begin == tuple(starts[reader.outputs[0]] * (i == axis) for i in range(rank))

    return all(map(stays, old.consumers))


def _can_overwrite(body: Schedule, old: Tensor, new: Tensor) -> bool:
    """Whether the kernel that gives a carried tensor's next value may write it over the last one.

    Only elementwise layers of that kernel may still need the old one, or any view of it.
    """
    place = next((i for i, group in enumerate(body.groups) if new in group.members[-1].outputs), None)
    if (
        place is None
        or old.shape != new.shape
        or not (writer := body.groups[place]).epilogue
        or writer.anchor
    ):
        return False
    earlier, aliases = {layer for group in body.groups[:place] for layer in group.layers}, [old]
    for alias in aliases:
        for reader in alias.consumers:
            if reader not in earlier and not (alias is old and reader in writer.epilogue):
                return False
            if isinstance(reader.operation, Movement | Loop):
                aliases += reader.outputs
            elif isinstance(reader.operation, Output):
                return False
    return True


def _part(place: _Place, part: Tensor, start: int) -> View:
    """Where one turn's part of a result goes."""
    rows, *rest = part.info.dims
    return place.view((start + rows, *rest), part).taken(0, start, rows)
