"""An estimate of KL from samples."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from .. import lang
from .._codegen.elements import Elements
from .._codegen.formula import Step
from .._codegen.simd import remainders
from .._codegen.simd.lanes import Lanes
from .._inputs import cures
from .._inputs.errors import InputValueError
from .._runtime.call import Ambiguity, Call, Input, Request, Settings
from ..lang.domains import FLAG, Domain
from ..lang.elements import Pointwise
from ..lang.graph import node
from ..lang.math import define

_OF_P = replace(lang.FINITE, subject="the log-probability of a sample that was drawn from p")
_OF_Q = Domain(-math.inf, math.inf, "finite or -inf", open_high=True, subject="a log-probability")
_ROUNDING = 1e-6  # The log-probability of a certain sample may be this far above 0.

define("exp remainder", remainders.of_exp, lambda t, y, x: t * lang.expm1(x), grows=True)


@dataclass(frozen=True)
class _Range:
    """Flags whether some log_p is positive, and whether some is outside 0 to 1."""

    def visit(self, at: Step) -> None:
        at.least("lowest", at["log_p"])
        at.least("-highest", -at["log_p"])

    def take_flags(self, sums: dict[str, Lanes]) -> tuple[Lanes, Lanes]:
        lowest, highest = sums.pop("lowest"), -sums.pop("-highest")
        return highest > _ROUNDING, (lowest < 0) | (highest > 1)


def _are_probabilities(arrays: Mapping[str, Any]) -> Any:
    x = arrays["log_p"]
    return (x > _ROUNDING).any() & ~((x < 0) | (x > 1)).any()


def _error() -> InputValueError:
    return InputValueError(
        "log_p lies between 0 and 1 throughout, as probabilities do and their logarithms do not",
        [cures.logarithms("log_p", "log_q"), cures.OF_DENSITIES],
    )


class _SampledKL(Pointwise):
    def bind(self, inputs: Mapping[str, Input], settings: Settings, request: Request) -> Call:
        call = super().bind(inputs, settings, request)
        assert isinstance(call.formula, Elements)
        if request.whole and "densities" not in settings.facts:
            call.formula = replace(call.formula, watch=_Range())
            call.ambiguity = Ambiguity(0b01, _error, _are_probabilities)
        return call


@lang.pointwise.using(_SampledKL, log_p=_OF_P, log_q=_OF_Q, base=lang.BASE, densities=FLAG)
def sampled_kl(
    log_p: lang.Expr, log_q: lang.Expr, *, base: float | None = None, densities: bool = False
) -> lang.Expr:
    """``eᵈ - 1 - d`` with ``d = log_q - log_p``, which reinforcement learning calls k3.

    Over samples that were drawn from p, its mean estimates KL(p‖q), and no term is negative. `base`
    gives the unit of the result. A log_p that looks like probabilities raises, unless `densities`
    says that it holds log-densities. The other options are those of `l1_loss`.

    >>> import fastloss as fl
    >>> fl.sampled_kl([-1.0, 0.0], [-1.0, -2e-10]).round(25)
    array([0.e+00, 2.e-20])
    """
    return node("exp remainder", log_q - log_p)
