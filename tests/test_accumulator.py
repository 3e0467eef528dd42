import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

import fastloss as fl
from fastloss import Logits as L

from . import rows

GRID = np.linspace(0, 1, 6)
# loss: (the options, and the arguments from probabilities p and logits z)
LOSSES = {
    fl.entropy: ({"base": 2}, lambda p, z: [L(z, 2)]),
    fl.cross_entropy: (
        {"ignore_index": 1, "class_weight": np.arange(1, 7), "label_smoothing": 0.1},
        lambda p, z: [p.argmax(-1), L(z)],
    ),
    fl.kl_divergence: ({}, lambda p, z: [p, L(z)]),
    fl.js_divergence: ({"normalize": True}, lambda p, z: [p, abs(z)]),
    fl.continuous_kl: ({"normalize": True}, lambda p, z: [p, abs(z), GRID]),
    fl.l1_loss: ({}, lambda p, z: [p[:, 0], z[:, 0]]),
    fl.l2_loss: ({}, lambda p, z: [p[:, 0], z[:, 0]]),
    fl.binary_cross_entropy: ({"base": 2}, lambda p, z: [p[:, 0], L(z[:, 0])]),
    fl.gaussian_kl: ({}, lambda p, z: [z[:, 0], p[:, 0], z[:, 1], 1]),
}


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("weighted", [False, True])
def test_any_split_in_any_order_gives_the_one_call_result(loss, weighted, rng):
    (options, arguments), z = LOSSES[loss], rng.standard_normal((500, 6))
    p, weights = rows.softmax(z[::-1]), rng.integers(4, size=500) if weighted else None
    parts = [
        fl.Accumulator(loss, **options).update(
            *arguments(p[part], z[part]), sample_weight=weights[part] if weighted else None
        )
        for part in np.split(np.arange(500), [0, 1, 70, 333])
    ]
    results = set()
    for _ in range(3):
        total = fl.Accumulator(loss, **options)
        for number in rng.permutation(len(parts)):
            total.merge(pickle.loads(pickle.dumps(parts[number])))
        results.add((total.sum, total.mean, total.stderr, total.count, total.weight))
    assert len(results) == 1
    for reduction in "sum", "mean":
        whole = loss(*arguments(p, z), reduction=reduction, sample_weight=weights, **options)
        assert getattr(total, reduction) == approx(whole, rel=1e-13)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_the_standard_error_survives_a_large_mean(offset, rng):
    values, total = rng.random(900) + offset, fl.Accumulator(fl.l1_loss)
    for batch in np.split(values, 3):
        total.update(batch, 0)
    assert (total.count, total.weight) == (900, 900)
    assert total.stderr == approx(stats.sem(values - offset), rel=1e-9)


def test_weights_ignored_rows_and_perplexity(rng):
    z, labels, weights = (
        rng.standard_normal((99, 5)),
        rng.integers(-1, 5, 99),
        rng.integers(3, size=99),
    )
    kept = (labels >= 0) & (weights > 0)
    values, w = -special.log_softmax(z, -1)[np.arange(99), labels][kept], weights[kept]
    mean, n = np.average(values, weights=w), kept.sum()
    error = math.sqrt(n / (n - 1) * ((w * (values - mean)) ** 2).sum()) / w.sum()
    total, perplexity = (
        fl.Accumulator(loss, ignore_index=-1).update(labels, L(z), sample_weight=weights)
        for loss in (fl.cross_entropy, fl.perplexity)
    )
    assert (total.count, total.weight, total.mean, total.stderr) == approx(
        (n, w.sum(), mean, error)
    )
    assert (perplexity.mean, perplexity.stderr) == approx((math.exp(mean), math.exp(mean) * error))


def test_no_drift_after_a_billion_samples():
    batch, total = np.broadcast_to(0.1, 10**6), fl.Accumulator(fl.l1_loss)
    for _ in range(1000):
        total.update(batch, 0.0)
    assert total.count == 10**9
    assert total.mean == approx(0.1, rel=1e-14, abs=0)
    assert total.stderr < 1e-17


def test_updates_from_many_threads():
    total = fl.Accumulator(fl.l1_loss)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: total.update(np.full(5, float(n)), 0), range(2000)))
    assert (total.count, total.sum) == (10_000, 5 * sum(range(2000)))


def test_an_update_that_raises_changes_nothing():
    total = fl.Accumulator(fl.l1_loss).update([1, 3], 0)
    with pytest.raises(ValueError, match="nan"):
        total.update([5, np.nan], 0)
    assert (total.count, total.mean, total.stderr) == (2, 2, 1)


@pytest.mark.parametrize("weight", [1e-170, 1e170])
def test_weights_whose_squares_leave_the_range_give_no_standard_error(weight):
    total = fl.Accumulator(fl.l1_loss).update([1, 3], 0, sample_weight=weight)
    assert total.mean == approx(2)
    assert math.isnan(total.stderr)


def test_nothing_infinity_and_nan():
    total = fl.Accumulator(fl.l1_loss, errors="nan")
    with pytest.warns(RuntimeWarning, match="no samples"):
        assert math.isnan(total.mean)
    assert (total.sum, total.count) == (0, 0)
    assert total.update([np.inf, 1], 0).mean == math.inf
    assert math.isnan(total.stderr)
    assert math.isnan(total.update([np.nan], 0).update([1], 0).mean)
    assert total.count == 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fl.Accumulator(fl.l1_loss).merge(fl.Accumulator(fl.l2_loss)), "l2_loss into"),
        (lambda: fl.Accumulator(fl.entropy).merge(fl.Accumulator(fl.entropy, base=2)), "base=2"),
        (lambda: fl.Accumulator(fl.entropy, reduction="mean"), "takes no reduction"),
        (lambda: fl.Accumulator(fl.entropy, bsae=2), "no option 'bsae'"),
        (lambda: fl.Accumulator(fl.top_k), "top_k"),
        (lambda: fl.Accumulator(len), "must be a single loss of fastloss"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
