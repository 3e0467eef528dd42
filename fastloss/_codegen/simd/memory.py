"""Loads and stores. None assumes alignment, and a masked lane touches no memory."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from .control import stack_slot
from .lanes import I8, I32, I64, POINTER, Kind, Lanes, builder, call, constant, shaped, suffix

CACHE_LINE = 64


class Address:
    """A pointer that counts in bytes."""

    def __init__(self, pointer: Any) -> None:
        self.ir = pointer

    @classmethod
    def at(cls, number: Lanes) -> Address:
        return cls(builder().inttoptr(number.ir, POINTER))

    @classmethod
    def on_stack(cls, size: int) -> Address:
        slot = stack_slot(ir.ArrayType(I8, size))
        slot.align = CACHE_LINE
        slot.type = POINTER
        return cls(slot)

    def number(self) -> Lanes:
        return Lanes(builder().ptrtoint(self.ir, I64))

    def __add__(self, offset: Lanes | int) -> Address:
        index = constant(0, I64).like(offset).ir
        return Address(builder().gep(self.ir, [index], source_etype=I8))

    def unless(self, condition: Lanes, other: Address) -> Address:
        return Address(builder().select(condition.ir, other.ir, self.ir))

    def load(self, kind: Kind, width: int = 1) -> Lanes:
        return Lanes(builder().load(self.ir, typ=shaped(kind, width), align=1))

    def load_fixed(self, kind: Kind) -> Lanes:
        """Load a scalar that nothing changes during the call, so LLVM may hoist or repeat it."""
        value = self.load(kind)
        value.ir.set_metadata("invariant.load", builder().module.add_metadata([]))
        return value

    def store(self, value: Lanes) -> None:
        builder().store(value.ir, self.ir, align=1)

    def gather(self, kind: Kind, stride: Lanes, width: int) -> Lanes:
        """Load elements that lie evenly apart, one by one."""
        return Address.collect([self + stride * lane for lane in range(width)], kind)

    @staticmethod
    def collect(places: Sequence[Address], kind: Kind) -> Lanes:
        vector = shaped(kind, len(places))(ir.Undefined)
        for lane, place in enumerate(places):
            vector = builder().insert_element(vector, place.load(kind).ir, I32(lane))
        return Lanes(vector)

    def load_masked(self, kind: Kind, mask: Lanes, offsets: Lanes | None = None) -> Lanes:
        """Load neighbours, or the elements at `offsets`. Masked lanes are 0."""
        zeros = constant(0, kind, mask.width).ir
        name, source = ("load", self.ir) if offsets is None else ("gather", self._each(offsets))
        name = f"llvm.masked.{name}.{suffix(zeros.type)}.{suffix(source.type)}"
        return Lanes(call(name, zeros.type, source, I32(1), mask.ir, zeros))

    def store_masked(self, value: Lanes, mask: Lanes, offsets: Lanes | None = None) -> None:
        name, place = ("store", self.ir) if offsets is None else ("scatter", self._each(offsets))
        name = f"llvm.masked.{name}.{suffix(value.ir.type)}.{suffix(place.type)}"
        call(name, ir.VoidType(), value.ir, place, I32(1), mask.ir)

    def _each(self, offsets: Lanes) -> Any:
        return builder().inttoptr((offsets + self.number()).ir, shaped(POINTER, offsets.width))

    def prefetch(self) -> None:
        """Ask for a line in the second-level cache. This never faults, wherever it points."""
        call("llvm.prefetch.p0", ir.VoidType(), self.ir, I32(0), I32(2), I32(1))

    def call(self, *args: Lanes) -> Lanes:
        """Call the C function at this address, which returns an integer."""
        signature = ir.FunctionType(I64, [arg.ir.type for arg in args])
        function = builder().inttoptr(self.number().ir, signature.as_pointer())
        return Lanes(builder().call(function, [arg.ir for arg in args]))
