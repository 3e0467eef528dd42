"""Losses in which every element is a sample."""

from functools import partial
from typing import Any

from ._compute import compute
from ._engine.elements import OPTIONS, pose
from ._engine.problem import Loss
from ._inputs.options import Axes, Errors, Reduction

_PAIR, _WEIGHT = ("target", "prediction"), ("sample_weight",)
_L1 = Loss("l1_loss", _PAIR, _WEIGHT, OPTIONS, partial(pose, "l1"))
_L2 = Loss("l2_loss", _PAIR, _WEIGHT, OPTIONS, partial(pose, "l2"))
_BINARY = Loss("binary_cross_entropy", _PAIR, _WEIGHT, (*OPTIONS, "clip"), partial(pose, "binary"))


def l1_loss(
    target: Any,
    prediction: Any,
    *,
    reduction: Reduction = "none",
    axis: Axes = None,
    sample_weight: Any = None,
    errors: Errors = "raise",
    out: Any = None,
) -> Any:
    """Absolute error, ``|target - prediction|``. Its mean is the MAE. Integers never wrap around.

    Args:
        target, prediction: Arrays of equal shape, or one of them a scalar.
        reduction: "none" for a value an element, or their "sum" or "mean" in float64.
        axis: The axes that "sum" and "mean" reduce; all by default.
        sample_weight: Broadcasts to the elements and multiplies them. The mean divides by the sum
            of the weights. An element of weight 0 may hold anything.
        errors: "raise" a ValueError for a NaN, or let that element's value be "nan".
        out: A float array of the result's shape, to receive it.

    >>> import fastloss as fl
    >>> print(fl.l1_loss([1, 5], [2, 2], reduction="mean"))
    2.0
    """
    return compute(_L1, (target, prediction, sample_weight), (reduction, axis, errors, None), out)


def l2_loss(
    target: Any,
    prediction: Any,
    *,
    reduction: Reduction = "none",
    axis: Axes = None,
    sample_weight: Any = None,
    errors: Errors = "raise",
    out: Any = None,
) -> Any:
    """Squared error, ``(target - prediction)²``, with no factor 1/2. Its mean is the MSE.

    The options are those of `l1_loss`.

    >>> import fastloss as fl
    >>> fl.l2_loss([1, 5], [2, 2])
    array([1., 9.])
    """
    return compute(_L2, (target, prediction, sample_weight), (reduction, axis, errors, None), out)


def binary_cross_entropy(
    target: Any,
    prediction: Any,
    *,
    base: float | None = None,
    reduction: Reduction = "none",
    axis: Axes = None,
    sample_weight: Any = None,
    errors: Errors = "raise",
    out: Any = None,
    clip: float | None = None,
) -> Any:
    """``-t·log y - (1 - t)·log(1 - y)``, for a target t between 0 and 1.

    The prediction y is a probability, or `Logits`, which may be infinite. `base` is that of the
    logarithm. `clip` is the least that y and 1 - y count as; by default nothing is clipped. The
    other options are those of `l1_loss`.

    >>> import fastloss as fl
    >>> fl.binary_cross_entropy([1, 0], fl.Logits([0.0, float("-inf")]), base=2)
    array([1., 0.])
    """
    options = reduction, axis, errors, base, clip
    return compute(_BINARY, (target, prediction, sample_weight), options, out)
