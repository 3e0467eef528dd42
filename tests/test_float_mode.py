"""No result depends on a thread's flush-to-zero or rounding mode, or on NumPy's error state."""

import ctypes
import platform
import sys
from contextlib import contextmanager

import dask
import dask.array as da
import numpy as np
import pytest

import fastloss as fl
from fastloss import Logits as L

from . import processes

pytestmark = pytest.mark.quick
glibc = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="sets glibc's fenv_t")
# Which 32-bit word of fenv_t holds the mode, and the bits of each.
WORD, MODES = (
    (7, {"flush": 0x8040, "flush results": 0x8000, "down": 0x2000, "up": 0x4000, "chop": 0x6000})
    if platform.machine() == "x86_64"
    else (0, {"flush": 1 << 24, "up": 1 << 22, "down": 2 << 22, "chop": 3 << 22})
)
P, Q, KL = np.float32([0.5, 0.5]), np.float32([1, 1e-40]), 45.35856


def _environment():
    words = (ctypes.c_uint32 * 8)()
    ctypes.CDLL("libm.so.6").fegetenv(words)
    return words


@contextmanager
def mode(name):
    old, new = _environment(), _environment()
    new[WORD] |= MODES[name]
    ctypes.CDLL("libm.so.6").fesetenv(new)
    try:
        yield
        assert _environment()[WORD] & MODES[name] == MODES[name], "the caller's mode was not kept"
    finally:
        ctypes.CDLL("libm.so.6").fesetenv(old)


def calls():
    """The inputs are made here, so that only the calls run in the other mode."""
    z = np.random.default_rng(0).standard_normal((2, 300, 7)).astype("f4")
    z[:, :, 0], tiny = -100, np.float32([1e-40, 3e-45])
    labels, grid = np.arange(300) % 7, np.array([0, 1e-310, 1])
    lazy, far = da.from_array(z[0], (50, 7)), L([[0.0, 800], [0.0, 1]])
    many = np.broadcast_to(Q, (10**6, 2))

    def accumulated():
        total = fl.Accumulator(fl.perplexity).update(labels, L(z[0]))
        return total.mean, total.stderr, total.sum

    def computed(result):
        return dask.compute(result, scheduler="synchronous")[0]

    return [
        lambda: fl.kl_divergence(P, many),
        lambda: fl.kl_divergence(L(z[0], 0.7), L(z[1], 0.7), base=3, reduction="mean"),
        lambda: fl.perplexity(labels, L(z[0])),
        lambda: fl.cross_entropy([0, 1], [P, P], class_weight=tiny, reduction="mean"),
        lambda: fl.value_and_grad(fl.l2_loss, 0, tiny, reduction="mean")[1],
        lambda: fl.l1_loss(0, tiny, reduction="sum", out=np.empty((), "f2")),
        lambda: fl.l1_loss(z[0], z[1], reduction="mean", axis=0),
        lambda: fl.structural_risk(fl.l1_loss, z[0], z[1], z, l1=0.1),
        lambda: fl.continuous_kl([1, 2, 3], [3, 2, 1], grid),
        lambda: (fl.entr(tiny), fl.xlogy(P, tiny), fl.rel_entr(P, tiny)),
        lambda: (fl.xlogy(np.ones(2), tiny), fl.rel_entr(tiny, np.ones(2))),
        lambda: list(fl.compare(far, L([[0.0, 1]] * 2), [0, 0]).summary(worst=0.0).values()),
        accumulated,
        lambda: computed(fl.value_and_grad(fl.cross_entropy, labels, L(lazy), reduction="mean")),
    ]


def bits(result):
    if isinstance(result, list | tuple):
        return list(map(bits, result))
    return np.asarray(result).tobytes()


@glibc
@pytest.mark.parametrize("name", MODES)
def test_the_same_bits_in_any_mode(name, set_threads):
    for number, call in enumerate(calls()):
        set_threads(2)  # A new pool, whose threads begin in the caller's mode.
        with mode(name):
            found = call()
        assert bits(found) == bits(call()), number


def test_the_same_bits_when_numpy_raises_at_every_flag():
    for number, call in enumerate(calls()):
        with np.errstate(all="raise"):
            found = call()
        assert bits(found) == bits(call()), number


@glibc
def test_the_modes_do_change_arithmetic():
    tiny, one = sys.float_info.min, 1.0
    with mode("flush"):
        assert tiny / 2 == 0
    with mode("up"):
        assert one + tiny > 1


@glibc
def test_kernels_that_are_compiled_in_another_mode_are_right(tmp_path):
    code = f"""
import ctypes
import numpy as np
p, q, tiny = np.float32([0.5, 0.5]), np.float32([1, 1e-40]), np.array([5e-324] * 2)
libm, words = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
libm.fegetenv(words)
words[{WORD}] |= {MODES["flush"]}
libm.fesetenv(words)
import fastloss as fl
print(fl.kl_divergence(p, q), fl.entropy(tiny, normalize=True, base=2))
"""
    quiet = "-Wignore:The value of the smallest subnormal"  # Older NumPy, when Numba is imported.
    found = processes.finish(processes.start(quiet, "-c", code, NUMBA_CACHE_DIR=tmp_path))
    assert list(map(float, found.split())) == pytest.approx([KL, 1])


@pytest.mark.parametrize("library", ["jax", "torch"])
def test_a_pool_that_was_started_under_another_library(library):
    pytest.importorskip(library)
    start = {
        "jax": "import jax; jax.jit(lambda: jax.pure_callback(work, np.zeros(2, 'f4')))().item(0)",
        "torch": "import torch; torch.set_flush_denormal(True); work()",
    }
    code = f"""
        p, q = np.float32([0.5, 0.5]), np.tile(np.float32([1, 1e-40]), (4_000_000, 1))
        def work():
            kl = fl.kl_divergence(p, q)
            print(kl.min(), kl.max(), end=" ")
            return kl[:2]
        {start[library]}
        work()
    """
    found = processes.run(code, JAX_PLATFORMS="cpu", FASTLOSS_NUM_THREADS=2).split()
    assert list(map(float, found)) == pytest.approx([KL] * 4)
