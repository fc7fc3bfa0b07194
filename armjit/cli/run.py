"""Run a model, and print or save what it finds.

examples:
  armjit run net.tflite                                    generated inputs
  armjit run net.tflite photo.jpg --labels labels.txt      the top five classes
  armjit run net.tflite photos/ --top 1                    each file of a folder
  armjit run detector.tflite street.jpg --draw boxes.png   boxes with their labels
  armjit run segmenter.tflite cat.jpg --mask mask.png
  armjit run yamnet.tflite bark.wav
  armjit run net.tflite x.npy --quantize --dequantize      real numbers in and out
  armjit run net.onnx ids=ids.npy mask=mask.npy -o results.npz
"""

import statistics
import sys
import time
from argparse import ArgumentParser, Namespace
from typing import Any

import numpy as np

from armjit.cli import files, options
from armjit.cli.batches import Task, tasks_of
from armjit.cli.feed import Feed
from armjit.cli.jobs.boxes import BOX_FORMATS
from armjit.cli.jobs.classes import classes_table
from armjit.cli.jobs.reading import Findings, Reader
from armjit.cli.labels import Labels
from armjit.cli.measuring import rms_error
from armjit.cli.report import Report
from armjit.display.text import Table, duration, printable
from armjit.errors import ArmjitError, InvalidArgumentError, MissingDependencyError
from armjit.runtime.model import Model
from armjit.system.limits import limits
from armjit.tensors import Array, Quantization

_PRINTED_VALUES = 64


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model(parser)
    count = options.whole_number(1)
    add = parser.add_argument_group("outputs").add_argument
    add("-o", "--output", metavar="FILE", help="save them as .npy (one array) or .npz")
    add("-d", "--dequantize", action="store_true", help="give quantized outputs as real numbers")
    add(
        "--labels",
        metavar="FILE",
        help="the classes' names, as text, JSON or CSV (default: those in the model's metadata)",
    )
    add("--top", type=count, metavar="K", help="show the K best classes (default with labels: 5) or boxes")
    add("--tensor", action="append", metavar="NAME", help="only this output or inner tensor (repeatable)")
    add("--all-tensors", action="store_true", help="every tensor that the model computes")
    add("--full", action="store_true", help="print every value of a large output")
    add("--quiet", action="store_true", help="print no values")
    options.add_state_option(add)
    add = parser.add_argument_group(
        "detectors and segmenters (with several images, FILE is a folder)"
    ).add_argument
    add("--draw", metavar="FILE", help="save the image with the boxes or the mask on it")
    add("--mask", metavar="FILE", help="save each pixel's class, as .png")
    add(
        "--threshold",
        type=options.amount,
        default=0.5,
        metavar="S",
        help="a box's least score (default: 0.5)",
    )
    add("--boxes", choices=BOX_FORMATS, help="a box's four numbers, if they are guessed wrongly")
    add = parser.add_argument_group("checks (the exit status is 1 if one fails)").add_argument
    add(
        "-n", "--iterations", type=count, default=1, metavar="N", help="runs; state carries over (default: 1)"
    )
    add("--time-limit", type=options.amount, metavar="MS", help="the most that the median run may take")
    add("--compare", metavar="FILE", help="an .npy or .npz file with the expected outputs")
    add("--tolerance", type=options.amount, default=0.0, metavar="RMS", help="for --compare (default: 0)")


def execute(arguments: Namespace) -> Report:
    labels = None if arguments.labels is None else Labels.read(arguments.labels)
    model = options.compile_model(arguments.model, arguments)
    reader, tasks = Reader(model, arguments, labels), tasks_of(model, arguments)
    if tasks[0].file is not None:
        return _run_files(model, reader, tasks, arguments)
    feed = Feed(model, arguments)
    for target in (arguments.output, arguments.draw, arguments.mask):
        options.check_target(target, arguments.model, arguments.compare, arguments.labels, *feed.files)
    if arguments.output is not None:
        files.check_array_file(arguments.output, len(arguments.tensor or model.outputs))
    results, report = _run_task(model, reader, feed, tasks[0])
    if arguments.output is not None:
        files.write_arrays(arguments.output, results)
    runs = arguments.iterations * len(feed.window_starts)
    timing = f"The median of {runs} runs is" if runs > 1 else "The first run took"
    ending = _ending(f"{timing} {duration(report.data['seconds'])}.", report.data["failures"], arguments)
    return report._replace(paragraphs=[feed.table(), feed.cautions(), *report.paragraphs, ending])


