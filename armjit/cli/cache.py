"""Show or clear the cache of compiled kernels, plans and packed weights. ARMJIT_CACHE_DIR moves it.

examples:
  armjit cache
  armjit cache clear
  armjit cache clear --keep 500
"""

from argparse import ArgumentParser, Namespace

from armjit import limits
from armjit.cache import entries
from armjit.cli import options
from armjit.cli.report import Report
from armjit.display.text import Table
from armjit.errors import InvalidArgumentError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["show", "clear"], default="show", help="default: show")
    parser.add_argument(
        "--keep", type=options.whole_number(0), metavar="MB", help="with clear: leave this much of the latest"
    )


def execute(arguments: Namespace) -> Report:
    before = sum(size for _, size in entries.usage().values())
    if arguments.action == "clear":
        entries.evict((arguments.keep or 0) * 1_000_000)
    elif arguments.keep is not None:
        raise InvalidArgumentError("--keep goes with `armjit cache clear`")
    usage = dict(sorted(entries.usage().items()))
    total = sum(size for _, size in usage.values())
    data = {
        "folder": entries.folder(),
        "bytes": total,
        "limit_bytes": limits.cache_bytes,
        "kinds": {kind: {"entries": count, "bytes": size} for kind, (count, size) in usage.items()},
    }
    rows = [(kind, count, f"{size:,}") for kind, (count, size) in usage.items()]
    return Report(
        data,
        [
            f"Removed {before - total:,} bytes." if arguments.action == "clear" else "",
            f"{entries.folder()} holds {total:,} bytes, of at most {limits.cache_bytes:,}.",
            Table(["kind", ">entries", ">bytes"], rows) if rows else "",
        ],
    )
