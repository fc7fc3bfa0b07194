"""Build a MobileNet-style network with seeded weights, compile it, and hold it against the reference.

One of its layers is a normalization over an even number of channels, which CpuAcc refuses, as Arm NN's
does. That layer falls back to CpuRef.

examples:
  armjit demo
  armjit demo --save demo.armjit && armjit profile demo.armjit
"""

import statistics
import time
from argparse import ArgumentParser, Namespace
from functools import partial
from typing import Any

import numpy as np

import armjit
from armjit.cli import options
from armjit.cli.measuring import relative_error, time_in_turns
from armjit.cli.report import Report
from armjit.display.text import Table, duration
from armjit.graph import Network
from armjit.tensors import Array
from armjit.views.tables import placement_table

_IMAGE = (1, 96, 96, 3)
_BLOCKS = ((32, 2), (32, 1), (64, 2), (64, 1), (128, 2))  # the channels and the stride
_CLASSES = 10
_TOLERANCE = 1e-4


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--save", metavar="FILE", help="keep the network as an .armjit file, to try commands on"
    )
    options.add_compile_options(parser)


def demo_network() -> Network:
    random, network = np.random.default_rng(0), Network()

    def weights(*shape: int, terms: int) -> Array:
        """Scaled so that values keep their size from layer to layer."""
        return random.normal(0, (2 / terms) ** 0.5, shape).astype(np.float32)

    def relu6(x: Any) -> Any:
        return network.activation(x, "BoundedReLu", 6.0, 0.0)

    channels = 16
    x = network.input("image", _IMAGE)
    x = relu6(
        network.convolution2d(x, weights(channels, 3, 3, 3, terms=27), stride=2, padding="Same", name="stem")
    )
    for number, (wider, stride) in enumerate(_BLOCKS, 1):
        window, mix = weights(1, 3, 3, channels, terms=9), weights(wider, 1, 1, channels, terms=channels)
        y = network.depthwise_convolution2d(
            x, window, stride=stride, padding="Same", name=f"depthwise{number}"
        )
        y = network.convolution2d(relu6(y), mix, name=f"pointwise{number}")
        x = network.addition(x, y, name=f"residual{number}") if x.shape == y.shape else relu6(y)
        channels = wider
    x = network.pooling2d(x, "Average", x.info.dims[1:3], name="pool")
    x = network.normalization(x, size=4, alpha=0.1, beta=0.75, k=1.0, name="normalize")
    x = network.fully_connected(x, weights(channels, _CLASSES, terms=channels), name="classify")
    network.output(network.softmax(x, name="softmax"), "scores")
    return network


def execute(arguments: Namespace) -> Report:
    network = demo_network()
    if arguments.save is not None:
        network.save(arguments.save)
    start = time.perf_counter()
    model = options.compile_model(network, arguments)
    compile_seconds = time.perf_counter() - start
    reference = armjit.compile(network, ["CpuRef"])
    image = np.random.default_rng(1).uniform(-1, 1, _IMAGE).astype(np.float32)
    error = relative_error([model(image)], [reference(image)])
    tolerance = float(np.finfo(np.float16).resolution) * 10 if arguments.float16 else _TOLERANCE
    runs = {"compiled": partial(model, image), "reference": partial(reference, image)}
    seconds = {
        name: statistics.median(times) for name, times in time_in_turns(runs, 5, 0.25, model.threads).items()
    }
    used = " + ".join(dict.fromkeys(entry.backend for entry in model.placement))
    speedup, agrees = seconds["reference"] / seconds["compiled"], error <= tolerance
    times = [
        (used, duration(seconds["compiled"]), f"{speedup:.1f}x"),
        ("CpuRef", duration(seconds["reference"]), ""),
    ]
    data = {
        "placement": [entry._asdict() for entry in model.placement],
        "error": error,
        "agrees": agrees,
        "compile_seconds": compile_seconds,
        "seconds": seconds,
    }
    paragraphs: list[str | Table] = [
        f"A MobileNet-style network for float32{list(_IMAGE)}, compiled in {duration(compile_seconds)}.",
        placement_table(model.placement),
        f"The results {'agree with' if agrees else 'DIFFER from'} CpuRef's (relative error {error:.1e}).",
        Table(["backends", ">time", ">speed-up"], times),
        "Next: armjit run MODEL, or armjit bench MODEL --against litert,onnxruntime",
    ]
    return Report(data, paragraphs, failed=not agrees)
