"""The distances of probabilities, whose one sweep must make up for totals that are not 1."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastloss as fl

from . import oracle, rows

distances = pytest.mark.parametrize(
    "name", ["total_variation", "brier_score", "hellinger_distance", "jeffreys_divergence"]
)


def off_by(pair, sizes, dtype, rng):
    p, q = rows.softmax(pair) * (1 + rng.uniform(-1, 1, (2, len(sizes), 1)) * sizes[:, None])
    return p.astype(dtype), q.astype(dtype)


@distances
@pytest.mark.parametrize("classes", [2, 7, 300])
def test_totals_anywhere_within_the_tolerance(name, classes, dtype, rng):
    near, sizes = (x.ravel() for x in np.meshgrid(*[[0, 1e-12, 1e-7, 1e-4, 3e-3, 9e-3]] * 2))
    z, noise = rng.standard_normal((2, len(near), classes))
    z[::5, 0] += 15
    p, q = off_by(np.array([z, z + noise * near[:, None] * 100]), sizes, dtype, rng)
    found = oracle.function(name)(p, q)
    oracle.assert_accurate(found, oracle.measures(name, p, q), name)
    # A second sweep for its neighbours changes no bit of a row.
    alone = [oracle.function(name)(*(x[[n] * len(p)] for x in (p, q)))[n] for n in range(len(p))]
    assert_array_equal(found, alone)


@pytest.mark.parametrize("classes", [201, 50_001])
@pytest.mark.parametrize("forms", [(a, b) for a in rows.FORMS for b in rows.FORMS], ids=str)
@pytest.mark.exhaustive(keep=3)
def test_brier_beside_a_wide_tail_whose_gaps_cancel(classes, forms, dtype, rng):
    shares, half = rng.uniform(0.1, 0.9, (2, 6, 1)), classes // 2
    tops = 0.5 + abs(shares - shares[:1]) / classes**0.5
    tails = (np.repeat(x * (1 - tops) / half, half, -1) for x in (shares, 1 - shares))
    given = rows.arguments(forms, np.log(np.concatenate([tops, *tails], -1)), dtype)
    exact = oracle.measures("brier_score", *given)
    for options in {}, {"normalize": True} if forms[0] == forms[1] != "logits" else {}:
        oracle.assert_accurate(fl.brier_score(*given, **options), exact, "brier_score")


def test_jeffreys_is_infinite_only_where_one_side_alone_has_mass(dtype):
    least = np.finfo(dtype).smallest_subnormal
    p = np.array([[0.5, 0.5, 0], [0.5, 0.5, -0.0], [0.5, 0.5, least], [0.5, 0.5, least]], dtype)
    q = np.array([[0.25, 0.75, 0], [0.25, 0.75, 0], [0.5, 0.5, 0], [0.25, 0.25, 0.5]], dtype)
    exact = oracle.measures("jeffreys_divergence", p, q)
    assert np.isinf(np.array(exact, float)).tolist() == [False, False, True, False]
    for pair in (p, q), (q, p):
        oracle.assert_accurate(fl.jeffreys_divergence(*pair), exact, "jeffreys_divergence")


@pytest.mark.parametrize("classes", [2, 9, 5001])
@pytest.mark.parametrize("form", ["probabilities", "weights", "logits", "tempered"])
@pytest.mark.exhaustive(keep=4)
def test_brier_of_a_label_at_the_peak_or_elsewhere(classes, form, dtype, rng):
    shares = np.array([0.2, 0.25, 0.26, 0.5, 0.59, 0.6, 0.61, 1 - 1e-6])[:, None]
    flat = np.log(np.hstack([shares, np.repeat((1 - shares) / (classes - 1), classes - 1, 1)]))
    z = np.vstack([rows.hard_logits(rng, classes)[1], flat, flat[:, ::-1]])
    z = z[z.max(1) > -np.inf]
    options = {"normalize": True} if form == "weights" else {}
    if form in ("logits", "tempered"):
        q = rows.given("logits", z, dtype, 1 if form == "logits" else 0.7)
    else:
        q = (rows.softmax(z) * (1234 if options else 1.004)).astype(dtype)
    for labels in z.argmax(1), z.argsort(1)[:, -2], z.argmin(1):
        exact = oracle.measures("brier_score", (labels[:, None] == range(classes)).astype(int), q)
        oracle.assert_accurate(fl.brier_score(labels, q, **options), exact, "brier_score")
