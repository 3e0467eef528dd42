"""What a formula may ask of the loops, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Protocol, TypeAlias

from .._simd.lanes import Kind, Lanes, Number

Named: TypeAlias = Mapping[str, Lanes]
# The terms that one accumulator adds before it is emptied, in a sweep with `cancelling` sums.
CAREFUL_RUN = 8


class Step(Protocol):
    """One vector of elements. Per-row values from outside a sweep line up with it by themselves."""

    def __getitem__(self, operand: str) -> Lanes: ...

    @property
    def index(self) -> Lanes:
        """Each element's class, as a float."""

    def peak(self, operand: str) -> Lanes:
        """The row's largest value so far, these elements included."""

    def add(self, key: str, a: Lanes, b: Lanes | None = None, only: Lanes | None = None) -> None:
        """Add a, or a·b, to a sum."""

    def least(self, key: str, value: Lanes, only: Lanes | None = None) -> None:
        """Lower a minimum. NaN is passed over."""

    def write(self, operand: str, value: Lanes) -> None: ...


class Part:
    """Work to do for each element. Parts that share a sweep share one trip to memory."""

    # Operand: the value that pads the end of a row.
    reads: Mapping[str, float] = {}
    # Operand: the least that its running peak may be.
    peaks: Mapping[str, float] = {}
    # Sums that only `rebase` adds to.
    carries: tuple[str, ...] = ()
    # Sums that are later taken from each other, and so are worth a more careful addition.
    cancelling: tuple[str, ...] = ()

    def visit(self, at: Step) -> None:
        raise NotImplementedError

    def rebase(self, sums: Named, old: Named, new: Named) -> Named:
        """Restate the sums that depend on the peaks, after those have risen."""
        return {}


class Visit(Part):
    """A part that needs no peak."""

    def __init__(self, reads: Mapping[str, float], action: Callable[[Step], None]) -> None:
        self.reads, self._action = reads, action

    def visit(self, at: Step) -> None:
        self._action(at)


def peak_key(operand: str) -> str:
    return f"{operand} peak"


class Rows(Protocol):
    """A group of rows. Outside a sweep, each lane is one row."""

    real: Kind
    precise: bool
    active: Lanes
    classes: Lanes

    @property
    def differentiates(self) -> bool:
        """Whether the outcome's `slope` will be used."""

    def setting(self, name: str) -> Lanes:
        """A float64 scalar that can change without a new compilation."""

    def column(self, operand: str) -> Lanes:
        """An operand that has one value a row, as float64."""

    def pick(self, operand: str, index: Lanes, only: Lanes) -> Lanes:
        """One element of each row."""

    def sweep(self, *parts: Part, wide: bool = False, only: Lanes | None = None) -> Named:
        """Visit every element; return the sums, minima and peaks, as float64 if `wide`.

        `only` picks some of the active rows, and leaves the others' results meaningless.
        """


@dataclass
class Outcome:
    value: Lanes
    # In the fast trace, the rows that need no second look. In the precise one, the valid rows.
    good: Lanes
    # What the row weighs in a mean, if not 1.
    weight: Lanes | None = None
    # The derivative by one element times a scale, and the operands that it reads.
    slope: Callable[[Step, Lanes], Lanes] | None = None
    reads: Mapping[str, float] = field(default_factory=dict)
    # Further results, for the operands of these names.
    extras: Named = field(default_factory=dict)
    # The count and `spread` of a row whose elements are the samples.
    tally: Named = field(default_factory=dict)
    # The caller learns, of each, whether it holds for any row. Only the fast trace's count.
    flags: tuple[Lanes, ...] = ()


@dataclass(frozen=True)
class Formula:
    """Its fields select the code, so its repr names a kernel."""

    # The rough time for one element of one operand, next to that of entropy.
    effort: ClassVar[int] = 1

    def counted(self, rows: Rows) -> Lanes:
        """The rows that are not ignored."""
        return rows.active

    def __call__(self, rows: Rows) -> Outcome:
        raise NotImplementedError


SPREAD = ("deviation²", "deviation·weight", "weight²")


def spread(weighted: Lanes, weight: Lanes, centre: Number) -> Named:
    """A sample's terms in the standard error of a weighted mean that lies near `centre`."""
    deviation = weighted - weight * centre
    terms = deviation * deviation, deviation * weight, weight * weight
    return dict(zip(SPREAD, terms, strict=True))
