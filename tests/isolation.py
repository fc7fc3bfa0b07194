"""Runs seeded cases in child processes, so that a crash or a hang is an outcome like any other."""

import argparse
import collections
import importlib
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MEMORY_BYTES = 4 << 30
CPU_SECONDS = 30
CASES_PER_CHILD = 250
"""Generated code is never freed, so a child would reach the memory cap in the end."""


def outcomes(module, seeds, **options):
    """Each seed with what `attempt(seed, **options)` of the named module returns for it."""
    with tempfile.TemporaryDirectory() as cache:
        environment = {"ARMJIT_CACHE_DIR": cache, **os.environ, "OPENBLAS_NUM_THREADS": "1"}
        while seeds:
            batch = list(seeds[:CASES_PER_CHILD])
            command = [sys.executable, "-m", "tests.isolation", json.dumps([module, batch, options])]
            with subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE) as child:
                for line in child.stdout:
                    yield seeds[0], json.loads(line)
                    seeds = seeds[1:]
            if child.returncode > 0 or (child.returncode and batch[-1] not in seeds):
                raise RuntimeError(f"the child for seeds {batch[0]} to {batch[-1]} failed outside any case")
            if child.returncode:
                cause = signal.Signals(-child.returncode)
                yield (
                    seeds[0],
                    "hang" if cause in (signal.SIGPROF, signal.SIGALRM) else f"crash by {cause.name}",
                )
                seeds = seeds[1:]


def _work(module, seeds, options):
    """The child's side: a line for each case. A timer's signal ends one that hangs."""
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    attempt = importlib.import_module(module).attempt
    for seed in seeds:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        signal.alarm(10 * CPU_SECONDS)
        print(json.dumps(attempt(seed, **options)), flush=True)


def campaign_parser(description, cases):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--cases", type=int, default=cases)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--save", type=Path, help="a folder for the first case of each kind of failure")
    return parser


def run_campaign(module, good, evidence, cases, first, save, **options):
    """Print each new kind of failure, then the counts. `evidence(seed)` gives a case's suffix and bytes."""
    counts = collections.Counter()
    for seed, outcome in outcomes(module, range(first, first + cases), **options):
        counts[outcome] += 1
        if outcome not in good and counts[outcome] == 1:
            print(f"seed {seed}: {outcome}", flush=True)
            if save:
                suffix, data = evidence(seed)
                save.mkdir(parents=True, exist_ok=True)
                (save / f"seed_{seed}.{suffix}").write_bytes(data)
    for outcome, count in counts.most_common():
        print(f"{count:7,} {outcome}")
    sys.exit(not set(counts).issubset(good))


if __name__ == "__main__":
    _work(*json.loads(sys.argv[1]))
