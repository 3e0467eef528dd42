"""NumPy ufuncs from traced formulas.

`@vectorize` makes the loops, and LLVM vectorises them. They are right and fast only on contiguous
memory: Numba 0.68 ignores the stride of `out`, and so writes outside it. NumPy therefore calls them
through a feeder, which stages every other operand in a buffer.
"""

import ctypes
import inspect
from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import or_
from typing import Any

import numba
import numpy as np
from numba.np.ufunc._internal import PyUFunc_None, fromfunc

from .cache import c_function, calling, compiled
from .float_mode import in_standard_mode
from .simd.control import block, loop, when
from .simd.entry import arithmetic, ask_python, clear_float_flags
from .simd.float_mode import standard_mode, swap_mode
from .simd.lanes import F32, F64, I64, Kind, Lanes, constant, minimum, size_of, where
from .simd.memory import Address
from .store import Store

body: Any = None  # See `calling`.
_STAGED = 1024
SHARED_FROM = 2**16  # Elements that repay a call of Python, and helpers.


class _Fields(ctypes.Structure):
    """What follows the object header in NumPy's public PyUFuncObject."""

    _fields_ = (
        ("counts", ctypes.c_int * 4),
        ("functions", ctypes.POINTER(ctypes.c_void_p)),
        ("others", ctypes.c_void_p * 17),
        ("op_flags", ctypes.POINTER(ctypes.c_uint32)),
    )


def _unary(x: float) -> float:
    return body((x,))


def _binary(x: float, y: float) -> float:
    return body((x, y))


def _trace_feeder(stored: Sequence[Kind], *arguments: Lanes) -> Lanes:
    """A ufunc's loop. Its data are the loop to feed, and the Python function that shares work."""
    addresses, length, strides, data = map(Address.at, arguments)
    mode, total = swap_mode(standard_mode()), length.load(I64)
    with block() as end:
        with when(total >= SHARED_FROM, likely=False):
            words = Address.on_stack(8 * len(arguments))
            for place, argument in enumerate(arguments):
                (words + 8 * place).store(argument)
            end.leave_if(ask_python((data + 8).load(I64), words.number()))
        _feed(stored, addresses, total, strides, Address.at(data.load(I64)))
    swap_mode(mode)
    clear_float_flags()
    return total


def _feed(
    stored: Sequence[Kind], addresses: Address, total: Lanes, strides: Address, inner: Address
) -> None:
    """`stored` has each operand's type. The loop works in the last, which is the result's."""
    kind, count = stored[-1], len(stored)
    size, out = size_of(kind), count - 1
    starts, steps = ([(a + 8 * n).load(I64) for n in range(count)] for a in (addresses, strides))
    staged = [~step.equals(size) | (own != kind) for step, own in zip(steps, stored, strict=True)]
    # LLVM's loop is scalar when its output is one of its inputs.
    staged[out] = reduce(or_, (start.equals(starts[out]) for start in starts[:out]), staged[out])
    # In reduce and accumulate, each result is the next one's input.
    chunk = where(starts[out].equals(starts[0] + steps[out]), 1, _STAGED)
    buffers = [Address.on_stack(_STAGED * size) for _ in range(count)]
    frame = Address.on_stack(8 * (2 * count + 1))
    with loop(0, total, chunk) as first:
        todo = minimum(chunk, total - first)
        places = [Address.at(s + first * step) for s, step in zip(starts, steps, strict=True)]
        chosen = [places[n].unless(staged[n], buffers[n]).number() for n in range(count)]
        for word, value in enumerate([*chosen, todo, *[constant(size, I64)] * count]):
            (frame + 8 * word).store(value)
        for n in range(out):
            stale = staged[n] & (first.equals(0) | ~steps[n].equals(0) | chunk.equals(1))
            with when(stale), loop(0, todo, optimise=True) as i:
                value = (places[n] + i * steps[n]).load(stored[n])
                (buffers[n] + i * size).store(value.to(kind))
        inner.call(*((frame + 8 * word).number() for word in (0, count, count + 1)), total)
        with when(staged[out]), loop(0, todo, optimise=True) as i:
            (places[out] + i * steps[out]).store((buffers[out] + i * size).load(kind))


def vectorized(formula: Callable[..., Lanes]) -> Any:
    arity = len(inspect.signature(formula).parameters)

    def compile_(function: Any, store: Store) -> Any:
        result = numba.vectorize(function)
        result._dispatcher.cache = store
        for real in numba.float32, numba.float64:
            result.add(real(*[real] * arity))
        return result

    return compiled(
        f"ufunc {formula.__name__}",
        lambda: calling(_unary if arity == 1 else _binary, arithmetic(formula)),
        compile_,
    )


def _fields(function: Any) -> _Fields:
    return _Fields.from_address(id(function) + object.__basicsize__)


@in_standard_mode
def ufunc(formula: Callable[..., Lanes], doc: str, share: Callable[[int, int, int], bool]) -> Any:
    """`share` is offered each long loop: the feeder, its operands' number, and its arguments."""
    inner = vectorized(formula).ufunc
    # NumPy's own cast of float32 would obey the thread's mode, so mixed pairs have loops too. They
    # come last, where only an exact match finds them.
    signatures = ("ff", "dd") if inner.nin == 1 else ("fff", "ddd", "fdd", "dfd")
    feeders = [
        c_function(
            f"feeder {codes}",
            partial(_trace_feeder, [F32 if code == "f" else F64 for code in codes]),
            *[I64] * 4,
        )
        for codes in signatures
    ]
    types, name = (
        [[np.dtype(c).num for c in codes] for codes in signatures],
        formula.__name__.lstrip("_"),
    )
    sharers = [partial(share, feeder, inner.nin + 1) for feeder in feeders]
    loops = [_fields(inner).functions[codes[-1] == "d"] for codes in signatures]
    data = np.array([*zip(loops, map(id, sharers), strict=True)], np.int64)
    # Given now, since NumPy may copy each loop's data as it makes the ufunc.
    rows, owned = [row.ctypes.data for row in data], (inner, sharers, data)
    outer = fromfunc(name, doc, feeders, types, inner.nin, 1, rows, owned, PyUFunc_None)
    # Numba's own flags for the output rule out `where=`. Zero selects NumPy's.
    _fields(outer).op_flags[inner.nin] = 0
    return outer
