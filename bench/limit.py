"""The speed limit: the time to read a case's inputs with SIMD, and to write its outputs."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numba
import numpy as np

import fastloss as fl
from fastloss._codegen.simd.control import Variable, loop
from fastloss._codegen.simd.entry import arithmetic
from fastloss._codegen.simd.lanes import I64, Lanes, constant
from fastloss._codegen.simd.memory import Address

_AHEAD = 4096


def _trace(size: Lanes, first: Lanes, second: Lanes) -> Lanes:
    seen = Variable.of(constant(0, I64, 8))
    with loop(0, size - 63, 64) as offset:
        for start in (first, second):
            (Address.at(start) + (offset + _AHEAD)).prefetch()
            seen.set(seen.get() | (Address.at(start) + offset).load(I64, 8))
    return seen.get().fold(Lanes.__or__)


_body = arithmetic(_trace)


@numba.njit(nogil=True)
def _read(size: int, first: int, second: int) -> int:
    """Two streams at once, which some memory systems serve faster than one."""
    return _body((size, first, second))


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(fl.get_num_threads())


def limit(inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> Callable[[], None]:
    """Outputs are allocated anew on each call, as every contender's are."""
    threads = fl.get_num_threads() if sum(array.nbytes for array in inputs) > 2**20 else 1
    spans = [(np.lib.array_utils.byte_bounds(a)[0], a.nbytes // (2 * threads), a) for a in inputs]

    def part(number: int, fresh: list[np.ndarray]) -> None:
        for start, size, _ in spans:
            _read(size, start + 2 * number * size, start + (2 * number + 1) * size)
        for array in fresh:
            array[number * len(array) // threads : (number + 1) * len(array) // threads].fill(1)

    def run() -> None:
        fresh = [np.empty(array.nbytes, np.uint8) for array in outputs]
        helpers = [_pool().submit(part, number, fresh) for number in range(1, threads)]
        part(0, fresh)
        for helper in helpers:
            helper.result()

    return run
