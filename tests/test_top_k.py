"""top_k, and measures from a TopK."""

import dask.array as da
import ml_dtypes
import mpmath as mp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy import inf, log, nan
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import fastloss as fl
from fastloss import Logits as L
from fastloss import TopK

from . import oracle, rows

MEASURES = "cross_entropy", "kl_divergence", "js_divergence"
HALF, FRAME = log([0.5, 0.25]), pd.DataFrame({"a": [1], "b": [3]})


def likeliest(z, k):
    order = np.argsort(-z.astype(float), -1, kind="stable")[..., :k]
    return np.where(np.take_along_axis(z, order, -1) > -inf, order, -1)


def exact_logarithms(top, q):
    """Both sides' coarse rows, of one row."""
    listed = {
        i: mp.mpf(float(x))
        for i, x in zip(top.indices, top.log_probabilities, strict=True)
        if i >= 0
    }
    p, logs = list(listed.values()), oracle.log_probabilities(q)
    own = [logs[i] for i in listed]
    if top.tail == "bucket":
        p.append(mp.log(max(0, 1 - mp.fsum(map(mp.exp, p)))))
        own.append(mp.log(mp.fsum(mp.exp(x) for i, x in enumerate(logs) if i not in listed)))
    return L(np.array(p, object)), L(np.array(own, object))


