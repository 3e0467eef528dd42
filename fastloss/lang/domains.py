"""What an operand or a parameter may be. A domain is both the check and its message."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import and_
from typing import Any, ClassVar

from .._codegen.abi import FACTOR
from .._inputs import cures, options
from .._inputs.errors import Cure


def or_nan(name: str, value: float) -> Sequence[Cure]:
    return [cures.OR_NAN]


@dataclass(frozen=True)
class Domain:
    """The numbers from `low` to `high`. None holds NaN. Its repr has only what a kernel needs."""

    low: float
    high: float
    text: str = field(repr=False)  # What such a number is.
    open_low: bool = False
    open_high: bool = False
    subject: str = field(default="it", repr=False)
    # From the argument's name and the bad value.
    cures: Callable[[str, float], Sequence[Cure]] = field(default=or_nan, repr=False)
    of_logits: Domain | None = None  # Set if the operand may be Logits.
    # A parameter beyond these sizes has a square outside float32, so the loss runs in float64.
    moderate: ClassVar[tuple[float, float]] = 1e-18, 1e18
    # Whether compiled code can take the parameter as it is; and the values that select other code.
    is_traceable: ClassVar[bool] = True
    special: ClassVar[tuple[float, ...]] = ()

    def holds(self, x: Any) -> Any:
        """Of a number, an array or a kernel's lanes."""
        tests = []
        if self.low > -math.inf or self.open_low:
            tests.append(x > self.low if self.open_low else x >= self.low)
        if self.high < math.inf or self.open_high or not tests:
            tests.append(x < self.high if self.open_high else x <= self.high)
        return reduce(and_, tests)

    @property
    def rule(self) -> str:
        return f"{self.subject} must be {self.text}"

    def number(self, name: str, value: Any) -> float:
        found = options.number(name, value, -math.inf, math.inf, self.text)
        if not self.holds(found):
            raise ValueError(f"{name} must be {self.text}, not {value!r}")
        return found + 0.0  # Calls with 0.0 and -0.0 are equal, and so must give the same.

    def parameters(self, name: str, value: Any) -> dict[str, float]:
        """What a keyword's value gives the kernel. With nothing, the keyword is not in use."""
        return {name: self.number(name, value)}

    @property
    def leeway(self) -> tuple[float, float]:
        """Positive numbers that are all valid and moderate."""
        least, most = self.moderate
        low, high = math.nextafter(self.low, math.inf), math.nextafter(self.high, -math.inf)
        return max(low, least), min(high, most)


def interval(low: float, high: float, *, open_low: bool = False, open_high: bool = False) -> Domain:
    """The domain of the numbers from `low` to `high`. An end belongs to it unless it is open."""
    low, high = (options.number("an end", x, -math.inf, math.inf, "a number") for x in (low, high))
    if not low < high:
        raise ValueError(f"an interval must rise, and not go from {low} to {high}")
    text = f"in {'[('[open_low]}{low!r}, {high!r}{'])'[open_high]}".replace(".0,", ",")
    return Domain(low, high, text.replace(".0]", "]").replace(".0)", ")"), open_low, open_high)


NO_LEEWAY = math.inf, -math.inf  # For a parameter whose very value may select the code.


class Optional(Domain):
    """For a keyword that None or 0 switches off."""

    is_traceable = False

    def parameters(self, name: str, value: Any) -> dict[str, float]:
        return {} if value is None or not (found := self.number(name, value)) else {name: found}


class _Base(Domain):
    moderate = 1e-6, 1e6  # What float32 has flushed (1e-38) stays under the promised 1e-30.

    def parameters(self, name: str, value: Any) -> dict[str, float]:
        return {FACTOR: 1.0 if value is None else 1 / math.log(self.number(name, value))}


class _Flag(Domain):
    leeway = NO_LEEWAY

    def parameters(self, name: str, value: Any) -> dict[str, float]:
        return {name: 1} if options.choice(name, value, False, True) else {}


FLAG: Domain = _Flag(0, 1, "True or False")
NUMBER = Domain(-math.inf, math.inf, "a number")
FINITE = Domain(-math.inf, math.inf, "finite", open_low=True, open_high=True)
POSITIVE = Domain(0, math.inf, "positive and finite", open_low=True, open_high=True)
NON_NEGATIVE = Domain(0, math.inf, "finite and not negative", open_high=True)
PROBABILITY = Domain(0, 1, "between 0 and 1")
# For a parameter that turns the formula's nats into another unit. None leaves them.
BASE: Domain = _Base(1, sys.float_info.max, "a finite number above 1", open_low=True)
WEIGHT = Domain(0, math.inf, NON_NEGATIVE.text, open_high=True, subject="weights")
