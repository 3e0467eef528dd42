"""One element's Tweedie deviance. With x = log(y / μ), it is 2·μ^(2 - power)·f(x).

f has a double zero at x = 0, so each case is written in x, from terms that cannot cancel there.
"""

import math
from typing import Any

from .. import lang
from .._codegen.simd import elementary, remainders, special
from .._codegen.simd.lanes import F32, Lanes, fma, where
from ..lang import Expr
from ..lang.graph import node
from ..lang.math import define

# The ranges of the power that have code of their own. Each is a fact of a call.
OF_POISSON, OF_GAMMA, ANY_TARGET, OTHER = (
    "power is 1",
    "power is 2",
    "power is 0 or less",
    "other power",
)
_EXACT_EXPONENT = 24  # exp magnifies its argument's 3e-7, which up to here stays within 1e-5.


def deviance(case: str, linked: bool, target: Expr, prediction: Expr, power: Expr) -> Expr:
    """If `linked`, the prediction is the mean's logarithm."""
    return node("linked deviance" if linked else "deviance", target, prediction, power, data=case)


def _emit(context: Any, step: Expr, y: Lanes, prediction: Lanes, _: Lanes) -> Lanes:
    linked = step.op == "linked deviance"
    x = (remainders.log_minus if linked else elementary.log_quotient)(y, prediction)
    if step.data == OF_GAMMA:
        half = remainders.of_exp(x) if linked else remainders.of_log(y, prediction)
    elif step.data == OF_POISSON:
        half = _poisson(y, special.exp(prediction) if linked else prediction, x)
    else:
        power, x = context.rows.parameter("power"), where(y > 0, x, -math.inf)
        log_mean = prediction if linked else elementary.log(prediction)
        half = _general(y, prediction, x, power, linked)
        if step.data == ANY_TARGET:
            half += where(y < 0, _scaled(y.like(1 / (1 - power)), log_mean * (1 - power), -y), 0)
    return half + half


def _poisson(y: Lanes, mean: Lanes, x: Lanes) -> Lanes:
    near = (abs(x) < remainders.SERIES_REACH) & (y > 0)
    return where(near, y * elementary.series_remainder(-x), fma(y, x, mean - y))


def _general(y: Lanes, prediction: Lanes, x: Lanes, power: Lanes, linked: bool) -> Lanes:
    """`bend` times the largest of μᵃ, yᵃ and y·μᵃ⁻¹, with a = 2 - power."""
    a, above = 2 - power, x > 0
    of_target, mixed = above & (a > 1) | ~above & (a < 0), above & (a <= 1)
    if linked:
        logarithm = where(of_target, elementary.log(y), prediction)
    else:
        logarithm = elementary.log(where(of_target, y, prediction))
    exponent = logarithm * where(mixed, y.like(1 - power), y.like(a))
    return _scaled(remainders.bend(x, a), exponent, where(mixed, y, 1))


def _scaled(small: Lanes, exponent: Lanes, factor: Lanes) -> Lanes:
    """Their product with e^exponent. In float32 it is NaN where that needs the precise trace."""
    if small.kind == F32:
        power = elementary.exp_unguarded(exponent)
        return where(abs(exponent) < _EXACT_EXPONENT, small * (power * factor), math.nan)
    root = special.exp(exponent * 0.5)  # The whole power might overflow where the product does not.
    return where(small.equals(0), 0, (small * root) * (root * factor))


def _mean_to(step: Expr, exponent: Expr) -> Expr:
    prediction = step.args[1]
    return lang.exp(exponent * prediction) if step.op == "linked deviance" else prediction**exponent


def _by_target(t: Expr, step: Expr, y: Expr, prediction: Expr, power: Expr) -> Expr:
    log_mean = prediction if step.op == "linked deviance" else lang.log(prediction)
    x, b = lang.where(y > 0, lang.log(y) - log_mean, -math.inf), 1 - power
    if step.data == OF_POISSON:
        return t * 2 * x
    return lang.times(lang.expm1(b * x), t * (2 / b) * _mean_to(step, b))


def _by_mean(t: Expr, step: Expr, y: Expr, mean: Expr, power: Expr) -> Expr:
    size = {OF_POISSON: t, OF_GAMMA: t / mean}.get(step.data, t * _mean_to(step, 1 - power))
    return lang.times((mean - y) / mean, size * 2)


def _by_log_mean(t: Expr, step: Expr, y: Expr, z: Expr, power: Expr) -> Expr:
    if step.data == OF_POISSON:
        return t * 2 * (lang.exp(z) - y)
    first = 1 if step.data == OF_GAMMA else _mean_to(step, 2 - power)
    return t * 2 * (first - lang.times(y, _mean_to(step, 1 - power)))


for _name, _slope in ("deviance", _by_mean), ("linked deviance", _by_log_mean):
    define(_name, _emit, _by_target, _slope, in_context=True, strict=False, grows=True)
