"""logsumexp, softmax and log_softmax."""

import tracemalloc
from functools import partial

import dask.array as da
import ml_dtypes
import mpmath as mp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import fastloss as fl
from fastloss import Logits as L

from . import oracle, rows

NAMES = "logsumexp", "softmax", "log_softmax"
each = pytest.mark.parametrize("name", NAMES)


def exact_logsumexp(z, temperature=1, b=1):
    """The value, and the size of its two terms."""
    pairs = zip(oracle.numbers(z), oracle.numbers(np.broadcast_to(b, z.shape)), strict=True)
    terms = [mp.mpf(x) / temperature + mp.log(weight) for x, weight in pairs]
    top = max(terms)
    terms.remove(top)
    rest = mp.log1p(mp.fsum(mp.exp(x - top) for x in terms))
    return top + rest, abs(top) + rest


@pytest.mark.parametrize("temperature", [1.0, 0.7])
@pytest.mark.parametrize("classes", [1, 2, 11, 300])
@pytest.mark.exhaustive(keep=2)
def test_hard_rows(classes, temperature, dtype, rng):
    z = rows.hard_logits(rng, classes)[0].astype(dtype)
    z = np.concatenate([z, z - z.max(1, keepdims=True)])
    exact, sizes = zip(*(exact_logsumexp(row, temperature) for row in z), strict=True)
    logs = [x for row in z for x in oracle.log_probabilities(L(row, temperature))]
    for order in "CF":
        given = L(np.asarray(z, order=order), temperature)
        oracle.assert_accurate(fl.logsumexp(given), exact, scales=sizes)
        oracle.assert_accurate(fl.log_softmax(given, normalize=True), logs)
        oracle.assert_accurate(fl.softmax(given, normalize=True), list(map(mp.exp, logs)))


@pytest.mark.exhaustive(keep=1)
def test_weights(dtype, rng):
    z = rows.hard_logits(rng, 40)[0].astype(dtype)
    plain, shunning = rng.uniform(0.1, 3, z.shape), (z < z.max(1, keepdims=True)) * 1.0
    shunning[~(shunning * (z > -inf)).any(1)] = 1
    for b in plain, plain.astype(dtype), plain[0], plain * 1e-200, plain * 1e200, shunning, 2:
        pairs = zip(z, np.broadcast_to(b, z.shape), strict=True)
        exact, sizes = zip(*(exact_logsumexp(row, 1, own) for row, own in pairs), strict=True)
        found, slopes = fl.value_and_grad(fl.logsumexp, z, b=b)
        assert found.dtype == dtype
        oracle.assert_accurate(found, exact, scales=[size + 1 for size in sizes])
        with np.errstate(divide="ignore"):
            assert_allclose(slopes, special.softmax(z + np.log(np.float64(b)), 1), 1e-5, 1e-20)


@pytest.mark.exhaustive(keep=1)
def test_infinities_and_empty_rows(dtype):
    z = np.array([[-inf, -inf], [inf, 0], [inf, -inf], [inf, inf], [-inf, 3]], dtype)
    assert_array_equal(fl.logsumexp(z), [-inf, inf, inf, inf, 3])
    assert_array_equal(fl.logsumexp(z, b=[0, 1]), [-inf, 0, -inf, inf, 3])
    assert_array_equal(fl.value_and_grad(fl.logsumexp, z[[0, 4]])[1], [[0, 0], [0, 1]])
    assert fl.logsumexp([nan, 2], b=[0, 1]) == 2
    assert fl.logsumexp(np.r_[np.zeros(10**6), inf, np.zeros(10**6)]) == inf
    assert fl.logsumexp([]) == -inf
    for b in None, 2:
        assert_array_equal(fl.logsumexp(z[:, :0], b=b), np.full(5, -inf, dtype), strict=True)
    assert_array_equal(fl.softmax(z[:, :0]), z[:, :0], strict=True)
    assert_array_equal(fl.softmax(z, errors="nan"), [[nan, nan]] * 4 + [[0, 1]])
    assert_array_equal(fl.log_softmax(z[4]), [-inf, 0])
    for row, message in (0, r"z\[0, :\] is all -inf"), (1, r"z\[0, 0\] is inf"):
        with pytest.raises(ValueError, match=message):
            fl.softmax(z[[row]])


@each
@pytest.mark.parametrize("axis", [0, -1, None, (0, 2), (2, 1), ()], ids=str)
@pytest.mark.quick
def test_any_axes(name, axis, rng):
    z, function = rng.standard_normal((4, 5, 70)), partial(getattr(fl, name), axis=axis)
    expected = getattr(special, name)(z, axis=axis)
    for given in z, np.asfortranarray(z), z.repeat(2, 1)[:, ::2], z.tolist(), da.from_array(z, 3):
        assert_allclose(np.asarray(function(given)), expected, 1e-12, strict=True)
    out = np.empty(expected.shape, "f4")
    assert function(z, out=out) is out
    assert_allclose(out, expected, 1e-6)
    z[3, 1, 66] = nan
    with pytest.raises(ValueError, match=r"^z\[3, 1, 66\] is nan"):
        function(np.asfortranarray(z))
    assert_allclose(function(z, errors="nan"), getattr(special, name)(z, axis=axis), 1e-12)


