"""An estimate of KL from samples."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .. import lang
from .._codegen.elements import Elements
from .._codegen.formula import Step
from .._codegen.simd import remainders
from .._codegen.simd.lanes import Lanes, maximum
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


_SIDES = "log_p", "log_q"
# The sides that look like probabilities, by the flags of `_Range`, whose first is the lowest bit.
_SUSPECTS = {0b0001: _SIDES, 0b1001: _SIDES[:1], 0b0101: _SIDES[1:]}


@dataclass(frozen=True)
class _Range:
    """Flags whether some number is positive, or above 1, and whether each side has a negative."""

    def visit(self, at: Step) -> None:
        at.least("-highest", -maximum(at["log_p"], at["log_q"]))
        for side in _SIDES:
            at.least(f"lowest {side}", at[side])

    def take_flags(self, sums: dict[str, Lanes]) -> tuple[Lanes, ...]:
        highest = -sums.pop("-highest")
        return highest > _ROUNDING, highest > 1, *(sums.pop(f"lowest {x}") < 0 for x in _SIDES)


def _flags(arrays: Mapping[str, Any]) -> Any:
    p, q = (arrays[side] for side in _SIDES)
    tests = np.fmax(p, q) > _ROUNDING, np.fmax(p, q) > 1, p < 0, q < 0
    return sum(test.any() * 2**bit for bit, test in enumerate(tests))


def _error(sides: tuple[str, ...]) -> InputValueError:
    return InputValueError(
        f"all of {' and '.join(sides)} lies between 0 and 1, as probabilities do and their "
        "logarithms do not",
        [cures.logarithms(*sides), cures.OF_DENSITIES],
    )


class _SampledKL(Pointwise):
    def bind(self, inputs: Mapping[str, Input], settings: Settings, request: Request) -> Call:
        call = super().bind(inputs, settings, request)
        assert isinstance(call.formula, Elements)
        if request.whole and "densities" not in settings.facts:
            call.formula = replace(call.formula, watch=_Range())
            errors = {flags: partial(_error, sides) for flags, sides in _SUSPECTS.items()}
            call.ambiguity = Ambiguity(errors, _flags)
        return call


@lang.pointwise.using(_SampledKL, log_p=_OF_P, log_q=_OF_Q, base=lang.BASE, densities=FLAG)
def sampled_kl(
    log_p: lang.Expr, log_q: lang.Expr, *, base: float | None = None, densities: bool = False
) -> lang.Expr:
    """``eᵈ - 1 - d`` with ``d = log_q - log_p``, which reinforcement learning calls k3.

    Over samples that were drawn from p, its mean estimates KL(p‖q), and no term is negative. `base`
    gives the unit of the result. A side that looks like probabilities raises, unless `densities`
    says that it holds log-densities. The other options are those of `l1_loss`.

    >>> import fastloss as fl
    >>> fl.sampled_kl([-1.0, 0.0], [-1.0, -2e-10]).round(25)
    array([0.e+00, 2.e-20])
    """
    return node("exp remainder", log_q - log_p)
