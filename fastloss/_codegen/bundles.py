"""Packed vectors, in which a few rows take turns: lane l belongs to row l mod BUNDLE.

Outside a sweep, each of a row's lanes holds the same value, so formulas need not know of this.
"""

from collections.abc import Callable

from .simd.control import Variable, loop
from .simd.lanes import Lanes, size_of
from .simd.memory import Address


def _scratch(value: Lanes) -> Address:
    return Address.on_stack(2 * value.width * size_of(value.kind))


def repeated(value: Lanes, bundle: Lanes) -> Lanes:
    """The first bundle, over and over."""
    scratch = _scratch(value)
    with loop(0, value.width, bundle) as lane:
        (scratch + lane * size_of(value.kind)).store(value)
    return scratch.load(value.kind, value.width)


def combined(
    value: Lanes, bundle: Lanes, pitch: Lanes, combine: Callable[[Lanes, Lanes], Lanes]
) -> Lanes:
    """Combine each row's lanes among the first `pitch`."""
    scratch, total, size = _scratch(value), Variable.of(value), size_of(value.kind)
    for half in range(2):
        (scratch + half * value.width * size).store(value)
    with loop(bundle, pitch, bundle) as lane:
        total.set(combine((scratch + lane * size).load(value.kind, value.width), total.get()))
    return repeated(total.get(), bundle)
