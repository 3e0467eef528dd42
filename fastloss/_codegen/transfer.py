"""Move vectors between an array, in any dtype and layout, and a small buffer of plain floats.

These are compiled once a dtype and called by address, so a formula's kernel serves every dtype.
"""

from collections.abc import Callable
from functools import partial

from .cache import c_function
from .simd import target
from .simd.control import Exit, Variable, block, loop, when
from .simd.lanes import BOOL, F32, F64, I64, Kind, Lanes, constant, iota, minimum, size_of, where
from .simd.memory import CACHE_LINE, Address
from .simd.storage import Storage

ARGUMENTS = *[I64] * 7, F64, I64  # Of a transfer. The float is its padding.
_STRIP = 4  # Classes that are transposed at a time.
_PIECE = 8  # Lanes that are moved one by one, in straight code.


def transfer(storage: Storage, held: Storage, width: int, writes: bool, per_class: bool) -> int:
    """A function that moves `steps` vectors under the mask `lanes`, and one under a `tail`.

    A reader that transposes prefetches what lies `ahead` bytes on, unless that is 0. `held` is the
    buffer's type. A half float is so held only where it lies side by side.
    """
    trace = partial(_trace_transfer, storage, held, width, writes, per_class and held.size > 2)
    name = f"transfer {storage} {held} {width} {writes} {per_class}"
    return c_function(name, trace, *ARGUMENTS)


def gather(storage: Storage, real: Kind, width: int) -> int:
    """A function that replaces the buffer's class numbers by those elements of the first rows."""

    def trace(memory: Lanes, buffer: Lanes, row: Lanes, column: Lanes, lanes: Lanes) -> Lanes:
        # One by one, since a masked gather may become a branch for each lane.
        count, place = (~lanes).intrinsic("cttz", constant(0, BOOL)), Address.at(buffer)
        with loop(0, minimum(count, width)) as lane:
            offset = lane * row + (place + lane * 8).load(F64).to(I64) * column
            stored = (Address.at(memory) + offset).load(storage.kind)
            (place + lane * size_of(real)).store(storage.decode(stored, real))
        return constant(0, I64)

    return c_function(f"gather {storage} {real} {width}", trace, *[I64] * 5)


def _trace_transfer(
    storage: Storage, held: Storage, width: int, writes: bool, per_class: bool, *arguments: Lanes
) -> Lanes:
    memory, buffer, lane_stride, step_stride, steps, lanes, tail, padding, ahead = arguments
    places = Address.at(memory), Address.at(buffer)
    mover = (_Writer if writes else _Reader)(
        storage, held, width, *places, lane_stride, step_stride, ahead
    )
    size, done = storage.size, Variable.of(constant(0, I64))

    def each_step(move: Callable[[Lanes], None]) -> None:
        with loop(0, steps) as step:
            move(step)

    def path(end: Exit, condition: Lanes, run: Callable[[], None]) -> None:
        with when(condition):
            run()
            done.set(steps)
            end.leave()

    with when(lanes.equals(2**width - 1)), block() as end:
        path(end, lane_stride.equals(size), lambda: each_step(mover.neighbours))
        if isinstance(mover, _Reader):
            path(end, lane_stride.equals(0), lambda: each_step(mover.repeated))
            path(end, lane_stride.equals(-size), lambda: each_step(mover.reversed))
        if per_class:
            with when(step_stride.equals(size)):
                path(end, steps >= _STRIP, lambda: mover.strips(steps))
                for classes in range(2, _STRIP):
                    dense = steps.equals(classes) & lane_stride.equals(classes * size)
                    path(end, dense, partial(mover.interleaved, classes))
        each_step(mover.strided)
        done.set(steps)
    # The whole steps, and then the tail.
    with loop((done.get() >= steps).to(I64), where(tail.equals(0), 1, 2)) as turn:
        mask = where(turn > 0, tail, lanes).unpacked(width)
        stop = steps + turn
        with block() as end:
            for offsets in None, iota(I64, width) * lane_stride:
                with when(lane_stride.equals(size) | (offsets is not None)):
                    with loop(done.get(), stop) as step:
                        mover.masked(step, mask, offsets, padding)
                    end.leave()
        done.set(steps)
    return constant(0, I64)


def prefetch(places: list[Address], ahead: Lanes, size: int = 1) -> None:
    """The lines that lie so far ahead of `size` bytes at each place."""
    with when(~ahead.equals(0)):
        for place in places:
            for offset in range(0, size, CACHE_LINE):
                (place + offset + ahead).prefetch()


