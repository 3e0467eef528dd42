"""Binary cross-entropy."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .. import lang
from .._codegen.simd.elementary import exp
from .._codegen.simd.lanes import Lanes
from .._inputs import cures
from .._inputs.errors import Cure
from .._runtime.call import Call, Input, Request, Settings, temperature_of
from ..lang import Expr
from ..lang.distributions.forms import Logits
from ..lang.elements import Pointwise, of_logits
from ..lang.graph import lift, node
from ..lang.math import define, fact, given
from .clipping import CLIP, refuse_clipped_logits

_TEMPERATURE = temperature_of("prediction")


def _or_logits(name: str, value: float) -> Sequence[Cure]:
    return [cures.OR_NAN if np.isnan(value) else cures.logits(name)]


_TARGET = replace(lang.PROBABILITY, subject="a target", text="between 0 and 1, and comes first")
_CHANCE = replace(
    lang.PROBABILITY, subject="a probability", cures=_or_logits, of_logits=lang.NUMBER
)


def _odds(context: Any, step: Expr, size: Lanes, inverse: Lanes) -> Lanes:
    """exp(-size / temperature), for a size that is not negative."""
    form = Logits(context.rows, "prediction", tempered=step.args[1].op != "constant")
    return exp(*form.exponent(-size))


# `lang.exp` would magnify the rounding of the quotient, and guard against an overflow in vain.
define("odds", _odds, lambda t, y, x, inverse: -(t * inverse * y), in_context=True, bounds=(0, 1))
# Unlike abs(), this has a slope at 0, where the loss is smooth.
define("size", abs, lambda t, y, z: lang.where(z > 0, t, -t))


def _from_logits(target: Expr, z: Expr) -> Expr:
    inverse = lang.where(fact(_TEMPERATURE), 1 / node("parameter", data=_TEMPERATURE), 1)
    size = node("size", z)
    against = lang.where(z > 0, 1 - target, target)  # The share that the logit argues against.
    return lang.times(against, size) * inverse + lang.log1p(node("odds", size, inverse))


def _from_probabilities(target: Expr, y: Expr, clip: Expr) -> Expr:
    hit, miss = (
        lang.where(given(clip), lang.where(chance < clip, lang.log(clip), logarithm), logarithm)
        for chance, logarithm in ((y, lang.log(y)), (1 - y, lang.log1p(-y)))
    )
    return 0 - (lang.times(target, hit) + lang.times(1 - target, miss))


class _Binary(Pointwise):
    def bind(self, inputs: Mapping[str, Input], settings: Settings, request: Request) -> Call:
        refuse_clipped_logits(inputs["prediction"], settings)
        return super().bind(inputs, settings, request)


@lang.pointwise.using(_Binary, target=_TARGET, prediction=_CHANCE, base=lang.BASE, clip=CLIP)
def binary_cross_entropy(
    target: Expr, prediction: Expr, *, base: float | None = None, clip: float | None = None
) -> Expr:
    """``-t·log y - (1 - t)·log(1 - y)``, for a target t between 0 and 1.

    The prediction y is a probability, or `Logits`, which may be infinite. `base` is that of the
    logarithm. `clip` is the least that y and 1 - y count as; by default nothing is clipped. The
    other options are those of `l1_loss`.

    >>> import fastloss as fl
    >>> fl.binary_cross_entropy([1, 0], fl.Logits([0.0, float("-inf")]), base=2)
    array([1., 0.])
    """
    return lang.where(
        fact(of_logits("prediction")),
        _from_logits(target, prediction),
        _from_probabilities(target, prediction, lift(clip)),
    )
