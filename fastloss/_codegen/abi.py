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
from .simd.storage import Storage

FIRST_OPERAND = 3  # Among a kernel's arrays.
# Operands and parameters that belong to no loss. No declaration can have these names.
SAMPLE_WEIGHT, SEED = "sample_weight", "derivative's seed"
VALUE, WEIGHT, MEAN = "row's value", "row's weight", "row's mean"
# Beyond these sums of weights, weighted values or a mean's reciprocal leave float64's range.
LIGHTEST, HEAVIEST = 1e-290, 1e290
FACTOR = "unit factor"  # Multiplies every result.
# If given, a Hessian is multiplied by the first, gains the second times the gradient, and is then
# made positive.
DAMPING, TILT = "Hessian's damping", "Hessian's tilt"


class Index(IntEnum):
    """Words that are numbered from 0."""

    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[int]) -> int:
        return count


class Header(Index):
    """The header's first words. One Slot record an operand, and the outer axes, follow.

    Two of them say what a vector holds:

        ALONG  BUNDLED
        yes    no       Neighbouring classes of one row
        no     no       One class of many rows
        no     yes      *Packed*: several classes of a few rows
        yes    yes      *Flattened*: the elements of a short axis, for several classes of one row
    """

    ALONG = auto()
    BUNDLED = auto()
    BUNDLE = auto()  # The elements that one class adds to a block.
    PITCH = auto()  # Elements from one vector to the next. In a packed one, the last lanes idle.
    INVERSE_PITCH = auto()  # 2^32 over that, rounded up.
    BLOCK_CLASSES = auto()
    SPLIT = auto()  # Whether a row's segments must be merged. Otherwise each counts as a row.
    GROUP = auto()  # Rows that are finished together, at most one a lane.
    # The words above pick the walk, and those below measure it.
    CLASSES = auto()
    SEGMENT_CLASSES = auto()  # Of a piece of a row, when rows are too few to share among threads.
    RUN = auto()  # Rows along the innermost batch axis.
    RUNS = auto()
    GROUPS_PER_TASK = auto()
    OUTER_AXES = auto()  # Each has its length, then a stride for each operand.
    ROW_NUMBER_STRIDE = auto()  # For error messages: a row's place in C order.
    # In an *elastic* plan, the array whose first BATCH_AXES give RUN, and whose others CLASSES.
    SIZED_BY = auto()
    BATCH_AXES = auto()
    TALLIES = auto()
    RELEASES_GIL = auto()


class Slot(Index):
    TRANSFER = auto()  # The function that moves its elements, or 0 if the operand is not given.
    GATHER = auto()
    DIRECT = auto()  # If whole vectors can be used where they lie, the size of their floats.
    ELEMENT_STRIDE = auto()  # From lane to lane, along a row.
    CLASS_STRIDE = auto()
    ROW_STRIDE = auto()  # In an elastic plan, over CLASSES if the operand has those.
    PREFETCH_DISTANCE = auto()
    PREFETCH_STRIDE = auto()
    TRANSFER_AHEAD = auto()  # How far ahead a transfer prefetches too.


def slot_place(operand: int, word: int) -> int:
    return len(Header) + operand * len(Slot) + word


class Workspace(Index):
    """The workspace's first words. Each task's TALLY follows, and then, of several, their sum."""

    SCALE = auto()  # Of the derivatives.
    MOMENTS = auto()  # Whether to add up the count and the SPREAD.
    CENTRE = auto()  # Of the spread.
    # The rest are integers.
    STOP_TASK = auto()  # The first to leave for later, unless it is 0.
    NEXT_TASK = auto()
    HELPERS = auto()
    # For a split reduction:
    STAGE = auto()  # Which sweep the segments are at.
    MERGING = auto()
    RECORD_BYTES = auto()
    RECORDS = auto()  # Their address. Each group has one a segment, then one a sweep so far.


SPREAD = ("deviation²", "deviation·weight", "weight²")
# The first invalid row is counted from 1, since the tally of a task that never ran is 0.
TALLY = ("total", "weight", "count", "first invalid", *SPREAD)
ASK_RECORD_BYTES = -1  # As STOP_TASK: do nothing but return what the sweeps need.


class Status(IntFlag):
    SWEEPS_LEFT = 1
    INVALID = 2
    NEEDS_PRECISE = 4
    FLAG = 8  # The first of an outcome's flags. The others follow.


class Operand(NamedTuple):
    name: str
    per_class: bool = True  # Otherwise it has one value a row.
    written: bool = False
    # If set, the hot loop reads this type and converts it, which spares a pass through a buffer.
    stored: Storage | None = None


@dataclass(frozen=True)
class Spec:
    """All that a kernel's code depends on. Shapes, strides and most dtypes are in the header."""

    formula: Formula
    single: bool  # Whether the fast trace computes in float32.
    operands: tuple[Operand, ...]
    parameters: tuple[str, ...] = (FACTOR,)
    derivatives: tuple[Derivative, ...] = ()
    # Take four cache lines a vector, for a walk whose next vector is far from the last.
    broad: bool = False
    # Words of the header, by their place, that are compiled in. That drops the other walks' code.
    known: tuple[tuple[int, int], ...] = ()

    @property
    def real(self) -> Kind:
        return F32 if self.single else F64

    @property
    def effort(self) -> float:
        """The rough time for one element, next to that of entropy in float32."""
        streams = sum(operand.per_class for operand in self.operands)
        return streams * self.formula.effort * size_of(self.real) / 4

    @property
    def block(self) -> int:
        """The most vectors that are staged on the stack, and measured against one peak, at once."""
        return min(256, 2**15 // (self.width * size_of(self.real)))

    def held(self, operand: Operand) -> Storage:
        """The type of the operand's buffer."""
        return operand.stored or Storage("float", size_of(self.real if operand.per_class else F64))

    @property
    def width(self) -> int:
        """Lanes in a vector. It spans registers, whose chains hide each other's latency."""
        streams = sum(operand.per_class and not operand.written for operand in self.operands)
        short = streams == 1 or streams * self.formula.effort <= 1  # The loop's own steps count.
        registers = 4 if short or self.formula.is_serial else 2
        if self.broad:
            registers = min(8, 256 // target.register_bytes())
        return max(8, registers * target.register_bytes() // size_of(self.real))
