"""Losses at the values of their parameters where the textbook formula cancels or has a limit."""

import itertools

import dask.array as da
import mpmath as mp
import numpy as np
import pytest
from numpy import inf
from numpy.testing import assert_allclose, assert_array_equal

import fastloss as fl
from bench import table
from fastloss import Logits as L

from . import oracle, rows

ALPHAS = [0, 1e-7, 0.01, 0.5, 1 - 1e-9, 1, 1 + 1e-6, 2, 7.5, 300, 1e40, inf]
POWERS = [-2.5, 0, 1, 1 + 1e-9, 1.5, 2 - 1e-9, 2, 2 + 1e-9, 3]
PAIRS = list(itertools.product(rows.FORMS, repeat=2))
some = pytest.mark.exhaustive(keep=1)


def each_row(function, *given):
    """Of the logarithms of each row's probabilities."""
    count = len(getattr(given[0], "values", given[0]))
    return [
        function(*(oracle.log_probabilities(oracle.row_of(x, n)) for x in given))
        for n in range(count)
    ]


def renyi(alpha, log_p, log_q):
    pairs = [(a, b) for a, b in zip(log_p, log_q, strict=True) if a > -mp.inf]
    if alpha == inf:
        return max(a - b for a, b in pairs)
    if alpha == 1:
        return mp.fsum(mp.exp(a) * (a - b) for a, b in pairs)
    with mp.extradps(50):
        return mp.log(mp.fsum(table.renyi(a, b, alpha) for a, b in pairs)) / (mp.mpf(alpha) - 1)


@some
@pytest.mark.parametrize("form", rows.FORMS)
def test_renyi_entropy(form, dtype, rng):
    p = rows.given(form, rows.hard_logits(rng, 9)[0], dtype)
    for alpha in ALPHAS:
        exact = each_row(lambda logs, alpha=alpha: -renyi(alpha, logs, [0] * len(logs)), p)
        oracle.assert_accurate(found := fl.renyi_entropy(p, alpha=alpha), exact, f"at {alpha}")
        assert not np.signbit(found).any()


@some
@pytest.mark.parametrize("forms", PAIRS, ids=str)
def test_renyi_divergence(forms, dtype, rng):
    given = rows.arguments(forms, rows.hard_logits(rng, 9), dtype)
    for alpha in ALPHAS:
        exact = each_row(lambda *logs, alpha=alpha: renyi(alpha, *logs), *given)
        found = fl.renyi_divergence(*given, alpha=alpha)
        assert oracle.errors(found, exact, "renyi_divergence").max() <= 1, alpha
        assert not np.signbit(found).any()


@pytest.mark.exhaustive(keep=1)
@pytest.mark.parametrize("alpha", [0.3, 1 - 1e-9, 1, 1 + 1e-9, 3, inf])
def test_the_slopes_of_renyi(alpha, rng):
    z, w = rng.standard_normal((2, 1, 4)) * 2
    for loss, others, sign in (fl.renyi_entropy, [], -1), (fl.renyi_divergence, [L(w)], 1):

        def value(x, others=others, sign=sign):
            log_q = oracle.log_probabilities(L(w[0])) if others else [0] * 4
            return sign * renyi(alpha, oracle.log_probabilities(L(x[0])), log_q)

        found = fl.grad_and_hessian(loss, L(z), *others, argnums=0, alpha=alpha)
        assert_allclose(found, oracle.differences(value, z), 1e-10, 1e-13)


def test_a_finite_slope_of_renyi_at_a_probability_of_0():
    p, q, step = np.array([0, 0.3, 0.7]), np.array([0.2, 0.4, 0.4]), np.array([1e-8, 0, 0])
    value, slopes = fl.value_and_grad(fl.renyi_divergence, p, q, argnums=0, alpha=3)
    assert slopes[0] == pytest.approx((fl.renyi_divergence(p + step, q, alpha=3) - value) / 1e-8)


@some
@pytest.mark.parametrize("forms", PAIRS, ids=str)
def test_weighted_js(forms, dtype, rng):
    given = rows.arguments(forms, rows.hard_logits(rng, 30), dtype)
    for weight in 0, 1e-12, 1e-4, 0.3, 1 - 1e-7, 1:

        def js(log_p, log_q, w=mp.mpf(weight)):  # noqa: B008
            total = 0
            for p, q in zip(map(mp.exp, log_p), map(mp.exp, log_q), strict=True):
                parts = [(share * x, x) for share, x in ((w, p), (1 - w, q)) if share * x]
                total += sum(mass * mp.log(x / (w * p + (1 - w) * q)) for mass, x in parts)
            return total

        found = fl.js_divergence(*given, weight=weight)
        oracle.assert_accurate(found, each_row(js, *given), "js_divergence")


