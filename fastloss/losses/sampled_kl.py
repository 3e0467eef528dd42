"""An estimate of KL from samples."""

import math
from dataclasses import replace

from .. import lang
from .._codegen.simd import remainders
from ..lang.domains import Domain
from ..lang.graph import node
from ..lang.math import define

_OF_P = replace(lang.FINITE, subject="the log-probability of a sample that was drawn from p")
_OF_Q = Domain(-math.inf, math.inf, "finite or -inf", open_high=True, subject="a log-probability")

define("exp remainder", remainders.of_exp, lambda t, y, x: t * lang.expm1(x), grows=True)


@lang.pointwise(log_p=_OF_P, log_q=_OF_Q, base=lang.BASE)
def sampled_kl(log_p: lang.Expr, log_q: lang.Expr, *, base: float | None = None) -> lang.Expr:
    """``eᵈ - 1 - d`` with ``d = log_q - log_p``, which reinforcement learning calls k3.

    Over samples that were drawn from p, its mean estimates KL(p‖q), and no term is negative. `base`
    gives the unit of the result. The other options are those of `l1_loss`.

    >>> import fastloss as fl
    >>> fl.sampled_kl([-1.0, 0.0], [-1.0, -2e-10]).round(25)
    array([0.e+00, 2.e-20])
    """
    return node("exp remainder", log_q - log_p)
