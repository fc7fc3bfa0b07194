"""Files from the Hugging Face hub, through its client and that client's cache."""

import posixpath
import re

from armjit.errors import FileAccessError, InvalidArgumentError, MissingDependencyError, MissingFileError
from armjit.system.locks import uninterrupted

SCHEME = "hf://"


def split_bundle(address: str) -> tuple[str, str]:
    """The address of the file to download, and the path inside it if it is a bundle."""
    match = re.fullmatch(r"(hf://[^/]+/[^/]+/.*?\.(?:task|zip))/(.+)", address, re.IGNORECASE)
    return (match[1], match[2]) if match else (address, "")


def download(address: str, sibling: str | None = None) -> str:
    """The local path of the file at `address`, or of `sibling` in that file's folder."""
    try:
        with uninterrupted():
            from huggingface_hub import (
                errors,
                get_session,
                hf_hub_download,
                parse_hf_uri,
                try_to_load_from_cache,
            )
    except ImportError:
        raise MissingDependencyError.for_extra(f"{address} needs the hub's client", "hub") from None
    usage = f"{address} should read hf://owner/repository[@revision]/file"
    try:
        uri = parse_hf_uri(address)
    except errors.HfUriError as error:
        raise InvalidArgumentError(f"{usage} ({error})") from None
    if not uri.is_repo or not uri.path_in_repo:
        raise InvalidArgumentError(usage)
    name = posixpath.join(posixpath.dirname(uri.path_in_repo), sibling) if sibling else uri.path_in_repo
    what = f"{name}, which {address} needs," if sibling else address
    try:
        # Making the client imports its HTTP library. The download itself must stay interruptible.
        with uninterrupted():
            get_session()
        path: str = hf_hub_download(uri.id, name, repo_type=uri.type, revision=uri.revision)
    except errors.LocalEntryNotFoundError as error:
        raise FileAccessError(f"{what} is not downloaded yet, and the hub is out of reach") from error
    except (errors.EntryNotFoundError, errors.RepositoryNotFoundError, errors.RevisionNotFoundError) as error:
        raise MissingFileError(f"{what} is not on the hub, or needs a login: {error}") from error
    except Exception as error:  # the client passes on its HTTP library's errors, which share no base
        # It turns to its cache by itself after most of them, but not where a proxy is what fails.
        cached = try_to_load_from_cache(uri.id, name, revision=uri.revision, repo_type=uri.type)
        if isinstance(cached, str):
            return cached
        raise FileAccessError(f"{what} cannot be downloaded: {error}") from error
    return path
