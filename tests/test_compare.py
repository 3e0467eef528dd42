import itertools
import json
import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from pytest import approx
from scipy import special, stats

import fastloss as fl
from fastloss import Logits as L
from fastloss.evaluate.keys import Figures

from . import oracle, rows


def standard_error(values, groups):
    if groups is None:
        return stats.sem(values)
    sums = [(values - values.mean())[groups == number].sum() for number in set(groups)]
    return np.sqrt(np.sum(np.square(sums)) * len(sums) / (len(sums) - 1)) / len(values)


def expected_summary(z, w, labels, groups=None):
    """From SciPy. A label of -100 is ignored."""
    kept = labels != -100
    groups = None if groups is None else np.broadcast_to(groups, kept.shape)[kept]
    p, q = (special.softmax(x[kept].astype(float), -1) for x in (z, w))
    kl, true = stats.entropy(p, q, axis=-1), (np.arange(len(p)), labels[kept])
    a, b, change = -np.log(p[true]), -np.log(q[true]), q[true] - p[true]
    order = np.argsort(-q, kind="stable")
    means = {
        "kl_mean": kl,
        "reverse_kl_mean": stats.entropy(q, p, axis=-1),
        "top_agreement": 1.0 * (p.argmax(-1) == q.argmax(-1)),
        "top_k_agreement": 1.0 * (order[:, :5] == p.argmax(-1)[:, None]).any(-1),
        "entropy_p": stats.entropy(p, axis=-1),
        "entropy_q": stats.entropy(q, axis=-1),
        "cross_entropy_p": a,
        "cross_entropy_q": b,
        "log_perplexity_ratio": b - a,
        "true_probability_change": change,
    }
    first, second, rms = np.exp(a.mean()), np.exp(b.mean()), np.sqrt(np.mean(change**2))
    # Each has its value, and the rows' linearised influence on that.
    figures = {key: (x.mean(), x) for key, x in means.items()} | {
        "perplexity_p": (first, first * a),
        "perplexity_q": (second, second * b),
        "perplexity_ratio": (second / first, second / first * (b - a)),
        "perplexity_difference": (second - first, second * b - first * a),
        "true_probability_change_rms": (rms, change**2 / (2 * rms)),
    }
    found = {
        "rows": len(kl),
        "worst_rows": np.argwhere(kept)[np.argsort(-kl)[:5]].squeeze().tolist(),
        "loss_correlation": stats.pearsonr(a, b).statistic,
    }
    for key, (value, influence) in figures.items():
        error = standard_error(influence, groups)
        found |= {key: value, key.removesuffix("_mean") + "_stderr": error}
    for name, values, more in ("kl", kl, ()), ("true_probability_change", change, (25, 75)):
        shares = (0.1, 1, 5, 10, 50, 90, 95, 99, 99.9, *more)
        found |= {f"{name}_p{share}": np.percentile(values, share) for share in shares}
        found |= {f"{name}_min": values.min(), f"{name}_max": values.max()}
    if groups is not None:
        by_kl = sorted(set(groups), key=lambda number: -kl[groups == number].mean())
        found |= {"groups": len(by_kl), "worst_groups": by_kl[:5]}
    return found


def assert_summary(found, expected, tolerance=1e-10):
    numbers = expected.keys() - {"worst_rows", "worst_groups"}
    for key in expected.keys() - numbers:
        assert found[key] == expected[key]
    assert {key: found[key] for key in numbers} == approx(
        {key: expected[key] for key in numbers}, rel=tolerance
    )


def models(rng, shape):
    z = rng.standard_normal(shape) * 2
    labels = np.where(rng.random(shape[:-1]) < 0.2, -100, z.argmax(-1))
    return z, z + rng.standard_normal(shape) * 0.5, labels


@pytest.mark.parametrize("forms", list(itertools.product(rows.FORMS, repeat=2)), ids="-".join)
@pytest.mark.parametrize("classes", [3, 40, 5000])
@pytest.mark.exhaustive(keep=4)
def test_each_row_to_the_last_digits(forms, classes, dtype, rng):
    pair = rows.hard_logits(rng, classes)
    p, q = given = rows.arguments(forms, pair, dtype)
    labels = pair[0].argmax(-1)
    report, one_hot = fl.compare(p, q, labels), np.eye(classes, dtype=int)[labels]
    oracle.assert_accurate(report.kl, oracle.measures("kl_divergence", p, q), "kl_divergence")
    reverse = oracle.measures("kl_divergence", q, p)
    oracle.assert_accurate(report.reverse_kl, reverse, "kl_divergence")
    for name, side in zip("pq", given, strict=True):
        oracle.assert_accurate(getattr(report, f"entropy_{name}"), oracle.measures("entropy", side))
        losses = oracle.measures("cross_entropy", one_hot, side)
        oracle.assert_accurate(getattr(report, f"loss_{name}"), losses)
    tops = [getattr(side, "values", side).argmax(-1) for side in given]
    assert_array_equal(report.same_top, tops[0] == tops[1])


