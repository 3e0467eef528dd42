"""Ordinary hard data stays in the fast trace, whose bounds hold there."""

import itertools

import numpy as np
import pytest

import fastloss as fl
from fastloss import Logits as L
from fastloss._runtime import dispatch, plan

from . import oracle, rows


@pytest.fixture
def traces(monkeypatch):
    """Whether each kernel that a new plan asks for is the precise one."""
    asked, kernel = [], plan.kernel
    monkeypatch.setattr(plan, "kernel", lambda spec, how: asked.append(how) or kernel(spec, how))
    for table in "_plans", "_calls", "_families":
        monkeypatch.setattr(dispatch, table, {})
    return asked


def check(name, *given):
    oracle.assert_accurate(oracle.function(name)(*given), oracle.measures(name, *given), name)


@pytest.mark.parametrize("name", ["kl_divergence", "cross_entropy"])
def test_masks_of_the_least_finite_number(name, dtype, traces, rng):
    pair = rows.hard_logits(rng, 3000, 8, ["near 0.5", "unrelated", "near 0.05"]).astype(dtype)
    pair[:, :, rng.random(3000) < 0.9] = np.finfo(dtype).min
    check(name, *map(L, pair))
    assert traces == [False]


@pytest.mark.parametrize("name", ["kl_divergence", "cross_entropy"])
def test_a_mass_that_underflows_may_count_against_a_finite_mask(name):
    z, w = np.zeros((2, 4, 3), np.float32)
    z[:, 0], w[:, 0] = [-88, -95, -110, -1500], np.finfo(np.float32).min
    check(name, L(z), L(w))


@pytest.mark.parametrize("name", ["kl_divergence", "js_divergence", "hellinger_distance"])
@pytest.mark.parametrize("forms", [rows.FORMS, rows.FORMS[::-1]], ids="-".join)
@pytest.mark.exhaustive(keep=2)
def test_probabilities_against_nearly_equal_logits(name, forms, traces, rng):
    pair = rows.hard_logits(rng, 3000, 12, ["near 0.05", "near 0.001", "far from zero"])
    check(name, *rows.arguments(forms, pair, np.float32))
    assert traces == [False]


@pytest.mark.parametrize("spread", [1, 0.1, 1e-2, 1e-3, 1e-6, 0])
@pytest.mark.parametrize("size", [1, 1e-15])
def test_the_standard_error_of_float32_elements(spread, size, rng):
    errors = ((1 + spread * rng.standard_normal((5, 40_000))) * size).astype(np.float32)
    total, losses = fl.Accumulator(fl.l2_loss), errors.astype(float) ** 2
    for batch in errors:
        total.update(0, batch)
    assert total.mean == pytest.approx(losses.mean(), rel=1e-6, abs=0)
    expected = losses.std(ddof=1) / np.sqrt(losses.size)
    assert total.stderr == pytest.approx(expected, rel=1e-5, abs=size**2 * 1e-15)


def test_the_order_of_float32_batches_changes_no_bit_of_their_sum(rng):
    batches = [(mean + rng.standard_normal(1000)).astype(np.float32) for mean in (0, 30, 3000)]
    sums = set()
    for order in itertools.permutations(batches):
        total = fl.Accumulator(fl.l2_loss)
        for batch in order:
            total.update(0, batch)
        sums.add(total.sum)
    assert len(sums) == 1


@pytest.mark.parametrize(
    "name", ["total_variation", "brier_score", "hellinger_distance", "jeffreys_divergence"]
)
def test_distances_of_probabilities_with_few_digits(name, dtype, traces, rng):
    z, noise = rng.standard_normal((2, 12, 50))
    pair = rows.softmax(np.array([z, z + noise * np.geomspace(1e-3, 1, 12)[:, None]]))
    check(name, *pair.astype(np.float16).astype(dtype))
    assert traces == [False]
