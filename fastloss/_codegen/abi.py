"""How Python directs a kernel, whose first arguments are three arrays.

The *header* describes the walk, and never changes. The *parameters* are the formula's numbers. The
*workspace* belongs to one call: threads claim tasks from it and leave their sums on it.
"""

from dataclasses import dataclass
from enum import IntEnum, IntFlag, auto
from typing import NamedTuple

from .formula import Derivative, Formula
from .simd import target
from .simd.lanes import F32, F64, Kind, size_of

BLOCK = 256  # The most vectors that are staged, and measured against one peak, at a time.
# Operands and a parameter that belong to no loss. No declaration can have these names.
SAMPLE_WEIGHT, DIVISOR = "sample_weight", "mean's divisor"
VALUE, WEIGHT = "row's value", "row's weight"
FACTOR = "unit factor"  # Multiplies every result.


class _Index(IntEnum):
    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[int]) -> int:
        return count


class Header(_Index):
    """The header's first words. One Slot record an operand, and the outer axes, follow."""

    ALONG = auto()  # Lanes hold neighbouring classes of one row, or else one class of many rows.
    CLASSES = auto()
    BLOCK_CLASSES = auto()
    RUN = auto()  # Rows along the innermost batch axis.
    GROUP = auto()  # Rows that are finished together, at most one a lane.
    GROUPS_PER_RUN = auto()
    GROUPS = auto()
    GROUPS_PER_TASK = auto()
    SEGMENTS = auto()  # Pieces of a row, when rows are too few to share among threads.
    SEGMENT_CLASSES = auto()
    OUTER_AXES = auto()  # Each has its length, then a stride for each operand.
    ROW_NUMBER_STRIDE = auto()  # For error messages: a row's place in C order.


class Slot(_Index):
    TRANSFER = auto()  # The function that moves its elements, or 0 if the operand is not given.
    GATHER = auto()
    DIRECT = auto()  # Whole vectors can be used where they lie.
    CLASS_STRIDE = auto()
    ROW_STRIDE = auto()
    PREFETCH_DISTANCE = auto()
    PREFETCH_STRIDE = auto()


class Workspace(_Index):
    """The workspace's first words. A TALLY record for each task follows."""

    SCALE = auto()  # Of the derivatives.
    MOMENTS = auto()  # Whether to add up the count and the SPREAD.
    CENTRE = auto()  # Of the spread.
    # The rest are integers. Those after the first serve a split reduction.
    NEXT_TASK = auto()
    STAGE = auto()  # Which sweep the segments are at.
    MERGING = auto()
    RECORD_BYTES = auto()
    RECORDS = auto()  # Their address. Each group has one a segment, then one a sweep so far.


SPREAD = ("deviation²", "deviation·weight", "weight²")
TALLY = ("total", "weight", "count", "first invalid", *SPREAD)
ASK_RECORD_BYTES = -1  # As a kernel's budget: do nothing but return what its sweeps need.


class Status(IntFlag):
    TASKS_LEFT = 1
    SWEEPS_LEFT = 2
    INVALID = 4
    NEEDS_PRECISE = 8
    FLAG = 16  # The first of an outcome's flags. The others follow.


class Operand(NamedTuple):
    name: str
    per_class: bool = True  # Otherwise it has one value a row.
    written: bool = False


@dataclass(frozen=True)
class Spec:
    """All that a kernel's code depends on. Shapes, strides and stored dtypes are in the header."""

    formula: Formula
    single: bool  # Whether the fast trace computes in float32.
    operands: tuple[Operand, ...]
    parameters: tuple[str, ...] = (FACTOR,)
    derivatives: tuple[Derivative, ...] = ()

    @property
    def real(self) -> Kind:
        return F32 if self.single else F64

    @property
    def width(self) -> int:
        """Lanes in a vector. It spans registers, whose chains hide each other's latency."""
        streams = sum(operand.per_class and not operand.written for operand in self.operands)
        registers = 4 if streams == 1 or self.formula.is_serial else 2
        return max(8, registers * target.register_bytes() // size_of(self.real))
