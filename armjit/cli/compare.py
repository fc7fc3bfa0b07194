"""Run two models on the same samples, and show the second's error in each tensor whose name they share.

examples:
  armjit compare net.onnx small.armjit photos/ --mean 127.5 --std 127.5
  armjit compare net.tflite small.armjit samples.npy -o errors.html
"""

from argparse import ArgumentParser, Namespace

import armjit
from armjit.cli import options
from armjit.cli.report import Report
from armjit.cli.samples import Samples
from armjit.sources import Source


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help=f"the reference: {options.MODEL_HELP}")
    add("other", metavar="OTHER", help="the model that is held against it")
    options.add_sample_options(parser)
    add(
        "-o",
        "--output",
        metavar="FILE",
        help="save the page as .html or .txt, or its plot as .svg, .png or .pdf",
    )


def execute(arguments: Namespace) -> Report:
    source = Source(arguments.model)
    a, b = (armjit.read(each, operators=arguments.operators) for each in (source, arguments.other))
    samples = Samples(a, source, arguments)
    options.check_target(arguments.output, arguments.model, arguments.other, *samples.files)
    found = armjit.compare(a, b, samples)
    if arguments.output is not None:
        found.save(arguments.output)
    data = {
        "samples": found.samples,
        "tensors": [row._asdict() for row in found.tensors],
        "worst": [row._asdict() for row in found.worst],
        "agreement": [row._asdict() for row in found.agreement.values()],
    }
    return Report(data, [samples.first, str(found)])
