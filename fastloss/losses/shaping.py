"""What `clip` and `gamma` make of one class's -log q, in the hand-made sums of cross-entropy."""

from typing import NamedTuple

from .._codegen.formula import Step
from .._codegen.simd.lanes import Lanes, minimum, where
from .._codegen.simd.special import expm1
from ..lang.distributions.mass import Normaliser
from .focal import focused


class Shaping(NamedTuple):
    clipped: bool = False
    focal: bool = False
    squared: bool = False  # gamma is 2.

    @property
    def acts(self) -> bool:
        return self.clipped or self.focal

    def of_class(self, q: Normaliser, x: Lanes) -> tuple[Lanes, Lanes]:
        """The loss of a stored number, and its derivative by the plain loss."""
        rows, loss, slope = q.form.rows, 0 - q.log_probability(x), x.like(1)
        if self.clipped:
            loss = minimum(loss, rows.parameter("clipped loss"))
        if self.focal:
            loss, slope, _ = focused(rows, loss, 0 - expm1(-loss), self.squared)
        if self.clipped:
            slope = where(q.normalised(q.form.mass(x, q.peak)) < rows.parameter("clip"), 0, slope)
        return loss, slope

    def pulling(self, target: Lanes, q: Normaliser, at: Step) -> Lanes:
        """As much of a class's target as pulls on q."""
        if not self.acts:
            return target
        slope = self.of_class(q, at["q"])[1]
        return where(slope.equals(0), 0, target * slope)


PLAIN = Shaping()
