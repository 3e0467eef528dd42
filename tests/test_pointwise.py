"""L1, L2, binary cross-entropy, self-information and the penalty."""

import itertools

import mpmath as mp
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import fastloss as fl
from fastloss import Logits as L

from . import oracle

REFERENCES = {
    fl.l1_loss: lambda t, y: abs(t - y),
    fl.l2_loss: lambda t, y: (t - y) ** 2,
    fl.binary_cross_entropy: lambda t, y: -special.xlogy(t, y) - special.xlog1py(1 - t, -y),
}
losses = pytest.mark.parametrize("loss", REFERENCES)


def check(loss, t, y, exact, **options):
    """Each element, and the fused sum of those that are finite."""
    wrap = options.pop("wrap", np.asarray)
    found = loss(t, wrap(y), **options)
    oracle.assert_accurate(found, exact)
    assert not np.signbit(found).any()
    finite = np.array([value < 1e300 for value in exact])
    total = loss(t[finite], wrap(y[finite]), reduction="sum", **options)
    oracle.assert_accurate(total, [mp.fsum(np.array(exact)[finite])], dtype=found.dtype)


def grid(dtype, first, second):
    return np.array(list(itertools.product(first, second)), dtype).T


def test_distances_over_the_whole_range(dtype):
    info = np.finfo(dtype)
    values = [0, 1, 1 + info.eps, -3.3, info.smallest_subnormal, 1e-20, 3e19, info.max, -info.max]
    t, y = grid(dtype, values, values)
    gaps = [abs(mp.mpf(a) - b) for a, b in zip(t.tolist(), y.tolist(), strict=True)]
    check(fl.l1_loss, t, y, gaps)
    check(fl.l2_loss, t, y, [gap**2 for gap in gaps])


@pytest.mark.parametrize("types", ["BB", "bB", "??", "ii", "qq", "QQ", "Qq", "qd", "if"])
def test_integers_neither_wrap_nor_round(types):
    def extremes(code):
        if code in "?df":
            return [0, 1] if code == "?" else [0.5, 2.0**31, 2.0**63]
        return [np.iinfo(code).min, 1, np.iinfo(code).max - 1, np.iinfo(code).max]

    pairs = list(itertools.product(*map(extremes, types)))
    t, y = (
        np.array(side, code) for side, code in zip(zip(*pairs, strict=True), types, strict=True)
    )
    gaps = [abs(mp.mpf(a) - b) for a, b in pairs]
    check(fl.l1_loss, t, y, gaps)
    check(fl.l2_loss, t, y, [gap**2 for gap in gaps])


def test_python_numbers_keep_their_digits_and_the_arrays_type():
    single = np.float32([0.1])
    assert fl.l1_loss(single, 0.1).dtype == np.float32
    assert_allclose(fl.l1_loss(single, 0.1), float(single[0]) - 0.1, 1e-6)
    assert fl.l1_loss(2**60, 2**60 + 1) == fl.l1_loss(np.int64([2**60]), 2**60 + 1) == 1


def test_binary_cross_entropy_of_probabilities(dtype, rng):
    info = np.finfo(dtype)
    edges = [0, info.smallest_subnormal, 1e-20, 1e-6, 1 - info.epsneg, 1]
    t, y = grid(dtype, [*edges, 0.3], [*edges, *rng.random(60)])
    exact = list(map(oracle.binary_cross_entropy, t.tolist(), y.tolist(), strict=True))
    check(fl.binary_cross_entropy, t, y, exact)
    check(fl.binary_cross_entropy, t, y, [value / mp.ln2 for value in exact], base=2)


@pytest.mark.parametrize("temperature", [1, 0.3])
def test_binary_cross_entropy_of_logits(temperature, dtype, rng):
    sizes = np.array([0, 1e-30, 1e-4, 88, 104, 710, 1e30, inf, *rng.uniform(0, 70, 60)])
    t, z = grid(dtype, [0, 1e-20, 0.3, 1 - np.finfo(dtype).epsneg, 1], [*sizes, *-sizes])
    pairs = zip(t.tolist(), z.tolist(), strict=True)
    exact = [oracle.binary_cross_entropy(*pair, True, temperature) for pair in pairs]
    check(fl.binary_cross_entropy, t, z, exact, wrap=lambda z: L(z, temperature))


