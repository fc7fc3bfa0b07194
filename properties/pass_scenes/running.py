"""How a scene is built, how passes are applied to it, and what counts as the same results."""

from dataclasses import replace

import numpy as np

from armjit.graph.evaluate import evaluate_all
from armjit.graph.specialize import specialize
from armjit.layers.boundary import Sink, Source
from armjit.layers.conversion import Quantize
from armjit.optimizer.passes import PassManager, Trace, default_passes
from armjit.optimizer.passes.driver import Rewrite
from properties.pass_scenes.stage import Stage

# These change the rounding of quantized results on purpose.
ROUNDING = {"FoldQuantizedContraction", "FoldQuantizedLayer", "FoldDequantizeQuantize", "ContractAsIntegers"}


def staged(scene, seed, miss=None):
    """The scene's stage, with a name for each layer, the `tensors` by name, and their `expected` values."""
    stage = Stage(scene.name, seed, miss)
    network, results = stage.net, scene.build(stage)
    results = results if isinstance(results, list) else [results]
    earlier, network.output_layers = network.output_layers, []
    for i, tensor in enumerate(results):
        network.output(tensor, f"y{i}")
    network.output_layers += earlier
    if seed % 4 == 1:
        network.output(results[0], "again")
    stage.root = stage.root or results[0].producer
    if scene.name != "RemoveDeadLayers":
        network.prune()
    for layer in network.layers:
        layer.name = layer.name or f"<{layer.guid}>"
        for i, tensor in enumerate(layer.outputs):
            tensor.name = f"{layer.name}:{i}"
    stage.tensors = {tensor.name: tensor for layer in network.layers for tensor in layer.outputs}
    stage.expected = {tensor.name: x for tensor, x in evaluate_all(network, stage.inputs).items()}
    return stage


def find_pass(name):
    return next(each for each in default_passes().passes if each.name == name)


def assign(network, backends):
    for layer in network.layers:
        layer.backend = layer.hint or backends[0].id


def assert_valid(stage, network, trace):
    network.validate()
    assert [step for step in trace.declined if "invalid" in step.reason] == [], str(stage)
    ends = [[layer.name for layer in (*each.input_layers, *each.variables)] for each in (network, stage.net)]
    assert ends[0] == ends[1], str(stage)


def alone(step, stage, network=None):
    """The network after this pass has had its turn at the stage's root, and whether it fired."""
    network, manager, trace = network or stage.net.copy(), PassManager(), Trace()

    def at_the_root(edit, layer, operation):
        result = step.function(edit, layer, operation)  # a pass that merges has to see the other layers
        return result if layer.guid == stage.root.guid else None

    manager.append(replace(step, function=at_the_root) if isinstance(step, Rewrite) else step)
    if step.stage == "backend":
        assign(network, stage.backends)
    manager.run(step.stage, network, stage.backends, trace)
    assert_valid(stage, network, trace)
    return network, str(stage.root) in [each.layer for each in trace.fired]


def together(manager, stage, network):
    """The passes as the runtime applies them: before and after the shapes are known, then for the backend."""
    trace = Trace()
    manager.run("ir", network, stage.backends, trace)
    shapes = {layer.name: x.shape for layer, x in zip(network.input_layers, stage.inputs, strict=True)}
    network = specialize(network, shapes)
    manager.run("ir", network, stage.backends, trace)
    assign(network, stage.backends)
    manager.run("backend", network, stage.backends, trace)
    assert_valid(stage, network, trace)
    return network, {step.rewrite for step in trace.fired}


def run_as_marked(network, inputs):
    """The results when views stay views, and each in-place layer really overwrites its input."""
    values = {layer.outputs[0]: x.copy() for layer, x in zip(network.input_layers, inputs, strict=True)}
    for layer in network.layers:
        if isinstance(layer.operation, Source | Sink):
            for tensor in layer.outputs:
                values.setdefault(tensor, layer.initial if tensor.value is None else tensor.value)
            continue
        results = layer.compute([values[tensor] for tensor in layer.inputs])
        if layer.in_place is not None:
            memory = values[layer.inputs[layer.in_place]] = np.asarray(values[layer.inputs[layer.in_place]])
            memory[...], results = results[0], [memory]
        values.update(zip(layer.outputs, results, strict=True))
    return [values[layer.inputs[0]] for layer in network.output_layers]


def largest(values):
    return float(np.abs(values[np.isfinite(values)]).max(initial=1))


def assert_agrees(stage, tensor, result, exact, requantized):
    """`result` stands for the scene's `tensor`."""
    expected, message = stage.expected[tensor.name], f"{tensor.producer}, with {stage}"
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype), message
    if np.array_equal(result, expected, equal_nan=True):
        return
    if requantized and isinstance(tensor.producer.operation, Quantize):
        # Only a value that lies next to a tie may be rounded the other way.
        real, quantization = stage.expected[tensor.producer.inputs[0].name], tensor.info.quantization
        slack = 0.011 * max(quantization.scales) + 1e-6 * largest(real)
        low, high = (quantization.quantize(real + change, result.dtype) for change in (-slack, slack))
        assert ((low <= result) & (result <= high)).all(), message
        return
    assert not exact and expected.dtype.kind == "f", message
    # Folding rounds the weights once more: the error goes with the largest values, not with each.
    narrowest = min(
        each.info.dtype.itemsize for each in stage.tensors.values() if each.info.data_type.is_float
    )
    share = {2: 4e-3, 4: stage.single_error, 8: 1e-13}[narrowest]
    np.testing.assert_allclose(result, expected, 0, share * largest(expected), err_msg=message)


def assert_same_results(stage, network, exact=False, requantized=False):
    results = run_as_marked(network, stage.inputs)
    for result, end in zip(results, stage.net.output_layers, strict=False):
        assert_agrees(stage, end.inputs[0], result, exact, requantized)


def assert_keeps_results(scene, stage, network):
    assert_same_results(stage, network, scene.exact, scene.name in ROUNDING)


def computing(network):
    return [layer for layer in network.layers if not isinstance(layer.operation, Source | Sink)]


def replaced(stage, network):
    """The stage's computing layers that `network` no longer has."""
    kept = {layer.guid for layer in network.layers}
    return [layer for layer in computing(stage.net) if layer.guid not in kept]


def twin_of(layer, network):
    return next(each for each in network.layers if each.guid == layer.guid)


def with_open_shapes(stage, loosen):
    """The stage's network, with `loosen(shape)` as each input's shape."""
    network = stage.net.copy()
    for layer in network.input_layers:
        layer.outputs[0].info = layer.outputs[0].info.with_shape(loosen(layer.outputs[0].shape))
    for layer in computing(network):
        inputs, outputs = ([tensor.info for tensor in end] for end in (layer.inputs, layer.outputs))
        for tensor, info in zip(layer.outputs, layer.infer(inputs, outputs), strict=True):
            tensor.info = info
    return network
