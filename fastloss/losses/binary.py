"""Binary cross-entropy."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .. import lang
from .._codegen.abi import SAMPLE_WEIGHT
from .._codegen.simd.elementary import exp
from .._codegen.simd.exact import cancelling_fma
from .._codegen.simd.lanes import Lanes, fma
from .._inputs import cures
from .._inputs.errors import Cure
from .._interop.compute import compute
from .._runtime.call import Call, Input, Request, Settings, temperature_of
from ..lang import Expr
from ..lang.domains import Domain
from ..lang.elements import Pointwise, of_logits
from ..lang.graph import lift, node
from ..lang.math import define, fact, given, with_slopes
from ..lang.signatures import Data
from .clipping import CLIP, refuse_clipped_logits
from .focal import GAMMA, focal

_TEMPERATURE = temperature_of("prediction")


def _or_logits(name: str, value: float) -> Sequence[Cure]:
    return [cures.OR_NAN if np.isnan(value) else cures.logits(name)]


_TARGET = replace(lang.PROBABILITY, subject="a target", text="between 0 and 1, and comes first")
_CHANCE = replace(
    lang.PROBABILITY, subject="a probability", cures=_or_logits, of_logits=lang.NUMBER
)


# Times this, what float32 has flushed (1e-38) stays under the promised 1e-30.
_POS_WEIGHT = Domain(0, 1e8, "between 0 and 1e8", subject="a weight")


def _odds(context: Any, step: Expr, size: Lanes, _: Lanes) -> Lanes:
    """exp(-size·rate), for a size that is not negative and a rate that the whole call shares."""
    if step.args[1].op == "constant":
        return exp(-size)
    rate = context.known[step.args[1]]
    head = rate.to(size.kind)
    product = size * head
    return exp(-product, -fma(size, rate - head, cancelling_fma(size, head, -product)))


# `lang.exp` would magnify the rounding of the product, and guard against an overflow in vain.
define("odds", _odds, lambda t, y, x, inverse: -(t * inverse * y), in_context=True, bounds=(0, 1))
# Unlike abs(), this has a slope at 0, where the loss is smooth.
define("size", abs, lambda t, y, z: lang.where(z > 0, t, -t))


def _from_logits(hits: Expr, misses: Expr, z: Expr, gamma: Expr, plain: Expr) -> Expr:
    """`plain` says that the two shares sum to 1."""
    inverse = lang.where(fact(_TEMPERATURE), 1 / node("parameter", data=_TEMPERATURE), 1)
    size = node("size", z)
    least = lang.log1p(node("odds", size, inverse))  # The loss of the side that the logit favours.
    against, favoured = lang.where(z > 0, misses, hits), lang.where(z > 0, hits, misses)
    # The two probabilities are exp(-least) and that times the odds, which spares two slow powers.
    favoured *= lang.where(given(gamma), node("odds", size, gamma * inverse), 1)
    both = lang.where(plain, 1, against + favoured)
    found = lang.times(against, size) * inverse + both * least
    smooth = _with_slopes(found, hits, misses, z, inverse)
    return lang.where(given(gamma), lang.times(node("odds", least, gamma), found), smooth)


def _with_slopes(value: Expr, hits: Expr, misses: Expr, z: Expr, inverse: Expr) -> Expr:
    """Derived ones would take several divisions."""
    odds = node("odds", size := node("size", z), inverse)
    large = 1 / (1 + odds)
    small, least = odds * large, lang.log1p(odds)
    rise = lang.where(z > 0, misses * large - hits * small, misses * small - hits * large)
    bend = (hits + misses) * large * small * inverse * inverse
    slope = node("with finite slope", with_slopes(rise * inverse), z, bend)
    far = size * inverse + least
    by_shares = (hits, lang.where(z > 0, least, far)), (misses, lang.where(z > 0, far, least))
    return node("with finite slope", with_slopes(value, *by_shares), z, slope)


def _from_probabilities(hits: Expr, misses: Expr, y: Expr, gamma: Expr, clip: Expr) -> Expr:
    def term(chance: Expr, rest: Expr, logarithm: Expr) -> Expr:
        def clipped(least: Expr, own: Expr) -> Expr:
            return lang.where(given(clip), lang.where(chance < clip, least, own), own)

        return focal(0 - clipped(lang.log(clip), logarithm), clipped(1 - clip, rest), gamma)

    hit, miss = term(y, 1 - y, lang.log(y)), term(1 - y, y, lang.log1p(-y))
    return lang.times(hits, hit) + lang.times(misses, miss)


class _Binary(Pointwise):
    keyword_arrays = SAMPLE_WEIGHT, "pos_weight"

    def compute(self, arguments: Sequence[Any], *rest: Any) -> Any:
        if (pos_weight := arguments[3]) is not None and isinstance(pos_weight, Mapping):
            raise TypeError("pos_weight is no dict by label: pass one number, or one a column")
        return compute(self, arguments, *rest)

    def needs_value(self, facts: frozenset[str], single: bool) -> bool:
        return False

    def bind(self, inputs: Mapping[str, Input], settings: Settings, request: Request) -> Call:
        refuse_clipped_logits(inputs["prediction"], settings)
        return super().bind(inputs, settings, request)


@lang.pointwise.using(
    _Binary,
    target=_TARGET,
    prediction=_CHANCE,
    base=lang.BASE,
    clip=CLIP,
    gamma=GAMMA,
    pos_weight=_POS_WEIGHT,
)
def binary_cross_entropy(
    target: Expr,
    prediction: Expr,
    *,
    base: float | None = None,
    clip: float | None = None,
    gamma: float = 0.0,
    pos_weight: Data | None = None,
) -> Expr:
    """``-t·log y - (1 - t)·log(1 - y)``, for a target t between 0 and 1.

    Args:
        prediction: The probability y, or `Logits`, which may be infinite.
        base: Of the logarithm.
        clip: The least that y and 1 - y count as. By default nothing is clipped.
        gamma: For the focal loss, multiplies the terms by ``(1 - y)^gamma`` and ``y^gamma``.
        pos_weight: Multiplies the first term, as in torch. It broadcasts to the elements.

    The other options are those of `l1_loss`.

    >>> import fastloss as fl
    >>> fl.binary_cross_entropy([1, 0], fl.Logits([0.0, float("-inf")]), base=2)
    array([1., 0.])
    """
    shares = lang.where(given(pos_weight), target * lift(pos_weight), target), 1 - target
    return lang.where(
        fact(of_logits("prediction")),
        _from_logits(*shares, prediction, lift(gamma), ~given(gamma) & ~given(pos_weight)),
        _from_probabilities(*shares, prediction, lift(gamma), lift(clip)),
    )
