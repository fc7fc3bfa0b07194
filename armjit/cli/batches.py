"""The runs that a command line asks for: one, or one for each file of a folder."""

import os
from argparse import Namespace
from typing import NamedTuple

from armjit.cli import files, options
from armjit.cli.feed import input_texts, split_input
from armjit.errors import FileAccessError, InvalidArgumentError
from armjit.runtime.model import Model


class Task(NamedTuple):
    arguments: Namespace
    draw: str | None
    mask: str | None
    file: str | None = None
    """The one that is its own, if there are several tasks or a folder."""
    name: str = ""
    """What tells its results from the others'."""


def tasks_of(model: Model, arguments: Namespace) -> list[Task]:
    texts = input_texts(arguments)
    given = [split_input(text, model) for text in texts]
    varying = [i for i, (_, value) in enumerate(given) if files.is_folder(value)]
    # A shell's *.jpg gives more files than there are inputs left to take them.
    unnamed = [i for i, (name, _) in enumerate(given) if name is None]
    media = [i for i in unnamed if given[i][1].lower().endswith(files.MEDIA_SUFFIXES)]
    if len(given) > len(model.inputs) - len(arguments.state) and len(media) + len(varying) > 1:
        varying = sorted({*varying, *media})
    if not varying:
        if arguments.draw or arguments.mask:
            _check_images(arguments)
        return [Task(arguments, arguments.draw, arguments.mask)]
    if len({given[i][0] for i in varying}) > 1:
        raise InvalidArgumentError(
            "only one input can come from a folder; put each run's arrays in an .npz file"
        )
    name, paths = given[varying[0]][0], files.with_folders_opened(given[i][1] for i in varying)
    before = texts[: varying[0]]
    after = [text for i, text in enumerate(texts) if i > varying[0] and i not in varying]
    _check_output(arguments, [*paths, *(value for _, value in given)])
    for folder in filter(None, (arguments.draw, arguments.mask)):
        _make_folder(folder, arguments, paths)
    return [
        Task(
            Namespace(
                **vars(arguments)
                | {"inputs": [*before, f"{name}={path}" if name else path, *after], "input": []}
            ),
            arguments.draw and os.path.join(arguments.draw, f"{own}.png"),
            arguments.mask and os.path.join(arguments.mask, f"{own}.png"),
            path,
            own,
        )
        for path, own in zip(paths, _distinct_names(paths), strict=True)
    ]


def _distinct_names(paths: list[str]) -> list[str]:
    """The files' names without their suffixes, or with their numbers where those are not enough."""
    stems = [os.path.splitext(os.path.basename(path))[0] for path in paths]
    is_distinct = len({stem.casefold() for stem in stems}) == len(stems)
    return stems if is_distinct else [f"{number}-{stem}" for number, stem in enumerate(stems, 1)]


def _check_images(arguments: Namespace) -> None:
    for path, suffixes in ((arguments.draw, files.DRAWING_FORMATS), (arguments.mask, files.MASK_FORMATS)):
        if path and not path.lower().endswith(tuple(suffixes)):
            raise InvalidArgumentError(f"{path} should end in one of {', '.join(suffixes)}")
    if (
        arguments.draw
        and arguments.mask
        and os.path.realpath(arguments.draw) == os.path.realpath(arguments.mask)
    ):
        raise InvalidArgumentError("--draw and --mask name the same file")


def _check_output(arguments: Namespace, sources: list[str]) -> None:
    options.check_target(arguments.output, arguments.model, arguments.compare, *sources)
    if arguments.output is not None and not arguments.output.lower().endswith(".npz"):
        raise InvalidArgumentError(f"{arguments.output} should end in .npz, to hold the outputs of each file")


def _make_folder(folder: str, arguments: Namespace, sources: list[str]) -> None:
    path = os.path.realpath(os.path.expanduser(folder))
    homes = {
        os.path.dirname(resolve(os.path.expanduser(x)))
        for x in sources
        for resolve in (os.path.realpath, os.path.abspath)
    }
    if path in homes or folder.lower().endswith(files.MEDIA_SUFFIXES) or arguments.draw == arguments.mask:
        raise InvalidArgumentError(
            f"with several images, --draw and --mask each take a folder of their own, which {folder} is not"
        )
    try:
        os.makedirs(path, exist_ok=True)
    except OSError as error:
        raise FileAccessError(f"cannot make the folder {folder}: {error.strerror}") from None
