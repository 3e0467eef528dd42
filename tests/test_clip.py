"""`clip`, the least that a probability counts as."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from sklearn.metrics import log_loss

import fastloss as fl
from fastloss import Logits as L

from . import oracle, rows
from .test_gradients import check


def clipped(targets, q, clip, normalize=None):
    logs = [oracle.log_probabilities(row, normalize) for row in q]
    return [
        -mp.fsum(mp.mpf(t) * max(x, mp.log(clip)) for t, x in zip(*pair, strict=True))
        for pair in zip(targets.tolist(), logs, strict=True)
    ]


@pytest.mark.parametrize("classes", [3, 300])
@pytest.mark.parametrize("clip", [0.01, 1e-15, 1e-50])
def test_hard_rows(classes, clip, dtype, rng):
    z, w = rows.hard_logits(rng, classes)
    q, labels = rows.softmax(w).astype(dtype), z.argmax(-1)
    exact = clipped(np.eye(classes)[labels], q, clip)
    oracle.assert_accurate(fl.cross_entropy(labels, q, clip=clip), exact)
    p = L(z.astype(dtype))
    targets = np.array([[mp.exp(x) for x in oracle.log_probabilities(L(r))] for r in p.values])
    oracle.assert_accurate(fl.cross_entropy(p, q, clip=clip), clipped(targets, q, clip))


@pytest.mark.parametrize("one_hot", [False, True])
@pytest.mark.parametrize(("smoothing", "normalize"), [(0, None), (0.25, None), (0, False)])
@pytest.mark.exhaustive(keep=2)
def test_gradients_with_class_weights(one_hot, smoothing, normalize):
    q = np.array([[0.7, 0.299, 0.001], [0.002, 0.499, 0.499], [0.2, 0.3, 0.5]])
    labels, weights = np.array([0, 0, 2]), np.array([2, 1, 0.5])
    targets = (np.eye(3)[labels] * (1 - smoothing) + smoothing / 3) * weights
    check(
        fl.cross_entropy,
        [np.eye(3)[labels] if one_hot else labels, q],
        lambda x: sum(clipped(targets, x, 0.01, normalize)) / 4.5,
        **{"label_smoothing": smoothing, "class_weight": weights, "normalize": normalize},
        clip=0.01,
        reduction="mean",
    )


def test_a_row_that_threads_share():
    q = np.r_[np.zeros(300_000), np.full(300_000, 1 / 300_000)]
    value, slopes = fl.value_and_grad(fl.cross_entropy, q[::-1], q, clip=1e-9, label_smoothing=0.5)
    assert value == approx(0.75 * np.log(1e9) + 0.25 * np.log(300_000))
    assert_allclose(slopes[[0, -1]], [0.25, 0], atol=1e-12)


def test_binary(dtype):
    t, y = np.array([[1, 0, 0.25, 1, 0], [0, 1, 0.001, 0.5, 0]], dtype)
    exact = [-mp.log(0.01)] * 2 + [-(mp.log(0.01) + 3 * mp.log(1 - mp.mpf(float(y[2])))) / 4]
    value, slopes = fl.value_and_grad(fl.binary_cross_entropy, t, y, clip=0.01)
    oracle.assert_accurate(value, [*exact, mp.ln2, 0])
    assert_allclose(slopes, [0, 0, 0.75 / 0.999, -2, 1], 1e-6)


def test_it_gives_the_log_loss_of_scikit_learn():
    q, labels, eps = np.array([[0, 1], [0.5, 0.5], [1, 0]]), [0, 1, 0], np.finfo(float).eps
    expected = approx(log_loss(labels, q), rel=1e-12)
    assert fl.cross_entropy(labels, q, clip=eps, reduction="mean") == expected
    assert fl.binary_cross_entropy(labels, q[:, 1], clip=eps, reduction="mean") == expected
    assert np.log(fl.perplexity(labels, q, clip=eps)) == expected
    assert fl.cross_entropy(labels, q, clip=0)[0] == np.inf


@pytest.mark.parametrize("loss", [fl.cross_entropy, fl.binary_cross_entropy])
def test_refusals(loss):
    for q, clip, message in (
        (L([0, 1]), 0.1, "clip is for probabilities"),
        ([0.5, 0.5], -1, "clip must be"),
        ([0.5, 0.5], True, "clip must be"),
        ([np.nan, 0.5], 0.1, "is nan"),
        ([-0.1, 1], 0.1, "is -0.1"),
    ):
        with pytest.raises(ValueError, match=message):
            loss([0.0, 1], q, clip=clip)