@pytest.mark.parametrize(("classes", "k"), [(2, 1), (11, 11), (300, 7), (5000, 64), (9000, 2500)])
@pytest.mark.exhaustive(keep=3)
def test_top_k_of_hard_rows(classes, k, dtype, rng):
    z = rows.hard_logits(rng, classes)[0].astype(dtype)
    top = fl.top_k(given := L(z, 0.8), k)
    assert_array_equal(top.indices, likeliest(z, k))
    assert top.log_probabilities.dtype == dtype
    for number in range(0, len(z), 1 + classes // 2000):
        row = oracle.row_of(given, number)
        logs = {stored[0]: x[0] for stored, _, x in oracle.distinct_classes(row)}
        exact = [logs[float(z[number, i])] if i >= 0 else -mp.inf for i in top.indices[number]]
        oracle.assert_accurate(top.log_probabilities[number], exact)


@pytest.mark.parametrize("stored", [np.float32, np.float16, ml_dtypes.bfloat16, ">f4", np.int16])
@pytest.mark.quick
def test_top_k_in_any_dtype_order_and_layout(stored, rng):
    z = rng.standard_normal((2, 6, 4500)) * 3 - 40
    z[0, 0], z[0, 1], z[0, 2] = np.sort(z[0, 0]), -np.sort(-z[0, 1]), 7
    z[0, 3, ::256] += 9  # All the largest in one of the interleaved parts.
    z = z.astype(stored)
    expected = likeliest(z, 20)
    logs = np.take_along_axis(special.log_softmax(z.astype(float), -1), expected, -1)
    for given, axis in (
        (z, -1),
        (np.asfortranarray(z), 2),
        (z.transpose(0, 2, 1).copy(), 1),
        (da.from_array(z, (1, 4, 3000)), -1),
    ):
        top = fl.top_k(L(given), 20, axis=axis)
        assert_array_equal(top.indices, expected)
        assert_allclose(top.log_probabilities, logs, 1e-5)


def test_top_k_of_probabilities_and_bad_rows():
    top = fl.top_k([[0.25, 0, 0.75], [nan, 0, 1]], 3, errors="nan")
    assert top.indices[0].tolist() == [2, 0, -1]
    assert_allclose(top.log_probabilities, [[log(0.75), log(0.25), -inf], [nan] * 3])
    assert fl.kl_divergence(fl.top_k(FRAME, 1), FRAME) < 1e-15
    assert fl.top_k(L(np.empty((0, 4))), 2).indices.shape == (0, 2)
    for given, k, message in (
        ([[0.5, 0.5], [2.0, 1]], 1, r"p\[1, :\] sums to 3"),
        ([2.0, -1], 1, r"Logits\(p\)"),
        (L([[0, 0], [0, inf]]), 1, r"p\[1, 1\] is inf"),
        (L([0, nan, 0]), 1, r"p\[1\] is nan"),
        (L([-inf, -inf]), 1, "is all -inf"),
        (L([0, 0]), 3, "from 1 to 2"),
        (L([[0], [0]]), 1, "has length 1"),
    ):
        with pytest.raises(ValueError, match=message):
            fl.top_k(given, k)


@pytest.mark.parametrize("form", rows.FORMS)
@pytest.mark.parametrize("tail", ["bucket", "drop"])
@pytest.mark.parametrize("classes", [12, 2500])
@pytest.mark.exhaustive(keep=3)
def test_measures_to_the_last_digits(form, tail, classes, dtype, rng):
    z = rng.standard_normal((8, classes)) * 2
    w = z + rng.standard_normal(z.shape) * 10.0 ** -np.arange(8)[:, None]
    w[0] -= 60 * (z[0] < np.sort(z[0])[-5])  # The tail is far below the rounding of the rest.
    found = fl.top_k(L(z.astype(dtype)), 5)
    top, q = TopK(found.indices, found.log_probabilities, tail), rows.given(form, w, dtype, 0.7)
    top.indices[2, 3] = -1
    pairs = [exact_logarithms(top[i], oracle.row_of(q, i)) for i in range(8)]
    for name in MEASURES:
        values, exact = (
            oracle.function(name)(top, q),
            [oracle.measure(name, *pair) for pair in pairs],
        )
        assert values.dtype == dtype
        # In float64 the tails' masses have an error of their own, which the root of a KL magnifies.
        scales = [x + mp.sqrt(abs(x)) / 100 * (dtype == np.float64) for x in exact]
        oracle.assert_accurate(values, exact, name, scales=scales)


def test_a_leftover_that_is_only_rounding_is_no_mass(rng):
    z = rng.standard_normal((200, 30)).astype("f4")
    z[:100, 8:], z[100:, 8:] = -inf, np.finfo("f4").min
    top = fl.top_k(L(z), 10)
    for logarithms in top.log_probabilities, top.log_probabilities.astype(float):
        assert fl.kl_divergence(TopK(top.indices, logarithms), L(z)).max() < 1e-12
    assert fl.kl_divergence(TopK([0, 1, 2], log([0.1, 0.3, 0.6]).round(3)), [1, 3, 6]) < 1e-6
    assert fl.kl_divergence(TopK([0], log([0.999])), L([0, -inf])) == inf


@pytest.mark.parametrize("form", rows.FORMS)
@pytest.mark.parametrize("tail", ["bucket", "drop"])
def test_gradients(form, tail, rng):
    top, q = (
        TopK([[4, -1, 1]], [[HALF[0], nan, HALF[1]]], tail),
        rows.given(form, rng.standard_normal((3, 6)), float, 2.0),
    )
    stored = getattr(q, "values", q)
    for name in MEASURES:

        def mean(point, name=name):
            given = L(point, 2.0) if form == "logits" else point
            pairs = (exact_logarithms(top[0], oracle.row_of(given, i)) for i in (0, 2))
            return mp.fsum(oracle.measure(name, *pair) for pair in pairs) / 2

        options = {"reduction": "mean", "sample_weight": [1, 0, 1]}
        expected, loss = oracle.differences(mean, stored)[0], oracle.function(name)
        spoilt = np.where([[1], [0], [1]], stored, nan)
        for array in spoilt, da.from_array(spoilt, 2):
            given = L(array, 2.0) if form == "logits" else array
            assert_allclose(
                fl.value_and_grad(loss, top, given, **options)[1], expected, 1e-9, 1e-14
            )
        given = L(spoilt, 2.0) if form == "logits" else spoilt
        fl.value_and_grad(loss, top, given, out=spoilt, **options)
        assert_allclose(spoilt, expected, 1e-9, 1e-14)


def test_options_threads_and_long_rows(set_threads, rng):
    z, w = rng.standard_normal((2, 4, 9, 7000), np.float32) * 2
    top, q = fl.top_k(L(z), 30), special.softmax(w.astype(float), -1)
    p, listed = np.exp(top.log_probabilities, dtype=float), np.take_along_axis(q, top.indices, -1)
    tails = 1 - p.sum(-1), 1 - listed.sum(-1)
    expected = special.rel_entr(p, listed).sum(-1) + special.rel_entr(*tails)
    assert (expected < fl.kl_divergence(L(z), L(w))).all()
    found = set()
    for count in 1, 3:
        set_threads(count)
        values, slopes = fl.value_and_grad(fl.kl_divergence, top, L(w))
        found.add(values.tobytes() + slopes.tobytes())
    assert len(found) == 1
    ratios = np.broadcast_to((tails[0] / tails[1])[..., None], q.shape).copy()
    np.put_along_axis(ratios, top.indices, p / listed, -1)
    assert_allclose(slopes, q * (1 - ratios), 1e-4, 1e-9)
    moved = fl.kl_divergence(top, L(w.transpose(0, 2, 1)), axis=1, keepdims=True, base=2)
    assert_allclose(moved, expected[:, None] / log(2), 1e-5)
    by_group = fl.kl_divergence(top, L(w), groups=np.arange(4)[:, None], reduction="mean")
    assert_allclose(by_group, expected.mean(1), 1e-5)
    total = fl.Accumulator(fl.kl_divergence).update(top[:1], L(w[:1])).update(top[1:], L(w[1:]))
    assert total.mean == pytest.approx(expected.mean(), 1e-5)


@pytest.mark.parametrize("lazy", [False, True])
def test_compare_leaves_out_what_it_cannot_know(lazy, rng):
    z, w = rng.standard_normal((2, 3, 20, 12)) * 2
    labels, mask = rng.integers(12, size=(3, 20)), rng.random((3, 20)) < 0.8
    whole, top = fl.compare(L(z), L(w), labels, mask=mask).summary(), fl.top_k(L(z), 4)[..., ::-1]
    kl = fl.kl_divergence(top, L(w))[mask]
    top.indices[~mask], w[~mask] = 99, nan
    report = fl.compare(top, L(da.from_array(w, 7) if lazy else w), labels, mask=mask)
    found = report.summary()
    assert (found["kl_is_lower_bound"], found["kl_mean"]) == (True, pytest.approx(kl.mean()))
    assert "lower bound" in str(report)
    known = {key for key in found if not key.startswith(("kl", "worst"))}
    assert {key: found[key] for key in known} == pytest.approx({key: whole[key] for key in known})
    assert {key.removesuffix("_stderr") for key in known} == {
        *(
            "rows",
            "top_agreement",
            "top_k_agreement",
            "entropy_q",
            "cross_entropy_q",
            "perplexity_q",
        )
    }


@pytest.mark.parametrize(
    ("indices", "logarithms", "message"),
    [
        ([2, 2], HALF, r"p.indices\[1, 1\] is 2, but its row lists that class already"),
        ([0, 3000], HALF, r"p.indices\[1, 1\] is 3000, but an index must be from 0 to 2999"),
        ([-2, 0], HALF, r"p.indices\[1, 0\] is -2"),
        ([-1, -1], HALF, "lists no class"),
        ([0, 1], [0.5, 0.25], r"p.log_probabilities\[1, 0\] is 0.5"),
        ([0, 1], [-1, nan], r"p.log_probabilities\[1, 1\] is nan"),
        ([0, 1], log([0.6, 0.41]), r"p.log_probabilities\[1, :\] has a mass of 1.01"),
        ([0, 1], [-95, -97], "which is next to none; of logits, take"),
    ],
)
def test_an_invalid_row(indices, logarithms, message):
    top, q = TopK([[2500, 1], indices], [HALF, logarithms]), np.zeros((2, 3000))
    for given in q, da.from_array(q, 1000).rechunk({0: 1}):
        for call in fl.js_divergence, lambda *pair: fl.compare(*pair).kl:
            with pytest.raises(ValueError, match=message):
                np.asarray(call(top, L(given)))
    assert np.isnan(fl.cross_entropy(top, L(q), errors="nan")).tolist() == [False, True]
    assert fl.compare(top, L(q), errors="nan").summary()["invalid_rows"] == 1


def test_refusals():
    top, q = TopK([0, 1], HALF), L(np.zeros((2, 3)))
    for call, message in (
        (lambda: fl.kl_divergence(q, top), "q is a TopK, which serves only as p"),
        (lambda: fl.compare(q, top), "q is a TopK"),
        (lambda: fl.entropy(top), "p is a TopK"),
        (lambda: fl.l1_loss(top, 0), "target is a TopK"),
        (lambda: fl.kl_divergence(TopK(HALF, [0, 1]), q), "must hold integers"),
        (lambda: fl.kl_divergence(TopK([0], HALF), q), r"has shape \(1,\), and"),
        (lambda: fl.kl_divergence(TopK([[0]] * 3, [[0]] * 3), q), "q has rows of shape"),
        (lambda: fl.kl_divergence(top, L([[0, 0], [0, 0], [0, nan]]), axis=0), r"q\[2, 1\] is nan"),
        (lambda: fl.kl_divergence(top, [0.5, 0.6, -0.1]), r"q\[2\] is -0.1"),
        (lambda: fl.kl_divergence(top, q, normalize=False), "normalize must be"),
        (lambda: fl.kl_divergence(TopK([0], [0], "drop"), [0, 1]), "no mass on the classes"),
        (lambda: fl.cross_entropy(top, q, label_smoothing=0.1), "label_smoothing needs each"),
        (lambda: fl.cross_entropy(top, q, class_weight=[1, 1, 1]), "class_weight needs each"),
        (lambda: fl.value_and_grad(fl.kl_divergence, top, q, argnums=0), "gradient by q"),
        (lambda: fl.kl_divergence(TopK([[0, 1], [0]], [HALF, [0]]), q), "Pad short rows"),
        (lambda: fl.compare(fl.top_k(FRAME, 1)[:], FRAME[["b", "a"]]), "give q the same"),
        (lambda: TopK([0], [0], "keep"), "tail must be"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            call()


def test_samples_with_other_names_are_refused(rng):
    frame = pd.DataFrame(rng.dirichlet(np.ones(4), 3), ["x", "y", "z"])
    top, back = fl.top_k(frame, 2), pd.Series([1, 0, 1], ["z", "y", "x"])
    parts = [pd.DataFrame(x, frame.index) for x in (top.indices, top.log_probabilities)]
    cube = xr.DataArray(rng.dirichlet(np.ones(4), (3, 3)), dims=("text", "token", "class"))
    of_cube = fl.top_k(cube.assign_coords(token=[7, 8, 9]), 2)
    for call in (
        lambda: fl.kl_divergence(top, frame[::-1]),
        lambda: fl.kl_divergence(top[::-1], frame),
        lambda: fl.kl_divergence(top[:1], frame[1:2]),
        lambda: fl.kl_divergence(fl.top_k(frame.T, 2, axis=0), frame[::-1]),
        lambda: fl.kl_divergence(TopK(parts[0], parts[1][::-1]), frame.values),
        lambda: fl.kl_divergence(top, frame.values, sample_weight=back),
        lambda: fl.kl_divergence(top, frame.values, groups=back, reduction="sum"),
        lambda: fl.compare(top, frame[::-1]),
        lambda: fl.compare(top, frame.values, back.to_frame()),
        lambda: fl.compare(top, frame.values, mask=back),
        lambda: fl.js_divergence(of_cube, cube.transpose("token", "text", "class")),
        lambda: fl.js_divergence(of_cube[0], cube[0].assign_coords(token=[9, 8, 7])),
    ):
        with pytest.raises(ValueError, match="name their samples differently"):
            call()
    for p, q, options in (
        (top[::-1], frame[::-1], {"sample_weight": back}),
        (top[[2, 0]], frame.iloc[[2, 0]], {}),
        (TopK(*parts), frame, {}),
        (of_cube[1:, :2], cube[1:, :2].assign_coords(token=[7, 8]), {"axis": "class"}),
        (of_cube[np.eye(3, dtype=bool)], cube.values[np.eye(3, dtype=bool)], {}),
    ):
        assert fl.kl_divergence(p, q, **options).max() < 1e-15