@losses
@pytest.mark.parametrize("axis", [None, 0, 1, -1, (0, 2), (1, 2), [0, 1, 2], ()], ids=str)
def test_axes_and_weights(loss, axis, rng):
    t, y = rng.random((2, 4, 70, 9))
    values, summed = REFERENCES[loss](t, y), tuple(axis) if isinstance(axis, list) else axis
    for weights in None, rng.random(t.shape), rng.random((70, 1)), np.arange(1, 10):
        full = np.broadcast_to(1 if weights is None else weights, t.shape)
        for prediction in y, np.asfortranarray(y):
            options = {"axis": axis, "sample_weight": weights}
            total = loss(t, prediction, reduction="sum", **options)
            assert_allclose(total, (values * full).sum(summed), 1e-12, strict=True)
            mean = loss(t, prediction, reduction="mean", **options)
            assert_allclose(mean, total / full.sum(summed), 1e-12, strict=True)
        assert_allclose(loss(t, y, sample_weight=weights), values * full, 1e-12)


@losses
def test_lengths_scalars_and_out(loss, rng):
    for length in 0, 1, 31, 33, 2049, 300_001:
        t, y = rng.random((2, length))
        expected = REFERENCES[loss](t, y)
        assert_allclose(loss(t, y, reduction="sum"), expected.sum(), 1e-12)
        assert_allclose(loss(1, y), REFERENCES[loss](1, y), 1e-12)
        assert_allclose(loss(t, 0.5), REFERENCES[loss](t, 0.5), 1e-12)
        assert loss(t, y, out=y) is y
        assert_allclose(y, expected, 1e-12)


@pytest.mark.parametrize("error", [1e-25, 0.3, 3e19])
@pytest.mark.parametrize("weight", [1e-44, 1e-5, 1, 1e30])
def test_float32_weights_of_any_size(error, weight):
    y, weights = np.float32([error, 0, nan]), np.float32([weight, weight, 0])
    square, w = mp.mpf(float(y[0])) ** 2, float(weights[0])
    oracle.assert_accurate(fl.l2_loss(0, y, sample_weight=weights), [square * w, 0, 0])
    mean = fl.l2_loss(0, y, sample_weight=weights, reduction="mean")
    oracle.assert_accurate(mean, [square / 2], dtype=np.float32)
    for out in None, y:
        expected = float(y[0])
        slopes = fl.value_and_grad(
            fl.l2_loss, 0, y, sample_weight=weights, reduction="mean", out=out
        )
        oracle.assert_accurate(slopes[1], [expected, 0, 0])


def test_a_float32_sum_does_not_drift():
    tenth = np.float32(0.1)
    mean = fl.l1_loss(np.broadcast_to(tenth, 10**8), np.float32(0), reduction="mean")
    assert mean == pytest.approx(float(tenth), rel=1e-6)


@losses
def test_nan(loss):
    t, y = np.zeros((2, 3, 50))
    y[1, 7] = t[2, 0] = nan
    for reduction in "none", "mean":
        with pytest.raises(ValueError, match=r"prediction\[1, 7\] is nan"):
            loss(t, y, reduction=reduction)
    assert_array_equal(loss(t, y, errors="nan"), t + y)
    assert_array_equal(loss(t, y, errors="nan", reduction="mean", axis=1), [0, nan, nan])
    assert loss(t, y, sample_weight=~np.isnan(t + y), reduction="mean") == 0


