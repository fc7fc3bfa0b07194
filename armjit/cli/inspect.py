"""Show a model's inputs, outputs and memory, and where each layer runs and why.

A model with unknown extents has no plan, and so no working memory, until --shape or an input settles them.

examples:
  armjit inspect net.tflite --graph net.html
  armjit inspect net.onnx --shape 1,3,320,320 --arena arena.png
  armjit inspect net.tflite --assembly 0
"""

import warnings
from argparse import ArgumentParser, Namespace
from collections import Counter
from typing import Any

from armjit import views
from armjit.cli import options
from armjit.cli.feed import Feed
from armjit.cli.report import Report
from armjit.display.text import Table
from armjit.errors import ArmjitError
from armjit.runtime.model import Model
from armjit.runtime.signature import Port
from armjit.system.files import replacing
from armjit.views.code import find_kernel
from armjit.views.tables import placement_table, ports_table, rewrites_tables

_PROFILED_RUNS = 5


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model(parser)
    add = parser.add_argument_group("what to show").add_argument
    add("--rewrites", action="store_true", help="also list what the optimizer did and declined")
    add(
        "--graph",
        metavar="FILE",
        help="draw the graph, coloured by time: .html to explore, or .svg, .png, .pdf",
    )
    add("--dot", metavar="FILE", help="save the graph in Graphviz's language, as Arm NN writes it")
    add("--arena", metavar="FILE", help="plot the working memory over time as .png, .svg or .pdf")
    for flag, what in (("--assembly", "assembly"), ("--llvm-ir", "LLVM IR")):
        add(
            flag, type=options.whole_number(0), metavar="N", help=f"print only the {what} of kernel N, from 0"
        )


def execute(arguments: Namespace) -> Report:
    model = options.compile_model(arguments.model, arguments)
    has_inputs = arguments.shape or arguments.inputs or arguments.input
    needs_a_plan = {arguments.arena, arguments.assembly, arguments.llvm_ir} != {None} and not model.workloads
    feed = Feed(model, arguments) if has_inputs or needs_a_plan else None
    for target in (arguments.dot, arguments.graph, arguments.arena):
        options.check_target(target, arguments.model, *(feed.files if feed else ()))
    if feed:
        feed.run()
    if arguments.dot is not None:
        with replacing(arguments.dot) as file:
            file.write(model.optimized.to_dot().encode())
    if arguments.arena is not None:
        views.arena(model).save(arguments.arena)
    if arguments.graph is not None:
        _timed_graph(model, feed, arguments).save(arguments.graph)
    code = {
        key: workload.code(number)[form]
        for key, form in (("llvm_ir", "LLVM IR"), ("assembly", "Assembly"))
        if (which := getattr(arguments, key)) is not None
        for workload, number in [find_kernel(model, which)]
    }
    if code:
        return Report(code, list(code.values()))

    values = [t.value for layer in model.network.layers for t in layer.outputs if t.value is not None]
    planned = bool(model.workloads) or not model.placement
    data: dict[str, Any] = {
        "inputs": list(map(_record, model.inputs)),
        "outputs": list(map(_record, model.outputs)),
        "placement": [entry._asdict() for entry in model.placement],
        "constant_bytes": sum(value.nbytes for value in values),
        "arena_bytes": model.arena_bytes if planned else None,
    }
    counts = Counter(entry.backend for entry in model.placement)
    arena = (
        f"{model.arena_bytes:,} bytes a caller" if planned else "depends on the inputs; give their --shape"
    )
    paragraphs: list[str | Table] = [
        ports_table(model),
        feed.table() if feed else "",
        placement_table(model.placement),
    ]
    if arguments.rewrites:
        steps = model.optimized.trace.steps
        data["rewrites"] = [{"rewrite": s.rewrite, "layer": s.layer, "declined": s.reason} for s in steps]
        paragraphs += rewrites_tables(steps)
    summary = (
        f"Layers: {', '.join(f'{count} on {backend}' for backend, count in counts.items()) or 'none'}\n"
        f"Constants: {data['constant_bytes']:,} bytes\nWorking memory: {arena}"
    )
    return Report(data, [*paragraphs, summary])


def _timed_graph(model: Model, feed: Feed | None, arguments: Namespace) -> views.View:
    """It is coloured by time, unless the model does not run on generated inputs."""
    if feed:
        return views.graph(model, model.profile(feed.arrays, _PROFILED_RUNS))
    try:
        # The report is of the model without inputs, so guessed shapes must not give that one a plan.
        twin = model if model.workloads else options.compile_model(arguments.model, arguments)
        return views.graph(twin, twin.profile(Feed(twin, arguments).arrays, _PROFILED_RUNS))
    except ArmjitError as error:
        warnings.warn(f"the graph shows no times, since generated inputs do not run: {error}", stacklevel=1)
        return views.graph(model)


def _record(port: Port) -> dict[str, Any]:
    steps = port.quantization
    return {
        "name": port.name,
        "shape": port.shape,
        "admitted_shape": port.info.shape,
        "extent_names": port.extent_names,
        "dtype": port.dtype.name,
        "quantization": steps
        and {"scales": steps.scales, "zero_points": steps.zero_points, "axis": steps.axis},
    }
