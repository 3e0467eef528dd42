"""Axes, broadcasting, reductions, weights and the other options of the measures."""

import math

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import fastloss as fl
from bench.table import MEASURES, TABLE

from . import oracle, rows

measures = pytest.mark.parametrize("name", MEASURES)


def call(name, *pair, **options):
    return oracle.function(name)(*pair[-len(TABLE[name].operands) :], **options)


def reference(name, p, q, axis=-1):
    return oracle.with_numpy(name, *(p, q)[-len(TABLE[name].operands) :], axis=axis)


@pytest.fixture
def pair(rng):
    return rows.softmax(rng.standard_normal((2, 5, 6, 7)))


@measures
@pytest.mark.parametrize("axis", [0, 1, 2, -1, -4])
def test_any_axis(name, axis, rng):
    p, q = (rows.softmax(rng.standard_normal((3, 200, 5, 34)), axis) for _ in "pq")
    expected = reference(name, p, q, axis)
    assert_allclose(call(name, p, q, axis=axis), expected, 1e-11, strict=True)
    kept = call(name, p, q, axis=axis, keepdims=True)
    assert_allclose(kept, np.expand_dims(expected, axis), 1e-11, strict=True)
    assert call(name, p, q, axis=axis, keepdims=True, reduction="sum").shape == (1, 1, 1, 1)


@pytest.mark.parametrize("name", [name for name in MEASURES if len(TABLE[name].operands) == 2])
def test_rows_broadcast(name, pair):
    p, q = pair
    for a, b in (p[:1, :1], q), (p[:, :1], q[:1]), (p, q[0, 0]), (p[0, 0], q):
        assert_allclose(call(name, a, b), reference(name, a, b), 1e-11, strict=True)


def test_labels_along_an_axis_and_broadcast(rng):
    z, labels = rng.standard_normal((3, 4, 9, 11)), rng.integers(4, size=(3, 9, 11))
    log_q = special.log_softmax(z, 1)
    for given in labels, labels[:1], labels[:, :, :1].astype(float):
        picks = np.broadcast_to(given, labels.shape).astype(int)[:, None]
        expected = -np.take_along_axis(log_q, picks, 1)[:, 0]
        assert_allclose(fl.cross_entropy(given, fl.Logits(z), axis=1), expected, 1e-12)


@measures
def test_base_weights_and_reductions(name, pair, rng):
    base = {"base": 2} if "base" in getattr(fl, name).defaults else {}
    values = reference(name, *pair) / math.log(base.get("base", math.e))
    for weights in rng.random((5, 6)), rng.random((5, 1)), np.arange(6), np.eye(5, 6) > 0, 2.5:
        options, full = {**base, "sample_weight": weights}, np.broadcast_to(weights, (5, 6))
        assert_allclose(call(name, *pair, **options), values * full, 1e-11)
        assert_allclose(call(name, *pair, reduction="sum", **options), (values * full).sum(), 1e-11)
        mean = call(name, *pair, reduction="mean", **options)
        assert_allclose(mean, np.average(values, weights=full), 1e-11)


@measures
def test_a_row_of_weight_0_may_hold_anything(name, pair):
    expected, weights = reference(name, *pair), np.ones((5, 6))
    for row, filler in enumerate([np.nan, -1, np.inf, 0]):
        pair[:, row, 2], weights[row, 2] = filler, 0
    assert_allclose(call(name, *pair, sample_weight=weights), expected * weights, 1e-11)
    mean = call(name, *pair, sample_weight=weights, reduction="mean")
    assert_allclose(mean, expected[weights > 0].mean(), 1e-11)


@pytest.mark.parametrize("ignored", [-100, 0, 255])
def test_ignored_rows_may_hold_anything(ignored, dtype, rng):
    z, labels = rng.standard_normal((150, 9)).astype(dtype), rng.integers(1, 9, 150)
    expected = -special.log_softmax(z.astype(float), -1)[np.arange(150), labels]
    z[::3], labels[::3], expected[::3] = np.nan, ignored, 0
    given, mean = (labels, fl.Logits(z)), expected.sum() / 100
    assert_allclose(fl.cross_entropy(*given, ignore_index=ignored), expected, 1e-5)
    assert_allclose(fl.cross_entropy(*given, ignore_index=ignored, reduction="mean"), mean, 1e-6)
    assert_allclose(fl.perplexity(*given, ignore_index=ignored), np.exp(mean), 1e-6)


