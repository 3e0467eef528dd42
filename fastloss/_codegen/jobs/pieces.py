"""A ufunc's loop over a matrix, a piece a task."""

from dataclasses import dataclass

from ..simd.control import block, loop, when
from ..simd.lanes import I64, Lanes, integer, minimum, where
from ..simd.memory import Address
from ..ufuncs import SHARED_FROM
from .job import Job, Table, Task

PIECE = SHARED_FROM // 8  # So the loop does each piece itself.


@dataclass(frozen=True)
class Pieces(Job):
    """A piece is a part of one row, or several whole ones, which the result has without gaps."""

    sizes: tuple[int, ...]  # Of each operand's elements. The last is the result.

    def __call__(self, task: Task, call: Table, walks: Table) -> None:
        """`call` has the loop, its data, the matrix's shape, and the rows in a piece.

        `walks` has each operand's address, and its strides between rows and within one.
        """
        function, data, rows, columns, most = (call[n].load(I64) for n in range(5))
        across, count = (columns + PIECE - 1) // PIECE, len(self.sizes)
        top, left = task.number // across * most, task.number % across * PIECE
        height, width = minimum(rows - top, most), minimum(columns - left, PIECE)
        length, places, strides = (Address.on_stack(8 * words) for words in (1, count, count))
        length.store(height * width)
        for n, size in enumerate(self.sizes):
            start, row_stride, stride = (walks[n, word].load(I64) for word in range(3))
            place = Address.at(start + top * row_stride + left * stride)
            if n < count - 1:
                buffer = task.scratch + n * 8 * PIECE
                with when(apart := (height > 1) & ~row_stride.equals(stride * width)):
                    _gather(place, row_stride, stride, buffer, height, width, size)
                place, stride = place.unless(apart, buffer), where(apart, size, stride)
            (places + 8 * n).store(place.number())
            (strides + 8 * n).store(stride)
        Address.at(function).call(places.number(), length.number(), strides.number(), data)


def _gather(
    source: Address,
    row_stride: Lanes,
    stride: Lanes,
    buffer: Address,
    height: Lanes,
    width: Lanes,
    size: int,
) -> None:
    def copy(row: Lanes, column: Lanes, step: Lanes | int) -> None:
        value = (source + (row * row_stride + column * step)).load(integer(8 * size))
        (buffer + (row * width + column) * size).store(value)

    with block() as end:
        for known in size, 0:  # LLVM moves such rows as vectors.
            with when(stride.equals(known) & (width >= 8)):
                with loop(0, height) as row, loop(0, width, optimise=True) as column:
                    copy(row, column, known)
                end.leave()
        with loop(0, width) as column, loop(0, height, optimise=True) as row:
            copy(row, column, stride)
