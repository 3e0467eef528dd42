"""Every walk through memory gives what plain NumPy gives in float64."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import fastloss as fl
from fastloss import Logits as L
from fastloss import lang

from . import oracle, rows

# Around each chunk of a flattened run, and each vector width.
SHORT = [2, 3, 4, 5, 7, 8, 9, 16, 17, 31, 33, 64, 70]


def sliced(array):
    """With a gap after each row, which holds NaN."""
    wider = np.full((*array.shape[:-1], array.shape[-1] + 1), np.nan, array.dtype)
    wider[..., :-1] = array
    return wider[..., :-1]


LAYOUTS = {
    "C": np.array,
    "F": np.asfortranarray,
    "sliced": sliced,
    "backwards": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "upside down": lambda a: sliced(a[::-1])[::-1],
    "every other": lambda a: a.repeat(2, 1)[:, ::2],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.quick
def test_few_columns_with_any_weights_and_axis(layout, rng):
    for columns in *SHORT, 1023:
        length = int(rng.integers(20_000, 90_000)) // columns + 1
        t, y = rng.standard_normal((2, length, columns), np.float32)
        losses, given = (t.astype(float) - y) ** 2, (t, LAYOUTS[layout](y))
        for shape in (length, 1), (1, columns), (length, columns):
            w = rng.random(shape, np.float32)
            assert_allclose(fl.l2_loss(*given, sample_weight=w), losses * w, 1e-6)
            for axis in None, 0, 1:
                found = fl.l2_loss(*given, sample_weight=w, reduction="mean", axis=axis)
                assert_allclose(found, np.average(losses, axis, w + 0 * losses), 2e-6)
        out = LAYOUTS[layout](np.zeros_like(y))
        assert_allclose(fl.l2_loss(*given, out=out), losses, 1e-6)
        assert_allclose(fl.l2_loss(*given, reduction="mean"), losses.mean(), 1e-6)
        assert layout != "sliced" or np.isnan(out.base[:, -1]).all()


@pytest.mark.parametrize("shape", [(3, 700_001), (5000, 70), (2100, 300), (300, 2100)], ids=str)
def test_tiles_of_a_large_array(shape, rng):
    t, y = rng.standard_normal((2, *shape), np.float32)
    losses = (t.astype(float) - y) ** 2
    assert_allclose(fl.l2_loss(t, np.asfortranarray(y)), losses, 1e-6)
    for axis in 0, 1:
        assert_allclose(fl.l2_loss(t, y, reduction="sum", axis=axis), losses.sum(axis), 2e-6)
    expected = special.entr(special.softmax(t.astype(float), 0)).sum(0)
    assert_allclose(fl.entropy(L(t), axis=0), expected, 1e-5)


@pytest.mark.parametrize(("name", "forms"), rows.MIXES, ids=rows.MIX_IDS)
def test_a_few_tall_distributions(name, forms, dtype, rng):
    for count, classes in (2, 64), (3, 2999), (5, 90_001), (7, 683), (11, 700):
        kinds = rng.choice(list(rows.KINDS), count)
        given = rows.arguments(forms, rows.hard_logits(rng, classes, 4, kinds), dtype)
        exact = oracle.measures(name, *given)
        for arrange in np.ascontiguousarray, sliced:
            tall = [rows.mapped(lambda a, arrange=arrange: arrange(a.T), x) for x in given]
            oracle.assert_accurate(oracle.function(name)(*tall, axis=0), exact, name)


@pytest.mark.parametrize("count", [2, 3, 5, 9, 20, 40])
@pytest.mark.quick
def test_tall_rows_keep_their_own_labels_weights_and_faults(count, rng):
    z, w = rng.standard_normal((777, count), np.float32), rng.random(count)
    z[:, -1] += 1e30  # Only the precise trace can take this row.
    labels = rng.integers(777, size=count)
    labels[0], options = -100, {"axis": 0, "ignore_index": -100, "sample_weight": w}
    logs, hot = special.log_softmax(z.astype(float), 0), np.arange(777)[:, None] == labels
    w_used = w * (labels >= 0)
    value, slopes = fl.value_and_grad(fl.cross_entropy, labels, L(z), reduction="mean", **options)
    assert_allclose(value, -(logs * hot * w).sum() / w_used.sum(), 1e-6)
    assert_allclose(slopes, (np.exp(logs) - hot) * w_used / w_used.sum(), 1e-5)

    other = z + rng.standard_normal(z.shape, np.float32) * 0.3
    report = fl.compare(L(z), L(other), axis=0)
    assert_array_equal(report.same_top, z.argmax(0) == other.argmax(0))
    z[500, 1] = np.nan
    assert_array_equal(np.isnan(fl.entropy(L(z), axis=0, errors="nan")), np.arange(count) == 1)
    with pytest.raises(ValueError, match=r"q\[500, 1\] is nan"):
        fl.cross_entropy(labels, L(z), **options)


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.quick
def test_long_rows_of_half_floats(half, rng):
    kinds = ["unrelated", "far from zero", "both masked", "rising", "confident", "near 0.05"]
    pair = rows.hard_logits(rng, 5003, 6, kinds).astype(half)
    pair[:, 0] = -abs(pair[:, 0])
    pair[:, 0, 17], pair[:, 3, :4000] = -0.0, ml_dtypes.finfo(half).min
    p, q = map(L, pair)
    oracle.assert_accurate(fl.entropy(p), oracle.measures("entropy", p), "entropy")
    exact = oracle.measures("kl_divergence", p, q)
    oracle.assert_accurate(fl.kl_divergence(p, q), exact, "kl_divergence")
    for bad in np.nan, -np.nan, np.inf:
        pair[1, 2, 4321] = bad
        with pytest.raises(ValueError, match=r"q\[2, 4321\]"):
            fl.kl_divergence(p, q)


def test_float64_weights_that_float32_cannot_hold(rng):
    y = rng.uniform(1e5, 1e6, 50_000).astype(np.float32)
    for odd in 1e-42, 1e-300, 1e200:
        w = rng.random(len(y))
        w[::1000] = odd
        expected = y.astype(float) ** 2 * w
        assert_allclose(fl.l2_loss(0, y, sample_weight=w, reduction="sum"), expected.sum(), 1e-6)
        if odd < 1:
            assert_allclose(fl.l2_loss(0, y, sample_weight=w), expected, 1e-6, 1e-37)
    w[7] = -1e-300
    with pytest.raises(ValueError, match=r"sample_weight\[7\]"):
        fl.l2_loss(0, y, sample_weight=w)
    w[7], y[7] = 1e-300, np.nan
    with pytest.raises(ValueError, match=r"prediction\[7\]"):
        fl.l2_loss(0, y, sample_weight=w)


@pytest.mark.parametrize("shape", [(4, 151_936), (1, 300_000)], ids=str)
def test_the_gradient_of_a_weighted_mean_of_few_long_rows(shape, rng):
    z, w = rng.standard_normal(shape, np.float32), rng.random(shape[0])
    labels, shares = rng.integers(shape[1], size=shape[0]), (w / w.sum())[:, None]
    options = {"reduction": "mean", "sample_weight": w, "ignore_index": -100}
    slopes = fl.value_and_grad(fl.cross_entropy, labels, L(z), **options)[1]
    hot = np.arange(shape[1]) == labels[:, None]
    assert_allclose(slopes, (special.softmax(z.astype(float), 1) - hot) * shares, 1e-5)


@pytest.mark.parametrize("shape", [(2,), (300_000,), (2, 2000)], ids=str)
def test_opposite_infinities_in_different_pieces_of_a_sum(shape):
    @lang.pointwise()
    def bias(target, prediction):
        return prediction - target

    y = sliced(np.zeros(shape))
    y.flat[0], y.flat[-1] = np.inf, -np.inf
    for call in partial(bias, reduction="sum"), fl.Accumulator(bias).update:
        with pytest.raises(ValueError, match="both inf and -inf"):
            call(0, y)
    assert np.isnan(bias(0, y, reduction="sum", errors="nan"))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_million_values_in_short_rows_have_the_bits_of_a_few(axis, rng):
    z, w = rng.standard_normal((2**18 + 5, 4), np.float32), rng.random(2**18 + 5)
    labels = rng.integers(4, size=len(z))
    expected = -special.log_softmax(z.astype(float), 1)[np.arange(len(z)), labels]
    z = z if axis else z.T.copy()
    found = fl.cross_entropy(labels, L(z), axis=axis)
    assert_allclose(found, expected, 1e-5)
    assert_array_equal(
        found[-99:], fl.cross_entropy(labels[-99:], L(z.take(range(-99, 0), 1 - axis)), axis=axis)
    )
    mean = fl.cross_entropy(labels, L(z), axis=axis, sample_weight=w, reduction="mean")
    assert_allclose(mean, np.average(expected, weights=w), 1e-6)


def test_an_operand_that_all_classes_share(dtype, rng):
    for shape in (1, 5003), (7, 300), (1003, 5):
        y, w = rng.standard_normal(shape).astype(dtype), rng.random((shape[0], 1))
        squares = (y.astype(float) - 0.5) ** 2
        for axis in 0, 1:
            found = fl.l2_loss(0.5, y, sample_weight=w, reduction="sum", axis=axis)
            assert_allclose(found, (squares * w).sum(axis), 1e-5)


@pytest.mark.parametrize("kind", ["f2", "f4", "f8", ">f4", ">f8"])
@pytest.mark.parametrize("step", [1, 2, -1])
def test_whole_groups_of_results_stay_inside_out(kind, step, rng):
    z, around = rng.standard_normal((203, 5), np.float32), np.full(410, 7, kind)
    out = around[1:-1][::step][:203]
    fl.entropy(L(z), out=out)
    assert_allclose(out, special.entr(special.softmax(z, 1)).sum(1), 1e-3)
    assert (around == 7).sum() == 410 - 203


def test_the_mean_of_each_row_is_a_true_quotient():
    ones = np.ones((100, 49), np.float32)  # 49 · (1 / 49) is not 1.
    assert_array_equal(fl.l1_loss(0, ones, reduction="mean", axis=1), np.ones(100), strict=True)


@pytest.mark.parametrize("kind", ["f2", "f4", "f8", ">f4"])
@pytest.mark.parametrize("length", [2, 3, 5, 37, 130, 500, 700])
def test_a_result_in_the_other_order_stays_inside_out(kind, length, rng):
    t, y = np.asfortranarray(rng.random((length, 1203), "f4")), rng.random((length, 1203), "f4")
    room = np.full((length + 2, 1205), -1, kind)
    expected = room.copy()
    expected[1:-1, 1:-1] = abs(t - y)
    fl.l1_loss(t, y, out=room[1:-1, 1:-1])
    assert_array_equal(room, expected)


@pytest.mark.parametrize("classes", [3, 21, 301])
def test_blocks_that_are_read_again(classes, rng):
    """Sliding windows and a shared row bring the same address back, for other rows and sweeps."""
    series = rng.standard_normal(700).astype("f2")
    windows = np.lib.stride_tricks.sliding_window_view(series, classes)
    batches = np.lib.stride_tricks.sliding_window_view(windows, 45, 0).swapaxes(1, 2)[:70]
    p, q = (special.softmax(x.astype(float), -1) for x in (batches, windows[99]))
    assert_allclose(fl.total_variation(L(batches), L(windows[99])), abs(p - q).sum(-1) / 2, 1e-5)
    labels = rng.integers(classes, size=batches.shape[:2])
    shared = np.broadcast_to(windows[99], batches.shape)
    assert_allclose(fl.cross_entropy(labels, L(shared)), -np.log(q[labels]), 1e-5)
