"""log(p / q) for each class, with its digits for near pairs and for masses that underflow."""

import math
from typing import Any

from ..._codegen.simd.elementary import log_ratio as of_numbers
from ..._codegen.simd.lanes import Lanes, is_nan, limits, maximum, minimum, where
from ..graph import Expr, node
from ..math import define
from .forms import Weights, boost, lift
from .nodes import Distribution, difference


def log_ratio(p: Distribution, q: Distribution) -> Expr:
    """``p.log_prob - q.log_prob``, with its digits where the two are nearly equal.

    It is 0 for a class that neither has.
    """
    gap = difference(p, q)
    return node("log ratio", p.log_prob, q.log_prob, p.prob, q.prob, gap)


def _emit(context: Any, step: Expr, *lanes: Lanes) -> Lanes:
    log_p, log_q, p, q, gap = lanes
    info, plain = limits(p.kind), where(is_nan(log_p - log_q), 0, log_p - log_q)
    floor = float(info.tiny / info.eps)  # Below, a difference is subnormal.
    if step.args[-1].op == "difference":
        names = [arg.data for arg in step.args[-1].args]
        if (found := context.logit_gap(*names)) is not None:
            return where(abs(found) < math.inf, found, plain)
        sides = [context.normalisers[name] for name in names]
        if all(isinstance(side.form, Weights) for side in sides):
            x, y = (context.at[name] for name in names)
            u, v = (lift(context.at[side.form.name], 1 / side.total) for side in sides)
            gap = where(minimum(p, q) > floor, gap * 2.0 ** boost(p.kind), u - v)
            absent = where(x > 0, math.inf, where(y > 0, x.like(-math.inf), 0))
            return where(minimum(x, y) > 0, of_numbers(v, u, gap).log, absent)
    usual = (minimum(p, q) > floor) & (maximum(p, q) < float(info.max) / 4)
    return where(usual, of_numbers(q, p, gap).log, plain)


define("log ratio", _emit, lambda t, *_: t, lambda t, *_: -t, in_context=True)
