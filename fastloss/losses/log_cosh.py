"""The logarithm of the error's hyperbolic cosine."""

from .. import lang
from .._codegen.simd import remainders
from ..lang.graph import node
from ..lang.math import define

define("log cosh", remainders.log_cosh, lambda t, y, x: t * lang.tanh(x))


@lang.pointwise
def log_cosh_loss(target: lang.Expr, prediction: lang.Expr) -> lang.Expr:
    """``log cosh(prediction - target)``: half the square of a small error, and a large one's size.

    The options are those of `l1_loss`.

    >>> import fastloss as fl
    >>> fl.log_cosh_loss([0, 0], [1e-10, 1000])
    array([5.00000000e-21, 9.99306853e+02])
    """
    return node("log cosh", prediction - target)
