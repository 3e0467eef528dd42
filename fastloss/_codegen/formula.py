"""What a formula may ask of the loops, and what it gives back.

A formula is traced twice. The fast trace says which rows it is sure of. The precise trace, in
float64 and safe over the whole range of floats, settles the others and decides what is invalid.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Protocol

from .simd.lanes import Kind, Lanes, constant

type Named = Mapping[str, Lanes]
# For each operand, the stored value that adds nothing to any sum, which pads the end of a row.
# With None, the end is masked instead.
type Reads = Mapping[str, float | None]
# The terms that one accumulator adds before it is emptied, which bounds its rounding error; and the
# same in a sweep with `cancelling` sums.
RUN, CAREFUL_RUN = 16, 8


class Derivative(NamedTuple):
    """An output with a number for each element. Order 2 is the diagonal of the Hessian."""

    operand: str
    order: int = 1

    def __str__(self) -> str:
        return f"derivative {self.order} by {self.operand}"


EACH_ELEMENT = Derivative("", 0)  # The value itself, of a formula that has one an element.


class Step(Protocol):
    """One vector of elements. Per-row values from outside a sweep line up with it by themselves."""

    def __getitem__(self, operand: str) -> Lanes: ...

    @property
    def index(self) -> Lanes:
        """Each element's class, as a float."""

    def peak(self, operand: str) -> Lanes:
        """The row's largest value so far, these elements included."""

    def add(self, key: str, a: Lanes, b: Lanes | None = None, only: Lanes | None = None) -> None:
        """Add a, or a·b, to a sum. A key takes one term a step."""

    def least(self, key: str, value: Lanes, only: Lanes | None = None) -> None:
        """Lower a minimum. NaN is passed over."""

    def write(self, operand: str, value: Lanes) -> None: ...


class Reducer:
    """Work to do for each element. Reducers that share a sweep share one trip to memory."""

    reads: Reads = frozendict()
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


class Visit(Reducer):
    """A reducer that needs no peak."""

    def __init__(self, reads: Reads, action: Callable[[Step], None]) -> None:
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
    def derivatives(self) -> tuple[Derivative, ...]:
        """Those that the kernel writes."""

    def parameter(self, name: str) -> Lanes:
        """A float64 scalar that changes from call to call."""

    def column(self, operand: str) -> Lanes:
        """An operand that has one value a row, as float64."""

    def pick(self, operand: str, index: Lanes, only: Lanes) -> Lanes:
        """One element of each row."""

    def sweep(self, *reducers: Reducer, wide: bool = False, only: Lanes | None = None) -> Named:
        """Visit every element; return the sums, minima and peaks, as float64 if `wide`.

        `only` picks some of the active rows, and leaves the others' results meaningless.
        """


def everywhere(rows: Rows, number: float) -> Lanes:
    return constant(number, rows.real, rows.active.width)


@dataclass
class Outcome:
    value: Lanes  # NaN marks an invalid row too.
    # In the fast trace, the rows that need no second look. In the precise one, the valid rows.
    good: Lanes
    # What the row weighs in a mean, if not 1.
    weight: Lanes | None = None
    # For each derivative, its value at one step times a scale; and the operands that they read.
    grads: Mapping[Derivative, Callable[[Step, Lanes], Lanes]] = field(default_factory=dict)
    reads: Reads = field(default_factory=dict)
    # Further results, for the operands of these names.
    extras: Named = field(default_factory=dict)
    # The moments of a row whose elements are the samples.
    moments: Named = field(default_factory=dict)
    # The caller learns, of each, whether it holds for any row. Only the fast trace's count.
    flags: tuple[Lanes, ...] = ()


@dataclass(frozen=True)
class Formula:
    """Its fields select the code, so its repr names a kernel."""

    # The rough time for one element of one operand, next to that of entropy.
    effort: ClassVar[float] = 1
    # Whether its derivatives may overflow float32 on the way, and then be written a second time.
    rewrites: ClassVar[bool] = False

    @property
    def is_serial(self) -> bool:
        """Whether each step waits for the last, so that more vectors should be under way."""
        return False

    @property
    def orders(self) -> int:
        """Of a hand-made one, how many derivatives by its last operand it has."""
        return 1

    def fits_float32(self, classes: int) -> bool:
        return True

    def counted(self, rows: Rows) -> Lanes:
        """The rows that are not ignored."""
        return rows.active

    def __call__(self, rows: Rows) -> Outcome:
        raise NotImplementedError


@dataclass(frozen=True)
class Unit(Formula):
    """Gives only the rows' weights, for a mean's gradient."""

    def __call__(self, rows: Rows) -> Outcome:
        return Outcome(everywhere(rows, 0), rows.active)
