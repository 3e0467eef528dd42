"""A ufunc's long loop, a piece a task."""

from dataclasses import dataclass

from ..simd.lanes import I64, minimum
from ..simd.memory import Address
from ..ufuncs import SHARED_FROM
from .job import Job, Table, Task

PIECE = SHARED_FROM // 8  # So the loop does each piece itself.


@dataclass(frozen=True)
class Pieces(Job):
    operands: int

    def __call__(self, task: Task, call: Table) -> None:
        """`call` holds the loop's address, and then its four arguments."""
        words = [call[number].load(I64) for number in range(5)]
        function, addresses, length, strides = map(Address.at, words[:4])
        first, own = task.number * PIECE, Address.on_stack(8 * (1 + self.operands))
        own.store(minimum(length.load(I64) - first, PIECE))
        for offset in range(0, 8 * self.operands, 8):
            start = (addresses + offset).load(I64) + first * (strides + offset).load(I64)
            (own + (8 + offset)).store(start)
        function.call((own + 8).number(), own.number(), strides.number(), words[4])
