"""Cross-entropy and perplexity."""

import math
from collections.abc import Mapping
from typing import Any, Unpack, overload

import numpy as np

from .. import lang
from .._codegen.abi import SAMPLE_WEIGHT
from .._codegen.float_mode import in_standard_mode
from .._codegen.formula import Derivative, Formula
from .._inputs.arrays import as_float64
from .._inputs.containers import as_array, is_lazy
from .._inputs.options import Axis, Errors
from .._inputs.tensors import is_compiling, is_tensor
from .._runtime.call import ONES, Binding, Call, Input, Request, Settings
from ..lang import Distribution, Expr
from ..lang.distributions import labels
from ..lang.distributions.forms import LABELS, Forms
from ..lang.domains import WEIGHT, Optional
from ..lang.faults import check_all
from ..lang.graph import lift
from ..lang.math import given
from ..lang.signatures import Data, Floats, Options
from . import marks
from .class_weights import WeighsClasses
from .clipping import CLIP, refuse_clipped_logits
from .cross_entropy_terms import CrossEntropy, LabelCrossEntropy, Labelled
from .focal import GAMMA, SQUARED, focal
from .listed import TakesTopK
from .shaping import Shaping
from .shortcuts import CrossEntropyShortcut
from .surprise import CLASS_WEIGHT

_MARKS = "p may hold marks"
_SMOOTHING = Optional(0, 1, "between 0 and 1")


class _Options(Options, total=False):
    axis: Axis
    normalize: bool | None
    ignore_index: int | str | None
    class_weight: Data | None
    label_smoothing: float
    classes: Data | None
    clip: float | None


class _CrossEntropy(WeighsClasses, TakesTopK):
    unlisted = CLASS_WEIGHT, "label_smoothing", "clip", "gamma"
    keyword_arrays = SAMPLE_WEIGHT, CLASS_WEIGHT
    labels, class_weights, adapted = "p", CLASS_WEIGHT, 3

    def weights(self, given: Any, axis: Any) -> tuple[Any, float, float]:
        weights = as_array(CLASS_WEIGHT, given)
        values = as_float64(weights)
        least, most = values.min(initial=1, where=values != 0), values.max(initial=0)
        if not (least > 0 and most < np.inf):
            check_all(CLASS_WEIGHT, weights, WEIGHT)
        return weights, least, most

    def handmade(self, forms: Forms, facts: frozenset[str]) -> Formula:
        weighted, smoothed = CLASS_WEIGHT in facts, "label_smoothing" in facts
        shaping = Shaping("clip" in facts, "gamma" in facts, SQUARED in facts)
        if LABELS in facts:
            return LabelCrossEntropy(weighted, smoothed, forms["q"], shaping)
        return CrossEntropy(forms["p"], forms["q"], weighted, smoothed, shaping, _MARKS in facts)

    def shortcut(
        self, single: bool, parameters: Mapping[str, float]
    ) -> CrossEntropyShortcut | None:
        return None if parameters.keys() & self.unlisted else CrossEntropyShortcut(single)

    def bind(self, inputs: Mapping[str, Input], settings: Settings, request: Request) -> Call:
        q, facts = inputs["q"], settings.facts
        refuse_clipped_logits(q, settings)
        flagged = marks.are_possible(inputs, settings, request)
        call = super().bind(
            inputs, settings._replace(facts=facts | {_MARKS} if flagged else facts), request
        )
        axis, labelled = call.class_axis or 0, LABELS in call.bindings
        weighted, smoothed = CLASS_WEIGHT in inputs, "label_smoothing" in facts
        if weighted:
            if (found := inputs[CLASS_WEIGHT].shape) != (count := call.shape[axis],):
                raise ValueError(f"class_weight has shape {found}, but there are {count} classes")
            if call.reduction == "mean" and Derivative("p") in request.derivatives:
                raise ValueError(
                    "with class_weight, p moves the mean's divisor too: use reduction='sum'"
                )
            call.bindings[CLASS_WEIGHT] = Binding(CLASS_WEIGHT, (axis,), picked=labelled)
        elif smoothed:
            call.bindings[CLASS_WEIGHT] = Binding(ONES, ())
        if labelled and (weighted or call.weighing or labels.IGNORED in facts):
            call.weighing = Labelled(weighted, smoothed)
        elif weighted:
            call.weighing = getattr(call.formula, "handmade", call.formula)
        if flagged and not labelled:
            call.ambiguity = marks.ambiguity(q, axis)
        return call