def test_the_slopes_of_weighted_js(rng):
    p, z = rows.softmax(rng.standard_normal((2, 5)))

    def value(x):
        q = np.array(list(map(mp.exp, oracle.log_probabilities(L(x)))))
        sides = (0.25, p / mp.fsum(p)), (0.75, q)
        middle = sum(w * side for w, side in sides)
        return sum(w * (side * np.vectorize(mp.log)(side / middle)).sum() for w, side in sides)

    found = fl.grad_and_hessian(fl.js_divergence, p, L(z), weight=0.25)
    assert_allclose(found, oracle.differences(value, z), 1e-11)


@pytest.mark.parametrize("linked", [False, True])
@pytest.mark.exhaustive(keep=4)
@pytest.mark.parametrize("power", POWERS)
def test_tweedie(power, linked, dtype, rng):
    wide = 80 if dtype == np.float32 else 700
    sizes = np.exp(np.r_[rng.uniform(-3, 8, 8), rng.uniform(-wide, wide, 4)])
    moves = np.exp([0, 1e-12, -1e-7, 1e-4, -0.02, 0.33, -0.35, 1, -7])
    y, mean = (np.r_[np.outer(sizes, m).flat, sizes].astype(dtype) for m in (moves**0, moves))
    y[-12:] = y[-12:][::-1] if power >= 2 else np.r_[y[-9:][::-1], 0, 0, 0 if power > 0 else -2.5]
    x = np.log(mean) if linked else mean
    means = [mp.exp(v) if linked else mp.mpf(v) for v in oracle.numbers(x)]
    points = list(zip(map(mp.mpf, oracle.numbers(y)), means, strict=True))
    exact = [table.tweedie(*point, power) for point in points]
    options = {"power": power, "log_link": linked}
    # The documented shift of the prediction, over the relative error that is allowed.
    shift = linked * (1e-10 if dtype == np.float32 else 1e-8) * np.maximum(abs(x), 1).astype(float)
    slopes = [2 * (m - t) * m ** (linked - mp.mpf(power)) for t, m in points]
    sizes = [value + abs(slope) * s for value, slope, s in zip(exact, slopes, shift, strict=True)]
    for part in slice(72), slice(None):  # The first needs no precise trace.
        found = fl.tweedie_deviance(y[part], x[part], **options)
        oracle.assert_accurate(found, exact[part], scales=sizes[part])
        assert not np.signbit(found).any()
    terms = [4 * max(m, abs(t)) * m ** (linked - mp.mpf(power)) for t, m in points[:72]]
    found = fl.value_and_grad(fl.tweedie_deviance, y[:72], x[:72], **options)[1]
    oracle.assert_accurate(found, slopes[:72], scales=terms)


def test_the_domains_of_tweedie():
    for power, y, mean, message in (
        (0.5, 1, 1, "^power must be finite, and not between 0 and 1"),
        (inf, 1, 1, "^power must be"),
        (1, -1, 1, r"^target\[1\] is -1"),
        (2, 0, 1, r"^target\[1\] is 0"),
        (3, 0, 1, r"^target\[1\] is 0"),
        (-1, 1, 0, r"^prediction\[1\] is 0"),
        (1.5, 1, inf, r"^prediction\[1\] is inf"),
    ):
        with pytest.raises(ValueError, match=message):
            fl.tweedie_deviance([1, y], [1, mean], power=power)
    assert fl.tweedie_deviance(-1, -4, power=0) == 9
    assert fl.tweedie_deviance(-1, 0, power=0, log_link=True) == 4
    with pytest.raises(ValueError, match=r"^log_link must be"):
        fl.tweedie_deviance(1, 1, power=1, log_link="no")


@some
def test_small_and_infinite_arguments(dtype):
    x = np.array([s * 1.7**n for n in range(-60, 9) for s in (1, -1)] + [88.5, 709.5], dtype)
    for name in "log_cosh_loss", "sampled_kl":
        exact = [oracle.term(name, 0, number) for number in oracle.numbers(x)]
        oracle.assert_accurate(getattr(fl, name)(0, x), exact)
        assert getattr(fl, name)(0, dtype.type(-inf)) == inf
    assert_array_equal(fl.pinball_loss([inf, -inf], 0, quantile=1), [inf, 0])
    assert_array_equal(fl.hinge_loss([1, -1], inf), [0, inf])
    with pytest.raises(ValueError, match=r"^log_p\[1\] is -inf"):
        fl.sampled_kl([0, -inf], 0)


