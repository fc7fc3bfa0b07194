"""Compare a model with CpuRef, layer by layer and as a whole. The exit status is 1 if they differ.

Each layer is compiled alone and gets the reference's inputs, so the first that differs is the one at
fault. Quantized and integer results must have the same bits, and floats must lie within their bound.

examples:
  armjit verify net.tflite
  armjit verify net.onnx photo.jpg --instruction-set avx2
"""

from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Mapping

import armjit
from armjit.backends.subgraph import extract
from armjit.cli import options
from armjit.cli.feed import Feed
from armjit.cli.measuring import relative_error
from armjit.cli.report import Report
from armjit.display.progress import progress
from armjit.display.text import Table
from armjit.errors import InvalidArgumentError, UnknownNameError
from armjit.graph import Layer, Network, Tensor
from armjit.graph.evaluate import evaluate_all
from armjit.graph.flow import nested_networks
from armjit.layers.dynamic_range import Hybrid, RoundToBytes
from armjit.optimizer.options import Options
from armjit.tensors import Array, DataType
from armjit.testing import Difference, compare_layer, compare_network

_ARM_NN_BACKENDS = ("GpuAcc", "GpuFsa", "EthosNAcc", "TosaRef")
"""A list of preferences that was written for Arm NN may have them, so they are no slip."""
_FLOAT_TOLERANCE = 1e-3
_PLAIN_FLOATS = (DataType.Float32, DataType.Float64)


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument("--all", action="store_true", help="go on after the first layer that differs")


def execute(arguments: Namespace) -> Report:
    for name, problem in options.absent_backends(arguments).items():
        if name not in _ARM_NN_BACKENDS:
            raise UnknownNameError(f"{problem}. Correct its name, or install its package")
    model = options.compile_model(arguments.model, arguments)
    feed = Feed(model, arguments)
    results, inputs = list(feed.run().values()), list(feed.arrays.values())
    optimized = model.optimized
    graph, values = optimized.graph, evaluate_all(optimized.graph, inputs)
    layers = [layer for group in optimized.subgraphs for layer in group if layer.backend != "CpuRef"]
    if not layers and (model.placement or set(arguments.backends) == {"CpuRef"}):
        raise InvalidArgumentError(
            "there is nothing to verify: every layer runs on CpuRef, which is the reference. "
            "Name another of the --backends, or see `armjit inspect` for why it refuses them"
        )
    checked, wrong = 0, []
    for layer in progress(layers, "armjit: verifying", "layer"):
        checked += 1
        if difference := _check_layer(layer, values, optimized.options):
            wrong.append((layer, difference))
            if not arguments.all:
                break
    error = relative_error(results, [values[layer.inputs[0]] for layer in graph.output_layers])
    whole = _check_whole(graph, inputs, results, error, optimized.options)

    lines = [f"DIFFERS: the {layer} on {layer.backend}: its {difference}." for layer, difference in wrong]
    lines.append(f"{checked - len(wrong)} of {checked} checked layer(s) agree with CpuRef.")
    counts = Counter(str(layer.backend) for layer in layers[:checked])
    lines.append(f"Checked: {', '.join(f'{n} on {backend}' for backend, n in counts.items()) or 'none'}.")
    idle = [
        name for name in arguments.backends if name != "CpuRef" and all(x.backend != name for x in layers)
    ]
    lines += [f"NOT CHECKED: {name}, which runs no layer of this model." for name in idle]
    lines.append(
        f"DIFFERS as a whole: {whole}." if whole else f"The outputs agree (relative error {error:.2g})."
    )
    if whole and not wrong:
        lines.append("Each layer is right alone, so suspect their fusion or their shared memory.")
    data = {
        "inputs": feed.records(),
        "checked": checked,
        "checked_backends": counts,
        "differences": [
            {"name": layer.name, "type": layer.type, "backend": layer.backend, "problem": str(difference)}
            for layer, difference in wrong
        ],
        "error": error,
        "output_problem": whole,
        "agrees": not (wrong or whole),
    }
    paragraphs: list[str | Table] = [feed.table(), "\n".join(lines)]
    return Report(data, paragraphs, failed=not data["agrees"])


def _check_layer(layer: Layer, values: Mapping[Tensor, Array], chosen: Options) -> Difference | None:
    alone = extract([layer])
    with armjit.compile(
        alone.network,
        [str(layer.backend), "CpuRef"],
        chosen.threads,
        instruction_set=chosen.instruction_set,
        winograd=chosen.winograd,
        bfloat16=chosen.bfloat16,
        disabled_passes=chosen.disabled_passes,
    ) as model:
        given = model.run({port.name: values[t] for port, t in zip(model.inputs, alone.inputs, strict=True)})
    found = dict(zip(alone.outputs, given.values(), strict=True))
    # An output that nothing reads is never computed.
    results = [found.get(tensor, values[tensor]) for tensor in layer.outputs]
    return compare_layer(
        layer, [values[tensor] for tensor in layer.inputs], results, chosen.winograd, chosen.bfloat16
    )


def _check_whole(
    graph: Network, inputs: list[Array], results: list[Array], error: float, chosen: Options
) -> str | None:
    if difference := compare_network(graph, inputs, results, chosen.winograd, chosen.bfloat16):
        return str(difference)
    # The float bound grows with depth until it says little. Without coarse rounding, a fixed one holds.
    rounds = any(
        isinstance(x.operation, RoundToBytes | Hybrid) for each in nested_networks(graph) for x in each.layers
    )
    is_plain = all(
        t.info.data_type in _PLAIN_FLOATS for layer in graph.layers if layer.inputs for t in layer.outputs
    )
    if error > _FLOAT_TOLERANCE and is_plain and not (chosen.bfloat16 or rounds):
        return f"the relative error is {error:.2g}, over {_FLOAT_TOLERANCE}"
    return None