@lang.rowwise.using(
    _CrossEntropy,
    base=lang.BASE,
    ignore_index=labels.LABEL,
    label_smoothing=_SMOOTHING,
    clip=CLIP,
    gamma=GAMMA,
)
def cross_entropy(
    p: Distribution,
    q: Distribution,
    *,
    base: float | None = None,
    ignore_index: int | str | None = None,
    class_weight: Data | None = None,
    label_smoothing: float = 0.0,
    classes: Data | None = None,
    clip: float | None = None,
    gamma: float = 0.0,
) -> Expr:
    """Cross-entropy, ``H(p, q) = -Σ p·log q``. It is inf where p has mass and q has none.

    Args:
        p: The truth: a distribution, or class labels, one for each row of q.
        q: The prediction: probabilities, counts or `Logits`.
        ignore_index: Rows with this label give 0, do not count in the mean, and may hold anything.
        class_weight: Multiplies each class's term: an array, or a dict by label. A row weighs
            ``Σ class_weight·p`` in the mean.
        label_smoothing: The share of the uniform distribution to mix into p.
        classes: The label of each column of q, such as an estimator's ``classes_``. By default
            they are a frame's column names, if the labels are among them, and else 0, 1, 2, …
        clip: The least that a probability of q counts as.
        gamma: For the focal loss, multiplies each class's term by ``(1 - q)^gamma``.

    The other options are those of `entropy`.

    >>> import fastloss as fl
    >>> fl.cross_entropy([1, -100], fl.Logits([[0, 0], [3, 1]]), ignore_index=-100, base=2)
    array([1., 0.])
    """
    smoothed = p.prob * (1 - label_smoothing) + label_smoothing / lang.sum(1)
    target = lang.where(given(label_smoothing), smoothed, p.prob)
    target *= lang.where(given(class_weight), lift(class_weight), 1)
    clipped = lang.where(q.prob < lift(clip), lang.log(lift(clip)), q.log_prob)
    logs = lang.where(given(clip), clipped, q.log_prob)
    return lang.sum(lang.times(target, focal(0 - logs, 0 - lang.expm1(logs), gamma)))


# fmt: off
@overload
def perplexity(
    p: Data, q: Data, *, groups: None = None, **options: Unpack[_Options]
) -> np.float64: ...
@overload
def perplexity(p: Data, q: Data, *, groups: Data, **options: Unpack[_Options]) -> Floats: ...
# fmt: on
def perplexity(
    p: Data,
    q: Data,
    *,
    axis: Axis = -1,
    normalize: bool | None = None,
    sample_weight: Data | None = None,
    groups: Data | None = None,
    errors: Errors = "raise",
    ignore_index: int | str | None = None,
    class_weight: Data | None = None,
    label_smoothing: float = 0.0,
    classes: Data | None = None,
    clip: float | None = None,
) -> Any:
    """The exponential of the mean `cross_entropy`, in float64, with that function's options.

    >>> import fastloss as fl
    >>> print(fl.perplexity([0, 3], fl.Logits([[0.0] * 4] * 2)).round(12))
    4.0
    """
    # Through the instance, so many keywords would take a tenth of a small call.
    mean: Any = cross_entropy.__call__(
        p,
        q,
        reduction="mean",
        axis=axis,
        normalize=normalize,
        sample_weight=sample_weight,
        groups=groups,
        errors=errors,
        ignore_index=ignore_index,
        class_weight=class_weight,
        label_smoothing=label_smoothing,
        classes=classes,
        clip=clip,
    )
    if type(mean) is not np.float64 and (is_tensor(mean) or is_compiling()):
        return mean.exp() if is_tensor(mean) else np.exp(mean)
    return mean.map_blocks(exponential, dtype=float) if is_lazy(mean) else exponential(mean)


@in_standard_mode
def exponential(x: Any) -> Any:
    """exp, which overflows to inf without a warning."""
    if isinstance(x, float) and x < 700:  # NumPy's error state costs a tenth of a small call.
        return np.float64(math.exp(x))
    with np.errstate(all="ignore"):
        return np.exp(x)
