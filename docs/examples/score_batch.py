"""Score 200 MB of language-model logits, and time the same work in NumPy."""

import timeit

import numpy as np

import fastloss as fl

rng = np.random.default_rng(0)
reference = 3 * rng.standard_normal((1000, 50257), np.float32)
model = reference.astype(np.float16).astype(np.float32)  # As if it were quantised.
labels = reference.argmax(-1)


def log_softmax(z: np.ndarray) -> np.ndarray:
    shifted = z - z.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def numpy_entropy() -> float:
    log_q = log_softmax(model)
    return -(np.exp(log_q) * log_q).sum(-1).mean()


def numpy_kl() -> float:
    log_p = log_softmax(reference)
    return (np.exp(log_p) * (log_p - log_softmax(model))).sum(-1).mean()


p, q = fl.Logits(reference), fl.Logits(model)
jobs = {
    "entropy": (lambda: fl.entropy(q, reduction="mean"), numpy_entropy),
    "cross-entropy": (
        lambda: fl.cross_entropy(labels, q, reduction="mean"),
        lambda: -log_softmax(model)[np.arange(len(labels)), labels].mean(),
    ),
    "KL": (lambda: fl.kl_divergence(p, q, reduction="mean"), numpy_kl),
}
print(f"{'mean, in nats':<14}{'fastloss':>13}{'NumPy':>13}{'fastloss ms':>13}{'NumPy ms':>10}")
for name, calls in jobs.items():
    ours, theirs = (call() for call in calls)  # The first call compiles.
    fast, slow = (min(timeit.repeat(call, number=1, repeat=3)) * 1e3 for call in calls)
    print(
        f"{name:<14}{ours:13.6g}{theirs:13.6g}{fast:13.1f}{slow:10.1f}   {slow / fast:.0f}× faster"
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
