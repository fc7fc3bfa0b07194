"""Samples for quantizing and comparing, from files and folders."""

from argparse import Namespace
from collections.abc import Iterable, Iterator

import armjit
from armjit.cli.feed import Feed, Loaded
from armjit.cli.files import holds_arrays, parse_arrays, read_bytes, with_folders_opened
from armjit.display.text import Table
from armjit.errors import InvalidArgumentError
from armjit.graph import Network
from armjit.sources import Source
from armjit.system.limits import limits
from armjit.tensors import Array


class Samples:
    """Each file is read when its turn comes."""

    def __init__(self, network: Network, source: Source, arguments: Namespace) -> None:
        """`source` is the network's file, whose metadata tells how to prepare a picture or a sound."""
        self._paths = with_folders_opened(arguments.samples)
        self.files = [*self._paths, *(x for text in arguments.input for x in (text, text.partition("=")[2]))]
        self._source, self._arguments = source, arguments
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

    def _feeds(self, path: str) -> Iterable[Feed]:
        if not holds_arrays(data := read_bytes(path, limits.tensor_bytes)):
            arguments = Namespace(**vars(self._arguments), inputs=[path])
            return Feed(self._model, arguments, source=self._source).windows()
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
