"""A pointwise loss as a formula of rows: any run of its elements serves as one."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from .abi import FACTOR, SAMPLE_WEIGHT, SEED, SPREAD, Workspace
from .formula import EACH_ELEMENT, Derivative, Formula, Outcome, Rows, Step, Visit
from .group import Group, is_immoderate
from .samples import Samples, checked, damped
from .simd.lanes import F32, Lanes, is_nan, where

# Times a weight within this of 1, a term that float32 has flushed (below 1e-38) is under the
# promised absolute error (1e-30), and so are its effects on a mean.
_HEAVIEST = 1e6


class Term(Protocol):
    """The loss of one element."""

    @property
    def operands(self) -> tuple[str, ...]: ...

    @property
    def overflows(self) -> bool:
        """Whether an infinite value may come from an overflow on the way."""

    @property
    def is_serial(self) -> bool: ...

    @property
    def effort(self) -> float: ...

    def fits(self, rows: Rows) -> Lanes:
        """Whether float32 holds the numbers that it makes of its parameters."""

    def __call__(self, rows: Rows, at: Step) -> tuple[Lanes, Callable[[Derivative, Lanes], Lanes]]:
        """The value, which is NaN for invalid input, and any derivative times a scale."""


class Watch(Protocol):
    """Looks at all elements, for the flags of an outcome."""

    def visit(self, at: Step) -> None: ...

    def take_flags(self, sums: dict[str, Lanes]) -> tuple[Lanes, ...]:
        """It removes its own keys."""


@dataclass(frozen=True)
class Elements(Formula):
    rewrites = True
    term: Term
    moments: bool = False
    watch: Watch | None = None

    @property
    def effort(self) -> float:  # type: ignore[override]
        return self.term.effort

    @property
    def is_serial(self) -> bool:
        return self.term.is_serial

    def __call__(self, rows: Rows) -> Outcome:
        assert isinstance(rows, Group)
        weighted, seeded = (name in rows.elementwise for name in (SAMPLE_WEIGHT, SEED))
        factor, narrow = rows.parameter(FACTOR), rows.real == F32
        scale = factor * rows.args.posted(Workspace.SCALE)
        # In float64 both traces write the same, and the input may be gone by the second.
        outputs = () if rows.precise and not rows.args.spec.single else rows.derivatives
        # With only sums to give, the fast trace leaves any invalid element to the precise one.
        hopeful = not (outputs or rows.precise) and (weighted or self.moments)
        implied = ("count", "weight²") if hopeful and not weighted else ()

        def visit(at: Step) -> None:
            value, grad = self.term(rows, at)
            weight = at[SAMPLE_WEIGHT] if weighted else value.like(1)
            weight = checked(weight) if weighted and not hopeful else weight
            samples = Samples(value, weight if weighted else None)
            # Where the sum is only a check it is of squares, so that inf and -inf make no NaN.
            at.add("sum", samples.value, samples.value if EACH_ELEMENT in outputs else None)
            if weighted and hopeful:
                at.add("weight", weight)
                at.least("lightest", weight)
            elif weighted:
                at.add("weight", weight, only=~is_nan(weight))
                if narrow:
                    at.least("-heaviest", -weight)
            if self.watch:
                self.watch.visit(at)
            if self.moments:
                centre = rows.args.posted(Workspace.CENTRE)
                for key, factors in samples.moments(factor, weight, centre).items():
                    if key not in implied:
                        at.add(key, *factors)
            seed = where(weight.equals(0), 0, weight * scale)
            if seeded:
                seed = where(seed.equals(0), 0, seed * at[SEED])
            derivatives = {}
            for output in outputs:
                if output == EACH_ELEMENT:
                    at.write(str(output), samples.value * factor)
                    continue
                # Two selects, since a mask of two comparisons is packed and unpacked with AVX2.
                found = where(samples.invalid, math.nan, grad(output, seed))
                found = derivatives[output] = where(seed.equals(0), 0, found)
                at.write(str(output), damped(rows.args, output, derivatives, seed))
                if narrow:
                    at.add(f"size of {output}", found, found)

        operands = (*self.term.operands, *[SAMPLE_WEIGHT] * weighted, *[SEED] * seeded)
        sums = dict(rows.sweep(Visit(dict.fromkeys(operands), visit), wide=True))
        flags, value = self.watch.take_flags(sums) if self.watch else (), sums.pop("sum")
        weight = sums.pop("weight") if weighted else value.like(rows.classes)
        sums |= dict.fromkeys(implied, weight)
        valid = ~is_nan(value) & (weight < math.inf) if hopeful else rows.active
        if weighted and hopeful:
            valid &= sums.pop("lightest") >= 0
        if not narrow:
            return Outcome(value, valid, weight, moments=sums, flags=flags)
        size = sum((sums[key] for key in sums if key != "-heaviest"), abs(value))
        good = valid & (size < math.inf if self.term.overflows or weighted else ~is_nan(size))
        if EACH_ELEMENT not in outputs:  # The sum itself may have overflowed.
            good &= abs(value) < math.inf
        if weighted:
            # A sum's error is that of its average weight.
            heft = weight / weight.like(rows.classes) if hopeful else -sums["-heaviest"]
            good &= (heft <= _HEAVIEST) & ((heft >= 1 / _HEAVIEST) | heft.equals(0))
        if set(outputs) - {EACH_ELEMENT}:
            good &= ~is_immoderate(scale)
        sums = {key: sums[key] for key in ("count", *SPREAD)} if self.moments else {}
        return Outcome(value, good & self.term.fits(rows), weight, moments=sums, flags=flags)
