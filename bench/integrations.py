"""Each door into another library's loop, beside what its users would run there instead."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numba
import numpy as np

import fastloss as fl
from fastloss import Logits

from .contests import Contest, main
from .limit import limit

_T = 2.0  # Of distillation.


def _distillation(shrink: int) -> Iterator[Contest]:
    import torch

    def ours(teacher: Any, student: Any) -> Any:
        return fl.kl_divergence(Logits(teacher, _T), Logits(student, _T), reduction="mean")

    def theirs(teacher: Any, student: Any) -> Any:
        p, q = (torch.log_softmax(z.float() / _T, -1) for z in (teacher, student))
        return (p.exp() * (p - q)).sum(-1).mean()

    def step(loss: Callable[..., Any], teacher: Any, student: Any) -> Any:
        return torch.autograd.grad(loss(teacher, student), student)[0].flatten()[:999].float()

    torch.set_num_threads(fl.get_num_threads())
    for rows, classes, dtype in (
        (240, 50257, torch.float32),
        (240, 50257, torch.bfloat16),
        (12000, 1000, torch.float32),
        (128, 100, torch.float32),
    ):
        pair = torch.randn(2, max(2, rows // shrink), classes).mul(2).to(dtype).unbind()
        pair[1].requires_grad_()
        yield Contest(
            f"Distillation and backward, {rows}×{classes} {str(dtype).removeprefix('torch.')}",
            "torch.compile",
            2 if rows * classes > 10**6 else 1,
            partial(step, ours, *pair),
            partial(step, torch.compile(theirs, dynamic=False), *pair),
        )


def _hessians(shrink: int) -> Iterator[Contest]:
    from sklearn._loss import loss as sk

    rng, size = np.random.default_rng(0), 6_000_000 // shrink
    for name, loss, options, peer, classes in (
        ("binary", fl.binary_cross_entropy, {}, sk.HalfBinomialLoss(), 1),
        ("7 classes", fl.cross_entropy, {}, sk.HalfMultinomialLoss(n_classes=7), 7),
        ("L2", fl.l2_loss, {}, sk.HalfSquaredError(), 1),
        ("Poisson", fl.tweedie_deviance, {"power": 1}, sk.HalfPoissonLoss(), 1),
    ):
        # As LightGBM has them: float64 scores, a class after another, and float32 labels.
        scores = rng.standard_normal((classes, size // classes)).T.squeeze()
        labels = rng.integers(max(2, classes), size=len(scores)).astype("f4")
        objective = partial(fl.boosting_objective(loss, **options), labels, scores, None, None)

        def theirs(peer: Any = peer, z: Any = scores, y: Any = labels.astype(float)) -> Any:  # noqa: B008
            outs = (np.empty_like(z, "f4") for _ in range(2))
            return peer.gradient_hessian(y, z, None, *outs, fl.get_num_threads())[0]

        yield Contest(
            f"Boosting objective, {name}, 6M float64 scores",
            "sklearn._loss",
            2,
            lambda objective=objective: objective()[0],
            theirs,
            limit([labels, scores], objective()),
        )


def _scorers(shrink: int) -> Iterator[Contest]:
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.metrics import get_scorer

    class Predicted(ClassifierMixin, BaseEstimator):
        def predict_proba(self, X: Any) -> Any:
            return X

    rng, rows = np.random.default_rng(0), 1_000_000 // shrink
    words = np.array(["bird", "cat", "dog", "fish", "horse"])
    for kind, classes in (
        ("2 numbered", np.arange(2)),
        ("10 numbered", np.arange(10)),
        ("5 string", words),
        ("5 object", words.astype(object)),
    ):
        model = Predicted()
        model.classes_ = classes
        given = model, rng.dirichlet(np.ones(len(classes)), rows), rng.choice(classes, rows)
        yield Contest(
            f"Scorer, a million rows, {kind} classes",
            "neg_log_loss",
            10,
            partial(fl.scorer(fl.cross_entropy), *given),
            partial(get_scorer("neg_log_loss"), *given),
        )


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


def _over_rows(measure: Any) -> Callable[..., float]:
    return numba.njit(lambda p, q: sum([measure(p[i], q[i]) for i in range(len(p))]))


def _compiled(shrink: int) -> Iterator[Contest]:
    rng = np.random.default_rng(0)
    for name, of_logits, ours, theirs in (
        ("entropy", False, lambda p, _: fl.entropy(p), _entropy),
        ("KL", False, lambda p, q: fl.kl_divergence(p, q), _kl),
        ("JS", False, lambda p, q: fl.js_divergence(p, q), _js),
        ("Hellinger", False, lambda p, q: fl.hellinger_distance(p, q), _hellinger),
        ("logsumexp", True, lambda z, _: fl.logsumexp(z), _logsumexp),
        ("KL of logits", True, lambda z, w: fl.kl_divergence(Logits(z), Logits(w)), _kl_of_logits),
    ):
        loops = _over_rows(numba.njit(ours)), _over_rows(theirs)
        for dtype in ("float32", "float64")[: 1 if shrink > 1 else 2]:
            for classes, target in (20, 1), (1000, 4):
                pair = rng.standard_normal((2, rows := 20_000 // classes, classes)).astype(dtype)
                pair = pair if of_logits else fl.softmax(pair)
                text = f"`@njit` {name}, a row of {classes} {dtype}"
                calls = (partial(loop, *pair) for loop in loops)
                yield Contest(text, "a plain loop", target, *calls, calls=rows)


DOORS = {"torch": _distillation, "boosters": _hessians, "scorer": _scorers, "njit": _compiled}


if __name__ == "__main__":
    main(__doc__, DOORS)
