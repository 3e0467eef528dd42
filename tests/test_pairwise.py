"""All pairs of dense rows: against mpmath, and against the measures of aligned rows."""

from functools import partial

import dask.array as da
import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from scipy.spatial.distance import cdist

import fastloss as fl
from bench.memory import traced_memory
from bench.table import TABLE
from fastloss import Logits, lang
from fastloss._runtime import allowance
from fastloss.lang.pairs import Paired
from fastloss.pairs import blocks, tiled

from . import oracle, processes, rows
from .rows import mapped

KL, JS, CE = fl.kl_divergence, fl.js_divergence, fl.cross_entropy
SHORTCUTS = [KL, JS, CE, fl.hellinger_distance]
shortcuts = pytest.mark.parametrize("measure", SHORTCUTS, ids=lambda measure: measure.__name__)


@lang.rowwise
def overlap(ours, theirs, *, power=1.0):
    return lang.sum(lang.minimum(ours.prob, 2 * theirs.prob) ** power)


@pytest.fixture(params=["strips", "tables"])
def eager(monkeypatch, request):
    """Small inputs take the ways of large ones."""
    if request.param == "tables":
        monkeypatch.setattr(tiled, "_strips", lambda *_: None)
    monkeypatch.setattr(blocks, "_FEWEST_BYTES", 0)
    monkeypatch.setattr(tiled, "_CLUSTER", 1)
    monkeypatch.setattr(tiled, "_PART", 1)


@pytest.fixture
def small_blocks(eager, monkeypatch):
    monkeypatch.setattr(blocks, "MOST_ROWS", 50)
    monkeypatch.setattr(blocks, "_ENTRIES", 500)


def aligned(measure, p, q, **options):
    """In float64, by the kernels of aligned rows."""
    wide = (
        mapped(lambda x, at=at: x.astype(float)[at], y)
        for y, at in ((p, np.s_[:, None]), (q, None))
    )
    return measure(*wide, **options)


def assert_within_bounds(found, expected, name):
    single = found.dtype == np.float32
    with np.errstate(over="ignore"):
        expected = np.where(np.isinf(expected.astype(found.dtype)), np.inf, expected)
    assert_allclose(found, expected, 1e-5 if single else 1e-12, TABLE[name].atol[not single])
    assert (found >= 0).all()


def shares(rng, count, classes, dtype=float):
    return rng.dirichlet(np.ones(classes), count).astype(dtype)


def clustered(rng, count, classes, dtype):
    """Around a few rows, at every distance down to 0."""
    centres = rng.standard_normal((3, classes))[rng.integers(3, size=count)]
    sizes = rng.choice([0, 0, 1e-7, 1e-4, 1e-2, 0.1, 0.5, 1], (count, 1))
    return special.softmax(2 * centres + sizes * rng.standard_normal((count, classes)), 1).astype(
        dtype
    )


@shortcuts
@pytest.mark.parametrize(
    "forms", [("probabilities",) * 2, ("logits",) * 2, ("probabilities", "logits")], ids="-".join
)
@pytest.mark.exhaustive(keep=4)
def test_hard_rows(measure, forms, dtype, rng, eager):
    name = measure.__name__
    for classes in 3, 70, 700:
        p, q = rows.arguments(forms, rows.hard_logits(rng, classes), dtype, 0.5)
        found = fl.pairwise(measure, p, q)
        assert found.dtype == dtype
        oracle.assert_accurate(found.diagonal(), oracle.measures(name, p, q), name)
        assert_within_bounds(found, aligned(measure, p, q), name)
    for kind in rows.KINDS:  # Alone, so that no other kind's doubts hide its errors.
        pair = rows.hard_logits(rng, 40, kinds=[kind] * 3)
        pair = pair[:, rng.integers(3, size=12)]
        p, q = rows.arguments(forms, np.concatenate([pair, pair[::-1]], 1), dtype)
        assert_within_bounds(fl.pairwise(measure, p, q), aligned(measure, p, q), name)


@shortcuts
@pytest.mark.parametrize("classes", [2, 33, 513])
def test_clusters_and_duplicates(measure, classes, dtype, rng, eager):
    p = clustered(rng, 230, classes, dtype)
    expected, equal = aligned(measure, p, p), (p[:, None] == p).all(2)
    for found in fl.pairwise(measure, p), fl.pairwise(measure, p, np.asfortranarray(p)):
        assert_within_bounds(found, expected, measure.__name__)
        assert measure is CE or not found[equal].any()


