"""Self-information."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from numpy.typing import ArrayLike

from .. import lang
from .._inputs import cures
from .._inputs.errors import Cure
from .._inputs.options import Errors
from ..lang.decorators import typed
from ..lang.elements import Pointwise
from ..lang.signatures import Data, Floats, Named


def _or_another_measure(name: str, value: float) -> Sequence[Cure]:
    return [cures.shares(name), cures.density(name)] if 1 < value < math.inf else [cures.OR_NAN]


_PROBABILITY = replace(lang.PROBABILITY, subject="a probability", cures=_or_another_measure)


class _Unreduced(Pointwise):
    fixed = frozendict({"reduction": "none", "axis": None, "sample_weight": None, "groups": None})


class _Signature(Named, Protocol):
    def __call__(
        self,
        p: Data,
        *,
        base: float | None = None,
        errors: Errors = "raise",
        out: ArrayLike | None = None,
    ) -> Floats: ...


@typed(_Signature)
@lang.pointwise.using(_Unreduced, p=_PROBABILITY, base=lang.BASE)
def self_information(p: lang.Expr, *, base: float | None = None) -> lang.Expr:
    """``-log p`` for each element, which must be between 0 and 1. It is inf at 0.

    >>> import fastloss as fl
    >>> fl.self_information([0.25, 1.0, 0.0], base=2)
    array([ 2.,  0., inf])
    """
    return 0 - lang.log(p)  # A plain minus would give -0.0 at 1.
