"""Absolute and squared error."""

from .. import lang
from ..lang import Expr


@lang.pointwise
def l1_loss(target: Expr, prediction: Expr) -> Expr:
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
    return abs(prediction - target)


@lang.pointwise
def l2_loss(target: Expr, prediction: Expr) -> Expr:
    """Squared error, ``(target - prediction)²``, with no factor 1/2. Its mean is the MSE.

    The options are those of `l1_loss`.

    >>> import fastloss as fl
    >>> fl.l2_loss([1, 5], [2, 2])
    array([1., 9.])
    """
    return (prediction - target) ** 2
