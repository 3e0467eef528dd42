"""A distribution in a formula, and the chain rule through its normalisation.

A formula is traced once, with no form in mind. `expansion` then writes each distribution out for
the form that a call has. N stands for the logarithm of the row's total.
"""

from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from ..._codegen.simd.lanes import Lanes, where
from .. import math
from ..graph import Expr, Level, TraceError, Value, node
from .forms import LABELS, MEASURE, FormName, inverse_temperature
from .mass import Normaliser


class Distribution:
    """An operand of a rowwise formula, in whichever form the caller gives it."""

    def __init__(self, name: str) -> None:
        self._name = name

    @property
    def prob(self) -> Expr:
        """Each class's probability."""
        return node("prob", data=self._name)

    @property
    def log_prob(self) -> Expr:
        """Its logarithm, which keeps its digits where the probability is tiny or nearly 1."""
        return node("log_prob", data=self._name)

    @property
    def total(self) -> Expr:
        """The sum of `prob`: exactly 1, unless the call has ``normalize=False``."""
        return node("total", data=self._name)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        name = self._name
        raise TraceError(f"{name} is a distribution: use {name}.prob or {name}.log_prob")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __pow__ = __rpow__ = _refuse
    __truediv__ = __rtruediv__ = __neg__ = __pos__ = __abs__ = __bool__ = __float__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = __iter__ = __getitem__ = _refuse
    __array__ = __array_ufunc__ = __array_function__ = _refuse


def difference(p: Distribution, q: Distribution) -> Expr:
    """``p.prob - q.prob``, which keeps its digits where the two are nearly equal. It is slower."""
    if not (isinstance(p, Distribution) and isinstance(q, Distribution)):
        raise TraceError("lang.difference takes two distributions, such as p and q")
    return node("difference", p.prob, q.prob)


def _side(context: Any, step: Expr) -> Normaliser:
    return context.normalisers[step.data]


def _per_element(name: str, emit: Callable[..., Lanes], *partials: Any, **traits: Any) -> None:
    math.define(name, emit, *partials, level=Level.ELEMENT, in_context=True, **traits)


def _probability(context: Any, step: Expr, *_: Lanes) -> Lanes:
    return context.probability(step.data)


def _log_probability(context: Any, step: Expr, x: Lanes, _: Lanes) -> Lanes:
    return _side(context, step).log_probability(x)


def _miss(context: Any, step: Expr, hot: Lanes, probability: Lanes) -> Lanes:
    return where(hot > 0, _side(context, step).complement(context.at), -probability)


def _per_logit(tangent: Expr, step: Expr) -> Expr:
    return tangent * node("inverse temperature", data=step.data)


def _own_slope(seed: Expr, step: Expr) -> Expr:
    """Of a softmax by its own logit. 1 - p would cancel at a confident class."""
    p, rest = (node(op, *step.args, data=step.data) for op in ("softmax", "1 - softmax"))
    return _per_logit(seed, step) * p * rest


def _inverse_total(normaliser: Expr) -> Expr:
    return node("inverse total", normaliser, data=normaliser.data)


def _weight_gradient(seed: Expr, normaliser: Expr) -> Expr:
    found = seed * _inverse_total(normaliser)
    return found * normaliser.args[1] if normaliser.args[1:] else found


for _name in "prob", "log_prob":
    math.define(_name, level=Level.ELEMENT)
math.define("total", level=Level.ROW)
math.define(
    "inverse temperature",
    lambda context, step: inverse_temperature(_side(context, step).form),
    in_context=True,
)

# Of logits x: log_prob is x / temperature - N. A mask stays one, whatever moves.
math.define(
    "log-sum-exp",
    level=Level.ROW,
    gradient=lambda seed, n: _per_logit(seed, n) * node("softmax", *n.args, n, data=n.data),
)
_per_element(
    "softmax",
    _probability,
    lambda t, y, x, n: _per_logit(t, y) * y,
    lambda t, y, x, n: -(t * y),
    gradient=_own_slope,
)
# Only a first derivative holds this, outside any sum, so it needs no partials.
_per_element(
    "1 - softmax",
    lambda context, step, *_: _side(context, step).complement(context.at),
    gradient=lambda seed, step: -_own_slope(seed, step),
)
_per_element(
    "log-softmax",
    _log_probability,
    lambda t, y, x, n: math.where(x > -float("inf"), _per_logit(t, y), 0),
    lambda t, y, x, n: math.where(x > -float("inf"), -t, 0),
)
# Of probabilities or counts x: prob is x·exp(-N).
math.define("log-sum", level=Level.ROW, gradient=_weight_gradient)
math.define(
    "inverse total",
    lambda context, step, _: _side(context, step).inverse_total,
    lambda t, y, n: -(t * y),
    in_context=True,
)
_per_element(
    "share", _probability, lambda t, y, x, n: t * _inverse_total(n), lambda t, y, x, n: -(t * y)
)
_per_element(
    "log-share",
    _log_probability,
    lambda t, y, x, n: t / abs(x),
    lambda t, y, x, n: math.where(x > 0, -t, 0),
)
_per_element(
    "difference",
    lambda context, step, *_: context.difference(*(arg.data for arg in step.args)),
    lambda t, *_: t,
    lambda t, *_: -t,
)
_per_element(
    "one-hot", lambda context, step: context.at.index.equals(context.label).to(context.rows.real)
)

_per_element("miss", _miss, None, lambda t, *_: -t)  # One-hot minus a probability.

NORMALISERS = "log-sum-exp", "log-sum"
NEAR_ONE = "log-softmax", "log-share", "1 - softmax", "miss"  # These need the mass below the peak.


def expansion(forms: Mapping[str, FormName], measured: bool) -> dict[str, Callable[[Expr], Value]]:
    """Rules for `rewrite`. A distribution without a form is given as labels."""

    def expand(step: Expr) -> Expr:
        name, logarithm = step.data, step.op == "log_prob"
        x = node("operand", data=name) if name in forms else node("one-hot", data=LABELS)
        if forms.get(name, "raw") == "raw":
            return math.log(x) if logarithm else x
        if forms[name] in ("logits", "tempered"):
            op, n = ("softmax", "log-softmax")[logarithm], node("log-sum-exp", x, data=name)
        else:
            widths = [node("operand", data=MEASURE)] * measured
            op, n = ("share", "log-share")[logarithm], node("log-sum", x, *widths, data=name)
        return node(op, x, n, data=name)

    def total(step: Expr) -> Value:
        return math.sum(node("operand", data=step.data)) if forms.get(step.data) == "raw" else 1

    def subtract(step: Expr) -> Expr:
        a, b = step.args
        if a.op == "one-hot" and b.op in ("softmax", "share"):
            return node("miss", a, b, data=b.data)
        return step if a is not b and {a.op, b.op} <= {"softmax", "share"} else a - b

    return {"prob": expand, "log_prob": expand, "total": total, "difference": subtract}
