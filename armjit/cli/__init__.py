"""The `armjit` command. Each subcommand is a module with `add_arguments` and `execute`."""

import argparse
import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence

from armjit import ArmjitError, __version__
from armjit.display.text import printable

COMMANDS = {
    "demo": "compile and time a built-in network; needs no file",
    "run": "run a model on images, sounds, arrays or generated inputs",
    "python": "run a Python program with armjit in the place of ONNX Runtime, LiteRT or PyArmNN",
    "inspect": "show a model's inputs, outputs, placement and memory",
    "bench": "time models, alone or against other engines",
    "profile": "show the time and work of each kernel",
    "verify": "compare each layer's results with the reference's",
    "compile": "fill the cache for a model, and save it as an .armjit file",
    "quantize": "turn a float model into int8, or make only its weights small",
    "compare": "show how far two models' tensors differ on the same samples",
    "export": "write a model as an object file and a header, for C programs",
    "cache": "show or clear the cache of compiled code",
}
_MISTAKE = 2
_INTERRUPTED, _PIPE_CLOSED = 130, 141  # what a shell reports for SIGINT and SIGPIPE


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status: 0, 1 if a check failed, or 2 after a mistake in the arguments or the files."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _tell("warning", message)
            return _dispatch(list(sys.argv[1:] if arguments is None else arguments))
    except ArmjitError as error:
        _tell("error", error)
    except MemoryError:
        _tell("error", "there is not enough memory for this model with these inputs")
    except KeyboardInterrupt:
        return _INTERRUPTED
    return _MISTAKE


def _dispatch(arguments: list[str]) -> int:
    name = _overview().parse_args(arguments[:1] or ["--help"]).command
    # Only the chosen command is imported, so that `run` starts as quickly as the library does.
    command = importlib.import_module(f"{__name__}.{name}")
    if name == "python":  # its arguments and its output are Python's
        return int(command.run_python(arguments[1:]))
    parser = argparse.ArgumentParser(
        f"armjit {name}", description=command.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    command.add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of text")
    chosen = parser.parse_intermixed_args(arguments[1:])
    report = command.execute(chosen)
    try:
        print(report.as_json() if chosen.json else report.as_text(), flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again at exit
        if isinstance(error, BrokenPipeError):
            return _PIPE_CLOSED
        _tell("error", f"cannot print the result: {error.strerror}")
        return _MISTAKE
    return int(report.failed)


def _overview() -> argparse.ArgumentParser:
    listing = "\n".join(f"  {name:9} {summary}" for name, summary in COMMANDS.items())
    parser = argparse.ArgumentParser(
        "armjit",
        description=f"Compile .tflite and .onnx models to native code for this CPU.\n\ncommands:\n{listing}",
        epilog="Start with `armjit demo`. `armjit COMMAND --help` has each command's options and examples.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="one of the above")
    parser.add_argument("--version", action="version", version=f"armjit {__version__}")
    return parser


def _tell(kind: str, message: object) -> None:
    print(f"armjit: {kind}:", "\n".join(map(printable, str(message).split("\n"))), file=sys.stderr)
