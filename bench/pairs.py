"""Pairs, neighbours, sparse rows and drift, beside what their users would run instead."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
from scipy.spatial.distance import cdist

import fastloss as fl

from .contests import Contest, main

_ROUGH = 1e-4  # In float32 the peers' entries are off by a share of the largest.


def _rows(rows: int, classes: int, dtype: str, clusters: int = 0, seed: int = 0) -> Any:
    """In a cluster, probabilities are 1% apart. Every seed has the same clusters."""
    rng = np.random.default_rng(seed)
    weights = rng.exponential(size=(rows, classes))
    if clusters:
        centres = np.random.default_rng(99).exponential(size=(clusters, classes))
        weights = centres[rng.integers(clusters, size=rows)] * rng.lognormal(0, 0.01, weights.shape)
    return (weights / weights.sum(1, keepdims=True)).astype(dtype)


def _both(rows: int, classes: int, dtype: str, shrink: int, clusters: int = 0) -> list[Any]:
    return [_rows(max(20, rows // shrink), classes, dtype, clusters, seed) for seed in (0, 1)]


def _js(xp: Any, p: Any, q: Any) -> Any:
    """With one logarithm for each class of a pair."""
    m = (p[:, None] + q[None]) / 2
    own = (p * xp.log(p)).sum(1)[:, None] + (q * xp.log(q)).sum(1)
    return own / 2 - (m * xp.log(m)).sum(2)


def jensen_shannon(rows: int, classes: int, dtype: str) -> Iterator[Contest]:
    import jax
    import torch

    jax.config.update("jax_enable_x64", True)
    torch.set_num_threads(fl.get_num_threads())
    pair, text = _both(rows, classes, dtype, 1), f"`pairwise` JS, {rows}²×{classes} {dtype}"
    ours, target = partial(fl.pairwise, fl.js_divergence, *pair), 3 if dtype == "float32" else 2
    contest = partial(Contest, text, target=target, ours=ours, tolerance=_ROUGH)
    torch.compiler.reset()
    compiled = torch.compile(partial(_js, torch), dynamic=False)
    yield contest("torch.compile", theirs=partial(compiled, *map(torch.from_numpy, pair)))
    jitted = partial(jax.jit(partial(_js, jax.numpy)), *map(jax.numpy.asarray, pair))
    yield contest("JAX", theirs=lambda: jitted().block_until_ready())


def _jensen_shannon(shrink: int) -> Iterator[Contest]:
    for dtype in "float32", "float64":
        for rows, classes in [(2500, 16), (700, 300), (200, 4000)][: 1 if shrink > 1 else None]:
            yield from jensen_shannon(rows // shrink, classes, dtype)
    p, q = _both(700, 300, "float32", shrink)
    ours = partial(fl.pairwise, fl.js_divergence, p, q)
    text = "`pairwise` JS, 700²×300 float32"
    yield Contest(text, "SciPy", 100, ours, lambda: cdist(p, q, "jensenshannon") ** 2)
    alone = partial(fl.pairwise, fl.js_divergence, p := _both(2000, 300, "float32", shrink)[0])
    text = "`pairwise` JS of p alone, 2000²×300 float32"
    yield Contest(text, "p against a copy", 1.8, alone, partial(alone, p.copy()))


def _kl(xp: Any, p: Any, q: Any) -> Any:
    found = -p @ xp.log(q).T
    found += (p * xp.log(p)).sum(1)[:, None]
    return found


PRODUCTS: dict[Any, Callable[..., Any]] = {
    fl.kl_divergence: lambda p, q: p @ np.log(q).T,
    fl.cross_entropy: lambda p, q: p @ np.log(q).T,
    fl.hellinger_distance: lambda p, q: np.sqrt(p) @ np.sqrt(q).T,
}


def product(measure: Any, rows: int, classes: int, dtype: str) -> Contest:
    """The bare product leaves out the entropies, the sign and the root."""
    pair = _both(rows, classes, dtype, 1)
    return Contest(
        f"`pairwise` {measure.__name__}, {rows}²×{classes} {dtype}",
        "a bare product",
        1 / 1.4,
        partial(fl.pairwise, measure, *pair),
        partial(PRODUCTS[measure], *pair),
        tolerance=None,
        rest=0.2,  # OpenBLAS's threads spin for about 0.1 s after a product.
    )


WHOLE_FORMULAS: dict[Any, Callable[..., Any]] = {
    fl.kl_divergence: partial(_kl, np),
    fl.cross_entropy: lambda p, q: -p @ np.log(q).T,
    fl.hellinger_distance: lambda p, q: np.sqrt(np.maximum(1 - np.sqrt(p) @ np.sqrt(q).T, 0)),
}


def whole_formula(measure: Any, rows: int, classes: int, dtype: str) -> Contest:
    """The product with all that makes it the measure, so that the results can be compared."""
    bare = product(measure, rows, classes, dtype)
    theirs = partial(WHOLE_FORMULAS[measure], *_both(rows, classes, dtype, 1))
    return bare._replace(peer="NumPy's product", theirs=theirs, tolerance=_ROUGH)


def _products(shrink: int) -> Iterator[Contest]:
    for measure in PRODUCTS:
        sizes = [(3000, 300, "float32"), (3000, 300, "float64")]
        if measure is fl.kl_divergence:
            sizes += (3000, 16, "float32"), (1000, 300, "float32"), (2000, 4000, "float32")
        for rows, classes, dtype in sizes:
            yield product(measure, rows // shrink, classes, dtype)


def _clustered(shrink: int) -> Iterator[Contest]:
    for measure, rows, classes, dtype, counts in (
        (fl.kl_divergence, 3000, 300, "float32", (1, 2, 10, 100)),
        (fl.kl_divergence, 3000, 300, "float64", (2, 100)),
        (fl.kl_divergence, 3000, 16, "float32", (2, 30)),
        (fl.hellinger_distance, 3000, 300, "float32", (2, 100)),
        (fl.js_divergence, 700, 300, "float32", (2,)),
    ):
        scattered = partial(fl.pairwise, measure, *_both(rows, classes, dtype, shrink))
        for count in counts:
            yield Contest(
                f"`pairwise` {measure.__name__}, {rows}²×{classes} {dtype}, clusters: {count}",
                "scattered rows",
                0.5,
                partial(fl.pairwise, measure, *_both(rows, classes, dtype, shrink, count)),
                scattered,
                tolerance=None,
            )
    rng, rows = np.random.default_rng(0), max(20, 3000 // shrink)
    cloud = fl.softmax(rng.standard_normal((2, rows, 3)) @ rng.standard_normal((3, 300)))
    yield Contest(
        "`pairwise` kl_divergence, 3000²×300 float32, logits of rank 3",
        "scattered rows",
        0.5,
        partial(fl.pairwise, fl.kl_divergence, *cloud.astype("float32")),
        partial(fl.pairwise, fl.kl_divergence, *_both(3000, 300, "float32", shrink)),
        tolerance=None,
    )


def nearest(rows: int, others: int, classes: int, dtype: str = "float32") -> Contest:
    import torch

    torch.set_num_threads(fl.get_num_threads())
    p, q = _rows(rows, classes, dtype), _rows(others, classes, dtype, seed=1)
    return Contest(
        f"`nearest` 10 by KL, {rows}×{others}×{classes} {dtype}",
        "torch's product and topk",
        2,
        lambda: fl.nearest(fl.kl_divergence, p, q).values,
        lambda: _kl(torch, *map(torch.from_numpy, (p, q))).topk(10, largest=False)[0],
        tolerance=_ROUGH,
    )


def _nearest(shrink: int) -> Iterator[Contest]:
    for rows, others, classes in (1000, 60_000, 100), (5000, 5000, 16), (100, 200_000, 50):
        yield nearest(max(20, rows // shrink), others // shrink, classes)


def _counts(rows: int, classes: int, words: int, dtype: str) -> Any:
    """Documents whose words follow Zipf's law."""
    rng = np.random.default_rng(0)
    lengths = rng.poisson(words, rows) + 1
    places = np.repeat(np.arange(rows), lengths), (classes ** rng.random(lengths.sum())) - 1
    ones = np.ones(lengths.sum(), dtype)
    return scipy.sparse.csr_array((ones, [x.astype(np.int32) for x in places]), (rows, classes))


