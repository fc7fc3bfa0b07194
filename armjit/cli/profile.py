"""Show each kernel's time, GMAC/s, bytes and share of this machine's measured peak.

examples:
  armjit profile net.tflite --threads 1 --top 10
  armjit profile net.onnx --trace trace.json --roofline roofline.png
"""

from argparse import ArgumentParser, Namespace

from armjit import views
from armjit.cli import options
from armjit.cli.feed import Feed
from armjit.cli.report import Report
from armjit.display.text import duration
from armjit.views.tables import kernel_kinds_table, profile_table


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model(parser)
    add, count = parser.add_argument, options.whole_number(1)
    add("-n", "--runs", type=count, default=20, metavar="N", help="times are their medians (default: 20)")
    add("--top", type=count, metavar="K", help="list only the K slowest kernels")
    add("--trace", metavar="FILE", help="save a Chrome trace, for Perfetto or chrome://tracing")
    add("--roofline", metavar="FILE", help="save a roofline plot as .png, .svg or .pdf")


def execute(arguments: Namespace) -> Report:
    model = options.compile_model(arguments.model, arguments)
    feed = Feed(model, arguments)
    for target in (arguments.trace, arguments.roofline):
        options.check_target(target, arguments.model, *feed.files)
    feed.run()
    profile = model.profile(feed.arrays, arguments.runs)
    if arguments.trace is not None:
        profile.save_chrome_trace(arguments.trace)
    if arguments.roofline is not None:
        views.roofline(profile).save(arguments.roofline)
    macs = sum(row.macs for row in profile.rows)
    data = {
        "inputs": feed.records(),
        "threads": model.threads,
        "runs": profile.runs,
        "seconds": profile.seconds,
        "kernels": [row._asdict() | {"gmacs": row.gmacs} for row in profile.rows],
    }
    summary = (
        f"{len(profile.rows)} kernel(s) take {duration(profile.seconds)} on {model.threads} thread(s), "
        f"for {macs:,} multiply-adds."
    )
    return Report(
        data, [feed.table(), profile_table(profile, arguments.top), kernel_kinds_table(profile), summary]
    )
