"""The promised error bounds, against mpmath."""

from functools import partial

import numpy as np
import pytest
from scipy import special

import fastloss as fl
from bench.table import MEASURES, TABLE

from . import oracle, rows

mixes = pytest.mark.parametrize(("name", "forms"), rows.MIXES, ids=rows.MIX_IDS)
# Around each vector width, run of additions, block and change of loop.
EDGES = [
    n + step for n in (4, 8, 16, 32, 64, 192, 256, 512, 1024, 2048, 4096) for step in (-1, 0, 1)
]


def mixes_with(form):
    return pytest.mark.parametrize(
        ("name", "forms"), [m for m in rows.MIXES if form in m[1]], ids=str
    )


def check(name, arguments, **options):
    exact = oracle.measures(name, *arguments, normalize=options.get("normalize"))
    for order in "CF":
        stored = [
            rows.mapped(lambda a, order=order: np.asarray(a, order=order), a) for a in arguments
        ]
        results = oracle.function(name)(*stored, **options)
        oracle.assert_accurate(results, exact, name)
        assert not np.signbit(results).any()


@mixes
@pytest.mark.parametrize("classes", [1, 2, 3, 11, 300, 5000])
def test_hard_rows(name, forms, classes, dtype, rng):
    given = rows.arguments(forms, rows.hard_logits(rng, classes), dtype)
    check(name, given, normalize=True if classes == 1 else None)


@mixes
def test_every_element_counts_at_each_boundary(name, forms, dtype, rng):
    for classes in EDGES:
        pair = rows.hard_logits(rng, classes, 3, ["unrelated"] * 4)
        pair[0, :2, -1] += 6
        check(name, rows.arguments(forms, pair, dtype))


@mixes
def test_a_row_that_threads_share(name, forms, dtype, rng):
    for kind in "near 0.001", "confident", "rising and falling", "both masked":
        pair = rows.hard_logits(rng, 270_001, 5, [kind])
        arguments = rows.arguments(forms, pair, dtype)
        oracle.assert_accurate(
            oracle.function(name)(*arguments), oracle.measures(name, *arguments), name
        )


@mixes_with("logits")
@pytest.mark.parametrize("temperatures", [(0.7, 0.7), (3.0, 1.0), (1e-9, 1e-9)])
def test_temperature(name, forms, temperatures, dtype, rng):
    pair = rows.hard_logits(rng, 40, 8).clip(-1e30)
    check(
        name,
        [
            rows.given(form, z * (t if form == "logits" else 1), dtype, t)
            for form, z, t in zip(forms, pair, temperatures, strict=False)
        ],
    )


@pytest.mark.parametrize("form", rows.FORMS)
@pytest.mark.parametrize("classes", [2, 7, 300, 2500])
def test_labels(form, classes, dtype, rng):
    logits = rows.hard_logits(rng, classes)[1]
    q = rows.given(form, logits, dtype)
    for labels in logits.argmax(-1), rng.integers(classes, size=len(logits)):
        exact = oracle.measures("cross_entropy", np.eye(classes, dtype=int)[labels], q)
        oracle.assert_accurate(fl.cross_entropy(labels, q), exact)


@pytest.mark.parametrize("name", MEASURES)
def test_weights_of_any_size(name, dtype, rng):
    info = np.finfo(dtype)
    pair = rows.softmax(rows.hard_logits(rng, 9))[: len(TABLE[name].operands)]
    for scales in (
        (1, 1),
        (3e4, 0.07),
        (info.max, info.max),
        (info.tiny / 64, info.max),
        (1e-12, 1e12),
    ):
        check(
            name,
            [(p * s).astype(dtype) for p, s in zip(pair, scales, strict=False)],
            normalize=True,
        )


@pytest.mark.parametrize("name", MEASURES)
@pytest.mark.parametrize("integer", [bool, np.int8, np.uint16, np.int32, np.uint64])
def test_counts(name, integer, rng):
    top = 1 if integer is bool else np.iinfo(integer).max
    counts = rng.integers(top, size=(2, 20, 21), dtype=integer, endpoint=True)
    counts[..., 0], counts[:, :3, 1:], counts[1, 3] = top, 1, counts[0, 3]
    marks = integer is bool and name in ("cross_entropy", "brier_score")
    check(name, list(counts[: len(TABLE[name].operands)]), normalize=marks or None)


@mixes_with("probabilities")
def test_numbers_as_they_are(name, forms, dtype, rng):
    pair = rows.hard_logits(rng, 37, 6)
    for scale in 1, 2.5, 1e-25, 1e25:
        arguments = [
            a if isinstance(a, fl.Logits) else a * scale for a in rows.arguments(forms, pair, dtype)
        ]
        samples = [[oracle.row_of(a, i) for a in arguments] for i in range(pair.shape[1])]
        terms = [oracle.terms(name, *sample, normalize=False) for sample in samples]
        finish = partial(TABLE[name].finish, oracle.mp)
        scales = [finish(sum(map(abs, row))) for row in terms]
        if name.endswith("divergence") and "logits" in forms:  # Here p·log p is a term by itself.
            own = [oracle.terms("entropy", sample[0], normalize=False) for sample in samples]
            scales = [scale + sum(map(abs, row)) for scale, row in zip(scales, own, strict=True)]
        if name.startswith("renyi"):  # The error is that of the sum inside the logarithm.
            scales = [abs(finish(sum(row))) + 1 for row in terms]
        results = oracle.function(name)(*arguments, normalize=False)
        oracle.assert_accurate(results, [finish(sum(row)) for row in terms], name, scales=scales)


@pytest.mark.parametrize("name", ["kl_divergence", "js_divergence"])
@pytest.mark.parametrize("form", rows.FORMS)
@pytest.mark.parametrize("classes", [3, 700, 9000])
def test_a_distribution_is_exactly_zero_from_itself(name, form, classes, dtype, rng):
    p = rows.given(form, rows.hard_logits(rng, classes, classes)[0], dtype)
    assert not oracle.function(name)(p, p).any()


def test_equal_terms_do_not_drift_in_a_huge_row(dtype):
    masses = np.broadcast_to(dtype.type(0.1), (17, 3 * 10**7))
    oracle.assert_accurate(fl.entropy(masses, normalize=True), [oracle.mp.log(3 * 10**7)] * 17)


@pytest.mark.parametrize("mask", [-1e12, -1e30])
def test_kl_beside_a_huge_finite_mask_in_q_alone(mask, dtype, rng):
    z = rng.normal(0, 5, (200, 2000)).astype(dtype)
    w = z + rng.normal(0, 0.02, z.shape).astype(dtype)
    w[:, 0] = mask
    p, q = (special.log_softmax(x.astype(float), 1) for x in (z, w))
    expected = (np.exp(p) * (p - q)).sum(1)
    found = fl.kl_divergence(fl.Logits(z), fl.Logits(w))
    np.testing.assert_allclose(found, expected, 1e-5 if dtype == "f4" else 1e-11)