def _shares(p: Any) -> Any:
    totals = np.add.reduceat(p.data, p.indptr[:-1])
    return p.data / np.repeat(totals, np.diff(p.indptr))


def _entropy(p: Any, shares: Any = None) -> Any:
    shares = _shares(p) if shares is None else shares
    return -np.add.reduceat(shares * np.log(shares), p.indptr[:-1])


def _sparse_js(p: Any, q: Any) -> Any:
    a, b = (type(x)((_shares(x), x.indices, x.indptr), x.shape) for x in (p, q))
    both = a + b
    return _entropy(both, both.data / 2) - (_entropy(a, a.data) + _entropy(b, b.data)) / 2


def _sparse_kl(p: Any, row: Any) -> Any:
    shares = _shares(p)
    return np.add.reduceat(shares * np.log(shares / row[p.indices]), p.indptr[:-1])


SPARSE = {
    "Entropy": (fl.entropy, _entropy),
    "JS": (fl.js_divergence, _sparse_js),
    "KL from a dense row": (fl.kl_divergence, _sparse_kl),
}


def sparse_rows(name: str, rows: int, classes: int, words: int, dtype: str) -> Contest:
    p, (measure, peer) = _counts(rows, classes, words, dtype), SPARSE[name]
    given = {_entropy: [p], _sparse_js: [p, p[::-1]], _sparse_kl: [p, _rows(1, classes, "f4")[0]]}
    return Contest(
        f"{name}, {rows} CSR rows of {words} words in {classes}, {dtype}",
        "reduceat",
        4,
        partial(measure, *given[peer], normalize=True),
        partial(peer, *given[peer]),
        tolerance=1e-5,
    )


