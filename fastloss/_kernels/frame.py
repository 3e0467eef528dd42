"""The two arrays through which Python directs a kernel.

The *plan* describes the work, and never changes. The *board* belongs to one call: threads claim
tasks from it and leave their sums on it.
"""

from dataclasses import dataclass
from enum import IntEnum, IntFlag, auto
from typing import NamedTuple

from .._formulas.interface import SPREAD, Formula
from .._simd import target
from .._simd.lanes import F32, F64, Kind, size_of

BLOCK = 256  # The most vectors that are staged, and measured against one peak, at a time.
MOST_SWEEPS = 8  # Three for a value and one for a gradient, in each of the two traces.
MOST_SUMS = 24


class _Index(IntEnum):
    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[int]) -> int:
        return count


class Plan(_Index):
    """The plan's first words. Settings, one Slot record an operand, and the outer axes follow."""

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
    PARTIALS = auto()  # Where on the board the segments' sums lie, in bytes.


class Slot(_Index):
    TRANSFER = auto()  # The function that moves its elements, or 0 if the operand is not given.
    GATHER = auto()
    DIRECT = auto()  # Whole vectors can be used where they lie.
    CLASS_STRIDE = auto()
    ROW_STRIDE = auto()
    PREFETCH_DISTANCE = auto()
    PREFETCH_STRIDE = auto()


class Board(_Index):
    """The board's first words. A TALLY record for each task follows."""

    NEXT_TASK = auto()  # An integer, unlike the rest.
    STAGE = auto()  # Which sweep the segments are at.
    MERGING = auto()
    SCALE = auto()  # Of the gradient.
    CENTRE = auto()  # Of the spread.


TALLY = ("total", "weight", "count", "first invalid", *SPREAD)
SETTINGS = (
    "factor",
    "moments",
    "ignore_index",
    "label_smoothing",
    "clip",
    "clipped loss",
    "l1",
    "l2",
    *(f"{side} tolerance" for side in "pq"),
    *(f"{side} coolness{part}" for side in ("p", "q", "prediction") for part in ("", " residue")),
)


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
    """All that a kernel's code depends on. Shapes, strides and stored dtypes are in the plan."""

    formula: Formula
    single: bool  # Whether the fast trace computes in float32.
    operands: tuple[Operand, ...]

    @property
    def real(self) -> Kind:
        return F32 if self.single else F64

    @property
    def width(self) -> int:
        """Lanes in a vector. It spans registers, whose chains hide each other's latency."""
        streams = sum(operand.per_class and not operand.written for operand in self.operands)
        registers = 4 if streams == 1 else 2
        return max(8, registers * target.register_bytes() // size_of(self.real))
