"""Run a model, and print or save its outputs.

examples:
  armjit run net.tflite                                    generated inputs
  armjit run net.tflite photo.jpg --labels labels.txt      the top five classes
  armjit run net.tflite x.npy --quantize --dequantize      real numbers in and out
  armjit run net.onnx ids=ids.npy mask=mask.npy -o results.npz
"""

import math
import statistics
import sys
import time
from argparse import ArgumentParser, Namespace
from typing import Any

import numpy as np

from armjit.cli import files, options
from armjit.cli.feed import Feed
from armjit.cli.measuring import rms_error
from armjit.cli.report import Report
from armjit.display.text import Table, duration, printable
from armjit.errors import InvalidArgumentError
from armjit.runtime.model import Model
from armjit.system.limits import limits
from armjit.tensors import Array, Quantization

_PRINTED_VALUES = 64
_LABELLED_CLASSES = 5


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model(parser)
    count = options.whole_number(1)
    add = parser.add_argument_group("outputs").add_argument
    add("-o", "--output", metavar="FILE", help="save them as .npy (one array) or .npz")
    add("-d", "--dequantize", action="store_true", help="give quantized outputs as real numbers")
    add("--labels", metavar="FILE", help="a class name a line; shows the top classes")
    add("--top", type=count, metavar="K", help="show the K best classes (default with --labels: 5)")
    add("--tensor", action="append", metavar="NAME", help="only this output or inner tensor (repeatable)")
    add("--all-tensors", action="store_true", help="every tensor that the model computes")
    add("--full", action="store_true", help="print every value of a large output")
    add("--quiet", action="store_true", help="print no values")
    add = parser.add_argument_group("checks (the exit status is 1 if one fails)").add_argument
    add(
        "-n", "--iterations", type=count, default=1, metavar="N", help="runs; state carries over (default: 1)"
    )
    add("--time-limit", type=options.amount, metavar="MS", help="the most that the median run may take")
    add("--compare", metavar="FILE", help="an .npy or .npz file with the expected outputs")
    add("--tolerance", type=options.amount, default=0.0, metavar="RMS", help="for --compare (default: 0)")


def execute(arguments: Namespace) -> Report:
    labels = None if arguments.labels is None else files.read_labels(arguments.labels)
    model = options.compile_model(arguments.model, arguments)
    feed = Feed(model, arguments)
    options.check_target(arguments.output, arguments.model, arguments.compare, *feed.files)
    if arguments.output is not None:
        files.check_array_file(arguments.output, len(arguments.tensor or model.outputs))
    results, seconds = _run(model, feed, arguments)
    results = {name: files.as_native(array) for name, array in results.items()}
    if arguments.dequantize:
        steps = _quantizations(model, list(results))
        results = {name: q.dequantize(y) if (q := steps[name]) else y for name, y in results.items()}
    if arguments.output is not None:
        files.write_arrays(arguments.output, results)

    top = _top_classes(results, labels, arguments)
    errors = {} if arguments.compare is None else _errors(results, arguments.compare)
    outputs: list[dict[str, Any]] = []
    paragraphs: list[str | Table] = [feed.table()]
    for name, array in results.items():
        outputs.append(
            {"name": name, "shape": array.shape, "dtype": array.dtype.name}
            | ({} if arguments.quiet else {"values": array})
            | ({"top": top[name]} if name in top else {})
            | ({"rms_error": errors[name]} if name in errors else {})
        )
        paragraphs.append(_described(outputs[-1], arguments.full))
    failures = [
        f"{name!r} differs from {arguments.compare} by more than the --tolerance of {arguments.tolerance:g}"
        for name, error in errors.items()
        if error > arguments.tolerance
    ]
    if arguments.time_limit is not None and seconds * 1e3 > arguments.time_limit:
        failures.append(f"a run takes more than the --time-limit of {arguments.time_limit:g} ms")
    timing = (
        f"The median of {arguments.iterations} runs is" if arguments.iterations > 1 else "The first run took"
    )
    lines = [f"{timing} {duration(seconds)}.", *(f"FAILED: {failure}." for failure in failures)]
    lines += [f"Saved {arguments.output}."] if arguments.output else []
    data = {"inputs": feed.records(), "outputs": outputs, "seconds": seconds, "failures": failures}
    return Report(data, [*paragraphs, "\n".join(lines)], bool(failures))


