"""A kernel's view of its plan, and of each operand at the current group of rows."""

from .._simd import target
from .._simd.control import block, when
from .._simd.lanes import F64, I64, Kind, Lanes, constant, size_of, where
from .._simd.memory import CACHE_LINE, Address
from .frame import BLOCK, SETTINGS, Board, Operand, Plan, Slot, Spec


class Directions:
    """The plan and the board."""

    def __init__(self, spec: Spec, plan: Address, board: Address) -> None:
        self.spec, self._plan, self.board = spec, plan, board

    def __getitem__(self, word: int | Lanes) -> Lanes:
        return (self._plan + word * 8).load_fixed(I64)

    @property
    def along(self) -> Lanes:
        return self[Plan.ALONG] > 0

    def posted(self, word: Board) -> Lanes:
        return (self.board + word * 8).load_fixed(F64)

    def setting(self, name: str) -> Lanes:
        if name in SETTINGS:
            return self[len(Plan) + SETTINGS.index(name)].view(F64)
        return self.posted(Board[name.upper()])

    def slot(self, operand: int, word: int) -> Lanes:
        return self[len(Plan) + len(SETTINGS) + operand * len(Slot) + word]

    def outer_axis(self, axis: Lanes, word: int) -> Lanes:
        """Word 0 is the length, then come the row number's stride and the operands'."""
        count = len(self.spec.operands)
        return self[axis * (count + 2) + (len(Plan) + len(SETTINGS) + count * len(Slot) + word)]


class Port:
    """One operand."""

    def __init__(
        self, directions: Directions, number: int, operand: Operand, start: Address
    ) -> None:
        self.directions, self._number, self.operand = directions, number, operand
        self.start = self.first_row = start
        self.width = directions.spec.width
        self.kind: Kind = directions.spec.real if operand.per_class else F64
        self.vector_bytes = self.width * size_of(self.kind)
        self.buffer = Address.on_stack(self.vector_bytes * (BLOCK if operand.per_class else 2))

    def __getitem__(self, word: Slot) -> Lanes:
        return self.directions.slot(self._number, word)

    @property
    def given(self) -> Lanes:
        return ~self[Slot.TRANSFER].equals(0)

    def transfer(self, memory: Address, buffer: Address, *how: Lanes, padding: float = 0) -> None:
        arguments = memory.number(), buffer.number(), *how, constant(padding, F64)
        Address.at(self[Slot.TRANSFER]).call(*arguments)

    def _move_column(self, lanes: Lanes) -> None:
        zero, one = constant(0, I64), constant(1, I64)
        how = self[Slot.ROW_STRIDE], zero, one, lanes.packed(), zero
        self.transfer(self.first_row, self.buffer, *how)

    def read_column(self, lanes: Lanes) -> Lanes:
        self._move_column(lanes)
        return self.buffer.load(F64, self.width)

    def write_column(self, values: Lanes, lanes: Lanes) -> None:
        self.buffer.store(values)
        self._move_column(lanes)

    def pick(self, index: Lanes, lanes: Lanes) -> Lanes:
        self.buffer.store(where(lanes, index, 0))
        places = self.first_row.number(), self.buffer.number()
        strides = self[Slot.ROW_STRIDE], self[Slot.CLASS_STRIDE]
        Address.at(self[Slot.GATHER]).call(*places, *strides, lanes.packed())
        return self.buffer.load(self.kind, self.width)


class Window:
    """One block of an operand, as vectors: where they lie if possible, and else in its buffer."""

    def __init__(self, port: Port, row: Lanes, start: Lanes, count: Lanes, lanes: Lanes) -> None:
        self._port, along, width = port, port.directions.along, port.width
        class_stride, row_stride = port[Slot.CLASS_STRIDE], port[Slot.ROW_STRIDE]
        self._memory = port.first_row + row * row_stride + start * class_stride
        self._strides = (
            where(along, class_stride, row_stride),
            where(along, class_stride * width, class_stride),
        )
        self._whole = where(along, count // width, count)
        self._masks = (
            where(along, 2**width - 1, lanes.packed()),
            where(along, (1 << count % width) - 1, 0),
        )
        self._in_place = where(port[Slot.DIRECT] > 0, self._whole, 0)

    def move(self, padding: float = 0) -> None:
        """Fill the buffer, or empty it, with the vectors that are not used in place."""
        port, skipped = self._port, self._in_place
        steps = self._whole - skipped
        memory = self._memory + skipped * self._strides[1]
        buffer = port.buffer + skipped * port.vector_bytes
        with when((steps | self._masks[1]) > 0), block() as end:
            if target.has_masked_moves():
                with when(port[Slot.DIRECT] > 0):
                    tail = self._masks[1].unpacked(port.width)
                    if port.operand.written:
                        memory.store_masked(buffer.load(port.kind, port.width), tail)
                    else:
                        buffer.store(where(tail, memory.load_masked(port.kind, tail), padding))
                    end.leave()
            port.transfer(memory, buffer, *self._strides, steps, *self._masks, padding=padding)

    def vector(self, step: Lanes) -> Address:
        start = self._port.buffer.unless(step < self._in_place, self._memory)
        return start + step * self._port.vector_bytes

    def load(self, step: Lanes) -> Lanes:
        return self.vector(step).load(self._port.kind, self._port.width)

    def store(self, step: Lanes, value: Lanes) -> None:
        self.vector(step).store(value.to(self._port.kind))

    def prefetch(self, step: Lanes, again: bool) -> None:
        """A group that is swept `again` is in the cache, which leaves time to fetch the next."""
        port, distance = self._port, self._port[Slot.PREFETCH_DISTANCE]
        if again and not port.operand.written:
            following = port.directions[Plan.GROUP] * port[Slot.ROW_STRIDE]
            distance = where(port.directions.along, following, distance)
        ahead = self._memory + distance + step * port[Slot.PREFETCH_STRIDE]
        for offset in range(0, port.vector_bytes, CACHE_LINE):
            (ahead + offset).prefetch()
