"""Samples for quantizing and comparing, from files and folders."""

import os
from argparse import Namespace
from collections.abc import Iterator

import armjit
from armjit.cli.feed import Feed, Loaded
from armjit.cli.files import holds_arrays, parse_arrays, read_bytes
from armjit.display.text import Table
from armjit.errors import FileAccessError, InvalidArgumentError
from armjit.graph import Network
from armjit.system.limits import limits
from armjit.tensors import Array

_SUFFIXES = (
    ".npy",
    ".npz",
    ".jpg",
    ".jpeg",
    ".png",
    ".bmp",
    ".gif",
    ".webp",
    ".tif",
    ".tiff",
    ".ppm",
    ".pgm",
)
"""Of the files that are taken from a folder."""


class Samples:
    """Each file is read when its turn comes."""

    def __init__(self, network: Network, arguments: Namespace) -> None:
        self._paths = [path for given in arguments.samples for path in _files_in(given)]
        self.files = [*self._paths, *(x for text in arguments.input for x in (text, text.partition("=")[2]))]
        self._arguments = arguments
        self._model = armjit.compile(network, ["CpuRef"])  # it never runs: a Feed asks it for its inputs
        self.count = 0
        self.first: Table | str = ""
        """What was done to the first sample."""

    def __iter__(self) -> Iterator[dict[str, Array]]:
        for path in self._paths:
            for feed in self._feeds(path):
                if feed.generated:
                    raise InvalidArgumentError(
                        f"{path} has nothing for the input(s) {feed.generated}; put all in an .npz file, "
                        "or give those that never change as --input NAME=FILE or NAME=NUMBER"
                    )
                self.count, self.first = self.count + 1, self.first or feed.table()
                yield feed.arrays

    def _feeds(self, path: str) -> list[Feed]:
        if not holds_arrays(data := read_bytes(path, limits.tensor_bytes)):
            return [Feed(self._model, Namespace(**vars(self._arguments), inputs=[path]))]
        arrays = parse_arrays(data, path)
        try:
            return [Feed(self._model, self._arguments, Loaded(path, arrays))]
        except InvalidArgumentError as error:
            lengths = {len(x) if x.ndim else 0 for x in arrays.values()}
            if len(lengths) > 1 or 0 in lengths:
                raise
            rows = [Loaded(f"{path}[{i}]", {k: x[i] for k, x in arrays.items()}) for i in range(*lengths)]
            try:
                return [Feed(self._model, self._arguments, row) for row in rows]
            except InvalidArgumentError:
                raise error from None  # it is no stack of samples either


def _files_in(given: str) -> list[str]:
    if not os.path.isdir(folder := os.path.expanduser(given)):
        return [given]
    try:
        names = sorted(x for x in os.listdir(folder) if x.lower().endswith(_SUFFIXES) and x[0] != ".")
    except OSError as error:
        raise FileAccessError(f"{given} cannot be read: {error.strerror}") from None
    if not names:
        raise InvalidArgumentError(f"the folder {given} has no images, .npy or .npz files")
    return [os.path.join(given, name) for name in names]
