"""Each operation of a formula: its machine code, and its derivative by each argument.

All give NumPy's or SciPy's value for every input.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from .._codegen.simd import lanes, special
from .._codegen.simd.lanes import Lanes
from .graph import OPS, Expr, Level, Op, Value, condition, lift, node


def define(
    name: str, emit: Callable[..., Any] | None = None, *partials: Any, **traits: Any
) -> None:
    assert name not in OPS, f"{name} is defined twice"
    OPS[name] = Op(emit, partials, **traits)


def where(test: Value, chosen: Value, otherwise: Value) -> Expr:
    """Choose by a comparison. What is not chosen harms neither the value nor a derivative."""
    test = condition(test, "lang.where")
    if OPS[lift(chosen).op].logical and OPS[lift(otherwise).op].logical:
        return test & chosen | ~test & otherwise
    return node("where", test, chosen, otherwise)


def times(a: Value, b: Value) -> Expr:
    """``a·b``, but 0 wherever a is 0, though b be inf or NaN."""
    return node("times", a, b)


def minimum(a: Value, b: Value) -> Expr:
    """The smaller, or NaN if either is."""
    return node("minimum", a, b)


def maximum(a: Value, b: Value) -> Expr:
    """The larger, or NaN if either is."""
    return node("maximum", a, b)


def sqrt(x: Value) -> Expr:
    """The square root."""
    return node("sqrt", x)


def exp(x: Value) -> Expr:
    """``eˣ``."""
    return node("exp", x)


def expm1(x: Value) -> Expr:
    """``eˣ - 1``, which keeps its digits near 0."""
    return node("expm1", x)


def log(x: Value) -> Expr:
    """The natural logarithm."""
    return node("log", x)


def log1p(x: Value) -> Expr:
    """``log(1 + x)``, which keeps its digits near 0."""
    return node("log1p", x)


def tanh(x: Value) -> Expr:
    """The hyperbolic tangent."""
    return node("tanh", x)


def sigmoid(x: Value) -> Expr:
    """``1 / (1 + e⁻ˣ)``."""
    return node("sigmoid", x)


def softplus(x: Value) -> Expr:
    """``log(1 + eˣ)``, which does not overflow."""
    return node("softplus", x)


def xlogy(x: Value, y: Value) -> Expr:
    """``x·log y``. It is 0 where x is 0, unless y is NaN."""
    return node("xlogy", x, y)


def sum(x: Value) -> Expr:
    """The sum over a row's classes."""
    return node("sum", x)


def max(x: Value) -> Expr:
    """The largest over a row's classes, or NaN if any is. Ties share the derivative equally."""
    return node("max", x)


def fma(a: Value, b: Value, c: Value) -> Expr:
    """``a·b + c`` in one instruction. A formula's own products and sums are never fused."""
    return node("fma", a, b, c)


def given(keyword: Any) -> Expr:
    """Whether a built-in loss's optional keyword is in use. The other branch is not compiled."""
    return fact(lift(keyword).data)


def fact(name: str) -> Expr:
    return node("fact", data=name)


def precise() -> Expr:
    """Whether a rowwise formula is in its precise trace. The other hands a row on by giving NaN."""
    return node("precise")


def with_slopes(value: Value, *slopes: tuple[Expr, Expr]) -> Expr:
    """`value`, whose derivative by each of some nodes is given, where its own would cancel."""
    found = node("without slope", value)
    for variable, slope in slopes:
        found = node("with slope", found, variable, slope)
    return found


def _same(tangent: Expr, *_: Expr) -> Expr:
    return tangent


def _negated(tangent: Expr, *_: Expr) -> Expr:
    return -tangent


def _extreme(name: str, pick: Callable[[Lanes, Lanes], Lanes], beats: Callable[..., Expr]) -> None:
    def share(t: Expr, own: Expr, other: Expr) -> Expr:
        return where(beats(own, other), t, where(own == other, t * 0.5, 0))

    define(
        name,
        lambda a, b: lanes.where(lanes.is_nan(a), a, pick(a, b)),
        lambda t, y, a, b: share(t, a, b),
        lambda t, y, a, b: share(t, b, a),
    )


