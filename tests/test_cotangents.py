"""Derivatives by several arrays and with a cotangent, and the accuracy of Hessians."""

import dask.array as da
import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import fastloss as fl
from bench.table import POINTWISE, TABLE
from fastloss import Logits as L
from fastloss import lang

from . import oracle, rows
from .test_table import draw, hard_elements, tolerance

FUNCTIONS = {"softmax": mp.exp, "log_softmax": lambda x: x, "roots": lambda x: mp.exp(x / 2)}


@lang.rowwise
def roots(z):
    return lang.exp(z.log_prob / 2)


def exact_samples(name, arrays):
    if TABLE[name].is_rowwise:
        return np.array(oracle.measures(name, *map(L, arrays)))
    return np.vectorize(lambda *x: oracle.term(name, *x), [object])(*arrays)


@pytest.mark.parametrize("name", TABLE)
def test_every_array_at_once_with_any_sign(name, rng):
    rowwise, arrays = TABLE[name].is_rowwise, draw(name, rng, (3, 4))
    arrays[0] = arrays[0].clip(0.1, 0.9) if TABLE[name].operands[0] == "bits" else arrays[0]
    arrays = [x.astype("f4").astype(float) for x in arrays]
    given, every = [L(x) if rowwise else x for x in arrays], tuple(range(len(arrays)))
    cotangent = np.resize([-2.5, 0, 3], 3 if rowwise else (3, 4))
    loss = oracle.function(name)
    value, grads = fl.value_and_grad(loss, *given, argnums=every, cotangent=cotangent)
    assert_allclose(value, loss(*given), 1e-12)
    for side, grad in enumerate(grads):

        def total(x, side=side):
            return (exact_samples(name, [*arrays[:side], x, *arrays[side + 1 :]]) * cotangent).sum()

        assert_allclose(grad, oracle.differences(total, arrays[side])[0], 1e-11, 1e-14)


GROUPS, WEIGHTS = np.array([1, 0, 1])[:, None], np.array([[1.0, 0], [2, 3], [0.5, 1]])


@pytest.mark.parametrize("name", ["kl_divergence", "l2_loss"])
@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_every_kind_of_result(name, lazy, weights, dtype, rng):
    rowwise = TABLE[name].is_rowwise
    t, x = draw(name, rng, (3, 2, 4) if rowwise else (3, 2), dtype)
    own = np.ones((3, 2)) if weights is None else weights
    slopes = (special.softmax(x, -1) - t) * own[..., None] if rowwise else 2 * (x - t) * own
    by_group = np.bincount(GROUPS[:, 0], own.sum(1))
    kinds = [
        ({}, (3, 2), lambda c: c),
        ({}, (), lambda c: c),
        ({"reduction": "sum"}, (), lambda c: c),
        ({"reduction": "mean"}, (), lambda c: c / own.sum()),
        ({"reduction": "sum", "groups": GROUPS}, (2,), lambda c: c[GROUPS]),
        ({"reduction": "mean", "groups": GROUPS}, (2,), lambda c: (c / by_group)[GROUPS]),
    ]
    if rowwise:
        kinds.append(({"keepdims": True}, (3, 2, 1), lambda c: c[..., 0]))
        kinds.append(({"keepdims": True, "reduction": "sum"}, (1, 1, 1), lambda c: c[..., 0]))
    else:
        kinds.append(({"reduction": "sum", "axis": 0}, (2,), lambda c: c))
        kinds.append(({"reduction": "mean", "axis": 1}, (3,), lambda c: (c / own.sum(1))[:, None]))
    for options, shape, spread in kinds:
        cotangent, given = (
            np.asarray(rng.standard_normal(shape)),
            da.from_array(x, 2) if lazy else x,
        )
        options |= {"sample_weight": weights, "cotangent": cotangent}
        grad = fl.value_and_grad(getattr(fl, name), t, L(given) if rowwise else given, **options)[1]
        factor = np.broadcast_to(spread(cotangent), (3, 2))
        expected = slopes * (factor[..., None] if rowwise else factor)
        assert grad.dtype == dtype
        assert_allclose(grad, expected, 1e-5, 1e-6, err_msg=str(options))


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_result_for_each_class(function, rng):
    z, cotangent = rng.standard_normal((2, 2, 3, 2))
    loss = roots if function == "roots" else getattr(fl, function)

    def total(x, count=2):
        logs = [oracle.log_probabilities(L(row, 0.7)) for row in x.reshape(-1, count)]
        return np.dot([FUNCTIONS[function](y) for row in logs for y in row], cotangent.ravel())

    exact = oracle.differences(total, z)
    assert_allclose(fl.grad_and_hessian(loss, L(z, 0.7), cotangent=cotangent), exact, 1e-11)
    for given in z, da.from_array(z, 1):
        value, grad = fl.value_and_grad(loss, L(given, 0.7), cotangent=cotangent)
        assert_allclose(value, loss(L(z, 0.7)), 1e-12)
        assert_allclose(grad, exact[0], 1e-11)
    if function != "roots":
        grad = fl.value_and_grad(loss, L(z, 0.7), cotangent=cotangent, axis=(1, 2))[1]
        assert_allclose(grad, oracle.differences(lambda x: total(x, 6), z)[0], 1e-11)
    fl.value_and_grad(loss, L(z, 0.7), cotangent=cotangent, out=z)
    assert_allclose(z, exact[0], 1e-11)


