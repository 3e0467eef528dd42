"""What a measure may declare, so that all pairs of rows cost little more than a matrix product."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from ..simd import target
from ..simd.lanes import F32, F64, Kind, Lanes, fma

# A row's total is added in runs of RUN classes, RUNS of those at a time, and beyond in float64.
RUN, RUNS = 32, 16
# In a table of probabilities, one below this is held as its logarithm, which its sign shows.
FAINT = 1e-290


class Prepared(NamedTuple):
    """All that depends on one row's class alone, in float64."""

    features: tuple[Lanes, ...]
    offset: Lanes | None = None  # What it adds to the total of every pair.
    # The terms that cancel are no larger than the two rows' sizes. NaN puts every pair in doubt.
    size: Lanes | None = None
    marked: Lanes | None = None  # A class that both sides mark makes the value inf.


@dataclass(frozen=True)
class Shortcut:
    """A pair's total is the rows' offsets, and what `add` makes of each class's features."""

    single: bool  # Whether features and totals are float32.
    features: ClassVar[int] = 1
    height: ClassVar[int] = 6  # Rows of p in a tile.
    together: ClassVar[int] = 6  # Those whose sums are in registers at once, two for each.
    effort: ClassVar[float] = 1 / 8  # For one class of one pair, next to an element of entropy.
    logarithms: ClassVar[bool] = False  # Whether the table of q holds log-probabilities.
    roots: ClassVar[bool] = False  # Whether it is given the centre's square root.
    cancels: ClassVar[bool] = False  # Whether a centre near both rows makes their sizes small.
    widens: ClassVar[bool] = False  # Whether float64 costs less than many centres do.
    apart: ClassVar[float]  # The total of rows with no class in common.
    # A faster `prepare` of q, with the same bits, for numbers and a centre that are above FAINT.
    prepare_usual: ClassVar[Any] = None

    @property
    def real(self) -> Kind:
        return F32 if self.single else F64

    def panel(self, of_p: bool) -> tuple[int, int]:
        """How many rows lie side by side, and in how many lanes."""
        width = max(8, 2 * target.register_bytes() // (4 if self.single else 8))
        return (self.height, 1 << (self.height - 1).bit_length()) if of_p else (width, width)

    def prepare(self, of_p: bool, x: Lanes, centre: Lanes) -> Prepared:
        """From a table's numbers, and the mean probability of some rows of p."""
        raise NotImplementedError

    def add(self, total: Lanes, p: list[Lanes], q: list[Lanes]) -> Lanes:
        return fma(p[0], q[0], total)

    def finish(self, total: Lanes) -> Lanes:
        return total
