"""Write a model as an object file and a C header, which need neither Python nor any library but libc and
libm.

examples:
  armjit export net.tflite -o build
  armjit export text.onnx -o build --name text --shape 1,128 --target aarch64-linux --instruction-set neon-dot
"""

from argparse import ArgumentParser, Namespace

import armjit
from armjit.cli import options
from armjit.cli.report import Report
from armjit.display.text import Table
from armjit.exporting.targets import TARGETS, choose_instruction_set, target_name
from armjit.graph import Network
from armjit.tensors import Dims


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help=options.MODEL_HELP)
    add("-o", "--output", metavar="FOLDER", default=".", help="default: the current one")
    add("--name", default="net", help="of the files and of the symbols (default: net)")
    add("--target", help=f"one of {', '.join(TARGETS)} (default: this machine)")
    add("--instruction-set", metavar="NAME", help="default: this CPU's best or, with a target, avx2 or neon")
    add("--shared", action="store_true", help="also link a library, with the compiler in CC or the system's")
    options.add_state_option(add)
    options.add_shape_option(add)
    options.add_rewrite_options(add)


def _shapes(network: Network, given: list[tuple[str | None, Dims]]) -> dict[str, Dims]:
    """As in `run`, a shape without a name is for each input with unknown extents that admits it."""
    infos = {layer.name: layer.outputs[0].info for layer in network.input_layers}
    free = [name for name, info in infos.items() if not info.is_static] or list(infos)
    shapes: dict[str, Dims] = {}
    for name, shape in sorted(given, key=lambda pair: pair[0] is not None):
        # If none admits it, `export` tells what the first one takes.
        names = [x for x in free if infos[x].admits(shape)] or free[:1] if name is None else [name]
        shapes |= dict.fromkeys(names, shape)
    return shapes


def execute(arguments: Namespace) -> Report:
    isa = choose_instruction_set(arguments.target, arguments.instruction_set)
    network = armjit.read(arguments.model, operators=arguments.operators)
    paths = armjit.export(
        network,
        arguments.output,
        arguments.name,
        arguments.target,
        _shapes(network, arguments.shape),
        arguments.shared,
        instruction_set=isa.name,
        state=dict(arguments.state),
        **options.rewrite_keywords(arguments),
    )
    sizes, target = {str(path): path.stat().st_size for path in paths}, target_name(isa.platform)
    summary = f"For {target} with {isa.name}."
    if arguments.target is None and arguments.instruction_set is None:
        summary += " That is this CPU's best; for other machines, give --target or --instruction-set."
    table = Table(["file", ">bytes"], [(path, f"{size:,}") for path, size in sizes.items()])
    return Report({"files": sizes, "target": target, "instruction_set": isa.name}, [table, summary])
