"""A formula that is cut into stages gives what NumPy gives, whatever passes between them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastloss as fl
from fastloss import lang


def chain(xp, t, y, links):
    """Each link waits for the last, and leaves a number and a comparison for the very end."""
    left = []
    for number in range(links):
        y = xp.tanh(y) + t * 0.1
        left.append((t > number * 0.1, y))
    for above, value in left:
        y = y + xp.where(above, 3, abs(value))
    return y + 5


@pytest.mark.parametrize("links", [2, 9, 30])  # The longest is past the limit for cutting.
@pytest.mark.quick
@pytest.mark.exhaustive(keep=2)
def test_long_chains(links, dtype, rng):
    loss = lang.pointwise(lambda t, y: chain(lang, t, y, links))
    t, y = rng.standard_normal((2, 5003)).astype(dtype)
    expected = chain(np, t.astype(float), y.astype(float), links)
    assert_allclose(loss(t, y), expected, 1e-5 if dtype == np.float32 else 1e-12)


def test_a_gradient_may_replace_an_input_that_the_last_stage_reads(rng):
    loss = lang.pointwise(lambda t, y: lang.tanh(lang.tanh(y + t)) * y)
    t, y = rng.standard_normal((2, 5003))
    inner = np.tanh(y + t)
    expected = np.tanh(inner) + y * (1 - np.tanh(inner) ** 2) * (1 - inner**2)
    assert_allclose(fl.value_and_grad(loss, t, y, out=y)[1], expected, 1e-11, 1e-14)
