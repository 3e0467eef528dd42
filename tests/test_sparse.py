"""SciPy's sparse arrays, against mpmath and their dense copies."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats

import fastloss as fl
from bench.table import MEASURES, TABLE
from fastloss import Logits, lang

from . import oracle, rows
from .test_pairwise import aligned, assert_within_bounds, eager, least, small_blocks  # noqa: F401

KL, JS, CE = fl.kl_divergence, fl.js_divergence, fl.cross_entropy
WIDE = 2**50


@lang.rowwise
def spread(p, q):
    """Every class counts, those that neither has too."""
    mean = lang.sum(p.prob + q.prob) / lang.sum(1)
    return lang.sum((p.prob - mean) ** 2 + lang.exp(q.prob)) + lang.max(-p.prob)


def counts(rng, count=30, classes=400, most=12):
    """Rows of every length up to `most`, whose first classes are the likeliest."""
    found = np.zeros((count, classes), int)
    for number, row in enumerate(found):
        np.add.at(row, (classes ** rng.random(number % most + 1)).astype(int) - 1, 2)
    return found


def widened(dense, columns):
    """The same rows with their classes among very many."""
    found = sparse.csr_array(dense)
    return sparse.csr_array((found.data, columns[found.indices], found.indptr), (len(dense), WIDE))


@pytest.mark.parametrize("name", MEASURES)
def test_hard_rows_among_very_many_classes(name, dtype, rng):
    pair = rows.arguments(
        ["probabilities"] * len(TABLE[name].operands), rows.hard_logits(rng, 40), dtype
    )
    columns = np.sort(rng.choice(WIDE, 40, replace=False))
    found = oracle.function(name)(*(widened(side, columns) for side in pair))
    assert found.dtype == dtype
    oracle.assert_accurate(found, oracle.measures(name, *pair), name)


@pytest.mark.parametrize("name", [name for name in MEASURES if len(TABLE[name].operands) == 2])
def test_against_one_dense_row(name, dtype, rng):
    dense = counts(rng).astype(dtype)
    dense[-1], dense[-2] = 1, np.arange(400) < 399  # These leave nothing, and little, to lump.
    z = rng.standard_normal(400).astype(dtype)
    z[[5, 7]] = -900, -np.inf
    measure, matrix = oracle.function(name), sparse.csr_array(dense)
    for row in Logits(z[None], 1.1), special.softmax(z)[None]:
        for order in 1, -1:
            found = measure(*(matrix, row)[::order], normalize=True)
            wide = dense.astype(float), rows.mapped(lambda x: x.astype(float), row)
            assert_within_bounds(found, measure(*wide[::order], normalize=True), name)


@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "lil", "dok", "bsr", "csr_matrix"])
def test_formats_axes_and_index_types(kind, rng):
    dense = counts(rng)
    make = getattr(sparse, kind if "_" in kind else f"{kind}_array")
    expected = stats.entropy(dense, axis=1)
    assert_allclose(fl.entropy(matrix := make(dense)), expected, 1e-12)
    assert_allclose(fl.entropy(make(dense.T), axis=0, keepdims=True), expected[None], 1e-12)
    if kind in ("csr", "csc"):
        matrix.indices, matrix.indptr = matrix.indices.astype("i8"), matrix.indptr.astype("i8")
    assert_allclose(JS(matrix, make(dense[::-1])), JS(dense, dense[::-1]), 1e-12)
    assert_allclose(JS(make(dense.T), dense.T[:, ::-1], axis=0), JS(dense, dense[::-1]), 1e-12)


def test_one_dimension_broadcasts_and_other_dtypes(rng):
    dense = counts(rng)
    row = dense.sum(0)
    for one in sparse.csr_array(row), sparse.coo_array(row), sparse.csr_array(row[None]):
        assert_allclose(fl.entropy(one), stats.entropy(row), 1e-12)
        for other in sparse.csr_array(dense), dense, dense.reshape(2, 15, -1):
            assert_allclose(KL(other, one).ravel(), stats.entropy(dense, row, axis=1), 1e-12)
    assert_allclose(JS(sparse.csr_array(dense[:1]), sparse.csr_array(dense)), JS(dense[:1], dense))
    expected = -np.log(((dense / dense.sum(1, keepdims=True)) ** 2).sum(1))
    assert_allclose(fl.renyi_entropy(sparse.csr_array(dense), alpha=2), expected, 1e-12, 1e-15)
    for kind in bool, "u1", "i2", "u8", np.longdouble:
        found = fl.entropy(sparse.csr_array(dense.astype(kind)), normalize=True)
        assert_allclose(found, stats.entropy(dense.astype(kind).astype(float), axis=1), 1e-12)


@pytest.mark.parametrize("kind", ["csr", "csc", "coo"])
def test_duplicates_disorder_and_stored_zeros_leave_the_matrix_alone(kind):
    data, indices, starts = np.uint8([200, 0, 100, 200, 1, 3]), [2, 1, 0, 2, 1, 0], [0, 4, 6]
    matrix = sparse.csr_array((data, indices, starts), (2, 3))
    matrix.has_canonical_format = True
    if kind == "coo":
        matrix = sparse.coo_array((data, ([0, 0, 0, 0, 1, 1], indices)))
    given, axis = (matrix.T, 0) if kind == "csc" else (matrix, 1)
    expected = np.array([[100, 0, 400], [3, 1, 0]])
    assert_allclose(fl.entropy(given, axis=axis), stats.entropy(expected, axis=1))
    assert_allclose(fl.entropy(given, axis=1 - axis), stats.entropy(expected, axis=0))
    assert_allclose(fl.pairwise(KL, given, axis=axis), [[0, np.inf], [np.inf, 0]])
    assert matrix.data.tolist() == [200, 0, 100, 200, 1, 3]
    assert (matrix.col if kind == "coo" else matrix.indices).tolist() == indices


@pytest.mark.parametrize(
    ("part", "values"),
    [
        ("indices", [0, 3, 1, 2]),
        ("indices", [-1, 0, 1, 2]),
        ("indices", [0, 10**9, 1, 0]),
        ("indices", [0, 1, 2]),
        ("indices", [0.0, 1, 1, 2]),
        ("indptr", [0, 3, 2, 4]),
        ("indptr", [0, 2, 3, 10**9]),
        ("indptr", [-5, 2, 3, 4]),
        ("indptr", [0, 4]),
        ("data", [1, 1]),
        ("coords", [[0, 0, 1, 3], [0, 1, 1, 2]]),
        ("coords", [[0, 0, 1, 2], [0, 1, -1, 2]]),
        ("coords", [[0, 0, 1], [0, 1, 1]]),
    ],
)
def test_a_malformed_matrix_raises(part, values):
    for make in [sparse.coo_array] if part == "coords" else [sparse.csr_array, sparse.csc_array]:
        matrix = make([[1, 1, 0], [0, 1, 0], [0, 0, 1]])
        setattr(matrix, part, np.array(values))
        for call in fl.entropy, lambda p: fl.pairwise(JS, p), lambda p: KL(np.ones(3, int), p):
            with pytest.raises(ValueError, match="malformed"):
                call(matrix)


def test_invalid_rows_are_named_by_their_own_columns():
    data, columns = np.array([0.5, 0.5, 1, -1.0, 0.7]), np.array([3, 9, 4, WIDE - 1, 2])
    p = sparse.csr_array((data, columns, [0, 2, 2, 4, 5]), (4, WIDE))
    assert_allclose(fl.entropy(p, errors="nan"), [np.log(2), np.nan, np.nan, np.nan])
    for weights, message in (
        ([1, 1, 1, 1], r"p\[1, :\] sums to 0"),
        ([1, 0, 1, 1], rf"p\[2, {WIDE - 1}\] is -1"),
        ([1, 0, 0, 1], r"p\[3, :\] sums to 0.7"),
        ([-1, 0, 0, 0], r"sample_weight\[0\] is -1"),
    ):
        with pytest.raises(ValueError, match=message) as caught:
            JS(p, p[:1], sample_weight=weights)
        assert "Logits" not in str(caught.value)
    with pytest.raises(ValueError, match=rf"q\[{WIDE - 1}, 1\] is -1"):
        JS(p[:1].T, p[[0, 2]].T, axis=0)
    with pytest.raises(ValueError, match=r"q\[1, :\] sums to 0"):
        fl.pairwise(JS, p[:1], p)
    expected = np.full((4, 4), np.nan)
    expected[0, 0] = 0
    for measure in JS, KL, fl.total_variation:
        assert_array_equal(fl.pairwise(measure, p, errors="nan"), expected)


def test_options_and_other_callers(rng):
    dense, weights, groups = counts(rng), rng.random(30), np.arange(30) % 4
    p, q, z = sparse.csr_array(dense), sparse.csr_array(dense + dense[::-1]), rng.random((30, 400))
    for measure, options in (
        (KL, {"base": 2, "sample_weight": weights}),
        (KL, {"reduction": "mean", "groups": groups, "sample_weight": weights}),
        (KL, {"reduction": "sum", "keepdims": True}),
        (KL, {"normalize": False}),
        (CE, {"clip": 0.1, "gamma": 2}),
        (CE, {"class_weight": z[0], "label_smoothing": 0.1, "clip": 1e-9, "reduction": "mean"}),
        (fl.perplexity, {}),
        (spread, {}),
    ):
        expected = measure(dense, q.toarray(), **options)
        assert_allclose(measure(p, q, **options), expected, 1e-12, strict=True)
    assert_allclose(spread(p, Logits(z[0])), spread(dense, Logits(z[0])), 1e-12)
    out = np.empty(30, "f4")
    assert KL(p, q, out=out) is out
    assert_allclose(out, expected := KL(dense, q.toarray()), 1e-6)
    assert_allclose(fl.compare(p, q).kl, expected, 1e-12)
    assert_allclose(KL(p, da.from_array(q.toarray(), 7)).compute(), expected, 1e-12)
    assert_allclose(KL(p, pd.DataFrame(q.toarray())), expected, 1e-12)
    total = fl.Accumulator(KL).update(p[:9], q[:9]).update(p[9:], q[9:].toarray())
    assert_allclose([total.mean, total.stderr], [expected.mean(), stats.sem(expected)], 1e-12)
    gradient = special.softmax(z, 1) - dense / dense.sum(1, keepdims=True)
    assert_allclose(fl.value_and_grad(CE, p, Logits(z))[1], gradient, 1e-12)
    assert fl.entropy(p[:0]).shape == (0,)


def test_labels():
    q = sparse.csr_array(([1, 3, 2, 2], [0, WIDE - 1, 5, 6], [0, 2, 3, 3, 4]), (4, WIDE))
    labels = np.array([WIDE - 1, 4, -100, 6])
    assert_allclose(CE(labels, q, ignore_index=-100), [np.log(4 / 3), np.inf, 0, 0])
    found = fl.brier_score(labels[:, None], q, ignore_index=-100, reduction="mean")
    assert_allclose(found, (2 / 16 + 2) / 3)
    with pytest.raises(ValueError, match=r"p\[2\] is -100"):
        CE(labels, q)
    assert_allclose(CE(["b"], sparse.csr_array([[1, 3]]), classes=["a", "b"]), np.log(4 / 3))
    with pytest.raises(ValueError, match="multi-hot"):
        CE(sparse.csr_array([[1, 1, 0]]), [[0.2, 0.3, 0.5]])
    for call in lambda: fl.softmax(q), lambda: fl.entropy(Logits(q)), lambda: fl.l1_loss(q, q):
        with pytest.raises(TypeError, match="toarray"):
            call()


@pytest.mark.parametrize(
    "measure", [JS, KL, CE, fl.hellinger_distance, fl.total_variation], ids=lambda x: x.__name__
)
@pytest.mark.exhaustive(keep=3)
def test_pairwise(measure, dtype, rng, small_blocks):  # noqa: F811
    dense = counts(rng, 60, 900)[rng.integers(60, size=130)].astype(dtype)
    dense *= np.exp(
        rng.choice([0, 0, 1e-6, 1e-3, 0.1, 1], (130, 1)) * rng.standard_normal(dense.shape)
    )
    dense[3, 0] = np.finfo(dtype).smallest_subnormal
    columns, name = np.sort(rng.choice(WIDE, 900, replace=False)), measure.__name__
    expected = aligned(measure, dense, dense, normalize=True)
    for p in sparse.csr_array(dense), widened(dense, columns):
        assert_within_bounds(found := fl.pairwise(measure, p, normalize=True), expected, name)
        assert measure is CE or not found[(dense[:, None] == dense).all(2)].any()
        found = fl.pairwise(measure, p[:70], p[20:], normalize=True)
        assert_within_bounds(found, expected[:70, 20:], name)
        nearest = fl.nearest(measure, p[:70], p[20:], k=100, normalize=True)
        assert_array_equal(nearest.indices, least(found, 100)[1])
    others = np.concatenate([dense[:9], rng.random((9, 900), dtype)])
    for pair in (dense, others), (others, dense):
        mixed = (sparse.csr_array(x) if x is dense else x for x in pair)
        found = fl.pairwise(measure, *mixed, normalize=True)
        assert_within_bounds(found, aligned(measure, *pair, normalize=True), name)


@pytest.mark.quick
def test_pairwise_in_other_ways(rng):
    dense = counts(rng)
    p, full = sparse.csr_array(dense), sparse.csr_array(dense[:, :9] + 1)
    apart = (dense > 0) @ (dense > 0).T == 0
    assert set(fl.pairwise(JS, p, base=2)[apart]) == {1}
    assert_allclose(fl.pairwise(spread, p), aligned(spread, dense, dense, normalize=True), 1e-12)
    assert_allclose(fl.pairwise(spread, p, dense), fl.pairwise(spread, p), 1e-12)
    thin, centres = (
        sparse.csr_array(dense * (np.arange(400) < 3) + np.eye(30, 400, dtype=int)),
        dense[:4] + 1,
    )
    expected = aligned(KL, thin.toarray(), centres, normalize=True)
    assert_allclose(fl.pairwise(KL, thin, sparse.csr_array(centres)), expected, 1e-12)
    assert_allclose(fl.pairwise(KL, full), fl.pairwise(KL, full.toarray()), 1e-12)
    assert_allclose(
        fl.pairwise(JS, p, da.from_array(dense, 7)).compute(), fl.pairwise(JS, p), 1e-12
    )


def test_beside_a_tensor_that_requires_grad():
    torch = pytest.importorskip("torch")
    z = torch.zeros(1, 4, requires_grad=True)
    CE(sparse.csr_array([[0, 3, 0, 1]]), Logits(z), reduction="sum").backward()
    assert z.grad.tolist() == [[0.25, -0.5, 0.25, 0]]
