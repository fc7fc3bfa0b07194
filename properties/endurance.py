"""Runs one model from many threads at once: the answers must be the serial ones, and memory flat."""

import argparse
import mmap
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import armjit
from armjit.testing.checking import same_bits

ROUNDS = 10
ALLOWED_GROWTH = 2 << 20
"""Less than a leak of 24 bytes a run would add over 90,000 runs."""


def network():
    """A residual block, large enough for its kernels to be shared between threads."""
    random, built = np.random.default_rng(0), armjit.Network()

    def weights(*shape):
        return random.standard_normal(shape, np.float32) / 8

    x = built.input("x", (1, 24, 24, 32))
    y = built.activation(built.convolution2d(x, weights(32, 3, 3, 32), padding="Same"), "ReLu")
    y = built.addition(x, built.depthwise_convolution2d(y, weights(1, 3, 3, 32), padding="Same"))
    built.output(built.softmax(built.fully_connected(built.mean(y, (1, 2)), weights(32, 10))))
    return built


def resident_bytes():
    """Not the peak, under which a leak could hide after compiling."""
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def endure(source, runs, callers, threads):
    """How many runs differed from the serial answer, and by how many bytes memory grew after round one."""
    model, random = armjit.compile(source, threads=threads), np.random.default_rng(0)
    feeds = [
        {end.name: random.integers(0, 100, end.shape).astype(end.dtype) for end in model.inputs}
        for _ in range(callers)
    ]
    serial = [model.run(feed) for feed in feeds]

    def call(feed, expected):
        repeats = range(-(-runs // (callers * ROUNDS)))
        return sum(not all(map(same_bits, model.run(feed).values(), expected.values())) for _ in repeats)

    wrong, sizes = 0, []
    with ThreadPoolExecutor(callers) as pool:
        for _ in range(ROUNDS):
            wrong += sum(pool.map(call, feeds, serial))
            sizes.append(resident_bytes())
    return wrong, sizes[-1] - sizes[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "model", nargs="?", help="a model with fixed shapes and no state; a small one by default"
    )
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--callers", type=int, default=8)
    parser.add_argument("--threads", type=int, default=2, help="the model's own")
    options = parser.parse_args()
    wrong, growth = endure(options.model or network(), options.runs, options.callers, options.threads)
    print(f"{wrong:,} of {options.runs:,} runs differed; memory grew by {growth:,} bytes after round one")
    sys.exit(bool(wrong) or growth > ALLOWED_GROWTH)
