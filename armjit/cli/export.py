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
from armjit.exporting.targets import TARGETS


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help=options.MODEL_HELP)
    add("-o", "--output", metavar="FOLDER", default=".", help="default: the current one")
    add("--name", default="net", help="of the files and of the symbols (default: net)")
    add("--target", help=f"one of {', '.join(TARGETS)} (default: this machine)")
    add("--instruction-set", metavar="NAME", help="default: this CPU's best or, with a target, avx2 or neon")
    add("--shared", action="store_true", help="also link a library, with the compiler in CC or the system's")
    options.add_shape_option(add)
    options.add_rewrite_options(add)


def execute(arguments: Namespace) -> Report:
    network = armjit.read(arguments.model, operators=arguments.operators)
    open_inputs = [layer.name for layer in network.input_layers if not layer.outputs[0].info.is_static]
    unnamed = open_inputs or [layer.name for layer in network.input_layers[:1]]
    shapes = {each: shape for name, shape in arguments.shape if name is None for each in unnamed}
    paths = armjit.export(
        network,
        arguments.output,
        arguments.name,
        arguments.target,
        shapes | {name: shape for name, shape in arguments.shape if name is not None},
        arguments.shared,
        instruction_set=arguments.instruction_set,
        **options.rewrite_keywords(arguments),
    )
    sizes = {str(path): path.stat().st_size for path in paths}
    return Report(
        {"files": sizes}, [Table(["file", "bytes"], [(path, f"{size:,}") for path, size in sizes.items()])]
    )
