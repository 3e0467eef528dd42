"""Shapes and types with two readings raise, and their neighbours with one reading work."""

from functools import partial

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import special

import fastloss as fl
from fastloss import Logits as L

from . import processes, rows

Q = np.array([[0.7, 0.2, 0.1], [0.1, 0.8, 0.1], [0.2, 0.2, 0.6]])
LOSS = 0.363548040  # Of the labels 0, 1, 2.
MEAN = {"reduction": "mean"}
STEPS = tuple(4 * np.eye(3)[:, None])
Z = np.array([-2, 1, 0.5])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fl.perplexity([[0, 1, 2]], L(STEPS)), r"rows of shape \(3, 1\).*axis=1"),
        (lambda: fl.perplexity([0, 1, 2], L(STEPS)), "could be counts, or labels"),
        (lambda: fl.cross_entropy([0.0, 1, 0], L([[0.0, 5, 0]]), **MEAN), r"p\[None\]"),
        (lambda: fl.compare(Q[:1], Q[:1], [0, 1, 2]), "the labels have shape"),
        (lambda: fl.compare(L(Z[:, None]), L(-Z[:, None])), "binary_cross_entropy.*axis=0"),
        (lambda: fl.entropy(np.ones((3, 1))), "class axis 1 has length 1"),
        (lambda: fl.entropy(L([3.0])), "class axis 0 has length 1"),
        (lambda: fl.cross_entropy([0, 0, 0], L(Z[:, None])), "class axis 1 has length 1"),
        (lambda: fl.kl_divergence(np.ones((2, 1, 4)), 1 * np.ones((1, 4)), axis=1), "length 1"),
        (lambda: fl.cross_entropy([1, 0, 1], L(Z), **MEAN), "0 or 1 throughout"),
        (lambda: fl.cross_entropy([[1, 1, 0]], L([[2.0, 0, -1]])), "0 or 1 throughout"),
        (lambda: fl.cross_entropy([[[1, 1, 0]]], L([[2.0, 0, -1]])), "0 or 1 throughout"),
        (
            lambda: fl.perplexity([["a"] * 2] * 2, L((Q[:2], Q[1:])), classes=list("abc")),
            "steps or",
        ),
        (lambda: fl.perplexity(np.tri(3, k=-1) > 0, Q, errors="nan"), "0 or 1 throughout"),
        (lambda: fl.value_and_grad(fl.cross_entropy, Q > 0.15, Q), "0 or 1 throughout"),
        (lambda: fl.Accumulator(fl.perplexity).update(Q > 0.15, Q), "0 or 1 throughout"),
        (lambda: fl.l2_loss(Q, Q, sample_weight=[1, 0, 0]), r"w\[:, None\].*w\[None\]"),
        (lambda: fl.entropy(np.ones((2, 5, 2, 3), int), sample_weight=[1, 0]), "first and the"),
        (lambda: fl.gaussian_kl(Z, 1, Z[:, None], 1, **MEAN), "would meet each"),
        (lambda: fl.gaussian_kl(Z, Q[:, :1], 0, 1, reduction="sum", axis=1), "would meet each"),
        (lambda: fl.self_information([0.5, 7]), r"p\[1\] is 7.0, but a probability"),
        (lambda: fl.cross_entropy([0, 1, 1], Q, ignore_index=True), "must be an integer"),
        (lambda: fl.cross_entropy([0, 1, 1], Q, label_smoothing=True), "between 0 and 1"),
    ],
)
def test_two_readings_raise(call, message):
    for _ in range(2):  # The second finds what the first has prepared.
        with pytest.raises(ValueError, match=message):
            call()


def test_one_reading_works():
    assert fl.perplexity([[0, 1, 2]], L(np.stack(STEPS, 1))) == approx(1 + 2 * np.exp(-4))
    assert fl.binary_cross_entropy([1, 0, 1], L(Z), **MEAN) == approx(1.3048, abs=5e-5)
    assert fl.cross_entropy([[1, 1, 0]], L([[2.0, 0, -1]]), normalize=False) == approx(2.33969204)
    assert fl.cross_entropy([[1, 1, 0]], L([[2.0, 0, -1]]), normalize=True) == approx(1.16984602)
    assert fl.entropy([1.0]) == fl.entropy([7]) == fl.cross_entropy(0, [1.0]) == 0
    assert not fl.entropy(L(Z[:, None]), normalize=True).any()
    errors = np.array([[1, 1], [3, 3]])
    for weights, expected in ([[1], [0]], 1), ([[1, 0]], 5), ([2], 5):
        assert fl.l2_loss(0 * errors, errors, sample_weight=weights, **MEAN) == expected
    assert fl.l2_loss(0, np.ones((3, 2)), sample_weight=[1, 0], reduction="sum") == 3
    pairs = fl.gaussian_kl(Q[:, None], 1, Q[None], 1, reduction="sum", axis=-1)
    assert_allclose(pairs, ((Q[:, None] - Q) ** 2).sum(-1) / 2)