def join(pieces: list[Lanes]) -> Lanes:
    if len(pieces) == 1:
        return pieces[0]
    low, high = join(pieces[: len(pieces) // 2]), join(pieces[len(pieces) // 2 :])
    return low.shuffle(range(2 * low.width), high)


def transpose_quads(vectors: list[Lanes]) -> list[Lanes]:
    """Transpose each 4 × 4 square of four vectors: the shuffles that every CPU does cheaply."""
    width = vectors[0].width

    def mix(a: Lanes, b: Lanes, *pattern: int) -> Lanes:
        return a.shuffle([quad + i for quad in range(0, width, 4) for i in pattern], b)

    a, b, c, d = vectors
    pairs = [
        (mix(a, b, *pattern), mix(c, d, *pattern))
        for pattern in ((0, width, 1, width + 1), (2, width + 2, 3, width + 3))
    ]
    return [mix(x, y, i, i + 1, width + i, width + i + 1) for x, y in pairs for i in (0, 2)]


class _Mover:
    def __init__(
        self,
        storage: Storage,
        held: Storage,
        width: int,
        memory: Address,
        buffer: Address,
        lane_stride: Lanes,
        step_stride: Lanes,
        ahead: Lanes,
    ) -> None:
        self.storage, self.held, self.width = storage, held, width
        self.real = F64 if held.size == 8 else F32
        self._memory, self._buffer, self._ahead = memory, buffer, ahead
        self._lane_stride, self._step_stride = lane_stride, step_stride

    def memory(self, step: Lanes | int, lane: Lanes | int = 0) -> Address:
        return self._memory + self._lane_stride * lane + self._step_stride * step

    def buffer(self, step: Lanes | int, lane: Lanes | int = 0) -> Address:
        return self._buffer + (step * self.width + lane) * self.held.size

    def strips(self, steps: Lanes) -> None:
        """Rows that lie along the steps. The last strip overlaps, so that none passes the end."""
        # A few rows at a time, because many with one stride evict each other from the cache.
        height = min(self.width, max(4, target.register_bytes() // size_of(self.real)))
        with loop(0, self.width, height) as first, loop(0, steps, _STRIP) as start:
            step = minimum(start, steps - _STRIP)
            corner = self._memory + self._lane_stride * first + step * self.storage.size
            rows = [corner + self._lane_stride * row for row in range(height)]
            self.strip(rows, [self.buffer(step + offset, first) for offset in range(_STRIP)])

    def strip(self, rows: list[Address], columns: list[Address]) -> None:
        raise NotImplementedError


class _Reader(_Mover):
    def _put(self, step: Lanes | int, stored: Lanes) -> None:
        self.buffer(step).store(self._converted(stored))

    def _converted(self, stored: Lanes) -> Lanes:
        if self.storage == self.held:
            return stored
        return self.storage.decode(stored, self.real)

    def neighbours(self, step: Lanes) -> None:
        self._put(step, self.memory(step).load(self.storage.kind, self.width))

    def repeated(self, step: Lanes) -> None:
        self._put(step, self.memory(step).load(self.storage.kind).spread(self.width))

    def reversed(self, step: Lanes) -> None:
        stored = self.memory(step, self.width - 1).load(self.storage.kind, self.width)
        self._put(step, stored.shuffle(range(self.width)[::-1]))

    def strided(self, step: Lanes) -> None:
        with loop(0, self.width, _PIECE) as first:
            stored = self.memory(step, first).gather(self.storage.kind, self._lane_stride, _PIECE)
            self.buffer(step, first).store(self._converted(stored))

    def strip(self, rows: list[Address], columns: list[Address]) -> None:
        prefetch(rows, self._ahead)
        stored = [row.load(self.storage.kind, 4) for row in rows]
        quads = [self.storage.decode(join(stored[first::4]), self.real) for first in range(4)]
        for column, vector in zip(columns, transpose_quads(quads), strict=True):
            column.store(vector)

    def interleaved(self, classes: int) -> None:
        prefetch([self.memory(0)], self._ahead, classes * self.width * self.storage.size)
        stored = self.memory(0).load(self.storage.kind, classes * self.width)
        values = self.storage.decode(stored, self.real)
        for step in range(classes):
            self.buffer(step).store(values.shuffle(range(step, values.width, classes)))

    def masked(self, step: Lanes, mask: Lanes, offsets: Lanes | None, padding: Lanes) -> None:
        stored = self.memory(step).load_masked(self.storage.kind, mask, offsets)
        self.buffer(step).store(where(mask, self._converted(stored), self.held.encode(padding)))


class _Writer(_Mover):
    def _take(self, step: Lanes | int, vectors: int = 1) -> Lanes:
        return self.buffer(step).load(self.real, vectors * self.width)

    def neighbours(self, step: Lanes) -> None:
        self.memory(step).store(self.storage.encode(self._take(step)))

    def strided(self, step: Lanes) -> None:
        with loop(0, self.width, _PIECE) as first:
            stored = self.storage.encode(self.buffer(step, first).load(self.real, _PIECE))
            for lane in range(_PIECE):
                self.memory(step, first + lane).store(stored.lane(constant(lane, I64)))

    def strip(self, rows: list[Address], columns: list[Address]) -> None:
        vectors = [column.load(self.real, len(rows)) for column in columns]
        for first, quads in enumerate(transpose_quads(vectors)):
            stored = self.storage.encode(quads)
            for quad in range(0, len(rows), 4):
                rows[quad + first].store(stored.shuffle(range(quad, quad + 4)))

    def interleaved(self, classes: int) -> None:
        order = [step * self.width + lane for lane in range(self.width) for step in range(classes)]
        self.memory(0).store(self.storage.encode(self._take(0, classes).shuffle(order)))

    def masked(self, step: Lanes, mask: Lanes, offsets: Lanes | None, padding: Lanes) -> None:
        self.memory(step).store_masked(self.storage.encode(self._take(step)), mask, offsets)
