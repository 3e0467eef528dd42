"""Rényi's entropy and divergence: log(S) / (alpha - 1), for a sum S of powers.

S nears 1 as alpha does, and for confident rows and near pairs. So S - 1 is summed too, from terms
of one sign. Where S leaves the range of floats, the precise trace divides by its largest term.
"""

from collections.abc import Mapping
from math import inf, nan
from typing import Any

from .. import lang
from .._codegen.formula import Formula
from .._codegen.simd import remainders
from .._runtime.call import Call, Input, Request, Settings
from ..lang import Distribution, Expr, times, where
from ..lang.declaration import ONE_TEMPERATURE
from ..lang.distributions.forms import Forms
from ..lang.domains import NO_LEEWAY, Domain
from ..lang.graph import Value, lift, node
from ..lang.math import define, fact, precise, with_slopes
from ..lang.rows import RAW, Rowwise
from ..lang.sweeps import Slack
from .entropy import Entropy
from .kl import KL

_LIMITS = {0: "alpha is 0", 1: "alpha is 1", inf: "alpha is inf"}
# The fast trace's bounds: on a sum that has lost nothing to underflow, and on an argument of exp
# whose rounding stays within the promised error.
_LEAST_SUM, _EXACT_EXPONENT = 1e-25, 20


class _Alpha(Domain):
    moderate = 1e-6, 8  # Beyond, probabilities count that float32 cannot hold.
    leeway, special = NO_LEEWAY, tuple(_LIMITS)

    def parameters(self, name: str, value: Any) -> dict[str, float]:
        alpha = self.number(name, value)
        return {name: alpha} | ({_LIMITS[alpha]: 1} if alpha in _LIMITS else {})


_ALPHA = _Alpha(0, inf, "a number from 0 to inf")


class _Renyi(Rowwise):
    lumps = True

    def handmade(self, forms: Forms, facts: frozenset[str]) -> Formula | None:
        if _LIMITS[1] not in facts:
            return None
        if "q" not in forms:
            return Entropy(forms["p"])
        return KL(forms["p"], forms["q"], ONE_TEMPERATURE in facts)

    def slack(self, facts: frozenset[str]) -> Slack:
        return Slack(underflow=True, drift=_LIMITS[inf] not in facts)

    def bind(self, inputs: Mapping[str, Input], settings: Settings, request: Request) -> Call:
        call = super().bind(inputs, settings, request)
        raw = settings.options["normalize"] not in (None, True)
        call.single &= _LIMITS[1] in settings.facts or not (raw or _LIMITS[inf] in settings.facts)
        return call


define(
    "bend",
    lambda context, step, x, _: remainders.bend(x, context.known[step.args[1]]),
    in_context=True,
)


def _log_of_sum(logs: Expr, scale: Value, divisor: Expr) -> Expr:
    """log(Σ exp(scale·logs)) / divisor, over the whole range of floats."""
    top = lang.max(logs)
    total = lang.sum(where(logs > -inf, lang.exp(scale * (logs - top)), 0))
    return where(abs(top) < inf, top * (scale / divisor) + lang.log(total) / divisor, top / divisor)


def _by_alpha(at_1: Expr, at_inf: Expr, usual: Expr) -> Expr:
    return where(fact(_LIMITS[1]), at_1, where(fact(_LIMITS[inf]), at_inf, usual))


