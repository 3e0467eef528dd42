"""Variables, branches and loops of a traced function."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from llvmlite import ir

from .lanes import BOOL, I64, Kind, Lanes, Number, builder, constant, shaped


def stack_slot(llvm_type: Any) -> Any:
    """Uninitialised. Numba's own helper zeroes a buffer byte by byte, and LLVM chokes on that."""
    with builder().goto_entry_block():
        return builder().alloca(llvm_type)


def expose(pointer: Any) -> None:
    """LLVM must take it that what lies there is read and changed here, and so keep it in memory."""
    signature = ir.FunctionType(ir.VoidType(), [pointer.type])
    builder().asm(signature, "", "r", [pointer], side_effect=True)


class Variable:
    """A value that branches and loops can change. LLVM keeps it in registers."""

    def __init__(self, kind: Kind, width: int = 1) -> None:
        self._model = constant(0, kind, width)
        self._slot = stack_slot(shaped(kind, width))

    def evict(self) -> Variable:
        """Keep it in memory instead, which leaves the registers to the loops that it outlives."""
        expose(self._slot)
        return self

    @classmethod
    def of(cls, value: Lanes) -> Variable:
        variable = cls(value.kind, value.width)
        variable.set(value)
        return variable

    def get(self) -> Lanes:
        return Lanes(builder().load(self._slot))

    def set(self, value: Number) -> None:
        builder().store(self._model.like(value).ir, self._slot)


def when(condition: Lanes, likely: bool | None = None) -> AbstractContextManager[Any]:
    return builder().if_then(condition.ir, likely)


class Exit:
    """The end of a `block`."""

    def __init__(self) -> None:
        self.target = builder().append_basic_block()

    def leave(self) -> None:
        """Jump to the end. This must be the last statement of a `when`."""
        builder().branch(self.target)

    def leave_if(self, condition: Lanes) -> None:
        with when(condition):
            self.leave()


@contextmanager
def block() -> Iterator[Exit]:
    end = Exit()
    yield end
    end.leave()
    builder().position_at_end(end.target)


@contextmanager
def repeat(condition: Callable[[], Lanes], optimise: bool = False) -> Iterator[None]:
    """A while loop. Its width is usually chosen, and LLVM must not unroll or vectorise it."""
    emit, module = builder(), builder().module
    test, body, end = (emit.append_basic_block() for _ in range(3))
    emit.branch(test)
    emit.position_at_end(test)
    emit.cbranch(condition().ir, body, end)
    emit.position_at_end(body)
    yield
    hints = [["llvm.loop.unroll.disable"], ["llvm.loop.vectorize.enable", BOOL(0)]]
    nodes = [module.add_metadata(hint) for hint in hints if not optimise]
    identity = ir.MDValue(module, nodes, name=str(len(module.metadata)))
    identity.operands = (identity, *nodes)
    emit.branch(test).set_metadata("llvm.loop", identity)
    emit.position_at_end(end)


@contextmanager
def retrying() -> Iterator[Callable[[Lanes], None]]:
    """A loop that runs at least once, so its values outlive it. It ends with `again(condition)`."""
    top, end = builder().append_basic_block(), builder().append_basic_block()
    builder().branch(top)
    builder().position_at_end(top)
    yield lambda condition: builder().cbranch(condition.ir, top, end)
    builder().position_at_end(end)


@contextmanager
def loop(start: Number, stop: Number, step: Number = 1, optimise: bool = False) -> Iterator[Lanes]:
    index = Variable(I64)
    index.set(start)
    with repeat(lambda: index.get() < stop, optimise):
        current = index.get()
        yield current
        index.set(current + step)


@contextmanager
def each_bit(bits: Lanes) -> Iterator[Lanes]:
    """Loop over the positions of the bits that are set."""
    left = Variable.of(bits)
    with repeat(lambda: ~left.get().equals(0)):
        current = left.get()
        yield current.intrinsic("cttz", constant(1, BOOL))
        left.set(current & (current - 1))
