"""A case as a part of a larger model: with state, in a loop, in a branch, or with unknown extents.

A backend is not asked about those layers, but its workloads run among them: their results feed them again,
they are called turn after turn, and they meet other values and shapes. Each function here builds such a model
around a case, runs it, and yields what is to be judged.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from armjit.errors import ArmjitError
from armjit.graph import Network, Tensor
from armjit.graph.control import If, While
from armjit.graph.evaluate import evaluate
from armjit.layers.arithmetic import Comparison, ElementwiseBinary
from armjit.runtime.model import Model
from armjit.tensors import Array, TensorInfo
from armjit.testing.case import Case

_TURNS = 3
_COUNTER = TensorInfo((), np.int32)


class Observation(NamedTuple):
    """The model gave `results` where it should have computed `case`."""

    case: Case
    results: list[Array]


Compiler: TypeAlias = Callable[[Network], Model]


def with_state(case: Case, compiled: Compiler) -> Iterator[Observation]:
    """Each input that an output can feed is a variable, which holds that output from run to run."""
    if not (feedback := _feedback(case)):
        return
    network = Network()
    inputs = [
        network.variable(f"state{number}", case.inputs[number], info.quantization)
        if number in feedback
        else network.input(f"x{number}", info)
        for number, info in enumerate(_input_infos(case))
    ]
    outputs = _add_layers(case, network, inputs)
    for number, source in feedback.items():
        network.assign(inputs[number], outputs[source])
    with compiled(_finished(network, outputs)) as model:
        for _ in range(_TURNS):
            results = _run(model, [x for number, x in enumerate(case.inputs) if number not in feedback])
            yield Observation(case, results)
            following = [
                results[feedback[n]].copy() if n in feedback else x for n, x in enumerate(case.inputs)
            ]
            case = Case(case.network, following)


def in_a_loop(case: Case, compiled: Compiler) -> Iterator[Observation]:
    """The case is the body, and the outputs of all turns are stacked. One is carried, if it fits."""
    if any(_has_axis(layer.inputs[0].info) for layer in case.network.output_layers):
        return
    infos, fed_back = [_COUNTER, *_input_infos(case)], _feedback(case).get(0)
    condition, body, network = Network(), Network(), Network()
    condition.output(condition.add(Comparison("Less"), _add_inputs(condition, infos)[0], _TURNS))
    turn, *inputs = _add_inputs(body, infos)
    outputs = _add_layers(case, body, inputs)
    carried = [
        body.add(ElementwiseBinary("Add"), turn, 1),
        *([] if fed_back is None else [outputs[fed_back]]),
    ]
    loop = While(condition, _finished(body, [*carried, *outputs]), len(carried))
    stacked = network.add_layer(loop, _add_inputs(network, infos)).outputs[len(carried) :]
    with compiled(_finished(network, stacked)) as model:
        stacks = _run(model, [np.zeros((), np.int32), *case.inputs])
    for index in range(_TURNS):
        results = [stack[index, ...] for stack in stacks]
        yield Observation(case, results)
        if fed_back is not None:
            case = Case(case.network, [results[fed_back], *case.inputs[1:]])


def in_a_branch(case: Case, compiled: Compiler) -> Iterator[Observation]:
    """The branches differ in their weights alone, so the backend has two workloads that it could confuse."""
    other = _rebuilt(case, case.inputs, flip_weights=True)
    if other is None or _output_infos(other) != _output_infos(case):
        other = case
    network = Network()
    inputs = _add_inputs(network, [TensorInfo((), bool), *_input_infos(case)])
    outputs = network.add_layer(If(case.network.copy(), other.network.copy()), inputs).outputs
    with compiled(_finished(network, outputs)) as model:
        for condition in (True, False, True):
            yield Observation(case if condition else other, _run(model, [np.array(condition), *case.inputs]))


def with_other_values(case: Case, compiled: Compiler) -> Iterator[Observation]:
    """The caller fills the same arrays again, so nothing that a workload kept of an input still holds."""
    if (other := _rebuilt(case, [_flipped(x) for x in case.inputs])) is None:
        return
    arrays = [np.array(x) for x in case.inputs]
    with compiled(case.network.copy()) as model:
        for each in (case, other):
            for array, x in zip(arrays, each.inputs, strict=True):
                array[...] = x
            yield Observation(each, _run(model, arrays))


def at_other_extents(case: Case, compiled: Compiler) -> Iterator[Observation]:
    """Each axis of the first input that can grow is unknown, as are the others' axes that match it."""
    first = case.inputs[0]
    if not first.size or any(map(_has_axis, _input_infos(case))):
        return
    longer: dict[int, int] = {}
    for axis, extent in enumerate(first.shape):
        # Only one axis doubles, which keeps the tensors small.
        attempt = longer | {axis: extent + 1 if longer else 2 * extent + 1}
        if _resized(case, attempt):
            longer = attempt
    if not longer:
        return
    shorter = {axis: max(first.shape[axis] // 2, 1) for axis in longer}
    network = Network()
    infos = [
        info.with_shape(
            [None if axis in longer and _follows(x, first, axis) else n for axis, n in enumerate(x.shape)]
        )
        for info, x in zip(_input_infos(case), case.inputs, strict=True)
    ]
    with compiled(_finished(network, _add_layers(case, network, _add_inputs(network, infos)))) as model:
        for each in filter(None, [case, _resized(case, longer), _resized(case, shorter), case]):
            yield Observation(each, _run(model, each.inputs))


SITUATIONS = {
    "with state": with_state,
    "in a loop": in_a_loop,
    "in a branch": in_a_branch,
    "with other values": with_other_values,
    "at other extents": at_other_extents,
}


def _follows(x: Array, first: Array, axis: int) -> bool:
    return axis < x.ndim and x.shape[axis] == first.shape[axis]


def _resized(case: Case, lengths: Mapping[int, int]) -> Case | None:
    """The case with rows repeated or dropped along these axes, or None if its layers cannot take that."""
    inputs = list(case.inputs)
    for axis, length in lengths.items():
        inputs = [
            x.take(np.arange(length), axis, mode="wrap") if _follows(x, case.inputs[0], axis) else x
            for x in inputs
        ]
    return _rebuilt(case, inputs)


def _rebuilt(case: Case, inputs: list[Array], flip_weights: bool = False) -> Case | None:
    """The case's layers on these inputs, or None if they cannot take them."""
    network = Network()
    infos = [info.with_shape(x.shape) for info, x in zip(_input_infos(case), inputs, strict=True)]
    try:
        outputs = _add_layers(case, network, _add_inputs(network, infos), flip_weights)
        evaluate(_finished(network, outputs), inputs)
    except ArmjitError:
        return None
    return Case(network, inputs)


def _flipped(array: Array) -> Array:
    """Other values in each place, but the same ones overall: a variance stays positive, for example."""
    return np.array(np.flip(array), order="C")


def _is_real(info: TensorInfo) -> bool:
    """Plain integers may be indices or extents, which cannot take just any value."""
    return info.data_type.is_float or info.data_type.is_quantized


def _has_axis(info: TensorInfo) -> bool:
    return info.quantization is not None and info.quantization.axis is not None


def _input_infos(case: Case) -> list[TensorInfo]:
    return [layer.outputs[0].info for layer in case.network.input_layers]


def _output_infos(case: Case) -> list[TensorInfo]:
    return [layer.inputs[0].info for layer in case.network.output_layers]


def _feedback(case: Case) -> dict[int, int]:
    """For each input that can have one, an output like it. So a recurrent layer's state goes round."""
    unused, feedback = dict(enumerate(_output_infos(case))), {}
    for number, info in enumerate(_input_infos(case)):
        fitting = [source for source, output in unused.items() if output == info]
        if fitting and (number == 0 or _is_real(info)):
            feedback[number] = fitting[0]
            del unused[fitting[0]]
    return feedback


def _add_inputs(network: Network, infos: Sequence[TensorInfo]) -> list[Tensor]:
    return [network.input(f"x{number}", info) for number, info in enumerate(infos)]


def _add_layers(
    case: Case, network: Network, inputs: Sequence[Tensor], flip_weights: bool = False
) -> list[Tensor]:
    """The case's outputs, computed from other tensors than its own inputs."""
    twins = {layer.outputs[0]: x for layer, x in zip(case.network.input_layers, inputs, strict=True)}
    for layer in case.layers:
        for tensor in layer.inputs:
            if tensor in twins:
                continue
            if flip_weights and tensor.value is not None and _is_real(info := tensor.info):
                twins[tensor] = network.constant(
                    _flipped(tensor.value), info.quantization, data_type=info.data_type, name=tensor.name
                )
            else:
                twins[tensor] = network.adopt(tensor.producer, (), keep_guid=False).outputs[0]
        elements = [(tensor.info.data_type, tensor.info.quantization) for tensor in layer.outputs]
        twin = network.add_layer(layer.operation, [twins[x] for x in layer.inputs], elements, layer.name)
        twin.activation = layer.activation
        twins.update(zip(layer.outputs, twin.outputs, strict=True))
    return [twins[layer.inputs[0]] for layer in case.network.output_layers]


def _finished(network: Network, outputs: Sequence[Tensor]) -> Network:
    for number, tensor in enumerate(outputs):
        network.output(tensor, f"y{number}")
    return network


def _run(model: Model, inputs: Sequence[Array]) -> list[Array]:
    return list(model.run({end.name: x for end, x in zip(model.inputs, inputs, strict=True)}).values())
