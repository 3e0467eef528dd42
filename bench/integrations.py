"""Each door into another library's loop, beside what its users would run there instead."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from string import ascii_lowercase
from typing import Any

import numba
import numpy as np
from numba.extending import is_jitted

import fastloss as fl
from fastloss import Logits

from .contests import Contest, main
from .limit import limit

_T = 2.0  # Of distillation.


def distillation(rows: int, classes: int, dtype: str) -> Contest:
    import torch

    def ours(teacher: Any, student: Any) -> Any:
        return fl.kl_divergence(Logits(teacher, _T), Logits(student, _T), reduction="mean")

    def theirs(teacher: Any, student: Any) -> Any:
        p, q = (torch.log_softmax(z.float() / _T, -1) for z in (teacher, student))
        return (p.exp() * (p - q)).sum(-1).mean()

    def step(loss: Callable[..., Any], teacher: Any, student: Any) -> Any:
        return torch.autograd.grad(loss(teacher, student), student)[0].flatten()[:999].float()

    torch.set_num_threads(fl.get_num_threads())
    torch.compiler.reset()
    pair = torch.randn(2, rows, classes).mul(2).to(getattr(torch, dtype)).unbind()
    pair[1].requires_grad_()
    return Contest(
        f"Distillation and backward, {rows}×{classes} {dtype}",
        "torch.compile",
        2 if rows * classes > 10**6 else 1,
        partial(step, ours, *pair),
        partial(step, torch.compile(theirs, dynamic=False), *pair),
    )


def _distillation(shrink: int) -> Iterator[Contest]:
    for rows, classes, dtype in (
        (240, 50257, "float32"),
        (240, 50257, "bfloat16"),
        (12000, 1000, "float32"),
        (128, 100, "float32"),
    ):
        yield distillation(max(2, rows // shrink), classes, dtype)


TASKS = "binary", "multiclass", "L2", "Poisson"


def objective(task: str, size: int, classes: int) -> Contest:
    from sklearn._loss import loss as sk

    loss, peer = {
        "binary": (fl.binary_cross_entropy, sk.HalfBinomialLoss()),
        "multiclass": (fl.cross_entropy, sk.HalfMultinomialLoss(n_classes=classes)),
        "L2": (fl.l2_loss, sk.HalfSquaredError()),
        "Poisson": (partial(fl.tweedie_deviance, power=1), sk.HalfPoissonLoss()),
    }[task]
    rng, classes = np.random.default_rng(0), classes if task == "multiclass" else 1
    # As LightGBM has them: float64 scores, a class after another, and float32 labels.
    scores = rng.standard_normal((classes, size // classes)).T.squeeze()
    labels = rng.integers(max(2, classes), size=len(scores)).astype("f4")
    ours, wide = (
        partial(fl.boosting_objective(loss), labels, scores, None, None),
        labels.astype(float),
    )

    def theirs() -> Any:
        outs = (np.empty_like(scores, "f4") for _ in range(2))
        return peer.gradient_hessian(wide, scores, None, *outs, fl.get_num_threads())[0]

    text = f"Boosting objective, {task}, {len(scores)}×{classes} float64"
    return Contest(
        text, "sklearn._loss", 2, lambda: ours()[0], theirs, limit([labels, scores], ours())
    )


def _hessians(shrink: int) -> Iterator[Contest]:
    return (objective(task, 6_000_000 // shrink, 7) for task in TASKS)


LABELS = {"numbered": int, "string": str, "object": object}


def scorer(rows: int, count: int, kind: str) -> Contest:
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.metrics import get_scorer

    class Predicted(ClassifierMixin, BaseEstimator):
        def predict_proba(self, X: Any) -> Any:
            return X

    rng, model = np.random.default_rng(0), Predicted()
    words = np.unique(["".join(rng.choice(list(ascii_lowercase), 5)) for _ in range(count)])
    model.classes_ = (np.arange(count) if kind == "numbered" else words).astype(LABELS[kind])
    given = model, rng.dirichlet(np.ones(count), rows), rng.choice(model.classes_, rows)
    given[2][:count] = model.classes_  # The peer needs to see each.
    return Contest(
        f"Scorer, {rows} rows, {count} {kind} classes",
        "neg_log_loss",
        10,
        partial(fl.scorer(fl.cross_entropy), *given),
        partial(get_scorer("neg_log_loss"), *given),
    )


def _scorers(shrink: int) -> Iterator[Contest]:
    for count, kind in (2, "numbered"), (10, "numbered"), (5, "string"), (5, "object"):
        yield scorer(1_000_000 // shrink, count, kind)


@numba.njit
def _entropy(p: Any, _: Any) -> float:
    total = 0.0
    for x in p:
        if x > 0:
            total -= x * np.log(x)
    return total


@numba.njit
def _kl(p: Any, q: Any) -> float:
    total = 0.0
    for i in range(len(p)):
        if p[i] > 0:
            total += p[i] * np.log(p[i] / q[i])
    return total


@numba.njit
def _js(p: Any, q: Any) -> float:
    total = 0.0
    for i in range(len(p)):
        both = p[i] + q[i]
        if p[i] > 0:
            total += p[i] * np.log((p[i] + p[i]) / both)
        if q[i] > 0:
            total += q[i] * np.log((q[i] + q[i]) / both)
    return total / 2


@numba.njit
def _logsumexp(z: Any, _: Any) -> float:
    peak, total = z[0], 0.0
    for x in z:
        peak = max(peak, x)
    for x in z:
        total += np.exp(x - peak)
    return peak + np.log(total)


@numba.njit
def _kl_of_logits(z: Any, w: Any) -> float:
    a, b, total = z.dtype.type(_logsumexp(z, z)), w.dtype.type(_logsumexp(w, w)), 0.0
    for i in range(len(z)):
        total += np.exp(z[i] - a) * ((z[i] - a) - (w[i] - b))
    return total


@numba.njit
def _hellinger(p: Any, q: Any) -> float:
    total = 0.0
    for i in range(len(p)):
        total += (np.sqrt(p[i]) - np.sqrt(q[i])) ** 2
    return np.sqrt(total / 2)


@cache
def _over_rows(measure: Any) -> Callable[..., float]:
    measure = measure if is_jitted(measure) else numba.njit(measure)
    return numba.njit(lambda p, q: sum([measure(p[i], q[i]) for i in range(len(p))]))


# Whether it takes logits, our call, and the plain loop.
COMPILED = {
    "entropy": (False, lambda p, _: fl.entropy(p), _entropy),
    "KL": (False, lambda p, q: fl.kl_divergence(p, q), _kl),
    "JS": (False, lambda p, q: fl.js_divergence(p, q), _js),
    "Hellinger": (False, lambda p, q: fl.hellinger_distance(p, q), _hellinger),
    "logsumexp": (True, lambda z, _: fl.logsumexp(z), _logsumexp),
    "KL of logits": (True, lambda z, w: fl.kl_divergence(Logits(z), Logits(w)), _kl_of_logits),
}


def compiled(name: str, rows: int, classes: int, dtype: str) -> Contest:
    of_logits, *measures = COMPILED[name]
    pair = np.random.default_rng(0).standard_normal((2, rows, classes)).astype(dtype)
    pair = pair if of_logits else fl.softmax(pair)
    calls = (partial(_over_rows(measure), *pair) for measure in measures)
    text = f"`@njit` {name}, a row of {classes} {dtype}"
    return Contest(text, "a plain loop", 4 if classes >= 1000 else 1, *calls, calls=rows)


def _compiled(shrink: int) -> Iterator[Contest]:
    for name in COMPILED:
        for dtype in ("float32", "float64")[: 1 if shrink > 1 else 2]:
            for classes in 20, 1000:
                yield compiled(name, 20_000 // classes, classes, dtype)


DOORS = {"torch": _distillation, "boosters": _hessians, "scorer": _scorers, "njit": _compiled}


if __name__ == "__main__":
    main(__doc__, DOORS)
