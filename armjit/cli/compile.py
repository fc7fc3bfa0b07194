"""Compile a model into the cache, so that its next start is quick, and save it as an .armjit file.

A model with unknown extents is compiled for all sizes. --shape or an input shows it one that it takes.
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
from armjit.runtime.model import plan_ahead


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="the .armjit file to write")


def execute(arguments: Namespace) -> Report:
    if (arguments.output or "").lower().endswith((".tflite", ".onnx")):
        raise InvalidArgumentError(
            f"{arguments.output} would not be in the format of its suffix; use .armjit"
        )
    if (arguments.output or "").lower().endswith((".so", ".dll", ".dylib", ".a", ".o", ".h")):
        raise InvalidArgumentError(
            f"{arguments.output} would hold no machine code; `armjit export --shared` writes a library"
        )
    start = time.perf_counter()
    model = options.compile_model(arguments.model, arguments)
    feed = Feed(model, arguments) if arguments.shape or arguments.inputs or arguments.input else None
    options.check_target(arguments.output, arguments.model, *(feed.files if feed else ()))
    if feed:
        feed.run()
    plans = plan_ahead(model, feed.arrays if feed else None) or int(bool(model.workloads))
    seconds, planned = time.perf_counter() - start, bool(plans) or not model.placement
    lines = [
        f"Compiled {len(model.placement)} layer(s) in {duration(seconds)}."
        + f" {plans} plans serve the likely sizes." * (plans > 1)
        if planned
        else "The model takes none of the usual sizes: give a --shape to compile its kernels now."
    ]
    if arguments.output is not None:
        model.save(arguments.output)
        lines.append(f"Saved {arguments.output}.")
    data = {
        "compiled": planned,
        "plans": plans,
        "layers": len(model.placement),
        "seconds": seconds,
        "output": arguments.output,
    }
    return Report(data, [feed.table() if feed else "", "\n".join(lines)])
