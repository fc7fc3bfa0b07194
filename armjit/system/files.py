"""Write a file so that it appears whole or not at all."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from armjit.errors import ArmjitError, FileAccessError


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A draft beside `path`, which takes its place if the block ends well. Else the old file stays."""
    draft = None
    try:
        target = Path(os.path.realpath(Path(path).expanduser()))
        if target.exists() and not target.is_file():
            raise OSError("it is not a regular file")
        draft = target.with_name(f".armjit-{os.urandom(8).hex()}.part")
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except ArmjitError:
        raise
    except (OSError, ValueError) as error:
        raise FileAccessError(f"cannot write {path}: {getattr(error, 'strerror', None) or error}") from None
    finally:
        if draft is not None:
            with contextlib.suppress(OSError):
                draft.unlink()
