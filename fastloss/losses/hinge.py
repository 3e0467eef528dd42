"""The hinge loss."""

from collections.abc import Sequence
from typing import Any

from .. import lang
from .._inputs import cures
from .._inputs.errors import Cure
from ..lang.domains import Domain


class _Sign(Domain):
    def holds(self, x: Any) -> Any:
        return (abs(x) >= 1) & (abs(x) <= 1)


def _or_signs(name: str, value: float) -> Sequence[Cure]:
    return [cures.signs(name) if value == 0 else cures.OR_NAN]


@lang.pointwise(
    target=_Sign(-1, 1, "-1 or 1, and comes first", subject="a target", cures=_or_signs)
)
def hinge_loss(target: lang.Expr, prediction: lang.Expr) -> lang.Expr:
    """``max(0, 1 - target·prediction)``, for targets of -1 and 1 and a classifier's raw scores.

    The options are those of `l1_loss`.

    >>> import fastloss as fl
    >>> fl.hinge_loss([1, -1], [3.0, 0.5])
    array([0. , 1.5])
    """
    return lang.maximum(1 - target * prediction, 0)
