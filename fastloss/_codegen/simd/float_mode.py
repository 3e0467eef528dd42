"""The register that says how a thread rounds, and whether it flushes subnormals to zero."""

from llvmlite import ir

from . import target
from .lanes import I32, I64, Lanes, call, constant
from .memory import Address


def standard_mode() -> Lanes:
    """Round to nearest, keep subnormals, and trap on nothing."""
    return constant(0x1F80 if target.is_x86() else 0, I64)


def swap_mode(mode: Lanes) -> Lanes:
    """Set the register, and return what it held. Only x86 and Arm are known."""
    if target.is_arm():
        old = Lanes(call("llvm.aarch64.get.fpcr", I64))
        call("llvm.aarch64.set.fpcr", ir.VoidType(), mode.ir)
        return old
    if not target.is_x86():
        return mode
    word = Address.on_stack(4)
    call("llvm.x86.sse.stmxcsr", ir.VoidType(), word.ir)
    old = word.load(I32).to(I64)
    word.store(mode.to(I32))
    call("llvm.x86.sse.ldmxcsr", ir.VoidType(), word.ir)
    return old
