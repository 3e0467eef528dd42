"""The `@njit` kernel: it claims tasks from the workspace and walks their groups of rows.

Tasks depend on the shape alone, and each has a tally of its own, so the number of threads changes
no bit of a result.
"""

import math
from collections.abc import Callable
from functools import partial
from operator import add
from typing import Any

import numba
from numba.core.registry import CPUDispatcher

from .abi import ASK_RECORD_BYTES, TALLY, Header, Slot, Spec, Status, Workspace
from .cache import calling, compiled
from .group import evaluate
from .refs import KernelArgs, Ref
from .simd.control import Exit, Variable, block, loop, repeat, when
from .simd.entry import ARRAYS, over_arrays
from .simd.lanes import BOOL, F64, I8, I64, Lanes, constant, iota, minimum, where
from .simd.memory import Address
from .split import SplitReduction
from .store import Store

Kernel = Callable[[tuple[Any, ...], int], int]
body: Any = None  # See `calling`.


def _kernel(arrays: tuple[Any, ...], budget: int) -> int:
    """Take up to `budget` tasks without the GIL, or all of them with it if that is 0.

    `arrays` holds the header, the parameters, the workspace and the operands. The result is a
    Status.
    """
    return body(arrays, budget)


def dispatcher(spec: Spec, precise: bool) -> Any:
    """Most data never needs the precise trace, so the kernel without it is compiled first."""
    return compiled(
        f"{spec} {precise}",
        lambda: calling(
            _kernel, over_arrays(partial(_trace, spec, precise), len(spec.operands) + 3)
        ),
        _compile,
    )


def _compile(function: Any, store: Store) -> Any:
    """As `@njit` would, but NUMBA_DISABLE_JIT makes that return Python, which has no `body`."""
    result = CPUDispatcher(function, targetoptions={"nopython": True, "no_cfunc_wrapper": True})
    result._cache = store
    result.compile((ARRAYS, numba.int64))
    return result


def kernel(spec: Spec, precise: bool) -> Kernel:
    (overload,) = dispatcher(spec, precise).overloads.values()
    return overload.entry_point


def _trace(spec: Spec, precise: bool, arrays: list[Address], budget: Lanes) -> Lanes:
    header, parameters, workspace, *starts = arrays
    args = KernelArgs(spec, header, parameters, workspace)
    refs = {
        operand.name: Ref(args, number, operand, starts[number])
        for number, operand in enumerate(spec.operands)
    }
    segments = where(args.posted(Workspace.MERGING) > 0, 1, args[Header.SEGMENTS])
    per_task, groups = args[Header.GROUPS_PER_TASK], args[Header.GROUPS]
    status, taken = Variable.of(constant(0, I64)), Variable.of(constant(0, I64))
    with block() as end, repeat(lambda: constant(1, BOOL)):
        end.leave_if(budget.equals(ASK_RECORD_BYTES))
        with when((budget > 0) & (taken.get() >= budget)):
            status.set(status.get() | Status.TASKS_LEFT)
            end.leave()
        taken.set(taken.get() + 1)
        task = (workspace + Workspace.NEXT_TASK * 8).fetch_add(1)
        batch = task // segments
        end.leave_if(batch * per_task >= groups)
        work = _Task(args, refs, status, None if precise else end)
        with block() as abandoned:
            work.run(
                batch * per_task,
                minimum((batch + 1) * per_task, groups),
                task % segments,
                abandoned,
            )
            work.report(workspace + (batch * len(TALLY) + len(Workspace)) * 8)
    return where(budget.equals(ASK_RECORD_BYTES), args.record_bytes, status.get())


class _Task:
    def __init__(
        self, args: KernelArgs, refs: dict[str, Ref], status: Variable, give_up: Exit | None
    ) -> None:
        self._args, self._refs = args, refs
        self._status, self._give_up = status, give_up
        self._width = args.spec.width
        self._tally = {key: Variable.of(constant(0, F64, self._width)).evict() for key in TALLY}
        self._first_invalid = Variable.of(constant(math.inf, F64))

    def run(self, first: Lanes, stop: Lanes, segment: Lanes, abandoned: Exit) -> None:
        args, group = self._args, Variable.of(first)
        per_run, size = args[Header.GROUPS_PER_RUN], args[Header.GROUP]
        with repeat(lambda: group.get() < stop):
            run = group.get() // per_run
            number, *offsets = self._locate(run)
            last = minimum(stop, (run + 1) * per_run)
            with loop(group.get(), last) as current:
                row = (current - run * per_run) * size
                for ref, offset in zip(self._refs.values(), offsets, strict=True):
                    ref.first_row = ref.start + (offset + row * ref[Slot.ROW_STRIDE])
                count = minimum(size, args[Header.RUN] - row)
                present = iota(I8, self._width) < count
                split = SplitReduction(args, current, segment, abandoned, self._status)
                give_up = self._ask_for_precise if self._give_up else None
                invalid = evaluate(
                    args, self._refs, split, present, self._tally, self._status, give_up
                )
                with when(invalid.any(), likely=False):
                    self._note(invalid, number, row)
            group.set(last)

    def _ask_for_precise(self) -> None:
        assert self._give_up
        self._status.set(Status.NEEDS_PRECISE)
        self._give_up.leave()

    def _locate(self, run: Lanes) -> list[Lanes]:
        """The number of a run's first row, and each operand's offset to it."""
        args, left = self._args, Variable.of(run)
        offsets = [Variable.of(constant(0, I64)) for _ in range(len(self._refs) + 1)]
        with loop(0, args[Header.OUTER_AXES]) as axis:
            length = args.outer_axis(axis, 0)
            for word, offset in enumerate(offsets, 1):
                offset.set(offset.get() + left.get() % length * args.outer_axis(axis, word))
            left.set(left.get() // length)
        return [offset.get() for offset in offsets]

    def _note(self, invalid: Lanes, number: Lanes, row: Lanes) -> None:
        lane = where(invalid, iota(I64, self._width), self._width).fold(minimum)
        number = number + (row + lane) * self._args[Header.ROW_NUMBER_STRIDE]
        self._first_invalid.set(minimum(number.to(F64), self._first_invalid.get()))
        self._status.set(self._status.get() | Status.INVALID)

    def report(self, record: Address) -> None:
        for word, key in enumerate(TALLY):
            found = key == "first invalid"
            value = self._first_invalid.get() if found else self._tally[key].get().fold(add)
            (record + word * 8).store(value)