def focal(log_q, gamma, clip=0):
    log_q = max(log_q, mp.log(clip))
    return -log_q * (-mp.expm1(log_q)) ** gamma


@pytest.mark.exhaustive(keep=2)
@pytest.mark.parametrize("gamma", [0.3, 2, 7, 20])
def test_binary_focal_loss_and_pos_weight(gamma, dtype):
    logits = [-inf, -200, -30, -11, -1.5, -1e-9, 0, 0.7, 6, 14, 22, inf]
    t, z = np.array(list(itertools.product([0, 0.3, 1], logits)), dtype).T
    y, weights = (0.5 + np.tanh(z / 2) / 2).astype(dtype), np.resize([0, 0.1, 1, 5e6, 3], len(t))
    tempered = [[-mp.log1p(mp.exp(s * mp.mpf(x) / 0.7)) for s in (-1, 1)] for x in z.tolist()]
    plain = [(mp.log(x), mp.log1p(-x)) for x in y.tolist()]
    for given, logs, clip in (L(z, 0.7), tempered, 0), (y, plain, 0), (y, plain, 1e-4):
        exact = [
            sum(
                share * focal(log, gamma, clip)
                for share, log in zip(shares, both, strict=True)
                if share
            )
            for shares, both in zip(np.c_[t * weights, 1 - t.astype(float)], logs, strict=True)
        ]
        found = fl.binary_cross_entropy(t, given, gamma=gamma, pos_weight=weights, clip=clip)
        assert found.dtype == dtype
        oracle.assert_accurate(found, exact)


def test_the_slopes_and_the_checks_of_binary_focal_loss(rng):
    t, z, w = rng.random((3, 4)), np.r_[0, rng.standard_normal(11) * 3].reshape(3, 4), [1, 2, 3, 4]
    each = np.vectorize(lambda x: focal(-mp.log1p(mp.exp(-x)), 1.5))
    exact = oracle.differences(lambda x: (t * w * each(x) + (1 - t) * each(-x)).sum(), z)
    options = {"gamma": 1.5, "pos_weight": w}
    assert_allclose(fl.grad_and_hessian(fl.binary_cross_entropy, t, L(z), **options), exact, 1e-10)
    mean = fl.binary_cross_entropy(t, L(z), **options).mean()
    lazy = fl.binary_cross_entropy(t, L(da.from_array(z, 2)), reduction="mean", **options)
    total = fl.Accumulator(fl.binary_cross_entropy, **options).update(t, L(z))
    assert_allclose([lazy.compute(), total.mean], mean)
    for bad, message in ([1, 1, -1, 1], r"^pos_weight\[2\] is -1"), ([1] * 3, "^pos_weight has"):
        with pytest.raises(ValueError, match=message):
            fl.binary_cross_entropy(t, L(z), pos_weight=bad)


@pytest.mark.exhaustive(keep=2)
@pytest.mark.parametrize("gamma", [0.3, 2])
@pytest.mark.parametrize("form", rows.FORMS)
def test_focal_cross_entropy(form, gamma, dtype, rng):
    p, q = rows.arguments(["logits", form], pair := rows.hard_logits(rng, 9), dtype)
    labels = pair[0].argmax(1)
    for truth, whole in (p, p), (labels, np.eye(9, dtype=int)[labels]):
        exact = each_row(
            lambda log_p, log_q: mp.fsum(
                mp.exp(a) * focal(b, gamma) for a, b in zip(log_p, log_q, strict=True) if a > -inf
            ),
            whole,
            q,
        )
        oracle.assert_accurate(fl.cross_entropy(truth, q, gamma=gamma), exact)


@pytest.mark.exhaustive(keep=1)
@pytest.mark.parametrize("smoothing", [0, 0.2])
@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("clip", [None, 0.1])
def test_the_slopes_of_focal_cross_entropy(clip, labelled, smoothing, rng):
    z, w = rng.standard_normal(5) * 2, rng.random(5)
    p = np.eye(5)[z.argmax()] if labelled else rows.softmax(rng.standard_normal(5))
    shares, marked = (p * (1 - smoothing) + smoothing / 5) * w, np.array if clip else L

    def value(x):
        logs = oracle.log_probabilities(marked(x))
        return mp.fsum(a * focal(b, 1.5, clip or 0) for a, b in zip(shares, logs, strict=True))

    x, truth = rows.softmax(z) if clip else z, z.argmax() if labelled else p
    options = {"gamma": 1.5, "clip": clip, "class_weight": w, "label_smoothing": smoothing}
    assert_allclose(fl.cross_entropy(truth, marked(x), **options), float(value(x)), 1e-12)
    found = fl.grad_and_hessian(fl.cross_entropy, truth, marked(x), **options)
    assert_allclose(found, oracle.differences(value, x), 1e-10, 1e-14)


