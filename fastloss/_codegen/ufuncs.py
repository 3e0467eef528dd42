"""NumPy ufuncs from traced formulas.

`@vectorize` makes the loops, and LLVM vectorises them. They are right and fast only on contiguous
memory: Numba 0.68 ignores the stride of `out`, and so writes outside it. NumPy therefore calls them
through a feeder, which stages every other operand in a buffer.
"""

import ctypes
import inspect
from collections.abc import Callable, Sequence
from enum import auto
from functools import partial, reduce
from operator import or_
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.np.ufunc._internal import PyUFunc_None, fromfunc

from .abi import Index
from .cache import c_function, calling, compiled
from .float_mode import in_standard_mode
from .simd.control import Variable, block, loop, when
from .simd.entry import arithmetic, ask_python, clear_float_flags, matrix_size
from .simd.float_mode import standard_mode, swap_mode
from .simd.lanes import F32, F64, I64, Kind, Lanes, call, constant, maximum, minimum, size_of, where
from .simd.memory import Address
from .store import Store

body: Any = None  # See `calling`.
_STAGED = 1024
SHARED_FROM = 2**16  # Elements that repay a call of Python, and helpers.


class Loop(NamedTuple):
    function: int
    data: int
    sizes: tuple[int, ...]  # Of each operand's elements.


class _Data(Index):
    """The words that a feeder is given. Some are addresses of Python's objects."""

    INNER_LOOP = auto()
    SHARE_LOOP = auto()
    SHARE_CALL = auto()
    OWN_VECTORCALL = auto()  # NumPy's.
    ARRAY_TYPE = auto()
    NONE = auto()


class _Fields(ctypes.Structure):
    """What follows the object header in NumPy's public PyUFuncObject."""

    _fields_ = (
        ("counts", ctypes.c_int * 4),
        ("functions", ctypes.POINTER(ctypes.c_void_p)),
        ("data", ctypes.c_void_p),
        ("others", ctypes.c_void_p * 14),
        ("vectorcall", ctypes.c_void_p),
        ("reserved", ctypes.c_void_p),
        ("op_flags", ctypes.POINTER(ctypes.c_uint32)),
    )


def _unary(x: float) -> float:
    return body((x,))


def _binary(x: float, y: float) -> float:
    return body((x, y))


def _trace_feeder(stored: Sequence[Kind], *arguments: Lanes) -> Lanes:
    """A ufunc's loop."""
    addresses, length, strides, data = map(Address.at, arguments)
    mode, total = swap_mode(standard_mode()), length.load(I64)
    with block() as end:
        with when(total >= SHARED_FROM, likely=False):
            words = Address.on_stack(8 * len(arguments))
            for place, argument in enumerate(arguments):
                (words + 8 * place).store(argument)
            end.leave_if(ask_python((data + 8 * _Data.SHARE_LOOP).load(I64), words.number()))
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


def _trace_vectorcall(count: int, ufunc: Lanes, given: Lanes, flags: Lanes, names: Lanes) -> Lanes:
    """A call of the ufunc. One of `count` arguments, with a large matrix, may be shared."""
    rows = (Address.at(ufunc) + (object.__basicsize__ + _Fields.data.offset)).load(I64)
    data, result = Address.at(Address.at(rows).load(I64)), Variable(I64)

    def word(which: _Data) -> Lanes:
        return (data + 8 * which).load(I64)

    with block() as end:
        # The top bit of the arguments' number is a flag of Python's.
        with when(names.equals(0) & (flags << 1).equals(2 * count)):
            items = [(Address.at(given) + 8 * n).load(I64) for n in range(count)]
            sizes = (matrix_size(item, word(_Data.ARRAY_TYPE)) for item in items)
            with when(reduce(maximum, sizes) >= SHARED_FROM, likely=False):
                arguments = word(_Data.SHARE_CALL), given, flags, names
                result.set(Lanes(call("PyObject_Vectorcall", I64, *(x.ir for x in arguments))))
                end.leave_if(~result.get().equals(word(_Data.NONE)))  # None is immortal.
        result.set(Address.at(word(_Data.OWN_VECTORCALL)).call(ufunc, given, flags, names))
    return result.get()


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
def ufunc(
    formula: Callable[..., Lanes],
    doc: str,
    share_loop: Callable[[Loop, int], bool],
    share_call: Callable[..., Any],
) -> Any:
    """`share_loop` is offered each long loop, and the address of its arguments.

    `share_call` is offered the loops by their inputs' dtypes, and the arguments of a large call.
    """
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
    data, own = np.empty((len(signatures), len(_Data)), np.int64), _fields(inner)
    rows = [row.ctypes.data for row in data]
    loops = {
        tuple(map(np.dtype, codes[:-1])): Loop(
            feeder, row, tuple(np.dtype(c).itemsize for c in codes)
        )
        for codes, feeder, row in zip(signatures, feeders, rows, strict=True)
    }
    whole, sharers = partial(share_call, loops), [partial(share_loop, x) for x in loops.values()]
    for row, codes, sharer in zip(data, signatures, sharers, strict=True):
        inner_loop = own.functions[codes[-1] == "d"]
        row[:] = inner_loop, id(sharer), id(whole), own.vectorcall, id(np.ndarray), id(None)
    # Given now, since NumPy may copy each loop's data as it makes the ufunc.
    owned = inner, sharers, whole, data
    outer = fromfunc(name, doc, feeders, types, inner.nin, 1, rows, owned, PyUFunc_None)
    trace = partial(_trace_vectorcall, inner.nin)
    _fields(outer).vectorcall = c_function(f"vectorcall {inner.nin}", trace, *[I64] * 4)
    # Numba's own flags for the output rule out `where=`. Zero selects NumPy's.
    _fields(outer).op_flags[inner.nin] = 0
    return outer
