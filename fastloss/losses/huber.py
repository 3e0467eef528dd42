"""Huber's loss."""

from .. import lang


@lang.pointwise(delta=lang.POSITIVE)
def huber_loss(target: lang.Expr, prediction: lang.Expr, *, delta: float = 1.0) -> lang.Expr:
    """Half the squared error up to an error of `delta`, and its tangent beyond, as in torch.

    The other options are those of `l1_loss`.

    >>> import fastloss as fl
    >>> fl.huber_loss([0, 0], [1, 5], delta=2)
    array([0.5, 8. ])
    """
    error = prediction - target
    return lang.where(abs(error) <= delta, error * 0.5 * error, delta * (abs(error) - delta / 2))
