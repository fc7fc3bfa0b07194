"""The arguments that several commands share."""

import importlib
import math
import os
import re
import sys
import warnings
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import armjit
from armjit.backends.registry import available
from armjit.errors import InvalidArgumentError
from armjit.operators.definitions import Operator, check_operators
from armjit.optimizer.options import DEFAULT_BACKENDS

if TYPE_CHECKING:
    from armjit import Model, Network

MODEL_HELP = "a .tflite, .onnx or .armjit file, or hf://owner/repository/file"
_SAMPLES_HELP = "images, sounds, .npy or .npz files, or folders of them; arrays may be stacks of samples"
_INPUT_HELP = "an .npy or .npz file, an image, a sound or a number; NAME=... says for which input"


def whole_number(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch("[0-9]{1,18}", text) or int(text) < least:
            raise ArgumentTypeError(f"expected a whole number from {least} up, not {text!r}")
        return int(text)

    return parse


def numbers(text: str) -> list[float]:
    values = [float(item) for item in text.split(",")]
    if not all(map(math.isfinite, values)):
        raise ArgumentTypeError(f"expected finite numbers, not {text!r}")
    return values


def amount(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise ArgumentTypeError(f"expected a number from 0 up, not {text!r}")
    return float(text)


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def operators_in(name: str) -> dict[str, Operator]:
    """A module's operators by their names, and those in its dict `operators` by their keys."""
    path = os.path.abspath(os.path.expanduser(name))
    is_file = name.endswith(".py")
    sys.path.insert(0, os.path.dirname(path) if is_file else os.getcwd())
    try:
        members = vars(importlib.import_module(os.path.basename(path)[:-3] if is_file else name))
        found = {x.name: x for x in members.values() if isinstance(x, Operator)} | check_operators(
            members.get("operators", {})
        )
    except Exception as error:
        raise ArgumentTypeError(f"{name} cannot be imported: {error!r}") from None
    if not found:
        raise ArgumentTypeError(f"{name} has no function of armjit.elementwise or armjit.operator")
    return found


def _named_shape(text: str) -> tuple[str | None, tuple[int, ...]]:
    name, equals, extents = text.rpartition("=")
    if not re.fullmatch(r" *[0-9]{1,18}( *[,x] *[0-9]{1,18})*,? *", extents.strip("[]()")):
        raise ArgumentTypeError(f"expected a shape such as 1,3,224,224 or NAME=1,128, not {text!r}")
    return name if equals else None, tuple(map(int, re.findall("[0-9]+", extents)))


def add_model(parser: ArgumentParser) -> None:
    """One model, its inputs, and how it is compiled."""
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("inputs", metavar="INPUT", nargs="*", default=[], help=_INPUT_HELP)
    add_input_options(parser)
    add_compile_options(parser)


def add_input_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("inputs (those not given are generated)").add_argument
    add("-i", "--input", action="append", default=[], help=f"{_INPUT_HELP} (repeatable)")
    add_shape_option(add)
    add("--seed", type=whole_number(0), default=0, metavar="N", help="for generated inputs (default: 0)")
    _add_conversion_options(add)


def add_sample_options(parser: ArgumentParser) -> None:
    parser.add_argument("samples", metavar="SAMPLES", nargs="*", default=[], help=_SAMPLES_HELP)
    add = parser.add_argument_group("samples").add_argument
    add(
        "-i", "--input", action="append", default=[], help="NAME=FILE or NAME=NUMBER, the same in each sample"
    )
    add_shape_option(add)
    _add_conversion_options(add)
    _add_operators_option(parser.add_argument)
    parser.set_defaults(seed=0)


def _add_conversion_options(add: Callable[..., object]) -> None:
    add("-q", "--quantize", action="store_true", help="take the values for quantized inputs as real numbers")
    add(
        "--mean",
        type=numbers,
        metavar="M[,M,M]",
        help="an image's values are (pixel - mean) / std; pixels go to 1 if these are fractions, else to 255",
    )
    add(
        "--std",
        type=numbers,
        metavar="S[,S,S]",
        help="with neither, a float input gets what the model's metadata says, or pixel / 255",
    )
    add("--bgr", action="store_true", help="give an image's channels as blue, green, red")
    add(
        "--sample-rate",
        type=whole_number(1),
        metavar="HZ",
        help="at which the model takes a sound (default: what its metadata says, or 16000)",
    )


def add_shape_option(add: Callable[..., object]) -> None:
    add(
        "-s",
        "--shape",
        type=_named_shape,
        action="append",
        default=[],
        metavar="[NAME=]1,2,3",
        help="the shape of an input with unknown extents; without NAME, of each such input (repeatable)",
    )


def add_rewrite_options(add: Callable[..., object]) -> None:
    """Those that exporting takes too."""
    add("--no-winograd", action="store_true", help="keep float convolutions on the direct method")
    add("--float16", action="store_true", help="turn a float32 model into float16")
    add("--bfloat16", action="store_true", help="multiply in bfloat16, where the CPU has instructions for it")
    add("--disable-passes", type=names, default=[], metavar="A,B", help="leave these rewrites out")
    _add_operators_option(add)


def _add_operators_option(add: Callable[..., object]) -> None:
    add(
        "--operators",
        type=operators_in,
        default={},
        metavar="MODULE",
        help="a module or .py file with your own operators",
    )


def rewrite_keywords(arguments: Namespace) -> dict[str, Any]:
    return {
        "winograd": not arguments.no_winograd,
        "float16": arguments.float16,
        "bfloat16": arguments.bfloat16,
        "disabled_passes": arguments.disable_passes,
        "operators": arguments.operators,
    }


def add_compile_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("compiling").add_argument
    add(
        "-b",
        "--backends",
        type=names,
        default=DEFAULT_BACKENDS,
        metavar="A,B",
        help=f"in order of preference (default: {','.join(DEFAULT_BACKENDS)})",
    )
    add("-t", "--threads", type=whole_number(1), metavar="N", help="default: the CPUs that may be used")
    add("--instruction-set", metavar="NAME", help="a lesser one than this CPU's best, such as avx2")
    add_rewrite_options(add)
    add("--no-cache", action="store_true", help="neither read nor write the model's cached plans")


def compile_model(source: "str | Network", arguments: Namespace) -> "Model":
    model = armjit.compile(
        source,
        arguments.backends,
        arguments.threads,
        instruction_set=arguments.instruction_set,
        cache=not arguments.no_cache,
        state=dict(getattr(arguments, "state", ())),
        **rewrite_keywords(arguments),
    )
    for problem in absent_backends(arguments).values():
        warnings.warn(problem, stacklevel=1)
    return model


def absent_backends(arguments: Namespace) -> dict[str, str]:
    """The library passes over a backend that is not there, as Arm NN does, but the command tells of it."""
    others = [name for name in arguments.backends if name not in DEFAULT_BACKENDS]
    present = available() if others else []
    return {
        name: f"there is no backend {name!r}; there are {present}" for name in others if name not in present
    }


def add_state_option(add: Callable[..., object]) -> None:
    add(
        "--state",
        type=_connection,
        action="append",
        default=[],
        metavar="INPUT=OUTPUT",
        help="feed that output back to that input, from run to run (repeatable)",
    )


def _connection(text: str) -> tuple[str, str]:
    source, equals, sink = text.partition("=")
    if not (source and equals and sink):
        raise ArgumentTypeError(f"expected INPUT=OUTPUT, not {text!r}")
    return source, sink


def check_target(target: str | None, *sources: str | None) -> None:
    """Refuse, before any work is done, a file that has no folder or that the command also reads."""
    if target is None:
        return
    if target == "-":
        raise InvalidArgumentError("files are not written to standard output; give a name in place of -")
    path = os.path.expanduser(target)
    if not os.path.isdir(os.path.dirname(path) or "."):
        raise InvalidArgumentError(f"cannot write {target}: its folder does not exist")
    for source in filter(None, sources if os.path.exists(path) else ()):
        if os.path.exists(read := os.path.expanduser(source)) and os.path.samefile(path, read):
            raise InvalidArgumentError(
                f"{target} would overwrite {source}, which is read; choose another name"
            )
