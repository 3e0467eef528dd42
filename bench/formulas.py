"""Each case as the users of other libraries write it.

They check nothing and do not renormalise, and they guard against 0·log 0 only on data that has
zeros, all of which is to their advantage.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from .cases import (
    GAMMA,
    IGNORED,
    MASKS,
    MEASURES,
    POS_WEIGHT,
    SMOOTHING,
    STRENGTH,
    TEMPERATURE,
    Case,
)
from .declared import FORMULAS
from .table import TABLE


class Formulas:
    """With NumPy's names. A subclass replaces what its library has a better way to do.

    A loss without a method here is computed as the table, or `declared`, has it.
    """

    def __init__(self, case: Case, xp: Any) -> None:
        self.case, self.xp, self.axis = case, xp, case.axis
        narrow = case.dtype == "float16" and "probabilities" in case.forms
        self.has_zeros = narrow or case.data in (*MASKS, "subnormal")

    def widen(self, x: Any) -> Any:
        return x.astype("float32")

    def take(self, x: Any, labels: Any) -> Any:
        labels = self.xp.expand_dims(labels, self.axis)
        return self.xp.take_along_axis(x, labels, self.axis).squeeze(self.axis)

    def log_softmax(self, z: Any) -> Any:
        shifted = z - z.max(self.axis, keepdims=True)
        return shifted - self.xp.log(self.xp.exp(shifted).sum(self.axis, keepdims=True))

    def softmax(self, z: Any) -> Any:
        masses = self.xp.exp(z - z.max(self.axis, keepdims=True))
        return masses / masses.sum(self.axis, keepdims=True)

    def logsumexp(self, z: Any) -> Any:
        peak = z.max(self.axis, keepdims=True)
        return self.xp.log(self.xp.exp(z - peak).sum(self.axis)) + peak.squeeze(self.axis)

    def softplus(self, z: Any) -> Any:
        return (z + abs(z)) / 2 + self.xp.log1p(self.xp.exp(-abs(z)))

    def log_of(self, number: int, x: Any) -> Any:
        return self.log_softmax(x) if self.case.forms[number] == "logits" else self.xp.log(x)

    def both(self, number: int, x: Any) -> tuple[Any, Any]:
        logarithm = self.log_of(number, x)
        return self.xp.exp(logarithm) if self.case.forms[number] == "logits" else x, logarithm

    def expect(self, p: Any, values: Any) -> Any:
        terms = p * values
        return (self.xp.where(p > 0, terms, 0) if self.has_zeros else terms).sum(self.axis)

    def entropy(self, p: Any) -> Any:
        return -self.expect(*self.both(0, p))

    def cross_entropy(self, p: Any, q: Any) -> Any:
        smoothing = SMOOTHING * ("smoothing" in self.case.options)
        if self.case.forms[0] != "labels":
            p = self.both(0, p)[0] if self.case.forms[0] == "logits" else p
            p = p * (1 - smoothing) + smoothing / self.case.classes if smoothing else p
            return -self.expect(p, self.log_of(1, q))
        labels = self.xp.where(p == IGNORED, 0, p) if "ignore" in self.case.options else p
        if smoothing:
            log_q = self.log_of(1, q)
            loss = -(1 - smoothing) * self.take(log_q, labels) - smoothing * log_q.mean(self.axis)
        elif self.case.forms[1] == "logits":
            loss = self.logsumexp(q) - self.take(q, labels)
        else:
            loss = -self.xp.log(self.take(q, labels))
        loss = loss * self.xp.expm1(-loss) ** GAMMA if "focal" in self.case.options else loss
        return self.xp.where(p == IGNORED, 0, loss) if "ignore" in self.case.options else loss

    perplexity = cross_entropy

    def kl_divergence(self, p: Any, q: Any) -> Any:
        if "logits" not in self.case.forms:
            return self.expect(p, self.xp.log(p / q))
        p, log_p = self.both(0, p)
        return self.expect(p, log_p - self.log_of(1, q))

    def js_divergence(self, p: Any, q: Any) -> Any:
        if "logits" not in self.case.forms:
            middle = (p + q) / 2
            return (
                self.expect(p, self.xp.log(p / middle)) + self.expect(q, self.xp.log(q / middle))
            ) / 2
        (p, log_p), (q, log_q) = self.both(0, p), self.both(1, q)
        middle = self.xp.log((p + q) / 2)
        return (self.expect(p, log_p - middle) + self.expect(q, log_q - middle)) / 2

    def compare(self, a: Any, b: Any, labels: Any) -> Any:
        (p, log_p), (q, log_q) = self.both(0, a), self.both(1, b)
        entropies = -self.expect(p, log_p), -self.expect(q, log_q)
        own = self.take(b, a.argmax(self.axis))
        rank = (b > (own[..., None] if self.axis == -1 else own[:, None])).sum(self.axis)
        reverse = self.expect(q, log_q - log_p)
        losses = -self.take(log_p, labels), -self.take(log_q, labels)
        return self.expect(p, log_p - log_q), *entropies, rank == 0, *losses, reverse, rank < 5

    def largest(self, z: Any) -> tuple[Any, Any]:
        """Along the last axis, with their indices."""
        indices = self.xp.argpartition(z, -self.case.k)[..., -self.case.k :]
        values = self.xp.take_along_axis(z, indices, -1)
        order = self.xp.argsort(-values)
        return self.xp.take_along_axis(values, order, -1), self.xp.take_along_axis(
            indices, order, -1
        )

    def top_k(self, z: Any) -> Any:
        values, indices = self.largest(z)
        return values - self.logsumexp(z)[..., None], indices

    def continuous_kl(self, p: Any, q: Any, x: Any) -> Any:
        terms = p * self.xp.log(p / q)
        steps = x[1:] - x[:-1]
        steps = steps if terms.dtype == steps.dtype else self.widen(steps)
        return ((terms[..., 1:] + terms[..., :-1]) * steps).sum(-1) / 2

    def binary_cross_entropy(self, t: Any, y: Any) -> Any:
        if self.case.forms[1] != "logits":
            return self.from_table(t, y)
        if "pos_weight" in self.case.options:
            return (1 - t) * y + (1 + (POS_WEIGHT - 1) * t) * self.softplus(-y)
        loss = self.softplus(y) - t * y
        if "focal" not in self.case.options:
            return loss
        return loss * (t - 1 / (1 + self.xp.exp(-y))) ** GAMMA  # As torchvision has it.

    def brier_score(self, p: Any, q: Any) -> Any:
        if self.case.forms[0] != "labels":
            return self.from_table(p, q)
        q = self.softmax(q)
        return (q * q).sum(self.axis) - 2 * self.take(q, p) + 1

    def tweedie_deviance(self, t: Any, y: Any) -> Any:
        return self.from_table(t, self.xp.exp(y) if "log_link" in self.case.options else y)

    def entr(self, x: Any) -> Any:
        return -self.xlogy(x, x)

    def rel_entr(self, x: Any, y: Any) -> Any:
        return self.xlogy(x, x / y)

    def xlogy(self, x: Any, y: Any) -> Any:
        return self.xp.where(x > 0, x * self.xp.log(y), 0) if self.has_zeros else x * self.xp.log(y)

    def self_information(self, p: Any) -> Any:
        return -self.xp.log(p)

    def penalty(self, theta: Any) -> Any:
        return STRENGTH * (theta * theta).sum()

    def structural_risk(self, t: Any, y: Any, theta: Any) -> Any:
        return ((t - y) ** 2).mean() + self.penalty(theta)

    def from_table(self, *arrays: Any) -> Any:
        forms, row = self.case.forms, TABLE.get(self.case.function)
        pairs = zip(forms, arrays, strict=True)
        given = [self.softmax(x) if form == "logits" else x for form, x in pairs]
        formula = partial(row.numpy, **row.parameters) if row else FORMULAS[self.case.function]
        terms = formula(self.xp, *given)
        if forms[0] not in ("logits", "probabilities"):
            return terms
        return row.finish(self.xp, terms.sum(self.axis)) if row else terms.sum(self.axis)

    def prepare(self, number: int, x: Any) -> Any:
        form = self.case.forms[number]
        x = self.widen(x) if "16" in self.case.dtype and form not in ("labels", "grid") else x
        return x / TEMPERATURE if form == "logits" and "temperature" in self.case.options else x

    def divisor(self, weights: Any, arrays: Any) -> Any:
        if "ignore" in self.case.options:
            counted = arrays[0] != IGNORED
            return (counted if weights is None else counted * weights).sum()
        case = self.case
        if weights is None and case.reduced is not None:
            return arrays[0].shape[case.reduced]
        if weights is None:
            return case.rows if case.function in MEASURES else case.size
        repeats = "row_weights" in case.options and case.reduced != 0
        return self.total(weights) * case.classes if repeats else self.total(weights)

    def total(self, values: Any) -> Any:
        return values.sum() if self.case.reduced is None else values.sum(self.case.reduced)

    def function(self) -> Callable[..., Any]:
        """Takes the weights, or None, and then the arrays."""
        case, formula = self.case, getattr(self, self.case.function, self.from_table)
        plain = not ({"temperature", "mean", "sum"} & set(case.options) or case.weighted)
        if plain and "16" not in case.dtype and case.function != "perplexity":
            return lambda _, *arrays: formula(*arrays)

        def whole(weights: Any, *arrays: Any) -> Any:
            values = formula(*[self.prepare(number, x) for number, x in enumerate(arrays)])
            values = values if weights is None else values * weights
            if case.function == "perplexity":
                return self.xp.exp(values.sum() / self.divisor(weights, arrays))
            if case.reduction == "mean":
                return self.total(values) / self.divisor(weights, arrays)
            return self.total(values) if case.reduction == "sum" else values

        return whole
