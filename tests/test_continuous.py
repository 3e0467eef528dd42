"""KL of densities on a grid and of Gaussians, against each other, quadrature and mpmath."""

import itertools

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import fastloss as fl

from . import oracle, rows

GRIDS = {"even": np.linspace(-14, 14, 4001), "uneven": np.sinh(np.linspace(-3.4, 3.4, 20001))}


@pytest.mark.parametrize("grid", GRIDS)
def test_the_grid_the_closed_form_and_quadrature_agree(grid):
    x, means, deviations = GRIDS[grid], np.array([0.5, -1, 0]), np.array([1.5, 0.8, 1.001])
    p, q = stats.norm.pdf(x), stats.norm.pdf(x, means[:, None], deviations[:, None])
    expected = [
        integrate.quad(
            lambda t, d=d: special.rel_entr(stats.norm.pdf(t), d.pdf(t)), -14, 14, epsabs=1e-14
        )[0]
        for d in map(stats.norm, means, deviations, strict=True)
    ]
    assert_allclose(fl.gaussian_kl(0, 1, means, deviations), expected, 1e-8)
    assert_allclose(fl.continuous_kl(p, q, x), expected, 1e-6)
    assert_allclose(
        fl.continuous_kl(p[:, None], q.T, x, axis=0, base=2), expected / np.log(2), 1e-6
    )
    assert_allclose(
        fl.continuous_kl(p * 7, q, x, normalize=True, reduction="sum"), sum(expected), 1e-6
    )


@pytest.mark.parametrize("classes", [2, 9, 300])
@pytest.mark.parametrize("unit", [1, 1e-15, 1e20])
def test_the_trapezoid_rule_to_the_last_digits(classes, unit, dtype, rng):
    x = np.cumsum(rng.uniform(0.1, 2, classes)) * unit
    pair = rows.softmax(rows.hard_logits(rng, classes))
    p, q = (pair / np.trapezoid(pair, x)[..., None]).astype(dtype)
    edges = [mp.mpf(point) for point in [x[0], *x, x[-1]]]
    widths = np.array(
        [(after - before) / 2 for before, after in zip(edges, edges[2:], strict=False)]
    )
    exact = oracle.measures("kl_divergence", p.astype(object) * widths, q.astype(object) * widths)
    oracle.assert_accurate(fl.continuous_kl(p, q, x), exact, "kl_divergence")


def test_a_grid_for_each_row_and_densities_as_they_are(rng):
    x, (p, q) = np.cumsum(rng.random((6, 50)), 1), rng.random((2, 6, 50))
    expected = np.trapezoid(special.rel_entr(p, q), x)
    assert_allclose(fl.continuous_kl(p, q, x, normalize=False), expected, 1e-12)


def test_a_grid_of_nanosecond_time_stamps():
    p, q, x = [1, 1, 1, 1], [1, 2, 4, 3], np.array([0, 300, 1000, 1100])
    expected = np.trapezoid(special.rel_entr(p, q), x)
    assert_allclose(fl.continuous_kl(p, q, x + 17 * 10**17, normalize=False), expected, 1e-12)


def test_gaussians_to_the_last_digits(dtype):
    means, near = [0, 1e-9, -3, 1e30], 1 + np.finfo(dtype).eps
    deviations = [1, near, 1.001, 1.39, 1.42, 0.7, 1e-30, 1e30]
    cases = np.array(list(itertools.product(means, deviations, means, deviations)), dtype)
    exact = [oracle.term("gaussian_kl", *case) for case in cases.tolist()]
    oracle.assert_accurate(fl.gaussian_kl(*cases.T), exact, "kl_divergence")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: fl.continuous_kl([1, 1, 1], [1, 1, 1], [0, 1, 1]),
            r"x\[2\] is 1, .*must increase",
        ),
        (lambda: fl.continuous_kl([1, 1], [1, 1], [0, np.inf]), r"x\[1\] is inf"),
        (lambda: fl.continuous_kl([1, 1], [1, 1], [0, 1, 2]), r"x has shape \(3,\)"),
        (lambda: fl.continuous_kl([1, 1], [1, 1], [0, 1e308]), "a step"),
        (lambda: fl.continuous_kl([1, 1], [1, 1], np.uint8([1, 0])), "must increase"),
        (lambda: fl.continuous_kl([1], [1], [0]), "at least two points"),
        (lambda: fl.continuous_kl([1.0, 1], [0.5, 0.5], [0, 1]), r"q\[:\] integrates to 0.5"),
        (lambda: fl.gaussian_kl(0, [1, 0], 0, 1), r"std_p\[1\] is 0.*positive"),
        (lambda: fl.gaussian_kl([[0], [0]], 1, 0, [1, 1, -1]), r"std_q\[2\] is -1"),
        (lambda: fl.gaussian_kl(np.nan, 1, 0, 1), "mean_p is nan"),
        (lambda: fl.gaussian_kl([0, 0], [1, 1, 1], 0, 1), "do not broadcast"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