@pytest.mark.parametrize("classes", [5, 5000])
def test_softmaxes_of_hard_rows(classes, dtype, rng):
    z = rows.hard_logits(rng, classes, 5)[1].astype(dtype)
    cotangent = np.where(z > -inf, z.clip(-3, 3) % 1 - 0.5, nan)  # A mask's is never used.
    grads = [fl.value_and_grad(f, z, cotangent=cotangent)[1] for f in (fl.softmax, fl.log_softmax)]
    for row, seeds, plain, logarithmic in zip(z, cotangent, *grads, strict=True):
        assert not np.array([plain, logarithmic])[:, row == -inf].any()
        found = [x for x in oracle.distinct_classes(L(row)) if x[0][0] > -inf]
        places = [int((row == stored).argmax()) for (stored,), _, _ in found]
        n, c = np.array([x[1] for x in found]), np.array([mp.mpf(float(x)) for x in seeds[places]])
        p = np.array([mp.exp(x[2][0]) for x in found])
        exact, sizes = p * (c - n @ (p * c)), p * (abs(c) + n @ abs(p * c))
        oracle.assert_accurate(plain[places], exact, scales=list(sizes))
        exact, sizes = c - p * (n @ c), abs(c) + p * (n @ abs(c))
        oracle.assert_accurate(logarithmic[places], exact, scales=list(sizes))


@pytest.mark.parametrize("name", ["labels", "cross_entropy", "kl_divergence"])
def test_hessians_of_hard_rows(name, dtype, rng):
    z, w = (x.astype(dtype) for x in rows.hard_logits(rng, 9))
    truth = w.argmax(-1) if name == "labels" else L(z)
    found = fl.grad_and_hessian(getattr(fl, name, fl.cross_entropy), truth, L(w, 0.5))[1]
    with mp.workdps(1000):
        q = np.array([[mp.exp(x) for x in oracle.log_probabilities(L(row, 0.5))] for row in w])
        finite = ((w > -inf) | (z == -inf)).all(1) | (name == "labels")
        oracle.assert_accurate(found[finite], (4 * q * (1 - q))[finite])


@pytest.mark.parametrize("name", POINTWISE)
def test_hessians_of_hard_elements(name, dtype):
    arrays = hard_elements(name, dtype)
    hessians, checked = fl.grad_and_hessian(oracle.function(name), *arrays)[1], 0
    with mp.workdps(2200):
        for found, *point, x in zip(hessians, *map(oracle.numbers, arrays), strict=True):
            step = mp.mpf(min(abs(x), 1)) * 1e-250 or mp.mpf(1e-300) ** 2
            low, middle, high = (oracle.term(name, *point, x + n * step) for n in (-1, 0, 1))
            if not all(isinstance(y, mp.mpf) and mp.isfinite(y) for y in (low, middle, high)):
                continue
            if name == "huber_loss" and abs(abs(x - point[0]) - 0.7) < 1e-6:
                continue  # Within a rounding of its jump, it has either side's.
            exact, slope = (high + low - 2 * middle) / step**2, abs(high - low) / (2 * step)
            # One whose terms leave float64 has no bound.
            size = abs(exact) + (
                slope / abs(x) if name in ("gaussian_kl", "tweedie_deviance") else 0
            )
            if max(size, slope, middle) < 1e150 and min(abs(y) or 1 for y in (*point, x)) > 1e-150:
                assert oracle.errors([found], [exact], scales=[size]) <= 1, (*point, x, found)
                checked += 1
    assert checked > len(hessians) / 10


