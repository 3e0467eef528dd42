"""How many CPUs the process can keep busy."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath


def usable(root: Path = Path("/")) -> int:
    """Those that it may run on, or fewer if a container's quota would throttle them."""
    return min([os.process_cpu_count() or 1, *map(math.ceil, _quotas(root))])


def _quotas(root: Path) -> Iterator[float]:
    """In CPUs, of the process's control group and each above it."""
    lines = []
    with suppress(OSError):
        lines = os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines()
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 2 names no controller. A container may see its own group at the mount's top.
        mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        group = PurePosixPath(name.lstrip("/"))
        for folder in group, *group.parents:
            with suppress(OSError):
                quota, period = b" ".join((mount / folder / f).read_bytes() for f in files).split()
                if quota.isdigit():  # No limit is "max", or -1.
                    yield int(quota) / int(period)