@pytest.mark.exhaustive(keep=2)
@pytest.mark.parametrize("form", rows.FORMS)
def test_the_brier_score_of_labels(form, dtype, rng):
    z = rows.hard_logits(rng, 300)[1]
    q = rows.given(form, z, dtype)
    for labels in z.argmax(1), rng.integers(300, size=len(z)):
        exact = oracle.measures("brier_score", np.eye(300, dtype=int)[labels], q)
        oracle.assert_accurate(fl.brier_score(labels, q), exact)


def test_the_brier_score_reads_labels_as_cross_entropy_does(rng):
    z, labels = rng.standard_normal((4, 3)), np.array([2, -100, 0, 1])
    q, kept = rows.softmax(z), labels[:, None] >= 0
    errors = (q - np.eye(3)[labels % 3]) * kept
    z[1] = np.nan
    mean, slopes = fl.value_and_grad(
        fl.brier_score, labels, L(z), ignore_index=-100, reduction="mean"
    )
    assert_allclose(mean, (errors**2).sum() / 3)
    assert_allclose(slopes, 2 * q * (errors - (errors * q).sum(1, keepdims=True)) / 3)
    assert_allclose(fl.brier_score(["c"], q[:1], classes=list("abc")), (errors[0] ** 2).sum())
    for bad in 3, 0.5, -1:
        with pytest.raises(ValueError, match=rf"^p\[1\] is {bad}"):
            fl.brier_score([0, bad], q[:2])


def test_a_parameter_that_selects_code_borrows_no_other_plan():
    y, mean = np.float32([1, 2]), np.float32([3, 5])
    for power in 1.5, 1.0, 1.7, 2.0, 2.5, 1.2, -1.0, 0.0, 1.0:
        exact = [table.tweedie(*map(mp.mpf, x), power) for x in ((1, 3), (2, 5))]
        oracle.assert_accurate(fl.tweedie_deviance(y, mean, power=power), exact)
    for alpha in 0.5, 1.0, 2.0, inf, 0.0:
        exact = -renyi(alpha, oracle.log_probabilities(y), [0, 0])
        oracle.assert_accurate([fl.renyi_entropy(y, alpha=alpha, normalize=True)], [exact])


@pytest.mark.exhaustive(keep=1)
@pytest.mark.parametrize("gamma", [0.5, 1.5, 2])
def test_focal_derivatives_at_certainty(gamma):
    binary, options = fl.binary_cross_entropy, {"gamma": gamma}
    assert_array_equal(fl.value_and_grad(binary, [1, 0], [1.0, 0], **options), np.zeros((2, 2)))
    found = fl.grad_and_hessian(binary, [1, 0, 1], L([-inf, inf, inf]), **options)
    assert_array_equal(found, [[-1, 1, 0], [0, 0, 0]])
    found = fl.grad_and_hessian(fl.cross_entropy, [0, 0], L([[0, -inf], [0, -800]]), **options)
    assert_array_equal(found, np.zeros((2, 2, 2)))
    t, y = np.array([0.3, 1, 0]), np.array([0.2, 0.9, 0.4])
    each = np.vectorize(lambda x: focal(mp.log(x), gamma))
    exact = oracle.differences(lambda x: (t * each(x) + (1 - t) * each(1 - x)).sum(), y)
    assert_allclose(fl.grad_and_hessian(binary, t, y, **options), exact, 1e-11)


def test_slopes_at_the_ends_of_a_distance(rng):
    p, q = np.zeros((2, 200, 6))
    p[:, :3], q[:, 3:] = rng.dirichlet(np.ones(3), (2, 200))
    slopes = fl.value_and_grad(fl.total_variation, p, q)[1]
    assert_allclose(slopes, np.tile([-1, -1, -1, 0, 0, 0], (200, 1)), atol=1e-14)
    value, slopes = fl.value_and_grad(fl.jeffreys_divergence, [0.2, 0.3, 0.5], [0.5, 0.5, 0])
    assert (value, slopes[-1]) == (inf, -inf)


def test_slips_in_the_weights_of_a_binary_task():
    with pytest.raises(TypeError, match=r"^pos_weight is no dict"):
        fl.binary_cross_entropy(np.ones((3, 2)), np.full((3, 2), 0.5), pos_weight={1: 5, 0: 1})
    with pytest.raises(ValueError, match=r"use l2_loss\(p, q\)"):
        fl.brier_score(da.from_array(np.array([1, 1, 0])), np.array([0.2, 0.7, 0.1])).compute()
