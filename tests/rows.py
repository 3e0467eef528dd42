"""Pairs of logits of the kinds that real models give, and that break careless arithmetic."""

import itertools

import numpy as np

from bench.table import MEASURES, TABLE
from fastloss import Logits

FORMS = "probabilities", "logits"
MIXES = [
    (name, forms)
    for name in MEASURES
    for forms in itertools.product(FORMS, repeat=len(TABLE[name].operands))
]
MIX_IDS = ["-".join([name, *forms]) for name, forms in MIXES]


def _near(scale):
    return lambda z, noise, rng: (z, z + noise * scale)


def _confident(gap, noise_scale):
    def make(z, noise, rng):
        z[rng.integers(len(z))] += gap
        return z, z + noise * noise_scale

    return make


def _masked(p_share, q_share, fill=-np.inf):
    def make(z, noise, rng):
        order = rng.permutation(len(z)) if rng.random() < 0.5 else np.arange(len(z))
        w = z + noise * rng.choice([1e-3, 1])
        z[order[: int(len(z) * p_share)]] = fill
        w[order[: int(len(z) * q_share)]] = fill
        return z, w

    return make


def _one_class_moves(z, noise, rng):
    w = np.zeros_like(z)
    w[rng.integers(len(z))] = 10 ** rng.uniform(-5, 1)
    return np.zeros_like(z), w


def _flat_tail(z, noise, rng):
    w = np.zeros_like(z)
    z, w[0] = w.copy(), rng.uniform(0, np.log(len(z)) + 1)
    z[0] = w[0] + rng.uniform(-1.5, 1.5)
    return z, w


KINDS = {
    "unrelated": lambda z, noise, rng: (z, noise * 3),
    "identical": _near(0),
    **{f"near {scale}": _near(scale) for scale in (0.5, 0.05, 1e-3, 1e-5, 1e-9)},
    "far from zero": lambda z, noise, rng: (z - 121, z - 121 + noise * 1e-3),
    "shifted": lambda z, noise, rng: (z, z + 77.7 + noise * 1e-4),
    "scaled": lambda z, noise, rng: (z, z + 0.004),
    "confident": _confident(25, 0.5),
    "very confident": _confident(65, 1e-3),
    "confidently wrong": lambda z, noise, rng: (z * 12, noise * 30),
    "subnormal in float32": lambda z, noise, rng: (z * 15, z * 15 + noise),
    "subnormal in float64": lambda z, noise, rng: (z * 130, z * 130 + noise),
    "both masked": _masked(0.9, 0.9),
    "p masked": _masked(0.7, 0),
    "q masked": _masked(0, 0.5),
    "masked by -1e9": _masked(0.6, 0.6, -1e9),
    "masked by the least float32": _masked(0.6, 0.3, np.finfo(np.float32).min),
    "rising": lambda z, noise, rng: (np.sort(z), np.sort(z) + noise * 0.01),
    "rising and falling": lambda z, noise, rng: (np.sort(z), -np.sort(z)),
    "ties": lambda z, noise, rng: (z.round(), (z + noise * 0.2).round()),
    "one class moves": _one_class_moves,
    "flat tail": _flat_tail,
}


def hard_logits(rng, classes, distinct=12, kinds=KINDS):
    """Two matrices with a row of each kind. Few distinct values keep the oracle fast, and make
    rounding errors add up instead of cancelling.
    """
    pairs = []
    for kind in kinds:
        palette = rng.standard_normal((2, min(classes, distinct)))
        picks = rng.integers(distinct, size=classes) if classes > distinct else np.arange(classes)
        pairs.append(KINDS[kind](palette[0, picks] * 2, palette[1, picks], rng))
    return np.stack(pairs, 1)


def softmax(z, axis=-1):
    masses = np.exp(z - z.max(axis, keepdims=True))
    return masses / masses.sum(axis, keepdims=True)


def given(form, logits, dtype, temperature=1.0):
    if form == "logits":
        return Logits(logits.astype(dtype), temperature)
    return softmax(logits).astype(dtype)


def arguments(forms, pair, dtype, temperature=1.0):
    return [
        given(form, logits, dtype, temperature) for form, logits in zip(forms, pair, strict=False)
    ]


def mapped(function, argument):
    """Apply a function to the array inside an argument."""
    if isinstance(argument, Logits):
        return Logits(function(argument.values), argument.temperature)
    return function(argument)