@shortcuts
def test_flat_tails_whose_roundings_add_up(measure, dtype, rng, eager):
    for classes in 500, 20_000:
        p = np.ones((40, classes))
        p[:, : classes // 2] = np.exp(rng.uniform(-1, 1, (40, 1)) * rng.choice([1, 0.1], (40, 1)))
        p[:, 0] = rng.uniform(1, classes / 5, 40)
        p = (p / p.sum(1, keepdims=True)).astype(dtype)
        assert_within_bounds(
            fl.pairwise(measure, p, p.copy()), aligned(measure, p, p), measure.__name__
        )


@pytest.mark.parametrize("measure", [KL, JS, fl.hellinger_distance])
@pytest.mark.parametrize("spread", [0, 0.01])
def test_few_pairs_of_a_cluster_are_taken_one_by_one(measure, spread, rng, monkeypatch):
    p = shares(rng, 4, 100)[np.arange(1200) % 4] * rng.lognormal(0, spread, (1200, 100))
    counts = [0]
    monkeypatch.setattr(Paired, "fill", lambda *x: counts.append(np.bitwise_count(x[-1]).sum()))
    fl.pairwise(measure, p.astype("f4"), normalize=True)
    assert sum(counts) <= len(p)


@pytest.mark.parametrize("measure", [KL, fl.hellinger_distance])
@pytest.mark.parametrize("classes", [5, 70])
def test_a_cloud_of_near_rows(measure, classes, rng, monkeypatch):
    monkeypatch.setattr(tiled, "_LEAST_CLOUD", 0)
    z = (rng.standard_normal((300, 2)) @ rng.standard_normal((2, classes))).astype("f4")
    z[:50], z[50:100] = z[100:150], z[100:150] + np.float32(1e-4) * z[:50]
    found = fl.pairwise(measure, Logits(z), Logits(z[:203]))
    assert_within_bounds(found, aligned(measure, Logits(z), Logits(z[:203])), measure.__name__)
    assert found.dtype == "f4" and not found[100:150, :50].diagonal().any()


@pytest.mark.parametrize("measure", [KL, CE])
def test_zeros_give_inf_only_where_it_is_due(measure, dtype, rng, eager):
    p, q = (shares(rng, 40, 130, dtype) for _ in range(2))
    p[:30, [0, 64, 129]], q[::2, 0], q[::3, 64], q[::5, 129] = 0, 0, 0, 0
    p[0, 64] = np.finfo(dtype).smallest_subnormal
    found = fl.pairwise(measure, p, q, normalize=True)
    assert_array_equal(np.isinf(found), (p > 0) @ (q == 0).T)
    assert_within_bounds(found, aligned(measure, p, q, normalize=True), measure.__name__)


@pytest.mark.quick
def test_against_scipy(rng):
    z = np.float32([[-31, -4, 52], [-29, -1e9, 52], [-1e9, -4, 52]] * 70)
    assert not fl.pairwise(KL, Logits(z)).diagonal().any()
    p, q = shares(rng, 90, 40), shares(rng, 70, 40)
    assert_allclose(fl.pairwise(JS, p, q), cdist(p, q, "jensenshannon") ** 2, 1e-12)
    assert_allclose(
        fl.pairwise(KL, p, q, base=2), special.rel_entr(p[:, None], q).sum(2) / np.log(2), 1e-12
    )
    assert_allclose(fl.pairwise(fl.total_variation, p), cdist(p, p, "cityblock") / 2, 1e-12)
    expected = (np.minimum(p[:, None], 2 * q) ** 2).sum(2)
    assert_allclose(fl.pairwise(partial(overlap, power=2), p, q), expected, 1e-12)


@pytest.mark.parametrize(
    ("measure", "options"),
    [
        (KL, {}),
        (JS, {}),
        (JS, {"weight": 0.2}),
        (KL, {"normalize": False}),
        (CE, {"clip": 0.05}),
        (CE, {"label_smoothing": 0.1, "class_weight": np.arange(9)}),
        (fl.brier_score, {}),
        (fl.renyi_divergence, {"alpha": 2}),
        (overlap, {}),
    ],
)
@pytest.mark.exhaustive(keep=3)
def test_blocks_and_options(measure, options, rng, small_blocks):
    p, q = shares(rng, 131, 9), shares(rng, 77, 9)
    assert_allclose(fl.pairwise(measure, p, q, **options), aligned(measure, p, q, **options), 1e-12)
    found = fl.pairwise(measure, p, **options)
    assert_allclose(found, aligned(measure, p, p, **options), 1e-12, 1e-15)
    if measure in (JS, fl.brier_score) and not options:
        assert_array_equal(found, found.T)


def test_dtypes_layouts_and_single_rows(rng, eager):
    counts = rng.integers(1, 200, (2, 30, 11))
    counts[1, :5] = counts[0, :5]
    expected = aligned(KL, *counts, normalize=True)
    for kind in "u1", ">i4", "f2", ml_dtypes.bfloat16:
        p, q = counts.astype(kind)
        found = fl.pairwise(KL, p[::-1], np.asfortranarray(q), normalize=True)[::-1]
        assert found.dtype == KL(p, q, normalize=True).dtype
        assert_within_bounds(found, expected, "kl_divergence")
    p, q = counts
    for measure in KL, fl.hellinger_distance:  # Equal rows go to the formula, as integers.
        for given in p, Logits(p.astype("i4") // 20):
            expected_alone = aligned(measure, given, given, normalize=True)
            assert_within_bounds(fl.pairwise(measure, given), expected_alone, measure.__name__)
    assert_allclose(fl.pairwise(KL, p.T, q.T, axis=0), expected, 1e-12)
    assert_allclose(fl.pairwise(KL, p[3], q), expected[3], 1e-12)
    assert_allclose(fl.pairwise(KL, p.T, q[7], axis=0), expected[:, 7], 1e-12)
    assert fl.pairwise(KL, p[:0], q).shape == (0, 30) == fl.pairwise(KL, p, q[:0]).T.shape


@shortcuts
def test_a_small_p_gets_the_same_bits_in_one_job(measure, dtype, rng, monkeypatch):
    monkeypatch.setattr(tiled, "_CLUSTER", 1)
    p, q = np.split(clustered(rng, 400, 37, dtype), [61])
    p[3, 5], p[7, 2], q[11, 0], q[20] = 0, -1, np.nan, np.eye(37)[0]
    found = fl.pairwise(measure, p, q, normalize=True, errors="nan")
    assert np.isnan(found).sum() == len(p) + len(q) - 1
    monkeypatch.setattr(tiled, "_strips", lambda *_: None)
    assert_array_equal(found, fl.pairwise(measure, p, q, normalize=True, errors="nan"))


def test_names(rng):
    p, q = shares(rng, 3, 3), shares(rng, 4, 3)
    expected, frame = aligned(KL, p, q), pd.DataFrame(p, list("xyz"), list("abc"))
    other = pd.DataFrame(q, columns=list("abc"))[list("cab")]
    assert_allclose(fl.pairwise(KL, frame, other), expected)
    weights = {"a": 2, "c": 5}
    found = fl.pairwise(CE, frame, other, class_weight=weights)
    assert_allclose(found, -(p * [2, 1, 5]) @ np.log(q).T)
    with pytest.raises(ValueError, match="class_weight has no names"):
        fl.pairwise(CE, frame, other, class_weight=[1, 2, 3])
    a, b = xr.DataArray(p.T, dims=("word", "text")), xr.DataArray(q, dims=("topic", "word"))
    assert_allclose(fl.pairwise(KL, a, b, axis="word"), expected)
    with pytest.raises(ValueError, match="'text' is not among"):
        fl.pairwise(KL, a, b)
    frame.loc["y", "b"] = -1
    with pytest.raises(ValueError, match=r"p\[1, 1\] is -1"):
        fl.pairwise(KL, frame, other)


@pytest.mark.parametrize("measure", [KL, JS, fl.total_variation])
def test_invalid_rows(measure, rng, small_blocks):
    p, q = shares(rng, 120, 9), shares(rng, 70, 9)
    p[101, 4], q[66] = np.nan, 0
    expected = aligned(measure, p, q, errors="nan")
    assert_allclose(fl.pairwise(measure, p, q, errors="nan"), expected, 1e-12)
    with pytest.raises(ValueError, match=r"q\[66, :\] sums to 0") as caught:
        fl.pairwise(measure, p, q)
    assert [cure.name for cure in caught.value.cures] == ["nan"]
    for function in fl.pairwise, fl.nearest:
        with pytest.raises(ValueError, match=r"p\[4, 101\] is nan"):
            function(measure, p.T, axis=0)


def test_slips(rng):
    p = shares(rng, 4, 4)
    for arguments, options, message in (
        ((p, p), {}, "takes a measure of two distributions first"),
        (("js", p), {}, "takes a measure"),
        ((fl.entropy, p), {}, "takes a measure"),
        ((fl.l2_loss, p), {}, "takes a measure"),
        ((KL, p, p[:, :3]), {}, "differ in their classes"),
        ((KL, p[0]), {}, "needs rows of p"),
        ((CE, [0, 1, 2, 3], p), {}, "takes no labels"),
        ((CE, p, [0, 1, 2, 3]), {}, "takes no labels"),
        ((CE, (p > 0.1) * 1, p), {}, "multi-hot"),
        ((KL, p[None]), {}, "reshape"),
        ((KL, p[:, :1]), {}, "two classes"),
        ((KL, p.T), {}, "sums to"),
        ((KL, p), {"reduction": "mean"}, "takes no reduction"),
        ((KL, p), {"k": 3}, "no option 'k'"),
        ((KL, p), {"axis": 2}, "out of bounds"),
        ((KL, p[0], p[1]), {"axis": 1}, "out of bounds"),
        ((fl.renyi_divergence, p), {}, "alpha"),
        ((KL, fl.top_k(p, 2), p), {}, "TopK"),
        ((KL, p), {"out": np.empty((4, 5))}, "out has shape"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            fl.pairwise(*arguments, **options)


def test_a_repeated_call_reads_its_own_data_and_options(rng):
    z, counts = rng.standard_normal((4, 3)), np.array([[2, 1, 0], [0, 3, 1]])
    for temperature, axis in (1, -1), (2, -1), (2, 0), (1, -1):
        q = rows.softmax(np.moveaxis(z, axis, -1) / temperature)
        found = fl.pairwise(KL, fl.Logits(z, temperature), axis=axis)
        assert_allclose(found, (q[:, None] * np.log(q[:, None] / q)).sum(-1), 1e-9)
    fl.pairwise(KL, fl.Logits(z), axis=1)
    with pytest.raises(ValueError, match="axis must be an integer"):
        fl.pairwise(KL, fl.Logits(z), axis=True)
    fl.pairwise(CE, counts, fl.Logits(z))
    with pytest.raises(ValueError, match="several ones in a row"):
        fl.pairwise(CE, counts.clip(0, 1), fl.Logits(z))
    with pytest.raises(ValueError, match=r"p\[0, 0\] is -2"):
        fl.pairwise(CE, -counts, fl.Logits(z))


def test_a_tensor_that_requires_grad():
    torch = pytest.importorskip("torch")
    z = torch.zeros(2, 3, requires_grad=True)
    with pytest.raises(TypeError, match="detach"):
        fl.pairwise(KL, Logits(z))
    assert not fl.pairwise(KL, Logits(z.detach())).any()


def test_out(rng, small_blocks, tmp_path):
    p = shares(rng, 70, 70)
    expected = fl.pairwise(JS, p)
    mapped_out = np.lib.format.open_memmap(tmp_path / "out.npy", "w+", float, expected.shape)
    framed = np.full((72, 75), 7.0)
    for out in (
        mapped_out,
        framed[1:-1, 2:-3],
        np.empty((70, 70), "f4", "F"),
        np.empty((70, 140))[:, ::2],
    ):
        assert fl.pairwise(JS, p, out=out) is out
        assert_allclose(out, expected, np.finfo(out.dtype).eps * 10)
    assert (framed == 7).sum() == framed.size - expected.size
    assert_array_equal(fl.pairwise(JS, p, out=p), expected)


def test_a_result_beyond_memory_is_refused(tmp_path):
    p = np.broadcast_to([0.5, 0.5], (10**7, 2))
    with pytest.raises(MemoryError, match=r"800,000\.0 GB.*nearest.*out="):
        fl.pairwise(JS, p)
    for name, text in ("proc/self/cgroup", "0::/box\n"), ("sys/fs/cgroup/box/memory.max", "1000\n"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    assert allowance.memory(tmp_path) == 1000 < allowance.memory()


@pytest.mark.parametrize("measure", [KL, JS])
def test_threads_change_no_bit(measure, rng, set_threads):
    p, found = clustered(rng, 900, 60, "f4"), []
    for count in 1, 3:
        set_threads(count)
        found.append(fl.pairwise(measure, p))
    assert_array_equal(*found)


def least(matrix, k):
    order = np.argsort(matrix, 1, stable=True)[:, :k]
    return np.take_along_axis(matrix, order, 1), order


@pytest.mark.parametrize("measure", [KL, JS, fl.total_variation])
@pytest.mark.parametrize("k", [1, 7, 150])
def test_nearest_is_the_least_of_pairwise_with_ties_by_index(measure, k, dtype, rng, small_blocks):
    every = clustered(rng, 160, 12, dtype)
    p, q = every[:60], every[rng.integers(160, size=300)]
    matrix = fl.pairwise(measure, p, q)
    for j, row in enumerate(q):  # Equal rows tie, in whichever blocks they lie.
        assert_array_equal(matrix[:, j], matrix[:, (q == row).all(1).argmax()])
    for found, expected in zip(fl.nearest(measure, p, q, k=k), least(matrix, k), strict=True):
        assert_array_equal(found, expected, strict=True)
    matrix = fl.pairwise(measure, q, q.copy())
    np.fill_diagonal(matrix, np.nan)
    assert_array_equal(fl.nearest(measure, q, k=k).indices, least(matrix, k)[1])


def test_nearest_of_inf_nan_and_negative_values():
    p, q = [[1.0, 0], [np.nan, 0]], [[np.nan, 1], [0, 1], [2, 0], [0, 2], [1, 1]]
    values, indices = fl.nearest(KL, p, q, k=5, normalize=False, errors="nan")
    assert_allclose(values, [[-np.log(2), 0, np.inf, np.inf, np.nan], [np.nan] * 5])
    assert indices.tolist() == [[2, 4, 1, 3, 0], [0, 1, 2, 3, 4]]
    assert fl.nearest(KL, [1, 0], [[1, 1], [1, 0]], k=1).indices.tolist() == [1]
    for given, k in ((q,), 5), ((p, q), 0), ((p, q), 6), ((p, q), 1.5), ((p, q[0]), 1):
        with pytest.raises(ValueError, match=r"k must be|q is a single row"):
            fl.nearest(KL, *given, k=k)


def test_nearest_holds_one_block(rng):
    p = shares(rng, 12_000, 8, "f4")
    assert traced_memory(lambda: fl.nearest(KL, p)) < 12_000**2 * 4 / 15


def test_dask(rng, eager):
    p, q = shares(rng, 50, 10), shares(rng, 33, 10)[np.arange(90) % 33]
    lazy = da.from_array(p, (17, 4)), da.from_array(q, (7, -1))
    for pair in lazy, (p, lazy[1]), (lazy[0], q):
        found = fl.pairwise(KL, *pair)
        assert isinstance(found, da.Array)
        assert_allclose(found.compute(), expected := aligned(KL, p, q), 1e-12)
        values, indices = da.compute(*fl.nearest(KL, *pair, k=20))
        assert_allclose(values, least(expected, 20)[0], 1e-12)
        assert_array_equal(indices, least(expected, 20)[1])
    found = fl.nearest(overlap, Logits(lazy[1].T), k=4, axis=0).indices
    assert_array_equal(found.compute(), fl.nearest(overlap, Logits(q), k=4).indices)
    q[80, 2] = -1
    failing = fl.pairwise(KL, p, da.from_array(q, 20))
    with pytest.raises(ValueError, match=r"q\[80, 2\] is -1"):
        failing.compute()


def test_ctrl_c_stops_within_a_block():
    code = """
    import signal

    p = np.random.default_rng(0).dirichlet(np.ones(2000), 9000)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    out = np.zeros((9000, 9000))

    def interrupt():
        while not out[0].any():
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt).start()
    try:
        fl.pairwise(fl.js_divergence, p, out=out)
    except KeyboardInterrupt:
        print(np.count_nonzero(out) < 1_500_000, fl.js_divergence([1, 0], [1, 0]))
    """
    assert processes.run(code, FASTLOSS_NUM_THREADS=2) == "True 0.0"
