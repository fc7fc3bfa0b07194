"""How many threads this process can keep busy."""

import os
from collections.abc import Iterator

from armjit.system.platform import allowed_cpus


def usable_cpus(root: str = "/") -> int:
    """The CPUs in the affinity mask, or fewer if a cgroup's quota would throttle that many."""
    count = allowed_cpus()
    return max(1, min([count, *map(int, _quotas(root))]))


def _quotas(root: str) -> Iterator[float]:
    """The limits, in CPUs, on this process's cgroups and their ancestors."""
    for line in _read(root, "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]  # version 1 or 2
        parts = [part for part in group.split("/") if part not in ("", "..")]
        for depth in range(len(parts) + 1):
            folder = os.path.join(root, "sys/fs/cgroup", controllers and "cpu", *parts[:depth])
            numbers = [word for name in names for word in _read(folder, name).split() if word.isdigit()]
            if len(numbers) == 2:  # "max" and -1 mean no limit
                yield int(numbers[0]) / int(numbers[1])


def _read(folder: str, name: str) -> str:
    try:
        with open(os.path.join(folder, name), errors="surrogateescape") as file:
            return file.read()
    except OSError:
        return ""
