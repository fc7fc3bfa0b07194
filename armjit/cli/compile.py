"""Compile a model into the cache, so that its next start is quick, and save it as an .armjit file.

The file holds the network and no machine code, so it opens on any machine.

examples:
  armjit compile net.tflite -o net.armjit
  armjit compile text.onnx --shape 1,128
"""

import time
from argparse import ArgumentParser, Namespace

from armjit.cli import options
from armjit.cli.feed import Feed
from armjit.cli.report import Report
from armjit.display.text import duration
from armjit.errors import InvalidArgumentError


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="the .armjit file to write")


def execute(arguments: Namespace) -> Report:
    if (arguments.output or "").lower().endswith((".tflite", ".onnx")):
        raise InvalidArgumentError(
            f"{arguments.output} would not be in the format of its suffix; use .armjit"
        )
    start = time.perf_counter()
    model = options.compile_model(arguments.model, arguments)
    feed = Feed(model, arguments) if arguments.shape or arguments.inputs or arguments.input else None
    options.check_target(arguments.output, arguments.model, *(feed.files if feed else ()))
    if feed:
        feed.run()
    seconds, planned = time.perf_counter() - start, bool(model.workloads) or not model.placement
    lines = [
        f"Compiled {len(model.placement)} layer(s) in {duration(seconds)}."
        if planned
        else "The model has unknown extents: give their --shape to compile its kernels now."
    ]
    if arguments.output is not None:
        model.save(arguments.output)
        lines.append(f"Saved {arguments.output}.")
    data = {
        "compiled": planned,
        "layers": len(model.placement),
        "seconds": seconds,
        "output": arguments.output,
    }
    return Report(data, [feed.table() if feed else "", "\n".join(lines)])
