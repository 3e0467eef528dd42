"""Dask arrays give lazy results, equal to those in memory, whatever the chunks."""

import os
import threading
from functools import partial

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastloss as fl
from bench.memory import traced_memory
from fastloss import Logits as L

from . import processes, rows
from .test_compare import assert_summary, expected_summary, models

MEAN = {"reduction": "mean"}
# Each takes probabilities, logits, labels and weights.
CALLS = {
    "entropy": lambda p, z, y, w: fl.entropy(L(z, 2), base=2, keepdims=True),
    "first axis": lambda p, z, y, w: fl.entropy(p, axis=0, normalize=True),
    "labels": lambda p, z, y, w: fl.cross_entropy(y, L(z), ignore_index=0, sample_weight=w),
    "mean": lambda p, z, y, w: fl.cross_entropy(y, p, class_weight=np.arange(7), **MEAN),
    "perplexity": lambda p, z, y, w: fl.perplexity(y[:, 1:], L(z[:, :-1]), label_smoothing=0.1),
    "broadcast": lambda p, z, y, w: fl.kl_divergence(p[0, :1], L(z), sample_weight=w[0]),
    "sum": lambda p, z, y, w: fl.js_divergence(p, L(z), reduction="sum", keepdims=True),
    "one row": lambda p, z, y, w: fl.kl_divergence(p[0, 0], L(z[0, 0])),
    "grid": lambda p, z, y, w: fl.continuous_kl(p, abs(z), np.arange(7) ** 2, normalize=True),
    "elements": lambda p, z, y, w: fl.l1_loss(p, z),
    "axes": lambda p, z, y, w: fl.l2_loss(p, z, axis=(0, 2), sample_weight=w[..., None], **MEAN),
    "scalar": lambda p, z, y, w: fl.binary_cross_entropy(1, L(z), **MEAN),
    "gaussian": lambda p, z, y, w: fl.gaussian_kl(z, p[0], 0, w[..., None]),
    "information": lambda p, z, y, w: fl.self_information(p),
    "ufunc": lambda p, z, y, w: fl.rel_entr(p, abs(z)),
    "risk": lambda p, z, y, w: fl.structural_risk(fl.l1_loss, p, z, w, l2=0.5),
    "gradient": lambda p, z, y, w: fl.value_and_grad(
        fl.cross_entropy, y, L(z), ignore_index=1, **MEAN
    )[1],
    "gradient along axes": lambda p, z, y, w: fl.value_and_grad(fl.l2_loss, p, z, axis=1, **MEAN)[
        1
    ],
    "broadcast gradient": lambda p, z, y, w: fl.value_and_grad(fl.kl_divergence, p, L(z[0]))[1],
    "penalty's gradient": lambda p, z, y, w: fl.value_and_grad(fl.penalty, z, l1=2)[1],
}


def refuse_to_compute(*_, **__):
    raise AssertionError("a lazy call computed something")


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("lazy", ["pzyw", "p", "z", "yw"])
def test_lazy_results(name, lazy, rng):
    z = rng.standard_normal((5, 6, 7))
    arrays = {
        "p": rows.softmax(-z),
        "z": z,
        "y": rng.integers(7, size=(5, 6)),
        "w": rng.random((5, 6)),
    }
    chunks = {"p": (2, 6, 3), "z": ((1, 0, 4), 4, 7), "y": (3, 5), "w": (5, 1)}
    given = arrays | {key: da.from_array(arrays[key], chunks[key]) for key in lazy}
    with dask.config.set(scheduler=refuse_to_compute):
        result = CALLS[name](**given)
    expected = CALLS[name](**arrays)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    assert isinstance(result, da.Array) or lazy != "pzyw"
    assert_allclose(np.asarray(result), expected, 1e-12, strict=True)


def test_compare_and_accumulator(rng):
    z, w, labels = models(rng, (4, 30, 9))
    lazy, expected = L(da.from_array(w, (3, 7, 4))), expected_summary(z, w, labels)
    with dask.config.set(scheduler=refuse_to_compute):
        report = fl.compare(L(z), lazy, labels, ignore_index=-100)
        assert "lazy" in repr(report)
    assert_summary(report.summary(), expected)
    total = fl.Accumulator(fl.kl_divergence).update(L(z), lazy, sample_weight=labels >= 0)
    assert (total.mean, total.stderr) == pytest.approx((expected["kl_mean"], expected["kl_stderr"]))