@pytest.mark.parametrize("lazy", [False, True])
def test_labels_may_keep_the_class_axis(lazy, rng):
    z, labels = rng.standard_normal((2, 4, 5, 6)), rng.integers(4, size=(2, 1, 5, 6))
    expected = -np.take_along_axis(special.log_softmax(z, 1), labels, 1)[:, 0]
    given = da.from_array(labels, 2) if lazy else labels
    assert_allclose(fl.cross_entropy(given, L(z), axis=1), expected, strict=not lazy)
    assert_allclose(fl.compare(L(z), L(z), given, axis=1).loss_q, expected)
    slopes = fl.value_and_grad(fl.cross_entropy, given, L(z), axis=1, **MEAN)[1]
    assert_allclose(slopes * 60, special.softmax(z, 1) - (labels == np.arange(4)[:, None, None]))
    assert fl.cross_entropy([[0], [1], [2]], Q, **MEAN) == approx(LOSS)
    with pytest.raises(ValueError, match=r"p\[2, 0\] is 5"):
        fl.cross_entropy([[0], [1], [5]], Q)


@pytest.mark.parametrize("wrap", [np.asarray, partial(da.from_array, chunks=1)])
def test_rows_that_enlarge_each_other_show_only_in_a_result_for_each(wrap):
    p, q = wrap(Q[None]), Q[:, None]
    assert_allclose(fl.kl_divergence(p, q), special.rel_entr(Q[None], q).sum(-1), atol=1e-15)
    for call in (
        partial(fl.kl_divergence, reduction="sum"),
        partial(fl.js_divergence, **MEAN),
        partial(fl.value_and_grad, fl.cross_entropy, **MEAN),
        fl.perplexity,
        fl.compare,
        fl.Accumulator(fl.kl_divergence).update,
    ):
        with pytest.raises(ValueError, match="would meet each"):
            call(p, q)


@pytest.mark.parametrize("shape", [(9, 4), (70_000, 4), (3, 300_000)], ids=str)
@pytest.mark.parametrize("lazy", [False, True])
def test_the_whole_truth_decides_whether_it_is_counts(shape, lazy, rng):
    z, truth = rng.standard_normal(shape), np.eye(1, shape[1], dtype=int).repeat(shape[0], 0)
    weights = np.ones(shape[0])

    def check():
        given = da.from_array(truth, (-(-shape[0] // 3), -1)) if lazy else truth
        found = np.asarray(fl.cross_entropy(given, L(z), sample_weight=weights))
        expected = -(truth * special.log_softmax(z, -1)).sum(-1) / truth.sum(-1)
        assert_allclose(found, expected * weights)

    check()
    truth[0, -1] = 1
    with pytest.raises(ValueError, match="0 or 1 throughout"):
        check()
    truth[-1, 1] = 2
    check()
    truth[-1, 1] = weights[0] = 0
    check()


def test_a_square_block_of_a_dask_array_is_not_ambiguous(rng):
    errors, weights = rng.random((6, 4)), np.arange(4)
    found = fl.l1_loss(0, da.from_array(errors, 2), sample_weight=weights, **MEAN)
    assert found.compute() == approx((errors * weights).sum() / 36)


def test_an_option_is_judged_alike_whatever_came_before():
    code = """
        def outcome(call, value):
            try:
                return np.shape(call(value))
            except ValueError:
                return "refused"

        a = np.full((2, 2), 0.5)
        for call, good, equals in (
            (lambda x: fl.entropy(a, axis=x), 1, (np.True_, True, 1 + 0j)),
            (lambda x: fl.entropy(a, base=x), 2, (2 + 0j, np.complex64(2))),
            (lambda x: fl.l1_loss(a, a, reduction="sum", axis=(x,)), 1, (np.True_, 1 + 0j)),
        ):
            print(*{outcome(call, x) for x in equals}, outcome(call, good), end=" ")
            print(*{outcome(call, x) for x in equals})
    """
    assert processes.run(code).splitlines() == ["refused (2,) refused"] * 3


def test_a_loss_may_be_a_partial_and_take_its_arrays_by_name(rng):
    p, q = rows.softmax(rng.standard_normal((2, 4, 3)))
    value, slopes = special.rel_entr(p, q).sum() / 4, (1 - p / q) / 4
    mean_kl = partial(fl.kl_divergence, **MEAN)
    for found in (
        fl.value_and_grad(fl.kl_divergence, q=q, p=p, **MEAN),
        fl.value_and_grad(mean_kl, p, q=q),
        fl.value_and_grad(partial(mean_kl, p), q),
        fl.value_and_grad(partial(mean_kl, q=q, reduction="sum"), p, **MEAN),
    ):
        assert found[0] == approx(value)
        assert_allclose(found[1], slopes)
    in_bits = partial(fl.kl_divergence, base=2)
    assert fl.Accumulator(in_bits).update(q=q, p=p).mean == approx(value / np.log(2))
    assert fl.structural_risk(mean_kl, p, q, [2], l2=1) == approx(value + 4)
    assert fl.value_and_grad(fl.penalty, theta=[2], l2=1)[0] == 4
    for loss in partial(mean_kl, reduction="sum"), fl.perplexity, fl.entropy, fl.compare:
        with pytest.raises(ValueError, match=r"mean|loss"):
            fl.structural_risk(loss, p, q, [2])
    with pytest.raises(TypeError, match="each once"):
        fl.value_and_grad(fl.kl_divergence, p, p=q)
    with pytest.raises(ValueError, match="no option 'q'"):
        fl.value_and_grad(fl.kl_divergence, p, q, q=q)