@pytest.mark.parametrize("axis", [1, None, (0, 2)], ids=str)
@pytest.mark.exhaustive(keep=1)
def test_the_options_of_logsumexp(axis, rng):
    z, b = rng.standard_normal((4, 5, 6)), rng.random((5, 1))
    expected = special.logsumexp(z, axis, b, keepdims=True)
    assert_allclose(fl.logsumexp(z, axis=axis, b=b, keepdims=True), expected, 1e-12, strict=True)
    mean, slopes = fl.value_and_grad(fl.logsumexp, z, axis=axis, b=b, reduction="mean")
    shares = b * np.exp(z - expected)
    assert_allclose(mean, expected.mean(), 1e-12)
    assert_allclose(slopes, shares / expected.size, 1e-12, strict=True)
    for weights, p in (b, shares), (None, special.softmax(z, axis)):
        curvature = fl.grad_and_hessian(fl.logsumexp, z, axis=axis, b=weights)[1]
        assert_allclose(curvature, p * (1 - p), 1e-11)
    total = fl.Accumulator(fl.logsumexp, axis=axis, b=b).update(z).update(da.from_array(z, 3))
    assert (total.count, total.mean) == (2 * expected.size, pytest.approx(expected.mean()))
    with pytest.raises(ValueError, match=r"^b has shape \(2, 1, 1, 1\)"):
        fl.logsumexp(z, axis=axis, b=np.ones((2, 1, 1, 1)))
    b[2], z[0, 0, 0] = -1, inf
    with pytest.raises(ValueError, match=r"^b\[2, 0\] is -1"):
        fl.logsumexp(z, axis=axis, b=b)


def test_dimensions_by_name(rng):
    z, b = rng.standard_normal((3, 4, 4)), rng.random((4, 4))
    named, turned = xr.DataArray(z, dims=list("nhw")), xr.DataArray(b.T, dims=list("wh"))
    for names, axis in ("h", 1), (("w", "h"), (1, 2)):
        assert_allclose(fl.logsumexp(named, axis=names, b=turned), special.logsumexp(z, axis, b))


@pytest.mark.parametrize("kind", [np.float16, ml_dtypes.bfloat16, np.int8, np.uint64])
@pytest.mark.exhaustive(keep=1)
def test_other_types(kind):
    z = np.arange(3000).reshape(1, -1) % 11
    for name in NAMES:
        assert_allclose(getattr(fl, name)(z.astype(kind)), getattr(special, name)(z * 1.0, 1), 1e-5)


@pytest.mark.parametrize("name", NAMES[1:])
@pytest.mark.parametrize("shape", [(300, 1000), (30_000, 10), (1, 300_000)], ids=str)
@pytest.mark.exhaustive(keep=2)
def test_in_place(name, shape, dtype, rng):
    z, function = rng.standard_normal(shape).astype(dtype), getattr(fl, name)
    z[::7] *= 1e30  # For the precise trace.
    before, expected = z.copy(), getattr(special, name)(z.astype(float), 1)
    z[-1, -1] = nan
    with pytest.raises(ValueError, match="is nan"):
        function(z, out=z)
    assert_array_equal(z.flat[:-1], before.flat[:-1])
    for _ in range(2):  # The first compiles.
        z[:] = before
        tracemalloc.start()
        assert function(z, out=z) is z
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < z.nbytes / 4
    assert_allclose(z, expected, 1e-5)


def test_names_that_disagree_are_refused():
    z = pd.DataFrame(np.arange(6.0).reshape(2, 3), list("rs"), list("abc"))
    b = pd.Series([0, 0, 1.0], list("abc"))
    assert_array_equal(fl.logsumexp(z, b=b), [2, 5])
    for axis in 1, None:
        with pytest.raises(ValueError, match="name their samples differently"):
            fl.logsumexp(z, b=b[::-1], axis=axis)
    with pytest.raises(ValueError, match="names of sample_weight"):
        fl.logsumexp(z, b=b, sample_weight=pd.Series([1.0, 0], list("sr")))


def test_derivatives_beside_huge_logits_and_weights_of_0():
    for other in nan, inf, 1e20:
        found = fl.grad_and_hessian(fl.logsumexp, [-1e30, -1e30, other], b=[1, 3, 0])
        assert_allclose(found, [[1 / 4, 3 / 4, 0], [3 / 16, 3 / 16, 0]], 1e-12)


def test_a_lazy_error_has_the_place_in_the_whole_array():
    with pytest.raises(ValueError, match=r"^z\[1, 0\] is nan"):
        fl.logsumexp(da.from_array(np.array([[0, 0], [nan, 0]]), 1), axis=None).compute()
