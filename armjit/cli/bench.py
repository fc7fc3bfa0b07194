"""Time models, alone or against other engines. The exit status is 1 if their answers disagree.

The engines get the same inputs and threads, and take turns over several rounds. A time is the median
of the rounds' medians, and includes what a Python caller pays for a call.

examples:
  armjit bench net.tflite
  armjit bench a.tflite b.onnx --against litert,onnxruntime,openvino --threads 1
  armjit bench text.onnx --shape 1,128 --json
"""

import os
import platform
import statistics
import tempfile
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from armjit import __version__
from armjit.backends.cpu_acc import host
from armjit.cli import options
from armjit.cli.feed import Feed
from armjit.cli.measuring import relative_error, time_in_turns
from armjit.cli.peers import PEERS, Run
from armjit.cli.report import Report
from armjit.display.progress import progress
from armjit.display.text import Table, duration, printable
from armjit.operators import Operators
from armjit.runtime.model import Model
from armjit.sources import Source

_FLOAT_TOLERANCE = 1e-3
_ROUNDED_TOLERANCE = 0.25
"""Engines round 8- and 16-bit tensors differently, and one step grows from layer to layer."""


def _peers(text: str) -> list[str]:
    chosen = list(dict.fromkeys(options.names(text.lower())))
    if not chosen or set(chosen) - set(PEERS):
        raise ArgumentTypeError(f"choose among {','.join(PEERS)}, not {text!r}")
    return chosen


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("models", metavar="MODEL", nargs="+", help=options.MODEL_HELP)
    add("--against", type=_peers, default=[], metavar="A,B", help=f"any of {','.join(PEERS)}, if installed")
    add("--rounds", type=options.whole_number(1), default=9, metavar="N", help="default: 9")
    add("--seconds", type=options.amount, default=0.5, metavar="S", help="for each engine (default: 0.5)")
    add(
        "--tolerance",
        type=options.amount,
        metavar="SHARE",
        help=f"the relative RMS error up to which answers agree (default: {_FLOAT_TOLERANCE}, or "
        f"{_ROUNDED_TOLERANCE} for a model with 8- or 16-bit tensors)",
    )
    options.add_input_options(parser)
    options.add_compile_options(parser)


def execute(arguments: Namespace) -> Report:
    sources = [Source(name) for name in arguments.models]  # a mistyped name is found before any timing
    models = [_measure(source, arguments) for source in progress(sources, "armjit: timing", "model")]
    isa = arguments.instruction_set or host.available()[0]
    machine = {"architecture": platform.machine(), "instruction_set": isa, "threads": models[0]["threads"]}
    speedups = [model["speedup"] for model in models if model["speedup"]]
    mean = statistics.geometric_mean(speedups) if speedups else None
    headers = [
        "model",
        "engine",
        ">time",
        ">spread",
        *([">armjit's speed-up", "answers"] if arguments.against else []),
    ]
    rows = [_row(model, engine)[: len(headers)] for model in models for engine in model["engines"]]
    notes = [
        printable(
            f"{os.path.basename(model['model'])}: {r['name']} is {r['dtype']}{list(r['shape'])}, {r['from']}"
        )
        for model in models
        for r in model["inputs"]
        if "," in r["from"]  # something was converted or guessed
    ]
    notes += dict.fromkeys(printable(note) for model in models for note in model["skipped"].values())
    if len(speedups) > 1:
        notes.append(
            f"Over the fastest other engine: geometric mean {mean:.2f}x, least {min(speedups):.2f}x."
        )
    return Report(
        {"machine": machine, "models": models, "mean_speedup": mean},
        [
            "{architecture}, {instruction_set}, {threads} thread(s)".format(**machine),
            Table(headers, rows),
            "\n".join(notes),
        ],
        failed=any(not engine.get("agrees", True) for model in models for engine in model["engines"]),
    )


def _measure(source: Source, arguments: Namespace) -> dict[str, Any]:
    with options.compile_model(source.name, arguments) as model:
        feed = Feed(model, arguments)
        answers = list(feed.run().values())
        runs: dict[str, Any] = {"armjit": partial(model.run, feed.arrays)}
        engines: dict[str, dict[str, Any]] = {"armjit": {"version": __version__}}
        tolerance, skipped = arguments.tolerance, {}
        if tolerance is None and arguments.against:
            is_rounded = arguments.float16 or arguments.bfloat16 or _is_rounded(model)
            tolerance = _ROUNDED_TOLERANCE if is_rounded else _FLOAT_TOLERANCE
        for name in arguments.against:
            started = _start(name, source, feed, model.threads, arguments.operators)
            if isinstance(started, str):
                skipped[name] = started
            else:
                runs[name], error = started[0], relative_error(answers, started[1])
                engines[name] = {"version": PEERS[name].version, "error": error, "agrees": error <= tolerance}
        timings = time_in_turns(runs, arguments.rounds, arguments.seconds, model.threads)
        seconds = {name: statistics.median(rounds) for name, rounds in timings.items()}
        others = [time for name, time in seconds.items() if name != "armjit"]
        return {
            "model": source.name,
            "threads": model.threads,
            "inputs": feed.records(),
            "engines": [{"name": n, **engines[n], "seconds": seconds[n], "rounds": timings[n]} for n in runs],
            "skipped": skipped,
            "tolerance": tolerance,
            "speedup": min(others) / seconds["armjit"] if others else None,
        }


def _start(
    name: str, source: Source, feed: Feed, threads: int, operators: Operators
) -> tuple[Run, list[Any]] | str:
    """The engine and its first answers, or why it takes no part."""
    from armjit.graph.storage import is_armjit

    peer, data = PEERS[name], source.read()
    kind = "armjit" if is_armjit(data) else "TFLite" if data[4:8] == b"TFL3" else "ONNX"
    if kind not in peer.formats:
        return f"{name} reads no {kind} files."
    if not peer.is_installed:
        return f"{name} is not installed: pip install {peer.package}"
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            if (path := source.path) is None:  # the other engines cannot look into a bundle
                Path(path := os.path.join(folder, f"model.{kind.lower()}")).write_bytes(data)
            run = peer.load(path, feed.arrays, threads, operators)
        return run, [np.array(answer) for answer in run()]
    except Exception as error:  # each engine has errors of its own
        return f"{name} cannot run {os.path.basename(source.name)}: {' '.join(str(error).split())[-200:]}"


def _is_rounded(model: Model) -> bool:
    """Whether it has narrow numbers, other than float16 weights, which every engine widens exactly."""
    tensors = [tensor for layer in model.network.layers for tensor in layer.outputs]
    return any(
        t.info.dtype.kind != "b" and t.info.dtype.itemsize < (4 if t.value is None else 2) for t in tensors
    )


def _row(model: dict[str, Any], engine: dict[str, Any]) -> list[str]:
    seconds, rounds = engine["seconds"], engine["rounds"]
    timing = [
        f"{engine['name']} {engine['version']}",
        duration(seconds),
        f"{(max(rounds) - min(rounds)) / seconds:.0%}",
    ]
    if engine["name"] == "armjit":
        return [os.path.basename(model["model"]), *timing, "", ""]
    verdict = "agree" if engine["agrees"] else f"DIFFER by over {model['tolerance']:g}"
    speedup = seconds / model["engines"][0]["seconds"]
    return ["", *timing, f"{speedup:.2f}x", f"{verdict} (error {engine['error']:.2g})"]
