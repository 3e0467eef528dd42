"""A kernel's view of its arguments, and of each operand at the current group of rows."""

from .abi import BLOCK, Header, Operand, Slot, Spec, Workspace
from .simd import target
from .simd.control import block, when
from .simd.lanes import F64, I64, Kind, Lanes, constant, size_of, where
from .simd.memory import CACHE_LINE, Address


class KernelArgs:
    """The header, the parameters and the workspace."""

    def __init__(
        self, spec: Spec, header: Address, parameters: Address, workspace: Address
    ) -> None:
        self.spec, self._header, self._parameters = spec, header, parameters
        self.workspace = workspace
        self.record_bytes = 0  # The most that a sweep has needed, so far in the trace.

    def __getitem__(self, word: int | Lanes) -> Lanes:
        return (self._header + word * 8).load_fixed(I64)

    @property
    def along(self) -> Lanes:
        return self[Header.ALONG] > 0

    def posted(self, word: Workspace) -> Lanes:
        return (self.workspace + word * 8).load_fixed(F64 if word < Workspace.NEXT_TASK else I64)

    def parameter(self, name: str) -> Lanes:
        return (self._parameters + self.spec.parameters.index(name) * 8).load_fixed(F64)

    def slot(self, operand: int, word: int) -> Lanes:
        return self[len(Header) + operand * len(Slot) + word]

    def outer_axis(self, axis: Lanes, word: int) -> Lanes:
        """Word 0 is the length, then come the row number's stride and the operands'."""
        count = len(self.spec.operands)
        return self[axis * (count + 2) + (len(Header) + count * len(Slot) + word)]


class Ref:
    """One operand."""

    def __init__(self, args: KernelArgs, number: int, operand: Operand, start: Address) -> None:
        self.args, self._number, self.operand = args, number, operand
        self.start = self.first_row = start
        self.width = args.spec.width
        self.kind: Kind = args.spec.real if operand.per_class else F64
        self.vector_bytes = self.width * size_of(self.kind)
        self.buffer = Address.on_stack(self.vector_bytes * (BLOCK if operand.per_class else 2))

    def __getitem__(self, word: Slot) -> Lanes:
        return self.args.slot(self._number, word)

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


class Tile:
    """One block of an operand, as vectors: where they lie if possible, and else in its buffer."""

    def __init__(self, ref: Ref, row: Lanes, start: Lanes, count: Lanes, lanes: Lanes) -> None:
        self._ref, along, width = ref, ref.args.along, ref.width
        class_stride, row_stride = ref[Slot.CLASS_STRIDE], ref[Slot.ROW_STRIDE]
        self._memory = ref.first_row + row * row_stride + start * class_stride
        self._strides = (
            where(along, class_stride, row_stride),
            where(along, class_stride * width, class_stride),
        )
        self._whole = where(along, count // width, count)
        self._masks = (
            where(along, 2**width - 1, lanes.packed()),
            where(along, (1 << count % width) - 1, 0),
        )
        self._in_place = where(ref[Slot.DIRECT] > 0, self._whole, 0)

    def move(self, padding: float = 0) -> None:
        """Fill the buffer, or empty it, with the vectors that are not used in place."""
        ref, skipped = self._ref, self._in_place
        steps = self._whole - skipped
        memory = self._memory + skipped * self._strides[1]
        buffer = ref.buffer + skipped * ref.vector_bytes
        with when((steps | self._masks[1]) > 0), block() as end:
            if target.has_masked_moves():
                with when(ref[Slot.DIRECT] > 0):
                    tail = self._masks[1].unpacked(ref.width)
                    if ref.operand.written:
                        memory.store_masked(buffer.load(ref.kind, ref.width), tail)
                    else:
                        buffer.store(where(tail, memory.load_masked(ref.kind, tail), padding))
                    end.leave()
            ref.transfer(memory, buffer, *self._strides, steps, *self._masks, padding=padding)

    def vector(self, step: Lanes) -> Address:
        start = self._ref.buffer.unless(step < self._in_place, self._memory)
        return start + step * self._ref.vector_bytes

    def load(self, step: Lanes) -> Lanes:
        return self.vector(step).load(self._ref.kind, self._ref.width)

    def store(self, step: Lanes, value: Lanes) -> None:
        self.vector(step).store(value.to(self._ref.kind))

    def prefetch(self, step: Lanes, again: bool) -> None:
        """A group that is swept `again` is in the cache, which leaves time to fetch the next."""
        ref, distance = self._ref, self._ref[Slot.PREFETCH_DISTANCE]
        if again and not ref.operand.written:
            following = ref.args[Header.GROUP] * ref[Slot.ROW_STRIDE]
            distance = where(ref.args.along, following, distance)
        ahead = self._memory + distance + step * ref[Slot.PREFETCH_STRIDE]
        for offset in range(0, ref.vector_bytes, CACHE_LINE):
            (ahead + offset).prefetch()