def _run(model: Model, feed: Feed, arguments: Namespace) -> tuple[dict[str, Array], float]:
    """What the user asked for of the last run, and the median time."""
    known = {port.name for port in model.outputs}
    inner, times = None, []
    for turn in range(1, arguments.iterations + 1):
        if turn == arguments.iterations and (arguments.all_tensors or set(arguments.tensor or ()) - known):
            inner = model.intermediates(feed.arrays, arguments.tensor)  # before the run moves the state on
        start = time.perf_counter()
        results = feed.run()
        times.append(time.perf_counter() - start)
    return inner or {name: results[name] for name in arguments.tensor or results}, statistics.median(times)


def _quantizations(model: Model, names: list[str]) -> dict[str, Quantization | None]:
    found = {port.name: port.quantization for port in model.outputs}
    if inner := [name for name in names if name not in found]:
        from armjit.runtime.probe import find_tensors

        found |= {name: t.info.quantization for name, t in find_tensors(model.network, inner).items()}
    return found


def _as_scores(array: Array) -> Array | None:
    """A row of scores for each item of the batch, if the output has that form."""
    long_axes = [extent for extent in array.shape[1:] if extent != 1]
    if not array.size or len(long_axes) > 1 or array.dtype.kind not in "iuf":
        return None
    return array.reshape(-1, math.prod(long_axes) if array.ndim > 1 else array.size)


def _top_classes(
    results: dict[str, Array], labels: list[str] | None, arguments: Namespace
) -> dict[str, list[dict[str, Any]]]:
    if labels is None and arguments.top is None:
        return {}
    tables = {name: scores for name, y in results.items() if (scores := _as_scores(y)) is not None}
    if not tables:
        shapes = {name: list(array.shape) for name, array in results.items()}
        raise InvalidArgumentError(f"top classes need an output of shape [batch, classes], not {shapes}")
    counts = {name: scores.shape[1] for name, scores in tables.items()}
    if labels is not None and len(labels) not in counts.values():
        raise InvalidArgumentError(
            f"{arguments.labels} has {len(labels)} lines, but the outputs' classes number {counts}; "
            "it needs a line for each class, with one for the background only if the model has that"
        )
    return {
        name: [
            {"item": item, "class": int(i), "score": row[i], **({"label": labels[i]} if labels else {})}
            for item, row in enumerate(scores)
            for i in np.argsort(-row.astype(np.float64), kind="stable")[: arguments.top or _LABELLED_CLASSES]
        ]
        for name, scores in tables.items()
        if labels is None or len(labels) == counts[name]
    }


def _errors(results: dict[str, Array], path: str) -> dict[str, float]:
    arrays = files.parse_arrays(files.read_bytes(path, limits.tensor_bytes), path)
    errors = {}
    for key, expected in arrays.items():
        name = next(iter(results)) if len(arrays) == len(results) == 1 else key
        if name is None or name not in results:
            raise InvalidArgumentError(
                f"{path} must name its arrays as the outputs are named: {list(results)}"
            )
        if expected.shape != results[name].shape:
            raise InvalidArgumentError(
                f"{path} has shape {list(expected.shape)} for {name!r}, not {list(results[name].shape)}"
            )
        errors[name] = rms_error(results[name], expected)
    return errors


def _described(output: dict[str, Any], in_full: bool) -> str:
    lines = [f"{printable(output['name'])}: {output['dtype']}{list(output['shape'])}"]
    if "rms_error" in output:
        lines[0] += f", RMS error {output['rms_error']:.3g}"
    if top := output.get("top"):
        shown = [">item"] * bool(top[-1]["item"]) + [">class", ">score"] + ["label"] * ("label" in top[0])
        rows = [{**entry, "score": f"{entry['score']:.6g}"} for entry in top]
        lines.append(str(Table(shown, [[row[key.lstrip(">")] for key in shown] for row in rows])))
    elif (values := output.get("values")) is not None and (in_full or values.size <= _PRINTED_VALUES):
        lines.append(np.array2string(values, max_line_width=110, threshold=sys.maxsize))
    elif values is not None:  # flat, since NumPy would print the edges of every axis
        lines[0] += f", from {values.min()!s} to {values.max()!s}"
        lines.append(np.array2string(values.ravel(), max_line_width=110, threshold=0, edgeitems=4))
    return "\n".join(lines)
