"""What a benchmark gives to its fixture, and the ways to measure it."""

import time
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any


@dataclass
class Call:
    """The fields are the first parameters of `benchmark.pedantic`."""

    target: Callable[..., Any]
    args: Any = ()
    kwargs: Any = None
    setup: Callable[[], Any] | None = None
    teardown: Callable[..., Any] | None = None

    @contextmanager
    def arguments(self) -> Iterator[tuple[Any, Any]]:
        args, kwargs = (self.setup and self.setup()) or (self.args, self.kwargs or {})
        yield args, kwargs
        if self.teardown:
            self.teardown(*args, **kwargs)

    def seconds(self, repeats: int = 1) -> float:
        """Those of one call, on average."""
        if repeats > 1 and (self.setup or self.teardown):
            return sum(self.seconds() for _ in range(repeats)) / repeats
        target = self.target
        with self.arguments() as (args, kwargs):
            began = time.perf_counter()
            for _ in range(repeats):
                target(*args, **kwargs)
            return max(1e-9, time.perf_counter() - began) / repeats

    def peak(self) -> int:
        """The most bytes that Python and NumPy hold in a call, beyond its result."""
        with self.arguments() as (args, kwargs):
            tracemalloc.start()
            try:
                result = self.target(*args, **kwargs)
                held, peak = tracemalloc.get_traced_memory()
                del result
                return peak - (held - tracemalloc.get_traced_memory()[0])
            finally:
                tracemalloc.stop()
