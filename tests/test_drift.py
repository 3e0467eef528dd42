"""drift, against NumPy's quantiles and histograms, and SciPy's divergences."""

import datetime
from decimal import Decimal

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.spatial.distance import jensenshannon

import fastloss as fl
from fastloss.monitoring import census


@pytest.fixture(autouse=True, params=[0, 2**14], ids=["buckets", "sorting"], scope="module")
def either_way(request):
    """Short columns take the way of long ones too."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(census, "_SHORT", request.param)
        yield


def histograms(samples, edges):
    return [np.histogram(np.asarray(x, float), edges)[0] for x in samples]


LAWS = {
    "normal": lambda rng, n: rng.standard_normal(n),
    "far from 0": lambda rng, n: rng.normal(1e9, 1, n),
    "skewed": lambda rng, n: rng.lognormal(0, 6, n),
    "sorted": lambda rng, n: np.sort(rng.standard_cauchy(n)),
    "float32": lambda rng, n: rng.random(n, "f4"),
    "integers": lambda rng, n: rng.integers(-(10**6), 10**6, n).astype(">i4"),
}


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize(("size", "bins"), [(37, 4), (5_001, 10), (300_000, 50)])
def test_quantile_bins(law, size, bins, rng):
    a, b = LAWS[law](rng, size), LAWS[law](rng, 2 * size)[::-3]
    found = fl.drift(a, b, bins=bins, pseudocount=0.25)
    inner = np.quantile(a.astype(float), np.arange(1, bins) / bins)
    assert_allclose(found.edges, [-inf, *inner, inf], 1e-11)
    assert_array_equal(found.counts, histograms((a, b), found.edges))
    p, q = found.counts + 0.25
    expected = (
        stats.entropy(p, q) + stats.entropy(q, p),
        jensenshannon(p, q) ** 2,
        stats.entropy(p, q),
    )
    assert_allclose([found.psi, found.js, found.kl], expected, 1e-8)


_SAMPLES = st.lists(st.floats() | st.sampled_from([0.0, -0.0, 1, 2]), min_size=1, max_size=90)


@given(_SAMPLES, _SAMPLES, st.integers(2, 12))
def test_every_sample_is_counted_once_in_its_own_bin(a, b, bins):
    found = fl.drift(a, b, bins=bins)
    assert (found.edges[1:] > found.edges[:-1]).all()
    assert len(found.labels) == found.counts.shape[1]
    for sample, counts in zip((a, b), found.counts, strict=True):
        places = np.searchsorted(found.edges[1:-1], sample, "right")
        places[np.isnan(sample)] = len(counts) - 1
        assert_array_equal(counts, np.bincount(places, minlength=len(counts)))
    assert 0 <= found.psi < inf
    assert fl.drift(a, a[::-1], bins=bins).psi == 0


def test_ties_constants_and_few_values(rng):
    assert fl.drift(*rng.poisson(4, (2, 20_000))).js < 1e-3
    mostly_zero = np.where(rng.random(2000) < 0.95, 0, rng.random(2000))
    found = fl.drift(mostly_zero, rng.random(500))
    assert found.labels == ["[-inf, 0)", "0", "(0, inf]"]
    assert found.counts[1].tolist() == [0, 0, 500]
    assert fl.drift(mostly_zero, [0, 0.5], bins=2).counts[1].tolist() == [0, 1, 1]
    assert fl.drift([5] * 9, [5] * 4).psi == 0
    assert fl.drift([5] * 9, [6, 5, 4, 6]).counts.tolist() == [[0, 9, 0], [1, 1, 2]]
    assert fl.drift([5] * 9, np.arange(100)).counts.tolist() == [[0, 9, 0], [5, 1, 94]]
    assert fl.drift([True, False, True], [1.0, 1.0]).counts.tolist() == [[1, 2], [0, 2]]
    assert fl.drift(np.float32([0.1, 0.7]), [0.1, 0.7]).psi == 0
    assert fl.drift([2**60 + 1], [2**60 + 2]).counts.tolist() == [[1, 0], [0, 1]]
    for make in list, pl.Series, pa.array, pd.array:
        found = fl.drift(make([2**60 + 1, 2**60 + 2, None]), np.array([2**60 + 2]))
        assert found.counts.tolist() == [[1, 1, 1], [0, 1, 0]]
    assert fl.drift([2**60 + 1], [float(2**60 + 1)]).psi == 0
    assert fl.drift(np.float32([0.1, 0.7]), pd.Categorical([0.1, 0.7])).labels == ["0.1", "0.7"]
    codes = pd.Series(np.arange(50) / 4).astype(str).astype("category")
    assert fl.drift(codes, codes).counts.shape == (2, 50)
    assert fl.drift([b"a", b"b"], ["a", "b"]).psi == 0


@pytest.mark.quick
def test_infinite_and_missing_values():
    a, b = [*range(101), inf, inf, -inf, nan], [-inf, 50, inf, nan, nan]
    found = fl.drift(a, b, bins=2)
    assert found.edges.tolist() == [-inf, 50, inf]
    assert found.counts.tolist() == [[51, 53, 1], [1, 2, 2]]
    assert found.labels == ["[-inf, 50)", "[50, inf]", "missing"]
    for kind in (
        [1, None, 3],
        [Decimal(1), None, Decimal(3)],
        pd.array([1, None, 3]),
        pl.Series([1, None, 3]),
        pa.array([1, None, 3]),
        np.ma.array([1, 9, 3], mask=[0, 1, 0]),
        pd.Categorical([1, None, 3]),
    ):
        assert fl.drift(kind, [3.0, 3.0]).counts.tolist() == [[1, 1, 1], [0, 2, 0]]
    assert fl.drift([nan, nan], ["a"]).counts.tolist() == [[0, 2], [1, 0]]
    assert fl.drift([0, 1], [0], pseudocount=0).kl == inf


def test_edges_are_those_of_a_histogram_and_lose_nothing():
    a, edges = [0, 0.5, 1, 2], [0, 1, 2]
    assert_array_equal(fl.drift(a, [2, 2], bins=edges).counts, histograms((a, [2, 2]), edges))
    found = fl.drift(a, [-1, 2, 3, inf], bins=edges)
    assert found.edges.tolist() == [-inf, 0, 1, 2, inf]
    assert found.counts.tolist() == [[0, 2, 2, 0], [1, 0, 1, 2]]
    assert fl.drift(pd.Categorical(a), a, bins=edges).counts.tolist() == [[2, 2], [2, 2]]
    assert fl.drift(a, [inf], bins=[-inf, 1, inf]).counts.tolist() == [[2, 2], [0, 1]]


@pytest.mark.parametrize(
    "make", [list, pd.Series, pd.Categorical, pl.Series, pa.array, lambda x: np.array(x, object)]
)
def test_categories(make):
    found = fl.drift(make(["b", "a", None, "b"]), np.array(["new", "b", "missing"]))
    assert found.edges.tolist() == ["a", "b", "missing", "new"]
    assert found.counts.tolist() == [[1, 2, 0, 0, 1], [0, 1, 1, 1, 0]]


def test_times(rng):
    days = rng.integers(1000, size=(2, 500))
    days[1] += 300
    dates = np.datetime64("2020-01-01") + days.astype("m8[D]")
    expected = fl.drift(*days).counts
    zoned = pd.Series(dates[1].astype("M8[ms]")).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    for later in (
        dates[1].astype("M8[ns]"),
        zoned,
        zoned.tolist(),
        dates[1].tolist(),
        pl.Series(dates[1]),
    ):
        assert_array_equal((found := fl.drift(dates[0], later)).counts, expected)
    assert found.labels[0].startswith("[-inf, 2020-0")
    assert_array_equal(fl.drift(dates[0], pd.Categorical(dates[1])).counts, expected)
    edges = np.array(["2020", "2021", "2025"], "M8[D]")
    assert fl.drift(*dates, bins=edges).counts[:, 0].tolist() == (days < 366).sum(1).tolist()
    spans = [pd.Timedelta(datetime.timedelta(int(x))) for x in days[1]]
    assert_array_equal(fl.drift(days[0].astype("m8[D]"), spans).counts, expected)
    assert (
        fl.drift(pd.to_datetime(["2020", None]), pd.to_datetime(["2020"])).labels[-1] == "missing"
    )


@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_frames_match_by_name_and_print_the_worst_first(make, rng):
    a = {"age": rng.random(300), "city\n": ["x", "y", "y"] * 100, "pay": rng.random(300)}
    b = {"pay": rng.random(200) + 0.5, "age": rng.random(200), "city\n": ["x", "y"] * 100}
    found = fl.drift(make(a), pd.DataFrame(b), bins={"age": 3})
    assert found.columns == list(a)
    assert found.psi.tolist() == [fl.drift(a[x], b[x], bins=3 if x == "age" else 10).psi for x in a]
    assert (found["pay"].js, found["age"].counts.shape) == (found.js[2], (2, 3))
    lines = str(found).splitlines()
    assert [line.split()[0] for line in lines] == ["column", "pay", r"'city\n'", "age"]
    with pytest.raises(ValueError, match=r"current lacks the columns \['pay'\]"):
        fl.drift(make(a), make({x: a[x] for x in ("age", "city\n")}))


def test_tables_of_many_columns(rng, set_threads):
    a, b = rng.random((5000, 35), "f4"), rng.random((3000, 35), "f4") ** 2
    expected = [fl.drift(x.copy(), y.copy()).psi for x, y in zip(a.T, b.T, strict=True)]
    set_threads(3)
    for pair in (
        (a, b),
        (pd.DataFrame(a).add_prefix("x"), b.tolist()),
        (da.from_array(a), xr.DataArray(b)),
    ):
        assert fl.drift(*pair).psi.tolist() == expected
    filtered = pd.DataFrame({"count": [3, 4]}, [7, 2])
    assert fl.drift(filtered, filtered).columns == ["count"]
    mixed = [[1.5, "a"], [2.5, "b"]]
    assert fl.drift(mixed, np.rec.fromrecords(mixed)).psi.tolist() == [0, 0]


def test_slips(rng):
    x = rng.random((4, 4))
    for arguments, options, message in (
        ((x, x[:, :3]), {}, "4 columns, and current has 3"),
        ((x, x[0]), {}, "4 columns, and current has 1"),
        ((x[None], x[None]), {}, "must be a column"),
        ((1.0, 2.0), {}, "must be a column"),
        (([], [1]), {}, "no samples"),
        (([1, 2], ["1", "2"]), {}, "holds numbers, but current holds text"),
        ((x[0] / x[0].sum(), [0.25] * 4), {}, "each sum to 1"),
        ((pd.Series(rng.random(50)).astype(str), ["0.5"]), {}, "numbers as text"),
        (([1.5, "N/A"], [1.5]), {}, "text, such as 'N/A', but needs one kind"),
        (([1], pd.Series([{}])), {}, "current must hold numbers, times or labels"),
        ((["a"], ["b"]), {"bins": [0, 1, 2]}, "edges in bins are numbers"),
        (([1], [2]), {"bins": np.arange(3).astype("M8[D]")}, "edges in bins are dates"),
        (([1, 2], np.array(["2020"], "M8")), {}, "holds dates"),
        (({"a": 3, "b": 1}, {"a": 1, "b": 1}), {}, "one value a sample"),
        ((pd.Series(list("aab")).value_counts(),) * 2, {}, "counts, and not raw samples"),
        ((pl.Series(list("aab")).value_counts(),) * 2, {}, "counts, and not raw samples"),
        ((pd.DataFrame(x, columns=list("aabc")),) * 2, {}, "twice"),
        ((pd.DataFrame(x)[[1, 0, 2, 3]], x), {}, "by number or by position"),
        ((xr.DataArray(x, dims=["a", "b"]), xr.DataArray(x, dims=["b", "a"])), {}, "dimensions"),
        ((x[:1], x[1:2]), {}, "a single row"),
        ((fl.Logits(x), x), {}, "Logits"),
        ((x + 0j, x), {}, "complex"),
        ((x, x), {"bins": 1}, "bins must be"),
        ((x, x), {"bins": "auto"}, "bins must be"),
        ((x, x), {"bins": [0, 2, 1]}, "must rise"),
        ((x, x), {"bins": {"age": 3}}, "bins has 'age'"),
        ((x, x), {"pseudocount": -1}, "pseudocount"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            fl.drift(*arguments, **options)
