"""The pinball loss of a quantile."""

import math

from .. import lang


@lang.pointwise(quantile=lang.PROBABILITY)
def pinball_loss(target: lang.Expr, prediction: lang.Expr, *, quantile: float = 0.5) -> lang.Expr:
    """The error times `quantile` where the prediction is low, and times 1 minus it where high.

    The other options are those of `l1_loss`.

    >>> import fastloss as fl
    >>> fl.pinball_loss([4, 0], [0, 4], quantile=0.75)
    array([3., 1.])
    """
    error = target - prediction
    slope = lang.where(error > 0, quantile, lang.where(error < 0, quantile - 1, quantile - 0.5))
    # A difference may overflow where its share does not.
    shares = lang.times(slope, target) - lang.times(slope, prediction)
    return lang.where(abs(error) == math.inf, shares, slope * error + 0)
