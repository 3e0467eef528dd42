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

from . import oracle, rows


def expected_summary(z, w, labels):
    """From SciPy. A label of -100 is ignored."""
    kept = labels != -100
    p, q = (special.softmax(x[kept].astype(float), -1) for x in (z, w))
    kl, true = stats.entropy(p, q, axis=-1), (np.arange(len(p)), labels[kept])
    losses, change = [-np.log(x[true]).mean() for x in (p, q)], q[true] - p[true]
    return {
        "rows": len(kl),
        "kl_mean": kl.mean(),
        "kl_stderr": stats.sem(kl),
        **{f"kl_p{share}": np.percentile(kl, share) for share in (50, 90, 99, 99.9)},
        "kl_max": kl.max(),
        "worst_rows": np.argwhere(kept)[np.argsort(-kl)[:5]].squeeze().tolist(),
        "top_agreement": np.mean(p.argmax(-1) == q.argmax(-1)),
        "entropy_p": stats.entropy(p, axis=-1).mean(),
        "entropy_q": stats.entropy(q, axis=-1).mean(),
        "cross_entropy_p": losses[0],
        "cross_entropy_q": losses[1],
        "perplexity_p": np.exp(losses[0]),
        "perplexity_q": np.exp(losses[1]),
        "perplexity_ratio": np.exp(losses[1] - losses[0]),
        "true_probability_change": change.mean(),
        "true_probability_change_rms": np.sqrt(np.mean(change**2)),
    }


def assert_summary(found, expected, tolerance=1e-10):
    assert found["worst_rows"] == expected["worst_rows"]
    numbers = expected.keys() - {"worst_rows"}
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


@pytest.mark.parametrize("shape", [(300, 11), (4, 50, 260)], ids=str)
def test_summary(shape, rng):
    z, w, labels = models(rng, shape)
    w[labels == -100] = np.nan
    report = fl.compare(L(z), L(w), labels, ignore_index=-100)
    before = report.kl.copy()
    summary, expected = report.summary(), expected_summary(z, w, labels)
    assert list(json.loads(json.dumps(summary))) == list(expected)
    assert_summary(summary, expected)
    assert_array_equal(report.kl, before)
    assert f"{expected['kl_mean']:.6g}" in str(report).splitlines()[1]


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