@lang.rowwise.using(_Renyi, alpha=_ALPHA, base=lang.BASE)
def renyi_entropy(p: Distribution, *, alpha: float, base: float | None = None) -> Expr:
    """``log(Σ p^alpha) / (1 - alpha)``, for `alpha` from 0 to inf.

    At 0 it is the logarithm of the number of classes with mass, at 1 `entropy`, and at inf
    ``-log max p``. The other options are those of `entropy`.

    >>> import fastloss as fl
    >>> print(fl.renyi_entropy([2, 1, 1], alpha=float("inf"), base=2))
    1.0
    """
    a, logs = lift(alpha), p.log_prob
    steep = where((logs == -inf) & (a < 1), inf, 0)
    powers = where(logs > -inf, lang.exp(a * logs), with_slopes(0, (p.prob, steep)))
    apart = lang.sum(where(a > 1, p.prob, powers) * -lang.expm1(abs(a - 1) * logs))  # |S - 1|
    near, is_far = lang.log1p(where(a > 1, -apart, apart)) / (1 - a), (a > 1) & (apart > 0.5)
    total, careful = lang.sum(powers), _log_of_sum(logs, a, 1 - a)
    # So confident a row has large arguments of exp in all its terms.
    faint = (a < 1) & (apart > 0) & (apart < 1e-9)
    quick = where((total < _LEAST_SUM) | faint, nan, where(is_far, lang.log(total) / (1 - a), near))
    usual = where(fact(RAW), careful, where(precise(), where(is_far, careful, near), quick))
    return _by_alpha(-lang.sum(times(p.prob, logs)), 0 - lang.max(logs), usual)


def _excess(p: Distribution, q: Distribution, a: Expr, x: Expr, power: Expr) -> Expr:
    """One class's share of (S - 1) / (a·(a - 1)), which is never negative."""
    largest = where(x > 0, where(a > 1, power, p.prob), q.prob)

    def rise(side: Distribution, rate: Expr) -> Expr:
        return where(rate * x > 1, power - side.prob, side.prob * lang.expm1(rate * x)) / rate

    # A probability of 0 has no logarithm to move, and so needs a slope of its own.
    has_p, has_q = p.log_prob > -inf, q.log_prob > -inf
    return with_slopes(
        node("bend", x, a) * largest,
        (p.log_prob, where(has_p, rise(p, a - 1), 0)),
        (q.log_prob, where(has_q, -rise(q, a), 0)),
        (p.prob, where(has_p, 0, where(where(has_q, a > 1, a < 1), 1 / (1 - a), inf))),
        (q.prob, where(has_q, 0, where(has_p, inf, 1 / a))),
    )


@lang.rowwise.using(_Renyi, alpha=_ALPHA, base=lang.BASE)
def renyi_divergence(
    p: Distribution, q: Distribution, *, alpha: float, base: float | None = None
) -> Expr:
    """``log(Σ p^alpha·q^(1 - alpha)) / (alpha - 1)``, for `alpha` from 0 to inf.

    At 0 it is -log of q's mass on p's classes, at 1 `kl_divergence`, and at inf ``log max(p / q)``.
    The other options are those of `entropy`.

    >>> import fastloss as fl
    >>> print(fl.renyi_divergence([1, 0], [1, 3], alpha=2, base=2).round(12))
    2.0
    """
    a, x, has_p = lift(alpha), lang.log_ratio(p, q), p.log_prob > -inf
    # Each power is taken from the larger of its two probabilities.
    z = where(x > 0, a - 1, a) * x
    exact = lang.exp(where(x > 0, p.log_prob, q.log_prob) + z)
    rough = where(z > _EXACT_EXPONENT, nan, where(x > 0, p.prob, q.prob) * lang.exp(z))
    powers = where(has_p, where(precise(), exact, rough), 0)
    excess = where(
        fact(_LIMITS[0]),
        -lang.sum(where(has_p, 0, q.prob)),
        lang.sum(_excess(p, q, a, x, powers)) * a * (a - 1),
    )
    near, total = lang.log1p(excess) / (a - 1), lang.sum(powers)
    far = where(total < _LEAST_SUM, nan, lang.log(total) / (a - 1))

    scale = lang.maximum(a - 1, 1)  # So that no logarithm overflows for a huge alpha.
    above_1 = p.log_prob / scale + (a - 1) / scale * x
    logs = where(has_p, where(a > 1, above_1, a * p.log_prob + (1 - a) * q.log_prob), -inf)
    careful = _log_of_sum(logs, scale, a - 1)
    usual = where(
        precise(), where(abs(excess) < 0.5, near, careful), where(excess > -0.5, near, far)
    )
    largest = lang.max(where(has_p, x, -inf))
    return _by_alpha(
        lang.sum(times(p.prob, p.log_prob - q.log_prob)),
        where(fact(RAW), largest, where(largest > 0, largest, 0)),
        where(fact(RAW), careful, usual),
    )
