"""A case as a part of a larger model: with state, in a loop, in a branch, or with an unknown extent.

A backend is not asked about those layers, but its workloads run among them: their results feed them again,
they are called turn after turn, and they meet other shapes. Each function here builds such a model around a
case, runs it, and yields what is to be judged.
"""

from collections.abc import Callable, Iterator, Sequence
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
    """The first input is a variable, which holds one of the outputs from run to run."""
    if (fed_back := _output_like_first_input(case)) is None:
        return
    network, (first, *others) = Network(), _input_infos(case)
    state = network.variable("state", case.inputs[0], first.quantization)
    outputs = _add_layers(case, network, [state, *_add_inputs(network, others)])
    network.assign(state, outputs[fed_back])
    with compiled(_finished(network, outputs)) as model:
        for _ in range(_TURNS):
            results = _run(model, case.inputs[1:])
            yield Observation(case, results)
            case = Case(case.network, [results[fed_back].copy(), *case.inputs[1:]])


def in_a_loop(case: Case, compiled: Compiler) -> Iterator[Observation]:
    """The case is the body, and the outputs of all turns are stacked. One is carried, if it fits."""
    if any(_has_axis(layer.inputs[0].info) for layer in case.network.output_layers):
        return
    infos, fed_back = [_COUNTER, *_input_infos(case)], _output_like_first_input(case)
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
    """Each branch is a copy of the case, so the backend has two workloads that take turns."""
    network = Network()
    inputs = _add_inputs(network, [TensorInfo((), bool), *_input_infos(case)])
    outputs = network.add_layer(If(case.network.copy(), case.network.copy()), inputs).outputs
    with compiled(_finished(network, outputs)) as model:
        for condition in (True, False, True):
            yield Observation(case, _run(model, [np.array(condition), *case.inputs]))


def at_other_extents(case: Case, compiled: Compiler) -> Iterator[Observation]:
    """The first axis of the first input is unknown, with those of the others that are as long."""
    if not case.inputs[0].size or not case.inputs[0].ndim or any(map(_has_axis, _input_infos(case))):
        return
    extent = len(case.inputs[0])
    varying = [x.ndim > 0 and len(x) == extent for x in case.inputs]
    others = [_resized(case, varying, length) for length in (2 * extent + 1, max(extent // 2, 1))]
    if not any(others):
        return
    network = Network()
    infos = [
        info.with_shape((None, *info.dims[1:])) if varies else info
        for info, varies in zip(_input_infos(case), varying, strict=True)
    ]
    with compiled(_finished(network, _add_layers(case, network, _add_inputs(network, infos)))) as model:
        for each in filter(None, [case, *others, case]):
            yield Observation(each, _run(model, each.inputs))


SITUATIONS = {
    "with state": with_state,
    "in a loop": in_a_loop,
    "in a branch": in_a_branch,
    "at other extents": at_other_extents,
}


def _resized(case: Case, varying: Sequence[bool], length: int) -> Case | None:
    """The case with rows repeated or dropped, or None if its layers cannot take that."""
    inputs = [
        x[np.arange(length) % len(x)] if varies else x for x, varies in zip(case.inputs, varying, strict=True)
    ]
    network = Network()
    infos = [info.with_shape(x.shape) for info, x in zip(_input_infos(case), inputs, strict=True)]
    try:
        evaluate(_finished(network, _add_layers(case, network, _add_inputs(network, infos))), inputs)
    except ArmjitError:
        return None
    return Case(network, inputs)


def _has_axis(info: TensorInfo) -> bool:
    return info.quantization is not None and info.quantization.axis is not None


def _input_infos(case: Case) -> list[TensorInfo]:
    return [layer.outputs[0].info for layer in case.network.input_layers]


def _output_like_first_input(case: Case) -> int | None:
    infos, first = [layer.inputs[0].info for layer in case.network.output_layers], _input_infos(case)[0]
    return infos.index(first) if first in infos else None


def _add_inputs(network: Network, infos: Sequence[TensorInfo]) -> list[Tensor]:
    return [network.input(f"x{number}", info) for number, info in enumerate(infos)]


def _add_layers(case: Case, network: Network, inputs: Sequence[Tensor]) -> list[Tensor]:
    """The case's outputs, computed from other tensors than its own inputs."""
    twins = {layer.outputs[0]: x for layer, x in zip(case.network.input_layers, inputs, strict=True)}
    for layer in case.layers:
        for tensor in layer.inputs:
            if tensor not in twins:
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
