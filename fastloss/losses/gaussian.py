"""KL divergence of normal distributions."""

import math
from dataclasses import replace
from typing import Protocol, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from .. import lang
from .._codegen.simd import remainders
from .._inputs.options import Axes, Reduction
from ..lang import Expr
from ..lang.decorators import typed
from ..lang.elements import Pointwise
from ..lang.graph import node
from ..lang.math import define, fma
from ..lang.signatures import Data, Floats, Named, Options, Reduced

_DEVIATION = replace(lang.POSITIVE, subject="a standard deviation")


define(
    "log remainder",
    remainders.of_log,
    lambda t, y, a, b: lang.times((a - b) / b, t / a),
    lambda t, y, a, b: lang.times((b - a) / b, t / b),
)


class _Broadcasting(Pointwise):
    broadcasts = True


# fmt: off
class _Signature(Named, Protocol):
    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, mean_p: Data, std_p: Data, mean_q: Data, std_q: Data, *, reduction: Reduced,
        axis: None = None, base: float | None = None, out: None = None, **options: Unpack[Options],
    ) -> np.float64: ...
    @overload
    def __call__(
        self, mean_p: Data, std_p: Data, mean_q: Data, std_q: Data, *,
        reduction: Reduction = "none", axis: Axes = None, base: float | None = None,
        out: ArrayLike | None = None, **options: Unpack[Options],
    ) -> Floats: ...
# fmt: on


@typed(_Signature)
@lang.pointwise.using(
    _Broadcasting,
    mean_p=lang.FINITE,
    std_p=_DEVIATION,
    mean_q=lang.FINITE,
    std_q=_DEVIATION,
    base=lang.BASE,
)
def gaussian_kl(
    mean_p: Expr, std_p: Expr, mean_q: Expr, std_q: Expr, *, base: float | None = None
) -> Expr:
    """KL(p‖q) of two normal distributions, in closed form. The four arguments broadcast.

    It is ``log(std_q / std_p) + (std_p² + (mean_p - mean_q)²) / (2·std_q²) - 1/2``. The options are
    those of `l1_loss`: ``reduction="sum", axis=-1`` gives the KL of diagonal Gaussians.

    >>> import fastloss as fl
    >>> print(fl.gaussian_kl(0, 1, 2, 1))
    2.0
    """
    stretch, apart = (std_p - std_q) / std_q, mean_p - mean_q
    fits = abs(apart) < math.inf  # Otherwise the means are halved first.
    shift = lang.where(fits, apart, mean_p * 0.5 - mean_q * 0.5) / std_q
    shift = lang.where(fits, shift, shift + shift)
    # Three terms, none of them negative.
    return fma(shift * 0.5, shift, fma(stretch * 0.5, stretch, node("log remainder", std_p, std_q)))