def test_binary_logits_keep_their_digits(dtype):
    z = np.array([-inf, -150, -40, -1e-9, 0, 3, 40, inf], dtype)
    for target in 0, 0.25, 1:
        grads, hessians = fl.grad_and_hessian(
            fl.binary_cross_entropy, np.full_like(z, target), L(z, 2), pos_weight=3, argnums=(0, 1)
        )
        hit, miss = (np.array([1 / (1 + mp.exp(s * x / 2)) for x in z.tolist()]) for s in (-1, 1))
        terms = (1 - target) * hit / 2, 3 * target * miss / 2
        oracle.assert_accurate(grads[1], terms[0] - terms[1], scales=list(sum(terms)))
        oracle.assert_accurate(hessians[1], (1 + 2 * target) * hit * miss / 4)
        by_target = [float(mp.log(b) - 3 * mp.log(a)) for a, b in zip(hit, miss, strict=True)]
        assert_allclose(grads[0], by_target, tolerance(dtype))
        assert not hessians[0].any()


def test_cotangents_of_any_size():
    z, expected = L(np.float32([[0, 0], [nan, 0]])), np.array([-0.5, 0.5])
    for size in 1e-25, -1e25, 1e-60:
        for cotangent in [size, 0], np.array([size, 0]).astype("f4"):
            grad = fl.value_and_grad(fl.cross_entropy, [0, 0], z, errors="nan", cotangent=cotangent)
            assert_allclose(grad[1], [expected * size, [0, 0]], 1e-6, 1e-45)
    tiny = np.float32([1e-38])
    for cotangent in 1e-50, [1e-50]:
        grad = fl.value_and_grad(fl.self_information, tiny, cotangent=cotangent)[1]
        assert_allclose(grad, -1e-12, 1e-5)
    assert fl.value_and_grad(fl.self_information, [0.0], cotangent=0)[1] == 0
    assert np.isnan(fl.value_and_grad(fl.l2_loss, [0], [1], cotangent=nan)[1])


def test_beside_a_top_k_and_over_several_axes(rng):
    z, w = rng.standard_normal((2, 2, 5, 3))
    top, cotangent = fl.top_k(L(z), 2, axis=1), rng.standard_normal((2, 1, 3))
    for call, options in (
        ((fl.kl_divergence, top, L(w)), {"axis": 1}),
        ((fl.logsumexp, w), {"axis": (0, 1)}),
    ):
        seeds = cotangent[: len(call) - 1]
        found = fl.value_and_grad(*call, **options, keepdims=True, cotangent=seeds)[1]
        assert_allclose(found, fl.value_and_grad(*call, **options)[1] * seeds, 1e-12)


def test_refusals():
    x, series = np.ones((3, 3)), pd.Series([1.0, 2], ["a", "b"])
    top = fl.top_k(L(pd.DataFrame(x[:2], series.index)), 2)
    for arrays, options, message in (
        ((fl.l2_loss, x, x), {"cotangent": x[0]}, r"\(3,\), but the result has shape \(3, 3\)"),
        ((fl.entropy, L(x)), {"cotangent": x}, r"the result has shape \(3,\)"),
        ((fl.entropy, L(x)), {"cotangent": x[0], "reduction": "sum"}, r"has shape \(\)"),
        ((fl.entropy, L(x)), {"cotangent": x[0], "reduction": "sum", "groups": 0}, r"shape \(1,\)"),
        ((fl.softmax, x), {"cotangent": x[0], "axis": None}, "the result has shape"),
        ((fl.softmax, x), {}, "only with a cotangent"),
        ((fl.l2_loss, series, 0), {"cotangent": series[::-1]}, "cannot be matched"),
        ((fl.kl_divergence, top, L(x[:2])), {"cotangent": series[::-1]}, "cannot be matched"),
        ((fl.l2_loss, x, x), {"argnums": (1, -1)}, "each once"),
        ((fl.l2_loss, x, x), {"argnums": (0, 1), "out": x}, "a single gradient"),
    ):
        with pytest.raises(ValueError, match=message):
            fl.value_and_grad(*arrays, **options)
    assert_array_equal(fl.value_and_grad(fl.l1_loss, 0, [1, 1], cotangent=series)[1], [1, 2])
