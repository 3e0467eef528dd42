"""A kernel's view of each operand, at the current group of rows."""

import math
from collections.abc import Callable

from . import bundles
from .abi import Header, Operand, Slot
from .args import KernelArgs
from .simd import target
from .simd.control import Variable, block, when
from .simd.lanes import F32, F64, I64, Kind, Lanes, constant, limits, maximum, size_of, where
from .simd.memory import CACHE_LINE, Address


class Ref:
    """One operand."""

    def __init__(self, args: KernelArgs, number: int, operand: Operand, start: Address) -> None:
        self.args, self._number, self.operand = args, number, operand
        self.start = self.first_row = start
        self.width, self.held = args.spec.width, args.spec.held(operand)
        self.kind: Kind = self.held.kind
        self.vector_bytes = self.width * self.held.size
        vectors = args.spec.block if operand.per_class else 1
        self.buffer = Address.on_stack(self.vector_bytes * (vectors + 1))  # One for padding.
        self._contents = [Variable.of(constant(-1, I64)).evict() for _ in range(3)]
        self._fillings: list[str] = []

    def __getitem__(self, word: Slot) -> Lanes:
        return self.args.slot(self._number, word)

    @property
    def given(self) -> Lanes:
        return ~self[Slot.TRANSFER].equals(0)

    @property
    def row_stride(self) -> Lanes:
        stride, elastic = self[Slot.ROW_STRIDE], self.args[Header.SIZED_BY] > 0
        return stride * where(elastic, self.args.classes, 1) if self.operand.per_class else stride

    def decode(self, held: Lanes, real: Kind) -> Lanes:
        if (self.kind, real) != (F64, F32):
            return self.held.decode(held, real)
        # NaN hands the row to the precise trace, since float32 has lost this number's digits.
        narrow = held.to(real)
        return where((abs(narrow) < float(limits(real).tiny)) & ~held.equals(0), math.nan, narrow)

    def transfer(self, memory: Address, buffer: Address, *how: Lanes, padding: float = 0) -> None:
        last = constant(padding, F64), self[Slot.TRANSFER_AHEAD]
        Address.at(self[Slot.TRANSFER]).call(memory.number(), buffer.number(), *how, *last)

    def is_stale(self, memory: Address, lanes: Lanes, count: Lanes, filling: str) -> Lanes:
        """Whether the buffer must be filled, which the caller then does.

        A later sweep often finds its block still there, as do rows that share an operand. The
        arguments must settle which of the block's vectors are read in place.
        """
        self._fillings += [filling] * (filling not in self._fillings)
        wanted = memory.number(), lanes.packed(), count << 8 | self._fillings.index(filling)
        changes = constant(0, I64)
        for held, word in zip(self._contents, wanted, strict=True):
            changes |= held.get() ^ word
            held.set(word)
        return ~changes.equals(0)

    def _move_column(self, rows: Lanes) -> None:
        zero, one = constant(0, I64), constant(1, I64)
        how = self.row_stride, zero, one, rows.packed(), zero
        self.transfer(self.first_row, self.buffer, *how)

    def _for_each_lane(self, kind: Kind) -> Lanes:
        """The buffer's value for each row."""
        with when(self.args.packed, likely=False):
            values = self.buffer.load(kind, self.width)
            self.buffer.store(bundles.repeated(values, self.args[Header.BUNDLE]))
        return self.buffer.load(kind, self.width)

    def read_column(self, rows: Lanes) -> Lanes:
        self._move_column(rows)
        return self._for_each_lane(F64)

    def write_column(self, values: Lanes, rows: Lanes) -> None:
        with block() as end:
            with when(rows.all()):
                for kind in F32, F64:
                    with when(self[Slot.DIRECT].equals(size_of(kind))):
                        self.first_row.store(values.to(kind))
                        end.leave()
            self.buffer.store(values)
            self._move_column(rows)

    def pick(self, index: Lanes, only: Lanes, rows: Lanes) -> Lanes:
        """Rows that are not wanted are read at class 0, which is faster than a mask."""
        self.buffer.store(where(only, index, 0))
        self._contents[-1].set(-1)
        places = self.first_row.number(), self.buffer.number()
        strides = self.row_stride, self[Slot.CLASS_STRIDE]
        Address.at(self[Slot.GATHER]).call(*places, *strides, rows.packed())
        return where(only, self._for_each_lane(self.args.spec.real), 0)


class Block:
    """Some classes of a row, or of a group of rows, as vectors that begin PITCH elements apart."""

    def __init__(self, args: KernelArgs, start: Lanes, count: Lanes) -> None:
        self.start, self.count, self.elements = start, count, count * args[Header.BUNDLE]
        self.whole = self.elements * args[Header.INVERSE_PITCH] >> 32
        left = self.elements - self.whole * args[Header.PITCH]
        self.tail = (1 << left) - 1  # The lanes of a last vector that is not whole.
        self.steps = self.whole + (left > 0).to(I64)
        # The steps that can be read in place. Where vectors overlap, the last would reach too far.
        self.inside = maximum(self.whole - (args[Header.PITCH] < args.spec.width).to(I64), 0)