def test_bad_input_does_not_destroy_an_input_that_is_also_out():
    y = np.array([3, nan])
    with pytest.raises(ValueError, match="is nan"):
        fl.l2_loss([0, 0], y, out=y)
    assert_array_equal(y, [3, nan])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fl.l1_loss([inf], [inf]), "inf - inf"),
        (lambda: fl.l1_loss([1, 2], [1]), "shapes must be equal"),
        (lambda: fl.l1_loss([1], L([1])), "cannot be Logits"),
        (lambda: fl.l1_loss([1], [1], axis=0), "needs reduction"),
        (lambda: fl.l1_loss([1], [1], axis=(0, -1), reduction="sum"), "twice"),
        (lambda: fl.l2_loss([1], [1], sample_weight=[-1]), r"sample_weight\[0\] is -1"),
        (lambda: fl.binary_cross_entropy([0, 2], [0.5, 0.5]), r"target\[1\] is 2"),
        (lambda: fl.binary_cross_entropy([0, 1], [0.5, -3]), r"prediction\[1\] is -3.0.*Logits"),
        (lambda: fl.binary_cross_entropy(L([1.0]), [1]), "truth comes first"),
        (lambda: fl.self_information([1, -1]), r"p\[1\] is -1"),
        (lambda: fl.penalty([0, nan]), r"theta\[1\] is nan"),
        (lambda: fl.penalty([1], l1=-1), "l1 must be"),
        (lambda: fl.penalty([1], l2=None), "l2 must be"),
        (lambda: fl.structural_risk(fl.l1_loss, 1, 1, 1, reduction="sum"), "takes the mean"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_self_information(dtype, rng):
    info = np.finfo(dtype)
    p = np.array([0, info.smallest_subnormal, 1 - info.epsneg, 1, *rng.random(99)], dtype)
    oracle.assert_accurate(fl.self_information(p, base=2), [-mp.log(x, 2) for x in p.tolist()])


@pytest.mark.parametrize(("l1", "l2"), [(0, 0), (0.3, 0), (0, 1e-9), (2, 0.5)])
@pytest.mark.parametrize("scale", [1, 1e-12, 1e30])
def test_penalty_and_risk(l1, l2, scale, dtype, rng):
    theta = (rng.standard_normal((9, 40)) * scale).astype(dtype)
    exact = mp.fsum(l1 * abs(x) + l2 * mp.mpf(x) ** 2 for x in oracle.numbers(theta))
    oracle.assert_accurate(fl.penalty(theta, l1=l1, l2=l2), [exact], dtype=dtype)
    given = fl.cross_entropy, [0, -1], L(np.zeros((2, 4))), theta
    risk = fl.structural_risk(*given, l1=l1, l2=l2, base=2, ignore_index=-1)
    oracle.assert_accurate(risk, [exact + 2], dtype=dtype)


@pytest.mark.parametrize(("l1", "l2", "cost"), [(0, 0, 0), (1, 0, inf), (0, 1, inf), (1, 1, inf)])
def test_the_penalty_of_an_infinite_weight(l1, l2, cost):
    assert fl.penalty([1, -inf], l1=l1, l2=l2) == cost
    with pytest.raises(ValueError, match=r"theta\[1\] is nan"):
        fl.penalty([1, nan], l1=l1, l2=l2)


def test_weighted_means_along_an_axis_check_each_divisor():
    x, weights = np.arange(6.0).reshape(2, 3), np.array([[1, 0, 3], [3, 0, 1.0]])
    options = {"reduction": "mean", "axis": 0, "sample_weight": weights}
    with pytest.warns(RuntimeWarning, match="no samples"):
        assert_array_equal(fl.l1_loss(0, x, **options), [2.25, nan, 2.75])
    for extreme in 1e-300, 1e300:
        weights[:, 1] = extreme
        with pytest.raises(ValueError, match="rescale them"):
            fl.l1_loss(0, x, **options)
    weights[:, 1] = 1
    assert_array_equal(fl.l1_loss(0, x, **options), [2.25, 2.5, 2.75])


def test_an_option_that_changes_in_place_is_read_again():
    class Schedule:
        value = 1.0

        def __float__(self):
            return self.value

    strength, theta = Schedule(), np.ones(3)
    assert fl.penalty(theta, l1=strength) == 3
    strength.value = 2.0
    assert fl.penalty(theta, l1=strength) == 6
