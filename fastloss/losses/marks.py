"""A truth of zeros and ones with several ones in a row: binary labels, multi-hot rows or counts?"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from .._codegen.abi import SAMPLE_WEIGHT
from .._codegen.formula import Formula, Named, Outcome, Reducer, Rows, Step
from .._codegen.simd.lanes import Lanes
from .._inputs import cures
from .._inputs.arrays import is_float
from .._inputs.errors import InputValueError
from .._runtime.call import Ambiguity, Input, Request, Settings
from ..lang.shapes import squeezed
from ..lang.sweeps import GraphRows

_SEVERAL_IN_A_ROW = 0b01  # Of the two flags, the first alone: no number is above 1.


def are_possible(inputs: Mapping[str, Input], settings: Settings, request: Request) -> bool:
    """Whether p is of a type and shape that binary labels and multi-hot rows have too."""
    p, q = inputs["p"], inputs["q"]
    alike = squeezed(p.shape) == squeezed(q.shape) and len(p.shape) >= len(q.shape)
    unsaid = request.whole and settings.options["normalize"] is None
    return unsaid and alike and not p.logits and not is_float(p.dtype)


def ambiguity(q: Input, axis: int) -> Ambiguity:
    return Ambiguity({_SEVERAL_IN_A_ROW: partial(_error, q.logits)}, partial(_flags, axis))


class Marks(Reducer):
    """Gives the flags that the `ambiguity` reads."""

    reads = frozendict({"p": 0})

    def visit(self, at: Step) -> None:
        at.add("marks", at["p"])
        at.least("-largest mark", -at["p"])

    def flags(self, sums: Named) -> tuple[Lanes, Lanes]:
        return sums["marks"] > 1.5, sums["-largest mark"] < -1  # They are whole numbers.


@dataclass(frozen=True)
class Flagged(Formula):
    """For a graph, whose own sweeps cannot take the reducer."""

    effort, rewrites = GraphRows.effort, GraphRows.rewrites
    inner: Formula

    def __call__(self, rows: Rows) -> Outcome:
        return replace(self.inner(rows), flags=Marks().flags(rows.sweep(Marks())))


def _flags(axis: int, arrays: Mapping[str, Any]) -> Any:
    p, counts = arrays["p"], arrays.get(SAMPLE_WEIGHT, 1) > 0
    return ((p.sum(axis) > 1) & counts).any() + 2 * ((p.max(axis) > 1) & counts).any()


def _error(of_logits: bool) -> InputValueError:
    return InputValueError(
        "p is 0 or 1 throughout, with several ones in a row, so it could hold binary labels, "
        "multi-hot rows or counts",
        [cures.binary("p", "q", of_logits), cures.MULTI_HOT, cures.normalize("counts")],
    )
