"""A kernel with its plan: everything about a computation but the addresses of its arrays."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from .._formulas.interface import Formula
from .._inputs.arrays import Array, storage_of
from .._kernels import transfer
from .._kernels.frame import SETTINGS, TALLY, Board, Operand, Plan, Slot, Spec, Status
from .._kernels.kernel import kernel
from .._kernels.segments import records_needed
from .._kernels.sums import record_bytes
from .._simd.lanes import F64, size_of
from . import threads
from .layout import Walk, merge_axes

_SHARED_FROM = 2**18  # Below this many elements, releasing the GIL costs more than it gains.
# In float32 elements of entropy: what finishing a row costs, and what repays waking a thread.
_ROW_EFFORT, _THREAD_EFFORT = 16, 2**19
_BETWEEN_SIGNALS = 2**26  # Elements that the calling thread takes on without a look at Ctrl-C.
_NEEDS_PRECISE = Status.NEEDS_PRECISE.value
_HEADER = len(Board)


class Bound(NamedTuple):
    """An operand, and which of a call's arrays it is."""

    operand: Operand
    source: int | None = None  # None if it is not given.
    dtype: np.dtype = np.dtype(float)
    strides: tuple[int, ...] = ()  # For each axis of the whole shape.
    residue: bool = False


class Job:
    def __init__(
        self,
        formula: Formula,
        single: bool,
        settings: Mapping[str, float],
        shape: tuple[int, ...],
        class_axes: Sequence[int],
        operands: Sequence[Bound],
        judge: Callable[[list[Array], Array, int], None],
        picked: Sequence[str] = (),
        in_place: bool = False,
    ) -> None:
        """`in_place` work cannot be started over or replayed, since it destroys its input.

        `judge` gets the arrays, the board and the Status of a run that has something to report.
        """
        self._judge = judge
        self._spec = spec = Spec(formula, single, tuple(bound.operand for bound in operands))
        batch = [axis for axis in range(len(shape)) if axis not in class_axes]
        self._batch_shape = [1 if a in class_axes else n for a, n in enumerate(shape)]
        # The operands with the most distinct elements decide the order of the walk.
        strides = [bound.strides or (0,) * len(shape) for bound in operands]
        order = sorted(range(len(operands)), key=lambda i: -_extent(shape, strides[i]))
        numbering = [
            math.prod(self._batch_shape[a + 1 :]) * (a in batch) for a in range(len(shape))
        ]
        ordered = [*(strides[i] for i in order), numbering]
        (classes,) = merge_axes(shape, ordered, class_axes)
        walk = Walk(classes, merge_axes(shape, ordered, batch), spec.width, not in_place)

        self._board_size = self._tally_end = _HEADER + walk.batches * len(TALLY)
        if walk.segments > 1:
            records = records_needed(walk.groups, walk.segments)
            self._board_size += records * record_bytes(spec.width) // 8
        header = walk.words | {
            Plan.ROW_NUMBER_STRIDE: walk.run.strides[-1],
            Plan.PARTIALS: self._tally_end * 8,
        }
        words = [header[word] for word in Plan]
        words += np.array([settings.get(n, math.nan) for n in SETTINGS]).view(np.int64).tolist()
        places = [order.index(number) for number in range(len(operands))]
        for bound, place in zip(operands, places, strict=True):
            words += self._slot(bound, walk, place, bound.operand.name in picked)
        for axis in walk.outer:
            words += [axis.length, axis.strides[-1], *(axis.strides[place] for place in places)]
        self._plan = np.array(words, np.int64)

        self._walk, self._shared = walk, walk.size >= _SHARED_FROM
        streams = sum(operand.per_class for operand in spec.operands)
        effort = walk.size * streams * formula.effort + math.prod(self._batch_shape) * _ROW_EFFORT
        worth = effort * size_of(spec.real) // (4 * _THREAD_EFFORT)
        self._useful_threads = min(worth, walk.batches * walk.segments)
        self._arguments = itemgetter(
            -2, -1, *(-2 if b.source is None else b.source for b in operands)
        )
        self._precise = in_place
        self._kernel = kernel(spec, in_place)

    def _slot(self, bound: Bound, walk: Walk, place: int, picked: bool) -> list[int]:
        slot = dict.fromkeys(Slot, 0)
        if bound.source is not None:
            (_, per_class, written), width = bound.operand, self._spec.width
            real = self._spec.real if per_class else F64
            storage = storage_of(bound.dtype)
            assert storage
            storage = replace(storage, residue=bound.residue)
            class_stride = walk.classes.strides[place]
            plain = storage.kind == real and class_stride == size_of(real) and not bound.residue
            slot[Slot.TRANSFER] = transfer.transfer(storage, real, width, written, per_class)
            slot[Slot.GATHER] = transfer.gather(storage, real, width) if picked else 0
            slot[Slot.DIRECT] = walk.along and plain
            slot[Slot.CLASS_STRIDE], slot[Slot.ROW_STRIDE] = class_stride, walk.run.strides[place]
            slot[Slot.PREFETCH_DISTANCE], slot[Slot.PREFETCH_STRIDE] = walk.prefetch(place)
        return list(slot.values())

    def run(self, arrays: list[Array], scale: float = 0.0, centre: float = 0.0) -> Array:
        """Return the board."""
        precise = self._precise
        if self._shared:  # The segments' sums are written before they are read.
            board = np.empty(self._board_size)
            board[: self._tally_end] = 0
        else:
            board = np.zeros(self._board_size)
        if scale or centre:
            board[Board.SCALE], board[Board.CENTRE] = scale, centre
        arguments = self._arguments([*arrays, self._plan, board])
        status = self._share(arguments, board) if self._shared else self._kernel(arguments, 0)
        if status:
            if status & _NEEDS_PRECISE and not precise:
                self._kernel = kernel(self._spec, True)
                self._precise = True
                return self.run(arrays, scale, centre)
            self._judge(arrays, board, status)
        return board

    def _share(self, arguments: tuple[Array, ...], board: Array) -> int:
        walk, work, counter = self._walk, partial(self._kernel, arguments), board.view(np.int64)
        tasks = walk.batches * walk.segments
        budget = max(1, _BETWEEN_SIGNALS * tasks // walk.size)
        close = partial(counter.__setitem__, Board.NEXT_TASK, tasks)
        while True:
            status = threads.share(work, close, self._useful_threads, budget)
            if walk.segments == 1 or status & _NEEDS_PRECISE:
                return status
            counter[Board.NEXT_TASK], board[Board.MERGING] = 0, 1
            status = work(0)
            if status & _NEEDS_PRECISE or not status & Status.SWEEPS_LEFT:
                return status
            counter[Board.NEXT_TASK], board[Board.MERGING] = 0, 0
            board[Board.STAGE] += 1

    def tally(self, board: Array) -> list[float]:
        """TALLY's sums, over all tasks."""
        words = board[_HEADER : self._tally_end].tolist()
        if len(words) == len(TALLY):
            return words
        return [sum(words[word :: len(TALLY)]) for word in range(len(TALLY))]

    def first_invalid(self, board: Array) -> tuple[int, ...]:
        """The index of the first invalid row, with 0 on the class axis."""
        start = _HEADER + TALLY.index("first invalid")
        number = int(board[start : self._tally_end : len(TALLY)].min())
        return tuple(map(int, np.unravel_index(number, self._batch_shape)))


def _extent(shape: Sequence[int], strides: Sequence[int]) -> int:
    return math.prod(length for length, stride in zip(shape, strides, strict=True) if stride)
