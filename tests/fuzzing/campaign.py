"""Feeds mutated models to armjit. Each must give a result or an ArmjitError."""

import random
import traceback
import warnings
from pathlib import Path

import numpy as np

import armjit
from armjit.errors import FallbackWarning
from tests.fuzzing.mutations import mutate
from tests.fuzzing.samples import SAMPLES
from tests.isolation import campaign_parser, run_campaign

FORMATS = tuple(SAMPLES)
GOOD = [f"{suffix}: {outcome}" for suffix in FORMATS for outcome in ("result", "refused")]
TAME = [0, 1, 2]
WILD = [0, 1, -1, -7, 200, 60_000, -60_000]
"""As indices and extents, most of these must be refused."""


def mutant(seed):
    """The file's suffix and its bytes."""
    generator, suffix = random.Random(seed), FORMATS[seed % len(FORMATS)]
    return suffix, mutate(generator, suffix, SAMPLES[suffix](generator))


def attempt(seed, backends):
    suffix, data = mutant(seed)
    # What the limits admit must fit the caps, or an honest large model would count as a failure.
    armjit.limits.tensor_bytes, armjit.limits.arena_bytes, armjit.limits.loop_turns = 4 << 20, 256 << 20, 200
    with warnings.catch_warnings(action="ignore", category=FallbackWarning):
        return f"{suffix}: {outcome_of(data, backends)}"


def outcome_of(data, backends):
    try:
        model = armjit.compile(data, backends=backends, threads=1)
        for values in (TAME, WILD):
            model.run({end.name: _input_for(end, values) for end in model.inputs})
    except armjit.ArmjitError:
        return "refused"
    except Exception as error:
        frames, package = traceback.extract_tb(error.__traceback__), Path(armjit.__file__).parent
        frame = ([frame for frame in frames if Path(frame.filename).is_relative_to(package)] or frames)[-1]
        return f"{type(error).__name__} in {Path(frame.filename).name}:{frame.lineno} {frame.name}"
    return "result"


def _input_for(end, values):
    """Small enough to fit the memory cap, or else of the wrong shape, which must be refused too."""
    shape = [n if isinstance(n, int) else 2 for n in ([2] if end.shape is None else end.shape)]
    fits = np.prod([n or 1 for n in shape], dtype=float) <= armjit.limits.tensor_bytes
    return np.random.default_rng(0).choice(values, shape if fits else 1).astype(end.dtype)


if __name__ == "__main__":
    parser = campaign_parser(__doc__, cases=20_000)
    parser.add_argument("--backends", nargs="+", default=["CpuAcc", "CpuRef"])
    run_campaign(__spec__.name, GOOD, mutant, **vars(parser.parse_args()))