def sparse_pairs(rows: int, classes: int, words: int, dtype: str) -> Contest:
    from fastjsd import jsd_matrix

    p = _counts(rows, classes, words, dtype)
    return Contest(
        f"`pairwise` JS, {rows} CSR rows of {words} words in {classes}, {dtype}",
        "fastjsd",
        3,
        partial(fl.pairwise, fl.js_divergence, p, base=2, normalize=True),
        partial(jsd_matrix, p.toarray(), squared=True),
        tolerance=1e-5,
    )


def _sparse(shrink: int) -> Iterator[Contest]:
    for dtype in "float32", "int64":
        for name in SPARSE:
            yield sparse_rows(name, 130_000 // shrink, 50_000, 130, dtype)
    yield sparse_pairs(3000 // shrink, 2000, 40, "float64")
    yield sparse_pairs(2000 // shrink, 20_000, 130, "float32")


def _psi(reference: Any, current: Any) -> list[float]:
    found = []
    for a, b in zip(reference.T, current.T, strict=True):
        edges = [-np.inf, *np.quantile(a, np.arange(1, 10) / 10), np.inf]
        p, q = ((np.histogram(x, edges)[0] + 0.5) / (len(x) + 5) for x in (a, b))
        found.append(((p - q) * np.log(p / q)).sum())
    return found


def drift(rows: int, columns: int, dtype: str, order: Any) -> Contest:
    rng = np.random.default_rng(0)
    pair = [rng.lognormal(mean, 1, (rows, columns)).astype(dtype, order) for mean in (0, 0.3)]
    return Contest(
        f"`drift`, {rows}×{columns} {dtype} in {order} order",
        "NumPy",
        4,
        lambda: fl.drift(*pair).psi,
        partial(_psi, *pair),
        tolerance=max(1e-2, 10 / rows),  # A value at an edge may fall on either side.
    )


def _drift(shrink: int) -> Iterator[Contest]:
    yield drift(3_000_000 // shrink, 12, "float32", "C")
    yield drift(3_000_000 // shrink, 12, "float64", "F")
    yield drift(50_000 // shrink, 12, "float64", "C")


TOPICS = {
    "js": _jensen_shannon,
    "products": _products,
    "clustered": _clustered,
    "nearest": _nearest,
    "sparse": _sparse,
    "drift": _drift,
}

if __name__ == "__main__":
    main(__doc__, TOPICS)
