"""The Brier score."""

import math
from collections.abc import Mapping

from .. import lang
from .._codegen.formula import Formula
from .._inputs import cures
from .._inputs.errors import Cure
from .._runtime.call import Call, Input, Request, Settings
from ..lang import Distribution, Expr
from ..lang.distributions import labels
from ..lang.distributions.forms import LABELS, Forms
from ..lang.graph import Graph, lift
from ..lang.math import fact, precise, with_slopes
from ..lang.rows import RAW, Distance
from ..lang.signatures import Data
from . import marks
from .brier_terms import LabelBrier
from .cross_entropy_terms import Labelled
from .distance_terms import SquaredGaps, bears_drift


class _Brier(Distance):
    labels, lumps, one_sweep = "p", False, SquaredGaps

    def offered(self, cure: Cure) -> Cure | None:
        return cures.as_squared_error(cure) if cure.name == "binary" else super().offered(cure)

    def _formula(
        self, graph: Graph, forms: Forms, facts: frozenset[str], request: Request
    ) -> Formula:
        found = super()._formula(graph, forms, facts, request)
        plain = LABELS in facts and not (RAW in facts or request.derivatives)
        return LabelBrier(found, forms["q"]) if plain else found

    def bind(self, inputs: Mapping[str, Input], settings: Settings, request: Request) -> Call:
        call = super().bind(inputs, settings, request)
        if LABELS in call.bindings:
            call.weighing = (
                Labelled() if call.weighing or labels.IGNORED in settings.facts else None
            )
        elif marks.are_possible(inputs, settings, request):
            call.formula = marks.Flagged(call.formula)
            call.ambiguity = marks.ambiguity(inputs["q"], call.class_axis or 0)
        return call


@lang.rowwise.using(_Brier, ignore_index=labels.LABEL)
def brier_score(
    p: Distribution,
    q: Distribution,
    *,
    ignore_index: int | str | None = None,
    classes: Data | None = None,
) -> Expr:
    """``Σ (p - q)²`` over all classes, from 0 to 2. The truth p may be labels.

    For one probability a sample, `l2_loss` gives the binary score, which is half of this one.
    `ignore_index` and `classes` are those of `cross_entropy`, and the other options those of
    `entropy`, but `base`.

    >>> import fastloss as fl
    >>> fl.brier_score([0, 1], [[0.75, 0.25], [1.0, 0.0]])
    array([0.125, 2.   ])
    """
    gap = lang.difference(p, q)
    squares, pull = lang.sum(gap**2), lang.sum(gap * q.prob)
    # Rounded totals leave the gaps a sum, most of which lies on a dominant class.
    centred = lang.maximum(squares - 2 * lang.sum(gap) * pull, 0)
    sure = precise() | bears_drift(lang.sum(abs(gap)), pull, squares)
    checked = with_slopes(lang.where(sure, centred, math.nan), (squares, lift(1)))
    return lang.where(fact(RAW) | fact(LABELS), squares, checked)