def test_no_samples():
    for labels, z in (np.empty(0, int), np.empty((0, 3))), ([-1], [[0, 0]]):
        assert fl.cross_entropy(labels, fl.Logits(z), ignore_index=-1, reduction="sum") == 0
        with pytest.warns(RuntimeWarning, match="no samples") as caught:
            mean = fl.cross_entropy(labels, fl.Logits(z), ignore_index=-1, reduction="mean")
        assert np.isnan(mean)
        assert caught[0].filename == __file__
    assert fl.entropy(np.empty((2, 0, 3))).shape == (2, 0)


@pytest.mark.parametrize("form", rows.FORMS)
@pytest.mark.parametrize(
    ("weighted", "smoothing"), [(True, 0), (False, 0.1), (True, 0.3), (True, 1)]
)
@pytest.mark.parametrize("classes", [5, 300])
@pytest.mark.exhaustive(keep=6)
def test_class_weights_and_smoothing(form, weighted, smoothing, classes, dtype, rng):
    logits = rows.hard_logits(rng, classes)[1]
    q, labels = rows.given(form, logits, dtype), logits.argmax(-1)
    weights = rng.integers(4, size=classes) / 2 if weighted else np.ones(classes)
    exact = []
    for row, label in enumerate(labels):
        target = [mp.mpf(smoothing) / classes] * classes
        target[label] += 1 - mp.mpf(smoothing)
        logs = oracle.log_probabilities(oracle.row_of(q, row))
        exact.append(
            -mp.fsum(t * w * x for t, w, x in zip(target, weights, logs, strict=True) if t * w)
        )
    options = {"class_weight": weights if weighted else None, "label_smoothing": smoothing}
    for truth in labels, np.eye(classes, dtype=dtype)[labels]:
        oracle.assert_accurate(fl.cross_entropy(truth, q, **options), exact)


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_labels_give_torchs_results(reduction, smoothing, rng):
    torch = pytest.importorskip("torch")
    z, labels, weights = rng.standard_normal((40, 6)), rng.integers(-1, 6, 40), np.arange(6.0)
    options = {"ignore_index": -1, "label_smoothing": smoothing, "reduction": reduction}
    expected = torch.nn.functional.cross_entropy(
        *map(torch.tensor, (z, labels, weights)), **options
    )
    found = fl.cross_entropy(labels, fl.Logits(z), class_weight=weights, **options)
    assert_allclose(found, expected.numpy(), 1e-12)


def test_without_normalising_only_the_labelled_entries_are_read():
    q = [[0.5, np.nan, -3], [np.inf, 0, 4]]
    assert_array_equal(fl.cross_entropy([0, 2], q, normalize=False, base=2), [1, -2])


@pytest.mark.parametrize(
    ("p", "q", "expected"),
    [
        ("f4", "f4", "f4"),
        ("f2", "f4", "f4"),
        ("f4", "f8", "f8"),
        ("i8", "f2", "f4"),
        ("u1", "?", "f8"),
    ],
)
def test_result_types(p, q, expected):
    pair = np.eye(2, dtype=p), np.eye(2, dtype=q)
    assert fl.kl_divergence(*pair, sample_weight=np.ones(2)).dtype == expected
    assert type(fl.kl_divergence(pair[0][0], pair[1][0])) is np.dtype(expected).type
    assert type(fl.kl_divergence(*pair, reduction="mean")) is np.float64
    assert type(fl.perplexity(*pair)) is np.float64


@measures
def test_out(name, pair):
    expected = reference(name, *pair)
    for out in np.empty((5, 6)), np.empty((6, 10), "f4")[:, ::-2].T, np.empty((5, 6), ">f2"):
        assert call(name, *pair, out=out) is out
        assert_allclose(out, expected, 1e-3)
    total = np.empty(())
    assert call(name, *pair, reduction="sum", out=total) is total
    assert_allclose(total, expected.sum(), 1e-11)
    assert_allclose(call(name, *pair, out=pair[1, ::-1, :, 0]), expected, 1e-11)
