"""Time small calls whose shapes or parameters never repeat, against one call that does."""

import itertools
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

import fastloss as fl

_CALLS = 5000  # More than any table of plans holds.


def _seconds(calls: Iterable[Callable[[], Any]]) -> float:
    began = time.perf_counter()
    for call in calls:
        call()
    return time.perf_counter() - began


def _over_repeated(calls: list[Callable[[], Any]]) -> float:
    """Every hundredth call is repeated a hundred times, which is the same work in all."""
    repeated = [call for call in calls[50::100] for _ in range(100)]
    turns = [(_seconds(calls), _seconds(repeated)) for _ in range(7)]
    return min(new for new, _ in turns) / min(old for _, old in turns)


def changing_over_repeated() -> dict[str, float]:
    rng = np.random.default_rng(0)
    z, labels = rng.standard_normal((2, _CALLS + 2), np.float32), np.zeros(100, int)
    shapes = list(itertools.product(range(2, 52), range(2, 102)))
    batches = [(labels[:n], np.resize(z, (n, k))) for n, k in shapes]
    numbers, (t, y) = rng.uniform(0.5, 2, _CALLS).tolist(), z[:, :10]
    batches.sort(key=lambda batch: batch[1].size)

    def loss(labels: Any, z: Any) -> Any:
        return fl.cross_entropy(labels, fl.Logits(z), reduction="mean")

    def tempered(temperature: float) -> Any:
        return fl.kl_divergence(fl.Logits(t, temperature), fl.Logits(y, temperature))

    families = {
        "l2_loss, a new length each": [
            partial(fl.l2_loss, *z[:, :n]) for n in range(2, _CALLS + 2)
        ],
        "cross_entropy, a new shape each": [partial(loss, *batch) for batch in batches],
        "kl_divergence, a new temperature each": [partial(tempered, x) for x in numbers],
        "huber_loss, a new delta each": [partial(fl.huber_loss, t, y, delta=x) for x in numbers],
    }
    return {name: _over_repeated(calls) for name, calls in families.items()}
