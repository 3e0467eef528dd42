"""Declare a loss by its formula, and get every option and the speed of the built-in ones.

>>> from fastloss import lang
>>> @lang.pointwise(c=lang.POSITIVE)
... def cauchy(target, prediction, *, c=1.0):
...     return lang.log1p(((prediction - target) / c) ** 2)
>>> print(cauchy([0, 0], [0, 2], c=2.0, reduction="sum").round(4))
0.6931
"""

from .decorators import pointwise, rowwise
from .distributions.nodes import Distribution, difference
from .distributions.ratio import log_ratio
from .domains import BASE, FINITE, NON_NEGATIVE, NUMBER, POSITIVE, PROBABILITY, interval
from .graph import Expr, TraceError
from .math import (
    exp,
    expm1,
    log,
    log1p,
    max,
    maximum,
    minimum,
    sigmoid,
    softplus,
    sqrt,
    sum,
    tanh,
    times,
    where,
    xlogy,
)

__all__ = [
    "BASE",
    "FINITE",
    "NON_NEGATIVE",
    "NUMBER",
    "POSITIVE",
    "PROBABILITY",
    "Distribution",
    "Expr",
    "TraceError",
    "difference",
    "exp",
    "expm1",
    "interval",
    "log",
    "log1p",
    "log_ratio",
    "max",
    "maximum",
    "minimum",
    "pointwise",
    "rowwise",
    "sigmoid",
    "softplus",
    "sqrt",
    "sum",
    "tanh",
    "times",
    "where",
    "xlogy",
]
