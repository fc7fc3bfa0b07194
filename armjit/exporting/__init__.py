"""`armjit.export`: a model as an object file and a header, for C programs. docs/shipping.md is its manual."""

import os
import re
import shlex
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Unpack

from armjit.backends import BackendOptions
from armjit.backends.cpu_acc.export.backend import Exporter, UnboundedError
from armjit.backends.cpu_acc.export.object_file import object_file
from armjit.errors import (
    DataTypeError,
    FileAccessError,
    InvalidArgumentError,
    MissingDependencyError,
    UnsupportedError,
)
from armjit.exporting.header import header
from armjit.exporting.planning import fixed, plan_for
from armjit.exporting.targets import choose_instruction_set
from armjit.graph import Network
from armjit.optimizer.optimize import checked_copy
from armjit.optimizer.options import Keywords, check_options
from armjit.readers import read
from armjit.sources import ModelSource
from armjit.system.files import replacing
from armjit.system.platform import MACOS, WINDOWS, Platform, host_platform

__all__ = ["export"]


def export(
    source: ModelSource | Network,
    folder: str | os.PathLike[str],
    name: str = "net",
    target: str | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    shared: bool = False,
    **options: Unpack[Keywords],
) -> list[Path]:
    """Write `name`.o and `name`.h, which need only libc and libm, and give their paths.

    `target` is such as "aarch64-linux", and by default this machine. `shapes` fixes the inputs' unknown
    extents. `shared` also links a library, with the system's compiler. The options are those of `compile`.
    """
    if not isinstance(folder, str | os.PathLike):
        raise DataTypeError(f"a model is exported to a folder, not to {type(folder).__name__}")
    if not (isinstance(name, str) and re.fullmatch("[A-Za-z][A-Za-z0-9_]{0,99}", name)):
        raise InvalidArgumentError(
            f"the name {name!r} must be one for C: a letter, then letters, digits and _"
        )
    if shapes is not None and not (
        isinstance(shapes, Mapping)
        and all(isinstance(key, str) and isinstance(shape, Iterable) for key, shape in shapes.items())
    ):
        raise DataTypeError(f"shapes is like {{'an input': (1, 128)}}, not {shapes!r}")
    if not isinstance(shared, bool):
        raise DataTypeError(f"shared is True or False, not {shared!r}")
    chosen = check_options(["CpuAcc"], 1, options)
    isa = choose_instruction_set(target, chosen.instruction_set)
    network = (
        checked_copy(source) if isinstance(source, Network) else read(source, operators=chosen.operators)
    )
    backend = Exporter(isa, BackendOptions(winograd=chosen.winograd, bfloat16=chosen.bfloat16))
    # A C program's arrays are always used in place, and its state is in variables by now.
    planning = chosen._replace(backends=(backend,), state={}, import_memory=True, export_memory=True)
    try:
        inputs, outputs, model = plan_for(fixed(network, shapes or {}, chosen.state), planning)
    except UnboundedError as error:
        raise UnsupportedError(f"the model cannot be exported: {error}") from None
    code = object_file(model, name, isa)
    place = Path(folder).expanduser()
    try:
        place.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise FileAccessError(f"cannot make the folder {folder}: {reason}") from None
    paths = [place / f"{name}.o", place / f"{name}.h"]
    with replacing(paths[0]) as objects, replacing(paths[1]) as text:
        objects.write(code)
        text.write(header(name, isa, inputs, outputs, model.image.arena_bytes).encode())
    return [*paths, _link_library(paths[0], isa.platform)] if shared else paths


def _link_library(objects: Path, platform: Platform) -> Path:
    suffix = {MACOS: ".dylib", WINDOWS: ".dll"}.get(platform.system, ".so")
    library = objects.with_name(f"lib{objects.stem}{suffix}")
    usual = (
        "cc"
        if platform == host_platform()
        else f"{platform.architecture}-linux-gnu-gcc"
        if suffix == ".so"
        else ""
    )
    if not (compiler := shlex.split(os.environ.get("CC") or usual)):
        raise MissingDependencyError(
            f"{objects} is written; for a library, name a compiler for its system in CC"
        )
    command = [*compiler, "-shared", "-o", os.path.abspath(library), os.path.abspath(objects), "-lm"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise MissingDependencyError(
            f"{objects} is written, but {compiler[0]} does not start ({error.strerror}); install it, "
            "or set CC"
        ) from None
    if done.returncode:
        raise FileAccessError(
            f"{objects} is written, but {compiler[0]} could not link it: {done.stderr.strip()}"
        )
    return library
