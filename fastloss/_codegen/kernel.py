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

from .abi import ASK_RECORD_BYTES, FIRST_OPERAND, TALLY, Header, Spec, Status, Workspace
from .args import KernelArgs, ceil_quotient
from .cache import calling, compiled
from .group import evaluate
from .refs import Ref
from .simd.atomic import Atomic
from .simd.control import Exit, Variable, block, loop, repeat, when
from .simd.entry import ARRAYS, Arrays, over_arrays
from .simd.lanes import BOOL, F64, I8, I64, Lanes, constant, iota, minimum, where
from .simd.memory import Address
from .split import SplitReduction
from .store import Store

Kernel = Callable[[tuple[Any, ...], int], int]
body: Any = None  # See `calling`.


def _kernel(arrays: tuple[Any, ...], team: int) -> int:
    """Run the tasks on a team, or on this thread with the GIL if that is 0, and return a Status.

    `arrays` holds the header, the parameters, the workspace and the operands.
    """
    return body(arrays, team)


def dispatcher(spec: Spec, precise: bool) -> Any:
    """Most data never needs the precise trace, so the kernel without it is compiled first."""
    return traced(f"{spec} {precise}", partial(_trace, spec, precise))


def traced(name: str, trace: Callable[[Arrays], Lanes]) -> Any:
    return compiled(name, lambda: calling(_kernel, over_arrays(trace)), _compile)


def _compile(function: Any, store: Store) -> Any:
    """As `@njit` would, but NUMBA_DISABLE_JIT makes that return Python, which has no `body`."""
    result = CPUDispatcher(function, targetoptions={"nopython": True, "no_cfunc_wrapper": True})
    result._cache = store
    result.compile((ARRAYS, numba.int64))
    return result


def entry_point(function: Any) -> Kernel:
    (overload,) = function.overloads.values()
    return overload.entry_point


def kernel(spec: Spec, precise: bool) -> Kernel:
    return entry_point(dispatcher(spec, precise))


def _trace(spec: Spec, precise: bool, arrays: Arrays) -> Lanes:
    args = KernelArgs(spec, arrays)
    refs = {
        operand.name: Ref(args, number, operand, arrays.data(FIRST_OPERAND + number))
        for number, operand in enumerate(spec.operands)
    }
    per_task, stop = args[Header.GROUPS_PER_TASK], args.posted(Workspace.STOP_TASK)
    batches = ceil_quotient(args.groups, per_task)
    merging = args.posted(Workspace.MERGING) > 0
    tasks = batches * where(merging, 1, args.segments)
    status = Variable.of(constant(0, I64))
    with block() as end, repeat(lambda: constant(1, BOOL)):
        task = Atomic(args.workspace + Workspace.NEXT_TASK * 8).add(1)
        end.leave_if(task >= where(stop.equals(0), tasks, minimum(stop, tasks)))
        # One segment of all rows comes before the next, since they may share cache lines.
        segment, batch = task // batches, task % batches
        work = _Task(args, refs, status, None if precise else end)
        work.run(batch * per_task, minimum((batch + 1) * per_task, args.groups), segment)
        with when(merging | args[Header.SPLIT].equals(0)):
            work.report(args.workspace + (task * len(TALLY) + len(Workspace)) * 8)
    return where(stop.equals(ASK_RECORD_BYTES), args.record_bytes, status.get())


class _Task:
    def __init__(
        self, args: KernelArgs, refs: dict[str, Ref], status: Variable, give_up: Exit | None
    ) -> None:
        self._args, self._refs = args, refs
        self._status, self._give_up = status, give_up
        self._width = args.spec.width
        self._tally = {key: Variable.of(constant(0, F64, self._width)).evict() for key in TALLY}
        self._first_invalid = Variable.of(constant(math.inf, F64))

    def run(self, first: Lanes, stop: Lanes, segment: Lanes) -> None:
        args, group = self._args, Variable.of(first)
        per_run, size = args.groups_per_run, args[Header.GROUP]
        with repeat(lambda: group.get() < stop):
            run = group.get() // per_run
            number, *offsets = self._locate(run)
            last = minimum(stop, (run + 1) * per_run)
            with loop(group.get(), last) as current, block() as abandoned:
                row = (current - run * per_run) * size
                for ref, offset in zip(self._refs.values(), offsets, strict=True):
                    ref.first_row = ref.start + (offset + row * ref.row_stride)
                count = minimum(size, args.run - row)
                own = iota(I8, self._width) < count
                split = SplitReduction(args, current, segment, abandoned, self._status)
                give_up = self._ask_for_precise if self._give_up else None
                invalid = evaluate(args, self._refs, split, own, self._tally, self._status, give_up)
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
        self._first_invalid.set(minimum((number + 1).to(F64), self._first_invalid.get()))
        self._status.set(self._status.get() | Status.INVALID)

    def report(self, record: Address) -> None:
        for word, key in enumerate(TALLY):
            found = key == "first invalid"
            value = self._first_invalid.get() if found else self._tally[key].get().fold(add)
            (record + word * 8).store(value)
