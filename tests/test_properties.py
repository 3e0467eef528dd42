"""Identities that hold for any input, and the error bounds on inputs that Hypothesis picks."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import fastloss as fl
from bench.table import MEASURES, TABLE

from . import oracle, rows

any_form = st.sampled_from(rows.FORMS)


@st.composite
def pairs(draw):
    """Two matrices of logits on a grid of 1/64, so that a shift is exact, and their dtype."""
    shape = 2, draw(st.integers(1, 3)), draw(st.integers(2, 40) | st.integers(190, 270))
    logits = draw(arrays(float, shape, elements=st.integers(-2000, 2000).map(lambda n: n / 64)))
    return logits, draw(st.sampled_from([np.float32, np.float64]))


@pytest.mark.parametrize("name", MEASURES)
@given(pairs(), any_form, any_form)
def test_within_the_bounds_and_never_negative(name, drawn, p_form, q_form):
    arguments = rows.arguments([p_form, q_form][: len(TABLE[name].operands)], *drawn)
    results = oracle.function(name)(*arguments)
    oracle.assert_accurate(results, oracle.measures(name, *arguments), name)
    assert (results >= 0).all()


@given(pairs(), any_form, any_form)
def test_kl_is_cross_entropy_minus_entropy(drawn, p_form, q_form):
    p, q = rows.arguments([p_form, q_form], *drawn)
    tolerance = 3e-5 if drawn[1] is np.float32 else 3e-12
    total = fl.kl_divergence(p, q) + fl.entropy(p)
    np.testing.assert_allclose(total, fl.cross_entropy(p, q), tolerance, 1e-14)


@pytest.mark.parametrize("name", MEASURES)
@given(pairs(), st.integers(-10000, 10000), st.integers(-10000, 10000))
def test_a_shift_of_the_logits_changes_nothing(name, drawn, p_shift, q_shift):
    (pair, dtype), used = drawn, ["logits"] * (len(TABLE[name].operands))
    shifted = rows.arguments(used, [pair[0] + p_shift, pair[1] + q_shift], dtype)
    exact = oracle.measures(name, *rows.arguments(used, pair, dtype))
    oracle.assert_accurate(oracle.function(name)(*shifted), exact, name)


@given(pairs(), any_form, st.integers(0, 10**6))
def test_labels_are_one_hot_rows(drawn, form, seed):
    (logits, _), dtype = drawn
    labels = np.random.default_rng(seed).integers(logits.shape[1], size=len(logits))
    q, one_hot = rows.given(form, logits, dtype), np.eye(logits.shape[1], dtype=dtype)[labels]
    exact = oracle.measures("cross_entropy", one_hot, q)
    oracle.assert_accurate(fl.cross_entropy(labels, q), exact)
    oracle.assert_accurate(fl.cross_entropy(one_hot, q), exact)


def kl_of(name, p, q):
    return fl.compare(p, q).kl if name == "compare" else oracle.function(name)(p, q)


def check_levels(name, used, dtype, counts, levels, temperature=1.0):
    """Rows in which `counts` classes share each of a few logits, so that they all round alike."""
    pair = np.repeat(np.array(levels, float), counts, -1)
    given = [
        rows.given(form, z * (temperature if form == "logits" else 1), dtype, temperature)
        for form, z in zip(used, pair, strict=True)
    ]
    measure = "kl_divergence" if name == "compare" else name
    exact = oracle.measures(measure, *given)
    for order in "CF":  # With many rows in Fortran order, one lane adds up a whole row.
        stored = [rows.mapped(lambda a, o=order: np.tile(a, (4, 1)).copy(o), a) for a in given]
        oracle.assert_accurate(kl_of(name, *stored), exact * 4, measure)


@pytest.mark.parametrize("name", ["kl_divergence", "compare", "js_divergence", "cross_entropy"])
@pytest.mark.parametrize("forms", list(itertools.product(rows.FORMS, repeat=2)), ids="-".join)
@pytest.mark.parametrize(
    "counts", [(1, 127), (255, 1), (1, 25, 230), (40, 150, 1), (1, 27, 996), (2100, 1)], ids=str
)
def test_flat_tails(name, forms, counts, dtype, rng):
    """One class stands out and moves. A third level lies where an addition just loses it."""
    z, step = np.zeros((2, 60, len(counts)))
    top = counts.index(1)
    z[:, top] = rng.uniform(0, np.log(sum(counts)) + 1, 60)
    step[:, top] = np.where(
        rng.random(60) < 0.7, rng.uniform(-2, 2, 60), 10 ** rng.uniform(-3, 0, 60)
    )
    if len(counts) == 3:
        z[:, np.argmax(counts)] = -rng.uniform(11, 16, 60)
    check_levels(name, forms, dtype, counts, [z, z + step])


@pytest.mark.parametrize("name", ["kl_divergence", "compare", "js_divergence"])
@given(
    st.lists(st.integers(1, 130), min_size=1, max_size=3),
    arrays(float, (2, 1, 4), elements=st.floats(-18, 5, width=32)),
    st.sampled_from([1e-3, 0.1, 1]),
    st.sampled_from([1.0, 0.7]),
)
def test_rows_of_a_few_levels(name, counts, levels, nearness, temperature):
    z, step = levels[..., : len(counts) + 1]
    for dtype in np.float32, np.float64:
        pair = [z, z + step * nearness]
        check_levels(name, ["logits"] * 2, dtype, [1, *counts], pair, temperature)


@pytest.mark.parametrize("name", ["kl_divergence", "compare", "js_divergence"])
@pytest.mark.parametrize(
    ("dtype", "counts", "z", "w"),
    [
        ("f8", (1, 127), [0.28, 0], [1.192, 0]),
        ("f4", (1, 127), [2.44, 0], [3.815, 0]),
        (
            "f4",
            (66, 189, 1),
            [0.0504955, -14.171559, 0.6912305],
            [-0.0685886, -14.358317, 2.724128],
        ),
        (
            "f4",
            (1, 35, 154),
            [-7.806196, -8.354036, -24.401229],
            [-6.167817, -8.475133, -24.481063],
        ),
        ("f4", (1, 16, 111), [11.144401, -5.614322, -19.255468], [10.801658, -5.599844, -19.25662]),
    ],
)
@pytest.mark.quick
def test_flat_tails_that_a_search_found_hardest(name, dtype, counts, z, w):
    check_levels(name, ["logits"] * 2, dtype, counts, [[z] * 16, [w] * 16])


@pytest.mark.parametrize("forms", list(itertools.product(rows.FORMS, repeat=2)), ids="-".join)
def test_an_even_slope_along_which_the_peak_keeps_rising(forms, dtype):
    z = np.arange(400)[None] / 256
    check_levels("kl_divergence", forms, dtype, 256, [z, z * (1 + 2.0**-8)])
