"""The register that says how a thread rounds, and whether it flushes subnormals to zero."""

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from . import target
from .control import when
from .lanes import I32, I64, Lanes, call, constant
from .memory import Address

_X86_FLAGS = 0x3F  # They record what has happened, and are no part of the mode.


def standard_mode() -> Lanes:
    """Round to nearest, keep subnormals, and trap on nothing."""
    return constant(0x1F80 if target.is_x86() else 0, I64)


def _current_mode() -> Lanes:
    """Only x86 and Arm are known."""
    if target.is_arm():
        return Lanes(call("llvm.aarch64.get.fpcr", I64))
    if not target.is_x86():
        return standard_mode()
    word = Address.on_stack(4)
    call("llvm.x86.sse.stmxcsr", ir.VoidType(), word.ir)
    return word.load(I32).to(I64)


def swap_mode(mode: Lanes) -> Lanes:
    """Set the register, and return what it held."""
    old = _current_mode()
    if target.is_arm():
        call("llvm.aarch64.set.fpcr", ir.VoidType(), mode.ir)
    elif target.is_x86():
        (word := Address.on_stack(4)).store(mode.to(I32))
        call("llvm.x86.sse.ldmxcsr", ir.VoidType(), word.ir)
    return old


@contextmanager
def standard_mode_inside() -> Iterator[None]:
    """Setting the register is slow, so it is done only where it must be."""
    old = _current_mode()
    other = ~(old & ~_X86_FLAGS).equals(standard_mode())
    with when(other, likely=False):
        swap_mode(standard_mode())
    yield
    with when(other, likely=False):
        swap_mode(old)
