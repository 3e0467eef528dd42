"""Words that threads share, and locks to sleep on. All threads see these steps in one order."""

from llvmlite import ir

from . import target
from .lanes import I32, I64, POINTER, Lanes, Number, builder, call, constant
from .memory import Address

_ORDER = "seq_cst"


class Atomic:
    """A 64-bit integer. Each change returns what it held before."""

    def __init__(self, address: Address) -> None:
        self._pointer = address.ir

    def get(self) -> Lanes:
        return Lanes(builder().load_atomic(self._pointer, _ORDER, 8, typ=I64))

    def _change(self, how: str, value: Number) -> Lanes:
        return Lanes(builder().atomic_rmw(how, self._pointer, _word(value), _ORDER))

    def swap(self, value: Number) -> Lanes:
        return self._change("xchg", value)

    def add(self, value: Number) -> Lanes:
        return self._change("add", value)

    def unite(self, bits: Number) -> Lanes:
        return self._change("or", bits)

    def replace(self, old: Number, new: Number) -> Lanes:
        """Whether it held `old`, and so now holds `new`."""
        outcome = builder().cmpxchg(self._pointer, _word(old), _word(new), _ORDER)
        return Lanes(builder().extract_value(outcome, 1))


def _word(value: Number) -> ir.Value:
    return constant(0, I64).like(value).ir


def pause() -> None:
    """Wait for some tens of nanoseconds, and leave the core to its other thread."""
    if target.is_x86():
        call("llvm.x86.sse2.pause", ir.VoidType())
    elif target.is_arm():
        call("llvm.aarch64.isb", ir.VoidType(), I32(15))


class Bell:
    """Each `wait` sleeps until one `ring`, which may come first. Python's locks need no GIL."""

    def __init__(self, place: Address) -> None:
        self._place = place

    def make(self) -> None:
        self._place.store(Lanes(call("PyThread_allocate_lock", POINTER)))
        self.wait()

    def wait(self) -> None:
        call("PyThread_acquire_lock", I32, self._place.load(POINTER).ir, I32(1))

    def ring(self) -> None:
        call("PyThread_release_lock", ir.VoidType(), self._place.load(POINTER).ir)
