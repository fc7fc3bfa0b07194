"""Turn a float model into one that computes in int8, given samples of its inputs. With --weights in their
place, only the weights become small.

examples:
  armjit quantize net.onnx photos/ --mean 127.5 --std 127.5 -o small.armjit
  armjit quantize net.tflite samples.npy --keep conv1 --int8-io -o small.armjit
  armjit quantize text.onnx --weights 4 -o small.armjit
"""

from argparse import ArgumentParser, Namespace

import armjit
from armjit.cli import options
from armjit.cli.report import Report
from armjit.cli.samples import Samples
from armjit.errors import InvalidArgumentError
from armjit.graph import Network
from armjit.quantizing.calibration import RANGES
from armjit.sources import Source


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help=options.MODEL_HELP)
    options.add_sample_options(parser)
    add("-o", "--output", metavar="FILE", required=True, help="the .armjit file to write")
    add("--weights", type=int, choices=(8, 4), help="the bits of the weights, if nothing else is quantized")
    add("--ranges", choices=RANGES, default=RANGES[0], help=f"how they are chosen (default: {RANGES[0]})")
    add("--no-bias-correction", action="store_true", help="do not make up for the weights' rounding")
    add(
        "--keep",
        action="append",
        default=[],
        metavar="LAYER",
        help="a name or type to leave float (repeatable)",
    )
    add("--int8-io", action="store_true", help="make the float inputs and outputs int8 too")


def execute(arguments: Namespace) -> Report:
    if not arguments.output.lower().endswith(".armjit"):
        raise InvalidArgumentError(f"{arguments.output} should end in .armjit, the format that is written")
    network = armjit.read(source := Source(arguments.model), operators=arguments.operators)
    samples = Samples(network, source, arguments) if arguments.samples else None
    options.check_target(arguments.output, arguments.model, *(samples.files if samples else ()))
    small = armjit.quantize(
        network,
        samples,
        weights=arguments.weights,
        ranges=arguments.ranges,
        bias_correction=not arguments.no_bias_correction,
        keep=arguments.keep,
        int8_io=arguments.int8_io,
    )
    small.save(arguments.output)
    count, before, after = samples.count if samples else 0, _constant_bytes(network), _constant_bytes(small)
    summary = f"Calibrated on {count} sample(s). " * bool(count)
    summary += f"The constants take {after:,} bytes, down from {before:,}.\nSaved {arguments.output}."
    data = {"samples": count, "bytes_before": before, "bytes_after": after, "output": arguments.output}
    return Report(data, [samples.first if samples else "", summary])


def _constant_bytes(network: Network) -> int:
    return sum(x.value.nbytes for layer in network.layers for x in layer.outputs if x.value is not None)