class Tile:
    """One block of an operand, as vectors: where they lie if possible, and else in its buffer."""

    def __init__(self, ref: Ref, row: Lanes, block: Block, lanes: Lanes, masked: bool) -> None:
        """If the sweep is `masked`, a last vector that is not whole needs no padding."""
        self._ref, self._block, self._lanes, args = ref, block, lanes, ref.args
        self._memory = ref.first_row + row * ref.row_stride + block.start * ref[Slot.CLASS_STRIDE]
        self._masked = masked
        across = ~(args.along | args.bundled)
        # The idle lanes of a last group may read on into the next class, if there is one.
        fits = lanes.all() | (block.start + block.count < args.classes)
        self._direct = (ref[Slot.DIRECT] > 0) & (~across | fits)
        # An operand that all classes share, such as a scalar, needs one vector for all steps.
        self._constant = ref[Slot.CLASS_STRIDE].equals(0) & ~args.bundled
        self._constant &= masked and not ref.operand.written
        self._pitch = where(
            across & self._direct | self._constant,
            ref[Slot.CLASS_STRIDE],
            args[Header.PITCH] * ref.held.size,
        )
        self._in_place = where(self._direct, block.inside, 0)
        self._source: Address | None = None

    def move(self, padding: float = 0) -> None:
        """Fill the buffer, or empty it, with the vectors that are not used in place."""
        ref, args, found = self._ref, self._ref.args, self._block
        skipped = self._in_place * self._pitch
        memory, buffer = self._memory + skipped, ref.buffer + skipped
        with when(self._in_place < found.steps), block() as end:
            if not ref.operand.written:
                filling = f"{padding} {self._masked}"
                end.leave_if(~ref.is_stale(self._memory, self._lanes, found.count, filling))
            if target.has_masked_moves() and ref.held.size >= 4:
                with when(self._direct & args.along):
                    tail = found.tail.unpacked(ref.width)
                    if ref.operand.written:
                        memory.store_masked(buffer.load(ref.kind, ref.width), tail)
                    else:
                        buffer.store(where(tail, memory.load_masked(ref.kind, tail), padding))
                    end.leave()
            class_stride, left = ref[Slot.CLASS_STRIDE], found.elements - skipped // ref.held.size
            flattened = (
                where(self._direct, 1, found.count),
                where(self._direct, left, args[Header.BUNDLE]),
            )
            whole = where(self._constant, 1, found.whole - self._in_place)
            ref.transfer(
                memory,
                buffer,
                where(args.along, ref[Slot.ELEMENT_STRIDE], ref.row_stride),
                where(args.along & ~args.bundled, class_stride * ref.width, class_stride),
                where(args.bundled, flattened[0], whole),
                where(args.along, 2**ref.width - 1, self._lanes.packed()),
                where(args.bundled, flattened[1], where(self._constant, 0, found.tail)),
                padding=padding,
            )

    def _start(self, step: Lanes) -> Address:
        return self._ref.buffer.unless(step < self._in_place, self._memory)

    def settle(self, step: Lanes) -> None:
        """The steps that follow lie where this one does, so their loop need not ask."""
        self._source = self._start(step)

    def _vector(self, step: Lanes) -> Address:
        return (self._source or self._start(step)) + step * self._pitch

    def held(self, step: Lanes) -> Lanes:
        return self._vector(step).load(self._ref.kind, self._ref.width)

    def load(self, step: Lanes, real: Kind) -> Lanes:
        return self._ref.decode(self.held(step), real)

    def store(self, step: Lanes, value: Lanes) -> None:
        self._vector(step).store(value.to(self._ref.kind))

    def prefetcher(self, first: Lanes, again: bool) -> Callable[[], None]:
        """What each step of a loop calls, from the `first`.

        A group that is swept `again` is in the cache, which leaves time to fetch the next.
        """
        ref, distance = self._ref, self._ref[Slot.PREFETCH_DISTANCE]
        if again and not ref.operand.written:
            following = ref.args[Header.GROUP] * ref.row_stride
            distance = where(ref.args.along & ~ref.args.bundled, following, distance)
        stride = ref[Slot.PREFETCH_STRIDE]
        ahead = Variable.of((self._memory + distance + first * stride).number())

        def prefetch() -> None:
            # A broad vector ends in a line that no other step of its sweep begins in.
            for offset in range(0, ref.vector_bytes + ref.args.spec.broad, CACHE_LINE):
                (Address.at(ahead.get()) + offset).prefetch()
            ahead.set(ahead.get() + stride)

        return prefetch