@pytest.mark.parametrize("classes", [7, 3000, 700_000])
def test_ties_go_to_the_first_class(classes):
    z, w = np.zeros((2, 3, classes), np.float32)
    z[:, [2, -1]] = 1
    w[0, [2, 3]] = w[1, -1] = w[2, [1, 2]] = 1
    assert fl.compare(L(z), L(w)).same_top.tolist() == [True, False, False]
    # In the second row, classes -1, 0 and 1 come before class 2.
    for k, within in (2, [True, False, True]), (3, [True, False, True]), (4, [True] * 3):
        assert fl.compare(L(z), L(w), top_k=k).in_top_k.tolist() == within


@pytest.mark.parametrize("shape", [(300, 11), (4, 50, 260)], ids=str)
def test_summary(shape, rng):
    z, w, labels = models(rng, shape)
    w[labels == -100] = np.nan
    report = fl.compare(L(z), L(w), labels, ignore_index=-100)
    before = report.kl.copy()
    summary, expected = report.summary(), expected_summary(z, w, labels)
    assert json.loads(json.dumps(summary)).keys() == expected.keys() < Figures.__optional_keys__
    assert_summary(summary, expected)
    assert_array_equal(report.kl, before)
    assert f"{expected['kl_mean']:.6g}" in str(report).splitlines()[1]


@pytest.mark.parametrize("shape", [(6, 20, 11), (3, 9, 300)], ids=str)
@pytest.mark.parametrize("packed", [False, True])
def test_masks_and_groups(shape, packed, rng):
    z, w, labels = models(rng, shape)
    groups = rng.integers(4, size=shape[:2]) * 2 if packed else np.arange(shape[0])[:, None]
    expected, mask = expected_summary(z, w, labels, groups), labels >= 0
    z[~mask], w[~mask] = np.nan, np.inf
    for given in mask, mask.astype(int), mask.astype("f4"):
        report = fl.compare(L(z), L(w), labels, mask=given, groups=groups)
        assert_summary(report.summary(), expected)
    found = report.by_group()
    assert len(found["rows"]) == groups.max() + 1
    for number, count in enumerate(found["rows"]):
        own = np.where(groups == number, labels, -100)
        assert count == (own >= 0).sum()
        alone = expected_summary(z, w, own) if count else dict.fromkeys(found, np.nan)
        for key in found.keys() - {"rows"}:
            assert found[key][number] == approx(alone[key], nan_ok=True), key


def test_further_percentiles(rng):
    z, w, labels = models(rng, (50, 4))
    report = fl.compare(L(z), L(w), labels.clip(0), percentiles=np.array([33.3]))
    found, change = report.summary(percentiles=[2]), np.exp(-report.loss_q) - np.exp(-report.loss_p)
    assert [found["kl_p2"], found["kl_p33.3"]] == approx(np.percentile(report.kl, [2, 33.3]))
    assert found["true_probability_change_p2"] == approx(np.percentile(change, 2))
    assert "33.3" in str(report)


def test_invalid_rows_are_counted_apart(rng):
    z, w, labels = models(rng, (40, 6))
    labels[[3, 7]] = 0
    w[3, 2], labels[7] = np.nan, 6
    report = fl.compare(L(z), L(w), labels, ignore_index=-100, errors="nan")
    assert np.flatnonzero(np.isnan(report.kl)).tolist() == [3, 7]
    total = fl.Accumulator(fl.compare, ignore_index=-100, errors="nan").update(L(z), L(w), labels)
    assert np.isnan([total.mean, total.stderr]).all()
    labels[[3, 7]] = -100
    assert_summary(report.summary(), expected_summary(z, w, labels) | {"invalid_rows": 2})


def test_without_labels_and_with_an_infinite_kl():
    report = fl.compare([[1, 0], [0.5, 0.5], [0.5, 0.5]], [[1, 0], [1, 0], [1, 0]])
    summary = report.summary(worst=2)
    assert report.loss_p is None
    assert "perplexity_p" not in summary
    assert (summary["kl_p50"], summary["kl_p90"]) == (math.inf, math.inf)
    assert summary["worst_rows"] == [1, 2]
    assert fl.compare([0.5, 0.5], [0.5, 0.5]).summary()["kl_max"] == 0


def test_no_rows():
    with pytest.warns(RuntimeWarning, match="no samples"):
        summary = fl.compare([[1, 0]], [[1, 0]], [9], ignore_index=9).summary()
    assert (summary["rows"], summary["worst_rows"]) == (0, [])
    assert math.isnan(summary["kl_p99"])


def test_refusals():
    with pytest.raises(ValueError, match=r"labels\[1\] is -100"):
        fl.compare(np.eye(2), np.eye(2), [0, -100])
    with pytest.raises(ValueError, match=r"q\[1, 0\] is nan"):
        fl.compare(np.eye(2), L([[0, 0], [np.nan, 0]]))
    for options, message in (
        ({"mask": [0, -np.inf]}, r"mask\[1\] is -inf, but"),
        ({"mask": [1, 2]}, r"mask\[1\] is 2, but"),
        ({"mask": [1, 1, 1]}, "does not broadcast"),
        ({"groups": [0, -1]}, r"groups\[1\] is -1"),
        ({"top_k": 0}, "1 or more"),
        ({"top_k": 1.5}, "an integer"),
        ({"percentiles": [101]}, "from 0 to 100"),
    ):
        with pytest.raises(ValueError, match=message):
            fl.compare(np.eye(2), np.eye(2), **options)
    with pytest.raises(ValueError, match="pass groups="):
        fl.compare(np.eye(2), np.eye(2)).by_group()