def _run_files(model: Model, reader: Reader, tasks: list[Task], arguments: Namespace) -> Report:
    """A file that cannot be used is told of, and the others still run."""
    from armjit.display.progress import progress

    records: list[dict[str, Any]] = []
    saved: dict[str, Array] = {}
    failures: list[str] = []
    errors: list[ArmjitError] = []
    paragraphs: list[str | Table] = []
    for task in progress(tasks, "armjit: running", "file"):
        try:
            feed = Feed(model, task.arguments)
            model.reset()
            results, report = _run_task(model, reader, feed, task)
        except MissingDependencyError:
            raise
        except ArmjitError as error:
            errors.append(error)
            failures.append(str(error) if str(task.file) in str(error) else f"{task.file}: {error}")
            continue
        if arguments.output is not None:
            saved |= {f"{task.name}/{name}": array for name, array in results.items()}
        paragraphs += [] if records else [feed.table(), feed.cautions()]
        paragraphs.append("\n".join([f"== {printable(task.file)}", *map(str, report.paragraphs)]))
        failures += [f"{task.file}: {failure}" for failure in report.data["failures"]]
        records.append(
            {"file": task.file, **(report.data if arguments.json else {"seconds": report.data["seconds"]})}
        )
    if not records:
        raise errors[0]
    if arguments.output is not None:
        files.write_arrays(arguments.output, saved)
    seconds = statistics.median(record["seconds"] for record in records)
    ending = _ending(
        f"The median run of {len(records)} file(s) took {duration(seconds)}.", failures, arguments
    )
    return Report(
        {"files": records, "seconds": seconds, "failures": failures}, [*paragraphs, ending], bool(failures)
    )


def _ending(timing: str, failures: list[str], arguments: Namespace) -> str:
    saved = [f"Saved {path}." for path in (arguments.output, arguments.draw, arguments.mask) if path]
    return "\n".join([timing, *(f"FAILED: {printable(failure)}." for failure in failures), *saved])


def _run_task(model: Model, reader: Reader, feed: Feed, task: Task) -> tuple[dict[str, Array], Report]:
    """The outputs for one set of inputs. With several windows of a sound, each has a first axis for them."""
    arguments = task.arguments
    runs = [_run(model, window, arguments) for window in feed.windows()]
    windows, seconds = (
        [_finished(model, y, arguments) for y, _ in runs],
        statistics.median(t for _, t in runs),
    )
    if len(windows) == 1:
        results, findings = windows[0], reader.read(windows[0], feed.picture, task.draw, task.mask)
    else:
        results, findings = _joined(reader, windows, feed.window_starts, task)
    errors = {} if arguments.compare is None else _errors(results, arguments.compare)
    outputs = [
        {"name": name, "shape": array.shape, "dtype": array.dtype.name}
        | ({} if arguments.quiet else {"values": array})
        | ({"top": findings.top[name]} if name in findings.top else {})
        | ({"rms_error": errors[name]} if name in errors else {})
        for name, array in results.items()
    ]
    failures = [
        f"{name!r} differs from {arguments.compare} by more than the --tolerance of {arguments.tolerance:g}"
        for name, error in errors.items()
        if error > arguments.tolerance
    ]
    if arguments.time_limit is not None and seconds * 1e3 > arguments.time_limit:
        failures.append(f"a run takes more than the --time-limit of {arguments.time_limit:g} ms")
    data = {
        "inputs": feed.records(),
        "outputs": outputs,
        **findings.data,
        "seconds": seconds,
        "failures": failures,
    }
    # Boxes and masks stand in for the numbers that they are read from.
    is_explained = findings.data and not (findings.top or errors or arguments.full or arguments.tensor)
    described = [] if is_explained else [_described(output, arguments.full) for output in outputs]
    return results, Report(data, [*described, *findings.paragraphs], bool(failures))


def _joined(
    reader: Reader, windows: list[dict[str, Array]], starts: list[float], task: Task
) -> tuple[dict[str, Array], Findings]:
    """The top classes are those of the windows' mean. Each window's best class is listed too."""
    if any(y.shape != windows[0][name].shape for window in windows for name, y in window.items()):
        raise InvalidArgumentError(
            "the outputs' shapes differ between the sound's windows; give a shorter one"
        )
    results = {name: np.stack([window[name] for window in windows]) for name in windows[0]}
    means = {name: y.mean(0) for name, y in results.items() if y.dtype.kind in "iuf"}
    if not (top := reader.read(means, None, task.draw, task.mask).top):
        return results, Findings()
    name = next(iter(top))
    best = [reader.read({name: window[name]}, None, None, None).top[name][0] for window in windows]
    records = [{"start": start, **entry} for start, entry in zip(starts, best, strict=True)]
    each = classes_table(best)
    table = Table(
        [">from (s)", *each.headers], [[f"{t:.2f}", *row] for t, row in zip(starts, each.rows, strict=True)]
    )
    return results, Findings(
        top, {"windows": records}, (f"Above is the mean of the windows. The best in each:\n{table}",)
    )


def _finished(model: Model, results: dict[str, Array], arguments: Namespace) -> dict[str, Array]:
    results = {name: files.as_native(array) for name, array in results.items()}
    if not arguments.dequantize:
        return results
    steps = _quantizations(model, list(results))
    return {name: q.dequantize(y) if (q := steps[name]) else y for name, y in results.items()}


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
        lines.append(str(classes_table(top)))
    elif (values := output.get("values")) is not None and (in_full or values.size <= _PRINTED_VALUES):
        lines.append(np.array2string(values, max_line_width=110, threshold=sys.maxsize))
    elif values is not None:  # flat, since NumPy would print the edges of every axis
        lines[0] += f", from {values.min()!s} to {values.max()!s}"
        lines.append(np.array2string(values.ravel(), max_line_width=110, threshold=0, edgeitems=4))
    return "\n".join(lines)
