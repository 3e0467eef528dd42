"""What every job shares: threads claim numbered tasks, and each array is a `Table`."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from operator import mul

from ..abi import FIRST_OPERAND, Header, Workspace
from ..kernel import Kernel, entry_point, traced
from ..simd.atomic import Atomic
from ..simd.control import Variable, block, loop, repeat
from ..simd.entry import Arrays
from ..simd.lanes import BOOL, F64, I64, Lanes, constant, minimum, where
from ..simd.memory import Address

SCRATCH = FIRST_OPERAND  # Among the arrays. It has a row for each thread, and the tables follow.
type Index = Lanes | int


class Table:
    """An array, whose element type the job knows."""

    def __init__(self, arrays: Arrays, number: int) -> None:
        self._arrays, self._number = arrays, number

    def _data(self) -> Address:
        return self._arrays.data(self._number)

    def length(self, axis: int = 0) -> Lanes:
        return self._arrays.length(self._number, axis)

    def stride(self, axis: int = 0) -> Lanes:
        return self._arrays.stride(self._number, axis)

    def __getitem__(self, index: Index | tuple[Index, ...]) -> Address:
        """Axes that are left out count as 0."""
        place = self._data()
        for axis, number in enumerate(index if isinstance(index, tuple) else (index,)):
            place += self.stride(axis) * number
        return place


class Region(Table):
    """An array in C order that a job lays out by itself."""

    def __init__(self, start: Address, shape: Sequence[Index], size: int) -> None:
        self._start, self._size = start, size
        self._shape = [constant(0, I64).like(length) for length in shape]
        self.end = start + self.length() * self.stride()

    def _data(self) -> Address:
        return self._start

    def length(self, axis: int = 0) -> Lanes:
        return self._shape[axis]

    def stride(self, axis: int = 0) -> Lanes:
        return reduce(mul, self._shape[axis + 1 :], constant(self._size, I64))


class Task:
    number: Lanes

    def __init__(self, arrays: Arrays) -> None:
        self._arrays, self.flagged = arrays, Variable.of(constant(0, BOOL))
        self.parameters = arrays.data(1)
        self.seat = Atomic(arrays.data(2) + Workspace.STAGE * 8).add(1)
        # It starts as zeros, and keeps what the thread's last task left in it.
        self.scratch = Table(arrays, SCRATCH)[self.seat]

    def parameter(self, number: int) -> Lanes:
        return (self.parameters + number * 8).load_fixed(F64)

    def count(self, number: int) -> Lanes:
        """A parameter that is a whole number."""
        return self.parameter(number).to(I64)

    def flag(self, condition: Lanes) -> None:
        """The caller learns whether it held in any task."""
        self.flagged.set(self.flagged.get() | condition)

    @contextmanager
    def each(self) -> Iterator[None]:
        """Loop over the tasks that this thread claims."""
        header, workspace = self._arrays.data(0), self._arrays.data(2)
        stop = (workspace + Workspace.STOP_TASK * 8).load_fixed(I64)
        size = (header + Header.GROUP * 8).load_fixed(I64)
        with block() as end, repeat(lambda: constant(1, BOOL)):
            first = Atomic(workspace + Workspace.NEXT_TASK * 8).add(size)
            end.leave_if(first >= stop)
            with loop(first, minimum(first + size, stop)) as self.number:
                yield


class Job:
    """A frozen dataclass, whose fields select the code, so that its repr names a kernel."""

    __call__: Callable[..., None]  # It takes the task, and then each table.


def _trace(job: Job, arrays: Arrays) -> Lanes:
    task, count = Task(arrays), len(inspect.signature(job).parameters) - 1
    with task.each():
        job(task, *(Table(arrays, SCRATCH + 1 + number) for number in range(count)))
    return where(task.flagged.get(), 1, 0)


def kernel_of(job: Job) -> Kernel:
    return entry_point(traced(repr(job), partial(_trace, job)))
