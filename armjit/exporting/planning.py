"""From a network to one executable with fixed shapes, and the places of its arrays in a C program."""

from collections.abc import Mapping, Sequence

import numpy as np

from armjit.backends.cpu_acc.export.backend import Unloaded
from armjit.backends.cpu_acc.export.entry_points import Copy, Model, Place
from armjit.errors import InvalidArgumentError, OptimizationError, UnknownNameError, UnsupportedError
from armjit.graph import Network
from armjit.graph.specialize import specialize
from armjit.optimizer.feedback import add_feedback, state_ends
from armjit.optimizer.options import Options
from armjit.runtime.conditions import Request
from armjit.runtime.planner import Planner
from armjit.runtime.signature import Port
from armjit.tensors import TensorInfo


def fixed(network: Network, shapes: Mapping[str, Sequence[int]], state: Mapping[str, str]) -> Network:
    """With static inputs, and with variables in place of the ends that `state` connects."""
    by_name = {layer.name: layer.outputs[0].info for layer in network.input_layers}
    given = {
        name if name in by_name else network.aliases.get(name, name): shape for name, shape in shapes.items()
    }
    if unknown := given.keys() - by_name.keys():
        raise UnknownNameError(f"the model has no input {min(unknown)!r}; it has {list(by_name)}")
    chosen = {}
    for name, info in by_name.items():
        declared = network.declared_shapes.get(name, (None,))
        stored = declared if all(isinstance(n, int) and n >= 0 for n in declared) else info.shape
        wanted = info.with_shape(given.get(name, stored))  # type: ignore[arg-type]
        if not (wanted.is_static and info.admits(wanted.dims)):
            problem = (
                f"cannot have the shape {given[name]}"
                if name in given
                else "has unknown extents; fix them with --shape, or shapes="
            )
            raise InvalidArgumentError(f"the input {name!r}, {info}, {problem}")
        chosen[name] = wanted.dims
    network = specialize(network, chosen)
    add_feedback(network, state)
    for source, sink in state_ends(network, state):
        info = source.outputs[0].info
        zero = info.quantization.zero_points[0] if info.quantization else 0
        variable = network.variable(source.name, np.full(info.dims, zero, info.dtype), info.quantization)
        network.replace(source.outputs[0], variable)
        network.assign(variable, sink.inputs[0])
        for end in (source, sink):
            network.remove(end)
    return network


def plan_for(network: Network, options: Options) -> tuple[list[Port], list[Port], Model]:
    """The inputs, the outputs and what the entry points have to do."""
    backends = options.start_backends()
    try:
        planner = Planner(network, options, backends)
        plan = planner.plan(Request(tuple(layer.outputs[0].info.dims for layer in network.input_layers)))
    except OptimizationError as error:
        refused = str(error).partition("\n")[2] or error  # its first line advises another backend
        raise UnsupportedError(f"only what runs on CpuAcc can be exported, and not:\n{refused}") from None
    graph, wiring = planner.optimizer.prepared, plan.wiring
    if others := [entry for entry in plan.placement if entry.backend != "CpuAcc"]:
        raise UnsupportedError(f"only what runs on CpuAcc can be exported, and not {others[0]}")
    if len(wiring.tasks) > 1:
        raise UnsupportedError(
            "the model cannot be exported, since the shape of its state is not certain to stay"
        )
    task = wiring.tasks[0] if wiring.tasks else None
    model = Model(task.workload if task and isinstance(task.workload, Unloaded) else None)
    image, sources = model.image, [layer.outputs[0].info for layer in (*graph.input_layers, *graph.variables)]
    infos = dict(enumerate(sources)) | {slot.number: slot.info for slot in (task.outputs if task else ())}
    infos |= {slot: TensorInfo(array.shape, array.dtype) for slot, array in wiring.constants.items()}
    for end, result in zip((*graph.output_layers, *graph.variables), wiring.results, strict=True):
        if not infos[result.slot].is_static:
            raise UnsupportedError(
                f"the shape of the output {end.name!r} depends on the data, so it cannot be exported"
            )

    input_count, output_count = len(graph.input_layers), len(graph.output_layers)
    states = [image.reserve(info.nbytes) for info in sources[input_count:]]
    for variable, place in zip(graph.variables, states, strict=True):
        assert variable.initial is not None
        model.at_reset.append(Copy(place, image.add_constant(variable.initial), variable.initial.nbytes))
    places = dict(enumerate([*(Place("inputs", i) for i in range(input_count)), *states]))
    places |= {slot: image.add_constant(array) for slot, array in wiring.constants.items()}
    # The next state waits apart, so that a run that fails leaves the state as it was.
    targets = [
        *(Place("outputs", i) for i in range(output_count)),
        *(image.reserve(x.nbytes) for x in sources[input_count:]),
    ]
    for target, result in zip(targets, wiring.results, strict=True):
        if (place := places.setdefault(result.slot, target)) != target:
            model.after_run.append(Copy(target, place, infos[result.slot].nbytes))
    model.after_run += map(Copy, states, targets[output_count:], (x.nbytes for x in sources[input_count:]))
    if task:
        written = [places.get(slot.number) or image.reserve(slot.info.nbytes) for slot in task.outputs]
        model.arrays = [*(places[slot] for slot in task.inputs), *written]
    results = [infos[result.slot].dims for result in wiring.results]
    return (
        [Port(end.name, info.shape, info) for end, info in zip(graph.input_layers, sources, strict=False)],
        [
            Port(end.name, shape, end.inputs[0].info.with_shape(shape))
            for end, shape in zip(graph.output_layers, results, strict=False)
        ],
        model,
    )
