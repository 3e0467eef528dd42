"""Identities that hold for any input, and the error bounds on inputs that Hypothesis picks."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import fastloss as fl

from . import oracle, rows

forms = st.sampled_from(rows.FORMS)


@st.composite
def pairs(draw):
    """Two matrices of logits on a grid of 1/64, so that a shift is exact, and their dtype."""
    shape = 2, draw(st.integers(1, 3)), draw(st.integers(1, 40) | st.integers(190, 270))
    logits = draw(arrays(float, shape, elements=st.integers(-2000, 2000).map(lambda n: n / 64)))
    return logits, draw(st.sampled_from([np.float32, np.float64]))


@pytest.mark.parametrize("name", oracle.TERMS)
@given(pairs(), forms, forms)
def test_within_the_bounds_and_never_negative(name, drawn, p_form, q_form):
    arguments = rows.arguments([p_form, q_form][: 1 if name == "entropy" else 2], *drawn)
    results = getattr(fl, name)(*arguments)
    oracle.assert_accurate(results, oracle.measures(name, *arguments), name)
    assert (results >= 0).all()


@given(pairs(), forms, forms)
def test_kl_is_cross_entropy_minus_entropy(drawn, p_form, q_form):
    p, q = rows.arguments([p_form, q_form], *drawn)
    tolerance = 3e-5 if drawn[1] is np.float32 else 3e-12
    total = fl.kl_divergence(p, q) + fl.entropy(p)
    np.testing.assert_allclose(total, fl.cross_entropy(p, q), tolerance, 1e-14)


@pytest.mark.parametrize("name", oracle.TERMS)
@given(pairs(), st.integers(-10000, 10000), st.integers(-10000, 10000))
def test_a_shift_of_the_logits_changes_nothing(name, drawn, p_shift, q_shift):
    (pair, dtype), used = drawn, ["logits"] * (1 if name == "entropy" else 2)
    shifted = rows.arguments(used, [pair[0] + p_shift, pair[1] + q_shift], dtype)
    exact = oracle.measures(name, *rows.arguments(used, pair, dtype))
    oracle.assert_accurate(getattr(fl, name)(*shifted), exact, name)


@given(pairs(), forms, st.integers(0, 10**6))
def test_labels_are_one_hot_rows(drawn, form, seed):
    (logits, _), dtype = drawn
    labels = np.random.default_rng(seed).integers(logits.shape[1], size=len(logits))
    q, one_hot = rows.given(form, logits, dtype), np.eye(logits.shape[1], dtype=dtype)[labels]
    exact = oracle.measures("cross_entropy", one_hot, q)
    oracle.assert_accurate(fl.cross_entropy(labels, q), exact)
    oracle.assert_accurate(fl.cross_entropy(one_hot, q), exact)
