"""A sum or a mean for each group."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import fastloss as fl
from bench.table import ROWS
from fastloss import Logits as L

from . import oracle

MEAN, SUM = {"reduction": "mean"}, {"reduction": "sum"}
SHAPES = [(4, 1), (4, 6), (1, 6), (6,), ()]


def by_group(values, groups, weights=1.0):
    values, groups, weights = np.broadcast_arrays(values, groups, weights)
    chosen = [groups == number for number in range(groups.max() + 1)]
    return [np.array([part[rows].sum() for rows in chosen]) for part in (values * weights, weights)]


def numbers(rng, shape):
    """With no group empty."""
    return rng.permutation(np.arange(np.prod(shape, dtype=int)) % 3).reshape(shape)


@pytest.fixture
def batch(rng):
    """Logits, labels of which some are padding, and each row's loss."""
    z, labels = rng.standard_normal((4, 6, 9)), rng.integers(9, size=(4, 6))
    losses = -np.take_along_axis(special.log_softmax(z, -1), labels[..., None], -1)[..., 0]
    labels[1, 4:] = labels[3, 5:] = -100
    return z, labels, losses


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("lazy", [False, True])
def test_padded_and_packed_rows(shape, lazy, batch, rng):
    z, labels, losses = batch
    groups, weights = numbers(rng, shape), rng.uniform(1, 2, (4, 6))
    totals, divisors = by_group(losses, groups, weights * (labels >= 0))
    given = labels, L(da.from_array(z, (3, 4, 9)) if lazy else z)
    options = {"groups": groups, "sample_weight": weights, "ignore_index": -100}
    assert_allclose(fl.cross_entropy(*given, **options, **SUM), totals)
    assert_allclose(fl.perplexity(*given, **options), np.exp(totals / divisors))
    value, slopes = fl.value_and_grad(fl.cross_entropy, *given, **options, **MEAN)
    shares = (weights * (labels >= 0) / divisors[groups])[..., None]
    assert_allclose(value, totals / divisors)
    assert_allclose(slopes, (special.softmax(z, -1) - (labels[..., None] == np.arange(9))) * shares)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("weights", [None, np.arange(1.0, 5)[:, None]], ids=["plain", "weighted"])
def test_elements(shape, weights, dtype, rng):
    (t, y), groups = rng.standard_normal((2, 4, 6)).astype(dtype), numbers(rng, shape)
    w = 1.0 if weights is None else weights
    totals, divisors = by_group((t - y) ** 2, groups, w)
    options = {"groups": groups, "sample_weight": weights, **MEAN}
    for given in y, np.asfortranarray(y), da.from_array(y, 3):
        value, slopes = fl.value_and_grad(fl.l2_loss, t, given, **options)
        assert_allclose(value, totals / divisors, 1e-5)
        assert_allclose(slopes, 2 * (y - t) * w / divisors[groups], 1e-5)


@pytest.mark.parametrize(
    "row", [r for r in ROWS if r.name != "self_information"], ids=lambda r: r.name
)
@pytest.mark.exhaustive(keep=2)
def test_every_loss(row, rng):
    arrays = [special.softmax(rng.standard_normal((6, 5)), -1) for _ in row.operands]
    arrays[0] = np.sign(arrays[0] - 0.2) if row.name == "hinge_loss" else arrays[0]
    arrays = list(map(np.log, arrays)) if row.name == "sampled_kl" else arrays
    values = oracle.with_numpy(row.name, *arrays)
    groups = numbers(rng, values.shape)
    found = oracle.function(row.name)(*arrays, groups=groups, **SUM)
    assert_allclose(found, by_group(values, groups)[0], 1e-9)


def test_the_bits_do_not_depend_on_the_threads(set_threads, rng):
    z, groups = rng.standard_normal((3000, 400), np.float32), rng.integers(7, size=3000)
    found = set()
    for count in 1, 2, 5:
        set_threads(count)
        found.add(fl.entropy(L(z), groups=groups, **MEAN).tobytes())
    assert len(found) == 1


def test_long_runs(rng):
    x, groups = rng.standard_normal(9000), np.arange(9000) // 700 % 5 - 1
    found = fl.l1_loss(x, 0, groups=groups, sample_weight=groups >= 0, **MEAN)
    assert_allclose(found, [abs(x[groups == number]).mean() for number in range(4)])
    assert_allclose(fl.l1_loss(x, 0, groups=np.int8(groups + 1), **MEAN)[1:], found)


def test_gaps_and_samples_that_do_not_count():
    t = [1.0, 2, np.nan, 4]
    assert_array_equal(
        fl.l1_loss(t, 0, groups=[2, 0, 3, 2], errors="nan", **SUM), [2, 0, 5, np.nan]
    )
    with pytest.warns(RuntimeWarning, match="no samples"):
        found = fl.l1_loss(t, 0, groups=[2, 0, -1, 2], sample_weight=[1, 1, 0, 1], **MEAN)
    assert_array_equal(found, [2, np.nan, 2.5])
    assert fl.entropy(np.ones((0, 2)), groups=np.zeros(0, int), **SUM).shape == (0,)
    assert_array_equal(fl.l1_loss(3, 1, groups=1, **SUM), [0, 2])
    out = np.empty(2)
    assert fl.l1_loss([1, 2], 0, groups=[True, False], out=out, **SUM) is out
    assert_array_equal(out, [2, 1])


def test_names(batch):
    z = xr.DataArray(batch[0], dims=("document", "position", "token"))
    groups = xr.DataArray([0, 1, 1, 0], dims="document")
    expected = by_group(special.logsumexp(batch[0], -1), groups.values[:, None])[0]
    assert_allclose(fl.logsumexp(z, groups=groups, **SUM), expected)
    series = pd.Series([0, 1], list("ab"))
    with pytest.raises(ValueError, match="name their samples differently"):
        fl.l1_loss(series, 0, groups=series[::-1], **SUM)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": [[0], [-1]]}, r"groups\[1, 0\] is -1, but"),
        ({"groups": [[0, 0], [0.5, 0]]}, r"groups\[1, 0\] is 0.5"),
        ({"groups": [[0, np.nan]]}, r"groups\[0, 1\] is nan"),
        ({"groups": [0, 1]}, "fits both the first and the last"),
        ({"groups": [0, 1, 2]}, "does not broadcast"),
        ({"groups": 0, "reduction": "none"}, "needs reduction="),
        ({"groups": 0, "axis": 0}, "takes no axis"),
        ({"groups": 2, "out": np.empty(2)}, r"the result has shape \(3,\)"),
        ({"groups": L([[0]])}, "cannot be Logits"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        fl.l1_loss(np.eye(2), 0, **SUM | options)