def test_an_error_names_the_place_in_the_whole_array():
    z = np.zeros((9, 8, 6))
    z[7, 5, 4] = np.nan
    lazy = da.from_array(z, (2, 3, 2))
    for result in (
        fl.entropy(L(lazy)),
        fl.l1_loss(0, lazy, **MEAN),
        fl.kl_divergence(L(z[0]), L(lazy)),
    ):
        with pytest.raises(ValueError, match=r"\[7, 5, 4\] is nan"):
            result.compute()
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        fl.entropy(lazy[lazy[:, 0, 0] > 0])
    with pytest.raises(ValueError, match="lazy result"):
        fl.entropy(lazy, out=np.empty((9, 8)))


def test_odd_arrays():
    objects = da.from_array(np.array([0.5, 1.5], object), 1)
    assert_allclose(fl.l1_loss(objects, 0), [0.5, 1.5])
    filtered = da.from_array(np.array([[0.5, 0.5]]), ((0, 1, 0), 2))
    assert_allclose(fl.entropy(filtered, base=2), [1])
    assert_allclose(fl.kl_divergence(filtered, da.full((3, 2), 0.5, chunks=1)), [0, 0, 0])
    assert fl.entropy(L(da.zeros((10**4, 1024), chunks=(100, 512)))).npartitions >= 100
    z = L(da.from_array(np.array([[np.nan, 0], [0, 0]]), 1))
    slopes = fl.value_and_grad(fl.cross_entropy, [0, 0], z, errors="nan", **MEAN)[1]
    assert_allclose(slopes[1], [-0.25, 0.25])


def test_an_accumulator_computes_each_block_once(rng):
    values, seen = 1e9 + rng.random(400), []
    lazy = da.from_array(values, 100).map_blocks(lambda b: seen.append(1) or b, meta=values[:0])
    total = fl.Accumulator(fl.l1_loss).update(lazy, 0)
    assert len(seen) == 4
    assert total.stderr == pytest.approx((values - 1e9).std(ddof=1) / 20)


def block_or_death(marker, block, block_id=None):
    """The first worker to reach the middle of the array dies there."""
    if block_id == (6, 0) and not marker.exists():
        marker.touch()
        os._exit(1)
    return block


def helper_threads():
    return [thread.name for thread in threading.enumerate() if thread.name.startswith("fastloss")]


def run_on_a_cluster(marker):
    from distributed import Client, LocalCluster

    z, w, labels = models(np.random.default_rng(0), (3600, 1000))
    lazy = da.from_array(w, (300, 1000)).map_blocks(partial(block_or_death, marker), meta=w[:0])
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with (
        LocalCluster(dashboard_address="127.0.0.1:0", **options) as cluster,
        Client(cluster) as client,
    ):
        summary = fl.compare(L(z), L(lazy), labels, ignore_index=-100).summary()
        assert_summary(summary, expected_summary(z, w, labels))
        assert not any(client.run(helper_threads).values())
        with pytest.raises(ValueError, match=r"p\[3599\] is 1000"):
            fl.cross_entropy(np.r_[[0] * 3599, 1000], L(lazy), **MEAN).compute()


@pytest.mark.exhaustive
def test_a_cluster_that_loses_a_worker(tmp_path):
    code = (
        "import pathlib, sys, tests.test_dask as t; t.run_on_a_cluster(pathlib.Path(sys.argv[1]))"
    )
    process = processes.start("-c", code, tmp_path / "died", FASTLOSS_NUM_THREADS=4)
    errors = process.communicate(timeout=300)[1]
    assert process.returncode == 0, errors
    assert (tmp_path / "died").exists()


def test_a_memory_map_beside_dask_labels_is_not_copied(tmp_path):
    z = np.lib.format.open_memmap(tmp_path / "z.npy", "w+", np.float32, (4000, 2000))
    labels = da.zeros(4000, dtype=int, chunks=500)
    for given in z, np.load(tmp_path / "z.npy", "r")[:, ::-1], np.broadcast_to(z[0], z.shape):
        assert fl.perplexity(labels, L(given)).compute() == pytest.approx(2000)
        assert traced_memory(lambda x=given: fl.perplexity(labels, L(x)).compute()) < z.nbytes / 8


def test_a_buffer_may_be_filled_again_before_the_result_is_computed():
    buffer = np.ones(4)
    total = fl.l1_loss(da.zeros(4, chunks=2), buffer, reduction="sum")
    buffer[:] = 9
    assert total.compute() == 4


def test_a_lazy_grid_is_computed_once():
    grid, seen = np.array([0.0, 1]), []
    lazy = da.from_array(grid).map_blocks(lambda b: seen.append(1) or b, meta=grid[:0])
    kl = fl.continuous_kl(da.from_array(np.array([2.0, 0])), [1.0, 1.0], lazy, base=2)
    assert (kl.compute(), len(seen)) == (pytest.approx(1), 1)