def _bounded(function: Callable[[Lanes, special.Bounds], Lanes]) -> Callable[..., Lanes]:
    return lambda context, step, x: function(x, context.bounds(step.args[0]))


define("constant")
define("truth", logical=True)
define("fact", logical=True)
define("precise", logical=True)
define("parameter", lambda context, step: context.rows.parameter(step.data), in_context=True)
define("operand", lambda c, step: c.at[step.data], level=Level.ELEMENT, in_context=True)
define("seed", level=Level.ELEMENT)  # What a derivative is multiplied by.
define("sum", level=Level.ROW)
define("max", level=Level.ROW)

_TESTS: dict[str, Any] = {
    "less": operator.lt,
    "at most": operator.le,
    "equal": Lanes.equals,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
}
for _name, _emit in _TESTS.items():
    define(_name, _emit, logical=True, strict=False)
define("where", lanes.where, strict=False)

# t is an argument's tangent and y the result. Where y is finite but its slope or t may not be,
# `times` lets the other's 0 win. Quotients take t first, which may be what keeps them in range.
define("add", operator.add, _same, _same)
define("sub", operator.sub, _same, _negated)
define("without slope", lambda x: x)
define(
    "with slope",
    lambda x, *_: x,
    _same,
    lambda t, y, x, variable, slope: where(t == 0, 0, times(slope, t)),
    strict=False,
)
define(
    "with finite slope", lambda x, *_: x, _same, lambda t, y, x, _, slope: t * slope, strict=False
)
define("neg", operator.neg, _negated)
define("abs", abs, lambda t, y, x: where(x > 0, t, where(x < 0, -t, 0)), bounds=(0, math.inf))
define("mul", operator.mul, lambda t, y, a, b: t * b, lambda t, y, a, b: t * a, grows=True)
define(
    "fma",
    lanes.fma,
    lambda t, y, a, b, c: times(b, t),
    lambda t, y, a, b, c: times(a, t),
    _same,
    grows=True,
)
define(
    "times",
    lambda a, b: lanes.where(a.equals(0), 0, a * b),
    lambda t, y, a, b: times(t, b),
    lambda t, y, a, b: times(a, t),
    strict=False,
)
define(
    "div",
    operator.truediv,
    lambda t, y, a, b: t / b,
    lambda t, y, a, b: -times(y, t / b),
    grows=True,
)
define(
    "pow",
    special.power,
    lambda t, y, a, b: times(t, times(b, a ** (b - 1))),
    lambda t, y, a, b: t * xlogy(y, a),
    strict=False,
    grows=True,
)
_extreme("minimum", lanes.minimum, operator.lt)
_extreme("maximum", lanes.maximum, operator.gt)
define("sqrt", lambda x: x.intrinsic("sqrt"), lambda t, y, x: times(t, 0.5 / y))
define("exp", special.exp, lambda t, y, x: times(y, t), grows=True)
define("expm1", special.expm1, lambda t, y, x: times(exp(x), t), grows=True)
# abs() gives -0.0 the slope of 0.0.
define("log", _bounded(special.log), lambda t, y, x: t / abs(x), in_context=True)
define("log1p", _bounded(special.log1p), lambda t, y, x: t / (1 + x), in_context=True)
define(
    "xlogy",
    special.xlogy,
    lambda t, y, a, b: times(t, log(b)),
    lambda t, y, a, b: times(a, t / abs(b)),
)
# 1 - y² and y·(1 - y) would cancel in the tails.
define("tanh", special.tanh, lambda t, y, x: times(4 * sigmoid(2 * x) * sigmoid(-2 * x), t))
define("sigmoid", special.sigmoid, lambda t, y, x: times(y * sigmoid(-x), t))
define("softplus", special.softplus, lambda t, y, x: times(sigmoid(x), t))
