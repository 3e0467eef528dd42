"""Measures of discrete distributions."""

import math
from functools import partial
from typing import Any

import numpy as np

from ._compute import compute
from ._engine.class_weights import check_class_weight
from ._engine.distributions import OPTIONS, pose
from ._engine.problem import Loss
from ._inputs.options import Axis, Errors, Reduction
from ._kernels.float_mode import in_standard_mode

_WEIGHT = ("sample_weight",)
_ENTROPY = Loss("entropy", ("p",), _WEIGHT, OPTIONS, partial(pose, "entropy"))
_KL = Loss("kl_divergence", ("p", "q"), _WEIGHT, OPTIONS, partial(pose, "kl"))
_JS = Loss("js_divergence", ("p", "q"), _WEIGHT, OPTIONS, partial(pose, "js"))
_CROSS_ENTROPY = Loss(
    "cross_entropy",
    ("p", "q"),
    ("sample_weight", "class_weight"),
    (*OPTIONS, "ignore_index", "label_smoothing", "clip", "moderate_weights"),
    partial(pose, "cross_entropy"),
    adapt=(3, check_class_weight),
    labels="p",
)


def entropy(
    p: Any,
    *,
    axis: Axis = -1,
    base: float | None = None,
    normalize: bool | None = None,
    reduction: Reduction = "none",
    sample_weight: Any = None,
    errors: Errors = "raise",
    keepdims: bool = False,
    out: Any = None,
) -> Any:
    """Entropy, ``H(p) = -Σ p·log p``, of each distribution along `axis`. ``0·log 0`` is 0.

    Args:
        p: Probabilities (floats), counts (integers or booleans) or `Logits`.
        axis: The class axis, or an xarray dimension. The other axes hold the samples.
        base: Of the logarithm. The default gives nats, and 2 gives bits.
        normalize: None divides each row by its sum, which for floats must be within 1% of 1.
            True accepts any positive sum. False uses the numbers as they are.
        reduction: "none" for a value a sample, or their "sum" or "mean" as a float64.
        sample_weight: Multiplies each sample's value. The mean divides by the sum of the weights.
            A sample of weight 0 may hold anything.
        errors: "raise" a ValueError for an invalid sample, or make its value "nan".
        keepdims: Keep the axes that are summed over, with length 1.
        out: A float array of the result's shape, to receive it.

    >>> import fastloss as fl
    >>> fl.entropy([[0.5, 0.5], [1.0, 0.0]], base=2)
    array([1., 0.])
    """
    options = axis, base, normalize, reduction, errors, keepdims
    return compute(_ENTROPY, (p, sample_weight), options, out)


def cross_entropy(
    p: Any,
    q: Any,
    *,
    axis: Axis = -1,
    base: float | None = None,
    normalize: bool | None = None,
    reduction: Reduction = "none",
    sample_weight: Any = None,
    errors: Errors = "raise",
    keepdims: bool = False,
    out: Any = None,
    ignore_index: int | None = None,
    class_weight: Any = None,
    label_smoothing: float = 0.0,
    classes: Any = None,
    clip: float | None = None,
) -> Any:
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

    The other options are those of `entropy`.

    >>> import fastloss as fl
    >>> fl.cross_entropy([1, -100], fl.Logits([[0, 0], [3, 1]]), ignore_index=-100, base=2)
    array([1., 0.])
    """
    options = (
        axis,
        base,
        normalize,
        reduction,
        errors,
        keepdims,
        ignore_index,
        label_smoothing,
        clip,
        None,
    )
    return compute(
        _CROSS_ENTROPY, (p, q, sample_weight, class_weight), options, out, "value", 0.0, classes
    )


def kl_divergence(
    p: Any,
    q: Any,
    *,
    axis: Axis = -1,
    base: float | None = None,
    normalize: bool | None = None,
    reduction: Reduction = "none",
    sample_weight: Any = None,
    errors: Errors = "raise",
    keepdims: bool = False,
    out: Any = None,
) -> Any:
    """Kullback-Leibler divergence, ``KL(p‖q) = Σ p·log(p / q)``, with the truth p first.

    It is inf where p has mass and q has none. The options are those of `entropy`.

    >>> import fastloss as fl
    >>> print(fl.kl_divergence([1.0, 0.0], [0.25, 0.75], base=2))
    2.0
    """
    options = axis, base, normalize, reduction, errors, keepdims
    return compute(_KL, (p, q, sample_weight), options, out)


def js_divergence(
    p: Any,
    q: Any,
    *,
    axis: Axis = -1,
    base: float | None = None,
    normalize: bool | None = None,
    reduction: Reduction = "none",
    sample_weight: Any = None,
    errors: Errors = "raise",
    keepdims: bool = False,
    out: Any = None,
) -> Any:
    """Jensen-Shannon divergence, ``(KL(p‖m) + KL(q‖m)) / 2`` with ``m = (p + q) / 2``.

    SciPy's Jensen-Shannon distance is its square root. The options are those of `entropy`.

    >>> import fastloss as fl
    >>> print(fl.js_divergence([1.0, 0.0], [0.0, 1.0], base=2).round(12))
    1.0
    """
    options = axis, base, normalize, reduction, errors, keepdims
    return compute(_JS, (p, q, sample_weight), options, out)


def perplexity(
    p: Any,
    q: Any,
    *,
    axis: Axis = -1,
    normalize: bool | None = None,
    sample_weight: Any = None,
    errors: Errors = "raise",
    ignore_index: int | None = None,
    class_weight: Any = None,
    label_smoothing: float = 0.0,
    classes: Any = None,
    clip: float | None = None,
) -> Any:
    """The exponential of the mean `cross_entropy`, as a float64, with that function's options.

    >>> import fastloss as fl
    >>> print(fl.perplexity([0, 3], fl.Logits([[0.0] * 4] * 2)).round(12))
    4.0
    """
    options = (
        axis,
        None,
        normalize,
        "mean",
        errors,
        False,
        ignore_index,
        label_smoothing,
        clip,
        None,
    )
    mean = compute(
        _CROSS_ENTROPY, (p, q, sample_weight, class_weight), options, None, "value", 0.0, classes
    )
    return (
        exponential(mean) if isinstance(mean, float) else mean.map_blocks(exponential, dtype=float)
    )


@in_standard_mode
def exponential(x: float) -> np.float64:
    """exp, which overflows to inf without a warning."""
    try:
        return np.float64(math.exp(x))
    except OverflowError:
        return np.float64(math.inf)
