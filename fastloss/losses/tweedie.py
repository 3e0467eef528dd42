"""The Tweedie deviance: its powers, and the domains that they give its arrays."""

import math
from dataclasses import replace
from typing import Any

from .. import lang
from ..lang import Expr
from ..lang.domains import FLAG, Domain
from ..lang.elements import Pointwise
from ..lang.graph import lift
from ..lang.math import fact, given
from .tweedie_terms import ANY_TARGET, OF_GAMMA, OF_POISSON, OTHER, deviance

_NORMAL, _NO_ZEROS = "power is 0", "power is 2 or more"
_COUNT = replace(lang.NON_NEGATIVE, subject="with a power from 1, a target")
_SIZE = replace(lang.POSITIVE, subject="with a power from 2, a target")
_MEAN = replace(lang.POSITIVE, subject="without log_link=True, a prediction")


class _Power(Domain):
    leeway = math.nextafter(1, 2), math.nextafter(2, 1)  # No fact holds there.

    def holds(self, x: Any) -> Any:
        return math.isfinite(x) and not 0 < x < 1

    def parameters(self, name: str, value: Any) -> dict[str, float]:
        x = self.number(name, value)
        facts = {ANY_TARGET: x <= 0, _NORMAL: x == 0, OF_POISSON: x == 1, OF_GAMMA: x == 2}
        return {name: x} | {key: 1 for key, holds in (facts | {_NO_ZEROS: x >= 2}).items() if holds}


class _Tweedie(Pointwise):
    def needs_value(self, facts: frozenset[str], single: bool) -> bool:
        """In float32, a general power's NaN calls the precise trace."""
        return single and not facts & {OF_POISSON, OF_GAMMA}

    def array_domains(self, facts: frozenset[str]) -> dict[str, Domain]:
        target = _SIZE if _NO_ZEROS in facts else _COUNT
        return {
            "target": lang.FINITE if ANY_TARGET in facts else target,
            "prediction": lang.FINITE if facts & {_NORMAL, "log_link"} else _MEAN,
        }


@lang.pointwise.using(
    _Tweedie, power=_Power(-math.inf, math.inf, "finite, and not between 0 and 1"), log_link=FLAG
)
def tweedie_deviance(
    target: Expr, prediction: Expr, *, power: float, log_link: bool = False
) -> Expr:
    """The unit deviance of a Tweedie distribution whose mean is the prediction, as in scikit-learn.

    A `power` of 0 gives the squared error, 1 Poisson's deviance and 2 the gamma deviance. Between 1
    and 2 it suits amounts that are often 0. With `log_link` the prediction is the mean's logarithm.
    The other options are those of `l1_loss`.

    >>> import fastloss as fl
    >>> fl.tweedie_deviance([0, 9], [4, 4], power=1.5).round(12)
    array([8., 2.])
    """

    def of(linked: bool) -> Expr:
        args = linked, target, prediction, lift(power)
        found = deviance(OTHER, *args)
        for case in OF_POISSON, OF_GAMMA, ANY_TARGET:
            found = lang.where(fact(case), deviance(case, *args), found)
        return found

    plain = lang.where(fact(_NORMAL), (prediction - target) ** 2, of(linked=False))
    # The general formula leaves out the square of a negative target.
    linked = lang.where(fact(_NORMAL), of(True) + lang.minimum(target, 0) ** 2, of(True))
    return lang.where(given(log_link), linked, plain)
