"""How many CPUs the process can keep busy, and how much memory it can fill."""

import math
import mmap
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath


def cpus(root: Path = Path("/")) -> int:
    """Those that it may run on, or fewer if a container's quota would throttle them."""
    limits = _limits(root, "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], ["cpu.max"])
    return min([os.process_cpu_count() or 1, *(math.ceil(a / b) for a, b in limits)])


def memory(root: Path = Path("/")) -> float:
    """In bytes: the machine's, or a container's limit. Windows tells only by refusing more."""
    limits = _limits(root, "memory", ["memory.limit_in_bytes"], ["memory.max"])
    own = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE if hasattr(os, "sysconf") else math.inf
    return min([own, *(limit for (limit,) in limits)])


def _limits(root: Path, controller: str, old: list[str], new: list[str]) -> Iterator[list[int]]:
    """The numbers in version 1's or 2's files, of the process's control group and each above."""
    lines = []
    with suppress(OSError):
        lines = os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines()
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        # Version 2 names no controller. A container may see its own group at the mount's top.
        mount = root / "sys/fs/cgroup" / (controller if controllers else "")
        group, files = PurePosixPath(name.lstrip("/")), old if controllers else new
        for folder in group, *group.parents:
            with suppress(OSError):
                words = b" ".join((mount / folder / file).read_bytes() for file in files).split()
                if words[0].isdigit():  # No limit is "max", or -1.
                    yield list(map(int, words))
