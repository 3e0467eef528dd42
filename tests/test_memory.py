"""No call allocates in proportion to its input, or reads past it."""

import math
import sys
import weakref

import numpy as np
import pytest

import fastloss as fl
from bench import cases, catalogue
from bench.memory import traced_memory
from fastloss._runtime import dispatch

from . import processes


@pytest.mark.parametrize("case", catalogue.every_path(4 * 10**6), ids=str)
def test_no_temporary_grows_with_the_input(case):
    assert traced_memory(cases.ours(case, cases.make_inputs(case))) < 2**21


CALLS = {
    "elements' moments": lambda x: fl.Accumulator(fl.l2_loss).update(x, 1),
    "rows' moments": lambda x: fl.Accumulator(fl.entropy).update(fl.Logits(x)),
    "weighted means": lambda x: fl.l2_loss(x, x, reduction="mean", axis=0, sample_weight=x),
    "a gradient": lambda x: fl.value_and_grad(fl.l2_loss, x, x, cotangent=x),
    "out": lambda x: fl.softmax(x, out=x),
    "groups": lambda x: fl.entropy(fl.Logits(x), groups=np.arange(50) % 3, reduction="mean"),
    "a report": lambda x: fl.compare(fl.Logits(x), fl.Logits(x)),
    "pairs": lambda x: fl.pairwise(fl.kl_divergence, fl.Logits(x)),
}


@pytest.mark.parametrize("call", CALLS)
def test_no_array_outlives_its_call(call, rng, monkeypatch):
    for table in "_plans", "_calls", "_families":
        monkeypatch.setattr(dispatch, table, {})
    x = rng.random((50, 40), np.float32)
    CALLS[call](x)
    left = weakref.ref(x)
    del x
    assert left() is None


def test_a_mean_over_axes_that_lie_apart():
    a = np.zeros((4096, 64, 8, 8), np.float32)
    assert traced_memory(lambda: fl.l2_loss(a, a, reduction="mean", axis=(0, 2, 3))) < 2**20


def test_the_measurement_sees_a_copy():
    p = np.full((4000, 1000), 1e-3, np.float32)
    assert traced_memory(lambda: fl.entropy(p.copy())) > p.nbytes / 2


def test_a_gradient_can_replace_its_logits_without_a_copy():
    z, labels = np.zeros((4000, 1000), np.float32), np.zeros(4000, int)
    options = {"reduction": "mean", "out": z}
    assert (
        traced_memory(
            lambda: fl.value_and_grad(fl.cross_entropy, labels, fl.Logits(z), **options)[0]
        )
        < 2**20
    )


@pytest.mark.exhaustive
def test_more_than_2_to_the_31_elements():
    counts = np.zeros(2**31 + 2**20, np.uint8)  # Untouched pages take no memory.
    counts[[5, -1]] = 1
    assert fl.entropy(counts) == pytest.approx(math.log(2), rel=1e-12)
    assert fl.cross_entropy(len(counts) - 1, counts) == pytest.approx(math.log(2), rel=1e-12)
    assert fl.l1_loss(counts, 0, reduction="sum") == 2
    with pytest.raises(ValueError, match=r"p\[1, :\] sums to 0"):
        fl.entropy(counts.reshape(-1, 2**20))
    counts[-1] = 255
    with pytest.raises(ValueError, match=r"p\[2048, 1048575\] is -1"):
        fl.entropy(counts.view(np.int8).reshape(-1, 2**20), normalize=False)


GUARDED = """
    import ctypes, itertools, mmap

    PAGE, SIZE = mmap.PAGESIZE, 2**21
    def fenced():
        memory = np.frombuffer(mmap.mmap(-1, SIZE + 2 * PAGE), np.uint8)
        for fence in memory[:PAGE], memory[-PAGE:]:
            assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.ctypes.data), PAGE, 0)
        return memory[PAGE:-PAGE]
    first, second, third = fenced(), fenced(), fenced()

    def place(memory, shape, dtype, order, at_end):
        size = np.prod(shape) * np.dtype(dtype).itemsize
        array = (memory[SIZE - size :] if at_end else memory[:size]).view(dtype)
        array[...] = 1
        return array.reshape(shape, order=order)

    calls = 0
    for dtype, rows, classes, order, at_end, step in itertools.product(
        ["f2", "f4", "f8"], [1, 3, 7, 64, 67], [2, 3, 5, 8, 13, 33, 257, 2051],
        "CF", [0, 1], [1, -1],
    ):
        how = (rows, classes), dtype, order, at_end
        z, out = (place(memory, *how)[::step, ::step] for memory in (first, second))
        labels = place(third, (rows,), "i1", order, at_end)[::step]
        fl.value_and_grad(fl.cross_entropy, labels, fl.Logits(z), sample_weight=labels, out=out)
        fl.kl_divergence(fl.Logits(z), fl.Logits(out))
        fl.value_and_grad(fl.kl_divergence, fl.top_k(fl.Logits(z), 1), fl.Logits(z), out=out)
        fl.l2_loss(z, z, out=out)
        fl.l2_loss(z[:, 1:], place(second, (rows, classes - 1), dtype, "C", at_end))
        fl.l2_loss(z.T[:, 1:], z.T[:, :-1], reduction="sum", axis=(0, 1)[:at_end + 1])
        fl.entropy(z, normalize=True, out=place(third, (rows,), dtype, order, at_end))
        calls += 1
    print(calls, flush=True)
    ctypes.string_at(first.ctypes.data + SIZE, 1)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.quick
def test_nothing_is_touched_beyond_an_array():
    process = processes.start("-c", processes.script(GUARDED))
    output, errors = process.communicate()
    assert output == "960\n", errors
    assert process.returncode < 0, "the guard page did not stop a read of it"
