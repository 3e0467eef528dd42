"""llama.cpp's reference file."""

import os

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import fastloss as fl
from fastloss import Logits as L
from fastloss._interop import blocks
from fastloss.cli import main

from .test_compare import assert_summary, expected_summary
from .test_files import refused

CHUNKS, CONTEXT, CLASSES = 3, 21, 2501
ROWS = CONTEXT - 1 - CONTEXT // 2


def write(name, logits, tokens):
    """Returns the log-probabilities as llama.cpp reads them back."""
    logs = special.log_softmax(logits, -1)
    peak = logs.max(-1, keepdims=True)
    least = np.maximum(logs.min(-1, keepdims=True), peak - 16).astype("f4")
    scale = ((peak - least) / 65535).astype("f4")
    codes = np.rint((logs - least) / scale).clip(0, 65535).astype("u2")
    rows = np.dstack([scale.view("u2"), least.view("u2"), codes, codes[..., :1]])
    with open(name, "wb") as file:
        file.write(b"_logits_" + np.int32([CONTEXT, CLASSES, CHUNKS, *tokens.flat]).tobytes())
        file.write(rows.tobytes())
    return codes * scale.astype(float) + least


@pytest.fixture
def pair(tmp_path, monkeypatch, rng):
    """Both models' logits, the labels, and the reference as it is stored."""
    monkeypatch.chdir(tmp_path)
    z = rng.standard_normal((CHUNKS, ROWS, CLASSES)) * 4
    w, tokens = (
        z + rng.standard_normal(z.shape) * 0.1,
        rng.integers(CLASSES, size=(CHUNKS, CONTEXT)),
    )
    tokens[:, -ROWS:] = np.argsort(-z)[..., 2]
    write("model.bin", w, tokens)
    write("other.kld", w, (tokens + np.eye(*tokens.shape, dtype=int)) % CLASSES)
    return z, w, tokens[:, -ROWS:], write("base.kld", z, tokens)


@pytest.mark.quick
def test_figures_are_those_of_the_logits_before_they_were_stored(pair, figures):
    z, w, labels, _ = pair
    np.save("w", w)
    expected = expected_summary(z, w, labels)
    for model in "model.bin", "w.npy --logits":
        found = figures(f"{model} --reference base.kld")
        assert found["top_agreement"] == expected["top_agreement"]
        for keys, tolerance in (
            (("perplexity_p", "perplexity_q"), 1e-4),
            (("kl_mean", "kl_p95"), 0.01),
        ):
            assert_summary(found, {key: expected[key] for key in keys}, tolerance)


def test_the_floor_gets_only_the_mass_that_is_left(pair):
    z, _, labels, stored = pair
    logits, found = fl.load("base.kld")
    assert_array_equal(found, labels)
    floor, decoded = stored == stored.min(-1, keepdims=True), np.asarray(logits.values)
    assert_allclose(decoded[~floor], stored[~floor], 0, 2e-6)
    excess = [np.median(abs(np.exp(x, dtype=float).sum(-1) - 1)) for x in (stored, decoded)]
    assert excess[1] < 2e-6 < 1e-5 < excess[0]
    # But a label there keeps the stored value, as in llama.cpp's perplexity.
    tokens = np.pad(z.argmin(-1), [(0, 0), (CONTEXT - ROWS, 0)])
    write("rare.kld", z, tokens)
    logits, rare = fl.load("rare.kld")
    assert_allclose(fl.cross_entropy(rare, logits), -stored.min(-1), 1e-5)


def test_every_measure_takes_it_block_by_block(pair, monkeypatch):
    monkeypatch.setattr(blocks, "DECODED_VALUES", 4 * CLASSES)
    (logits, labels), w = fl.load("base.kld"), L(pair[1])
    groups, top = np.array([[2], [0], [1]]), fl.top_k(w, 4)
    for call in (
        lambda p: fl.entropy(p, keepdims=True),
        lambda p: fl.entropy(L(p.values[1, 2:5], 2), out=np.empty(3)),
        lambda p: fl.entropy(L(p.values[0, 0])),
        lambda p: fl.entropy(p, axis=1),
        lambda p: fl.perplexity(labels, p, sample_weight=groups),
        lambda p: fl.hellinger_distance(L(w.values[0]), p, groups=groups, reduction="mean"),
        lambda p: fl.js_divergence(p, L(da.from_array(w.values, 2000))),
        lambda p: fl.value_and_grad(fl.kl_divergence, p, w, reduction="sum")[1],
        lambda p: fl.Accumulator(fl.cross_entropy).update(labels, p).stderr,
        lambda p: fl.compare(p, w, labels, groups=groups).by_group()["perplexity_ratio"],
        lambda p: fl.top_k(p, 3).log_probabilities,
        lambda p: fl.kl_divergence(top, p),
        lambda p: fl.softmax(p),
        lambda p: fl.logsumexp(p, axis=None),
    ):
        assert_allclose(call(logits), call(L(np.asarray(logits.values))), 1e-6)
    with pytest.raises(TypeError, match="Logits already"):
        fl.entropy(L(logits))
    pair[1][2, 7, 5] = np.nan
    with pytest.raises(ValueError, match=r"q\[2, 7, 5\] is nan"):
        fl.kl_divergence(logits, w)


@pytest.mark.usefixtures("pair")
def test_refusals(run):
    assert main(["top", "base.kld", "-o", "top.safetensors"]) == 0
    for reference in "base.kld", "top.safetensors":
        assert run(f"model.bin --reference {reference}")[0] == 0
        assert refused(run(f"other.kld --reference {reference}"), "other tokens than 'other.kld'")
    assert refused(run("base.kld --shift"), "leave out --shift")
    np.save("w", np.zeros((CHUNKS, ROWS, CLASSES)))
    assert refused(run("w.npy --reference base.kld"), "say what 'w.npy' holds")
    with open("other.kld", "r+b") as file:
        file.seek(-2 * (CLASSES + 5), os.SEEK_END)
        file.write(np.float32(np.nan).tobytes())
    assert refused(run("other.kld"), "'other.kld' is damaged: its row [2, 9]")
    for zeroed in 2 * CLASSES, 6 * (CLASSES + 5):  # As an interrupted copy leaves it.
        with open("model.bin", "r+b") as file:
            file.seek(-zeroed, os.SEEK_END)
            file.write(bytes(zeroed))
        assert refused(run("model.bin"), f"is damaged: its row [2, {9 if zeroed < 6000 else 7}]")
    for size in os.path.getsize("base.kld") - 1, 100, 12:
        os.truncate("base.kld", size)
        assert refused(run("base.kld"), "'base.kld' is truncated", "lacks")
