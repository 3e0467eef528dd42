"""The memory that a call needs beyond its results."""

import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .peers import leaves


def traced_memory(call: Callable[[], Any]) -> int:
    """Exact, for NumPy and for us: kernels take all their memory from NumPy, or a fixed stack."""
    call()
    tracemalloc.start()
    try:
        result = call()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    return peak - sum(part.nbytes for part in leaves(result))


def _status(field: str) -> int:
    return int(Path("/proc/self/status").read_text().partition(field)[2].split()[0]) * 1024


def resident_memory(call: Callable[[], Any]) -> int:
    """For any library, on Linux. It misses what a library keeps in a pool between calls."""
    call()
    Path("/proc/self/clear_refs").write_text("5")  # Resets this process's peak.
    before = _status("VmRSS:")
    result = call()
    return max(0, _status("VmHWM:") - before - sum(part.nbytes for part in leaves(result)))
