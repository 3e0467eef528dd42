"""Time an awkward case against its tidy neighbour: the same work without the awkward part."""

from dataclasses import replace
from typing import NamedTuple

from .cases import POINTWISE, Case, make_inputs, ours
from .race import ratio


class Cliff(NamedTuple):
    cause: str
    height: float  # The case's time over its neighbour's.
    allowed: float

    def __str__(self) -> str:
        return f"{self.cause} {self.height:.2f}" + "!" * (self.height > self.allowed)


def _without(case: Case, *options: str) -> Case:
    return replace(case, options=tuple(o for o in case.options if o not in options))


def neighbours(case: Case) -> dict[str, tuple[Case, float]]:
    """For each thing that is awkward about a case, the case without it and the ratio allowed."""
    tidy = replace(_without(case, "row_weights", "axis0", "axis1"), layout="C")
    narrow = tuple(option.removeprefix("float64_") for option in case.options)
    mixed = case.data == "near" and {"probabilities", "logits"} <= set(case.forms)
    found = {
        "layout": (tidy, 0.8 if case.layout == "shared" else 2),
        "data": (replace(case, data="easy"), 2 if mixed else 1.5),
        "Accumulator": (_without(case, "accumulate"), 1.5),
    }
    if case.function in POINTWISE and case.dtype != "float64":
        found["float64 weights"] = replace(case, options=narrow), 2
    if case.function == "compare":
        found["compare"] = replace(case, function="kl_divergence", forms=case.forms[:2]), 1.4
    return {cause: pair for cause, pair in found.items() if pair[0] != case}


def cliffs(case: Case) -> list[Cliff]:
    if not (found := neighbours(case)):
        return []
    call = ours(case, make_inputs(case))
    return [
        Cliff(cause, ratio(call, ours(other, make_inputs(other))), allowed)
        for cause, (other, allowed) in found.items()
    ]
