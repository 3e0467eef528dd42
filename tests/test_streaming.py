"""One summary, from batches, processes and Dask's blocks."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastloss as fl
from fastloss import Logits as L

from .test_compare import assert_summary, expected_summary, models


@pytest.fixture
def rows(rng):
    """Documents that reach across batches."""
    return *models(rng, (12, 30, 9)), np.arange(12)[:, None] // 5 + np.arange(30) // 20


def in_batches(expected, size):
    return expected | {"worst_rows": [[*divmod(i, size), t] for i, t in expected["worst_rows"]]}


@pytest.mark.parametrize("grouped", [False, True])
def test_batches_and_merges_equal_all_rows_at_once(grouped, rows):
    z, w, labels, groups = rows
    first, second = (fl.Accumulator(partial(fl.compare, percentiles=[3])) for _ in range(2))
    for start in range(0, 12, 3):
        part = slice(start, start + 3)
        (first if start < 6 else second).update(
            L(z[part]),
            L(w[part]),
            labels[part],
            mask=labels[part] >= 0,
            groups=groups[part] if grouped else None,
        )
    first.summary()  # Looking changes nothing.
    total = first.merge(pickle.loads(pickle.dumps(second)))
    expected = expected_summary(z, w, labels, groups if grouped else None)
    assert_summary(total.summary(), in_batches(expected, 3))
    assert [total.count, total.mean, total.stderr] == pytest.approx(
        [expected[key] for key in ("rows", "kl_mean", "kl_stderr")]
    )
    report = fl.compare(L(z), L(w), labels, ignore_index=-100, groups=groups)
    assert total.summary()["kl_p3"] == report.summary(percentiles=[3])["kl_p3"]
    assert f"{total.mean:.6g}" in str(total)
    for key, values in total.by_group().items() if grouped else ():
        assert_allclose(values, report.by_group()[key], 1e-12)


def test_many_small_batches_from_threads(rng):
    (z, w, labels), groups = models(rng, (900, 5)), rng.integers(400, size=900)
    total = fl.Accumulator(fl.compare, ignore_index=-100)

    def update(part):
        total.update(L(z[part]), L(w[part]), labels[part], groups=groups[part])

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(update, np.arange(900).reshape(-1, 3)))
    expected = expected_summary(z, w, labels, groups)
    del expected["worst_rows"]  # The batches come in any order.
    assert_summary(total.summary(), expected)


def test_it_keeps_two_floats_a_row(dtype, rng):
    z, w, labels = models(rng, (1000, 3))
    batch, total = (
        (L(z.astype(dtype)), L(w.astype(dtype)), labels.clip(0)),
        fl.Accumulator(fl.compare),
    )
    total.update(*batch, groups=0)
    tracemalloc.start()
    for number in range(300):
        total.update(*batch, groups=number // 30)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert max(kept, len(pickle.dumps(total))) < 2 * dtype.itemsize * total.count + 100_000


@pytest.mark.parametrize("chunks", [(1, 7, 4), (12, 30, 9)], ids=str)
def test_dask_reads_each_block_once_and_returns_only_the_summary(chunks, rows):
    z, w, labels, groups = rows
    reads, results = [], []

    def read(block):
        reads.append(block.size)
        return block

    def scheduler(graph, keys):
        results.append(dask.get(graph, keys))
        return results[-1]

    lazy = L(z), L(da.from_array(w, chunks).map_blocks(read, meta=w[:0])), labels
    report = fl.compare(*lazy, mask=da.from_array(labels >= 0, 5), groups=groups)
    with dask.config.set(scheduler=scheduler):
        found = report.summary()
    expected = expected_summary(z, w, labels, groups)
    assert_summary(found, expected)
    assert sum(reads) == w.size
    assert len(pickle.dumps(results)) < 16 * labels.size + 12_000
    total = fl.Accumulator(fl.compare, ignore_index=-100).update(*lazy, groups=groups)
    assert_summary(total.summary(), in_batches(expected, 12))
    assert_summary(report.compute().summary(), expected)


def test_refusals_change_nothing():
    p = np.eye(2)
    total = fl.Accumulator(fl.compare).update(p, p, [0, 1])
    for call, message in (
        (lambda: total.update(p, p), "some batches have labels"),
        (lambda: total.update(p, p, [0, 1], groups=0), "some batches have groups"),
        (lambda: total.update(fl.top_k(p, 1), p, [0, 1]), "some batches have a TopK"),
        (lambda: total.update(p, -p, [0, 1]), r"q\[0, 0\] is -1"),
        (lambda: total.merge(fl.Accumulator(fl.compare, top_k=2)), "top_k=2"),
        (lambda: total.merge(fl.Accumulator(fl.entropy)), "of entropy into one of compare"),
        (lambda: total.summary(worst=101), "keeps the worst 100"),
        (lambda: fl.Accumulator(fl.compare, mask=[True]), "to update"),
        (lambda: fl.Accumulator(fl.compare, base=2), "no option 'base'"),
        (lambda: fl.Accumulator(fl.entropy).summary(), "only an Accumulator of compare"),
        (lambda: fl.Accumulator(fl.entropy).update(p, groups=0), "only an Accumulator of compare"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            call()
    assert total.update(p, p, [0, 1]).summary()["worst_rows"] == [[0, 0], [0, 1], [1, 0], [1, 1]]
    with pytest.warns(RuntimeWarning, match="no samples"):
        assert fl.Accumulator(fl.compare).summary()["rows"] == 0
