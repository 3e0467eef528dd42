"""A call that borrows a plan gives just what it would give as the first call of the process."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from scipy import special

import fastloss as fl
from fastloss import Logits as L
from fastloss._runtime import dispatch

from . import rows


def outcome(call):
    try:
        return call()
    except ValueError as error:
        return str(error)


def assert_alike_whatever_came_before(calls, monkeypatch):
    """Returns the share of the calls that needed no checks of their own."""
    settled, settle = [], dispatch.settle
    monkeypatch.setattr(dispatch, "settle", lambda *args: settled.append(1) or settle(*args))
    together = [outcome(call) for call in calls]
    borrowed = 1 - len(settled) / len(calls)
    for call, found in zip(calls, together, strict=True):
        for table in "_plans", "_calls", "_families":
            monkeypatch.setattr(dispatch, table, {})
        assert_equal(found, outcome(call))
    return borrowed


def accumulated(*arrays):
    total = fl.Accumulator(fl.l2_loss).update(*arrays)
    return total.mean, total.stderr, total.count


CALLS = {
    "pointwise": lambda z, w, y: fl.l2_loss(z, w),
    "against a number": lambda z, w, y: fl.l2_loss(0.5, w, reduction="mean"),
    "weighted": lambda z, w, y: fl.l2_loss(z, w, sample_weight=abs(z), reduction="sum"),
    "labels": lambda z, w, y: fl.cross_entropy(y, L(w), sample_weight=y),
    "one reference": lambda z, w, y: fl.kl_divergence(L(z[0, 0]), L(w)),
    "gradient": lambda z, w, y: fl.value_and_grad(fl.cross_entropy, y, L(w), reduction="mean"),
    "compare": lambda z, w, y: fl.compare(L(z), L(w)).columns(),
    "Accumulator": lambda z, w, y: accumulated(z, w),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.quick
def test_new_lengths(name, rng, monkeypatch):
    calls = []
    for low in (1, 1, 2), (2, 16, 32), (1, 256, 256), (1, 2, 2**16):
        for _ in range(25):
            shape = rng.integers(low, np.multiply(low, 1.3) + 2)
            z, w = rng.standard_normal((2, *shape), np.float32)
            if rng.random() < 0.15:
                w.flat[rng.integers(w.size)] = np.nan
            calls.append(partial(CALLS[name], z, w, rng.integers(shape[2], size=shape[:2])))
    assert assert_alike_whatever_came_before(calls, monkeypatch) > 0.2


def test_shapes_that_are_refused_among_their_kin(monkeypatch):
    calls = []
    for a, b, c in np.ndindex(3, 8, 8):
        x = np.ones((a, b, c), np.float32)
        calls += [
            partial(fl.cross_entropy, np.arange(1, c + 1), L(x)),  # Labels, if a·b is c.
            partial(fl.l2_loss, x[:1], x[:1], sample_weight=np.ones(c, np.float32)),
            partial(fl.l2_loss, x, np.ones((a, b, 5), np.float32)),
            partial(fl.cross_entropy, np.zeros((a, 5), int), L(x)),
        ]
    assert assert_alike_whatever_came_before(calls, monkeypatch) > 0


def test_new_numbers(rng, monkeypatch):
    z, w = rng.standard_normal((2, 3, 5), np.float32)
    numbers = [*rng.uniform(0.01, 3, 40).tolist(), 1.0, 2.0, 5.0, 0.0, -1.0, 1e-30, 1e30, np.nan]
    calls = []
    for x in rng.permutation(numbers * 2).tolist():
        calls += [
            partial(fl.huber_loss, z, w, delta=x),
            partial(fl.huber_loss, z, w, delta=np.float16(np.inf if x > 9 else x)),
            partial(fl.entropy, L(z), base=x),
            partial(fl.cross_entropy, [0, 1, 2], L(w), label_smoothing=x),
            partial(fl.cross_entropy, [0, 1, 2], L(w), ignore_index=x),
            lambda x=x: fl.kl_divergence(L(z, x), L(w, x)),
            lambda x=x: fl.kl_divergence(L(z, x), L(w, 2.0)),
        ]
    assert assert_alike_whatever_came_before(calls, monkeypatch) > 0.3
    for x in numbers[:40]:
        p, q = (rows.softmax(a.astype(float) / x) for a in (z, w))
        assert_allclose(
            fl.kl_divergence(L(z, x), L(w, x)), special.rel_entr(p, q).sum(-1), 1e-5, 1e-13
        )
