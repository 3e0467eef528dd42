"""value_and_grad, against finite differences in mpmath."""

import dask.array as da
import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import fastloss as fl
from fastloss import Logits as L

from . import oracle, rows


def check(loss, arguments, exact, **options):
    """`exact` gives the reduced loss from the last argument."""
    *others, last = arguments
    array = last.values if isinstance(last, L) else last
    value, slopes = fl.value_and_grad(loss, *arguments, **options)
    expected = oracle.differences(lambda x: exact(rows.mapped(lambda _: x, last)), array)[0]
    tolerance = 1e-5 if array.dtype == np.float32 else 1e-12
    assert_allclose(value, loss(*arguments, **options), tolerance, strict=True)
    assert slopes.dtype == array.dtype
    assert_allclose(slopes, expected, tolerance, tolerance * abs(expected).max() / 10)

    copy = array.copy()
    again = fl.value_and_grad(loss, *others, rows.mapped(lambda _: copy, last), out=copy, **options)
    assert again[1] is copy
    assert_allclose(again[0], value, tolerance)
    assert_allclose(copy, slopes, tolerance)


@pytest.mark.parametrize(("name", "forms"), rows.MIXES, ids=rows.MIX_IDS)
def test_measures(name, forms, dtype, rng):
    pair, weights = rng.standard_normal((2, 3, 4)), np.array([2, 0, 0.5])
    *truth, last = arguments = rows.arguments(forms, pair, dtype)
    check(oracle.function(name), arguments, lambda x: sum(oracle.measures(name, *truth, x)))

    base = {"base": 2} if "base" in getattr(fl, name).defaults else {}

    def weighted_mean(x):
        return np.dot(oracle.measures(name, *truth, x), weights) / 2.5 / (mp.ln2 if base else 1)

    last = L(last.values, 0.7) if isinstance(last, L) else last * 3
    options = {"sample_weight": weights, "reduction": "mean", "normalize": True, **base}
    check(oracle.function(name), [*truth, last], weighted_mean, **options)


@pytest.mark.parametrize(("name", "forms"), rows.MIXES, ids=rows.MIX_IDS)
def test_numbers_as_they_are(name, forms, rng):
    given = rows.arguments(forms, rng.standard_normal((2, 2, 4)), float)
    given = [a if isinstance(a, L) else a * 1.7 for a in given]

    def total(x):
        return sum(oracle.measures(name, *given[:-1], x, normalize=False))

    check(oracle.function(name), given, total, normalize=False, reduction="sum")


@pytest.mark.parametrize("form", rows.FORMS)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("smoothing", [0, 0.2])
@pytest.mark.parametrize("one_hot", [False, True])
@pytest.mark.exhaustive(keep=5)
def test_the_options_of_cross_entropy(form, weighted, smoothing, one_hot, rng):
    q, labels = rows.given(form, rng.standard_normal((4, 3)), float), np.array([2, -1, 0, 1])
    weights = np.array([0, 2, 0.5]) if weighted else np.ones(3)
    targets = np.eye(3)[labels] * (labels >= 0)[:, None]

    def mean(x):
        logs = np.array([oracle.log_probabilities(oracle.row_of(x, row)) for row in (0, 2, 3)])
        smoothed = targets[[0, 2, 3]] * (1 - mp.mpf(smoothing)) + mp.mpf(smoothing) / 3
        return -(smoothed * weights * logs).sum() / (targets @ weights).sum()

    options = {"class_weight": weights if weighted else None, "label_smoothing": smoothing}
    options |= {"sample_weight": labels >= 0} if one_hot else {"ignore_index": -1}
    check(fl.cross_entropy, [targets if one_hot else labels, q], mean, reduction="mean", **options)


POINTWISE = {
    "l1": (fl.l1_loss, lambda t, y: abs(t - y)),
    "l2": (fl.l2_loss, lambda t, y: (t - y) ** 2),
    "binary": (fl.binary_cross_entropy, oracle.binary_cross_entropy),
    "logits": (fl.binary_cross_entropy, lambda t, z: oracle.binary_cross_entropy(t, z, True, 2)),
}


@pytest.mark.parametrize("kind", POINTWISE)
@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.exhaustive(keep=12)
def test_pointwise(kind, axis, weighted, dtype, rng):
    (loss, term), (t, y) = POINTWISE[kind], rng.random((2, 3, 4)).astype(dtype)
    weights = rng.integers(1, 4, (3, 4)) * (1 - np.eye(3, 4)) if weighted else np.ones((3, 4))

    def terms(x):
        return np.vectorize(term, [object])(t.astype(float), getattr(x, "values", x)) * weights

    given = [t, L(y * 9 - 4, 2) if kind == "logits" else y]
    options = {"sample_weight": weights if weighted else None}
    check(loss, given, lambda x: terms(x).sum(), **options)
    means = {"reduction": "mean", "axis": axis, **options}
    check(loss, given, lambda x: np.sum(terms(x).sum(axis) / weights.sum(axis)), **means)


def test_penalty(dtype, rng):
    theta = rng.standard_normal((3, 5)).astype(dtype)
    check(fl.penalty, [theta], lambda x: (abs(x) / 4 + 3 * x**2).sum(), l1=0.25, l2=3)


def test_a_broadcast_variable_gets_the_sum_of_its_repeats(rng):
    p, z = rows.softmax(rng.standard_normal((3, 4))), rng.standard_normal(4)

    def total(x):
        return sum(oracle.measure("kl_divergence", row, x) for row in p)

    check(fl.kl_divergence, [p, L(z)], total, reduction="sum")
    check(fl.l2_loss, [z, np.array(0.5)], lambda x: ((z - x) ** 2).mean(), reduction="mean")


@pytest.mark.quick
def test_edges():
    z = np.array([[np.nan, 0], [40, 0]])
    slopes = fl.value_and_grad(fl.cross_entropy, [-1, 0], L(z), ignore_index=-1)[1]
    assert_allclose(slopes, [[0, 0], special.expit(-40) * np.array([-1, 1])], 1e-12)
    assert_array_equal(fl.value_and_grad(fl.l1_loss, [1, 1, 1], [0, 1, 2])[1], [-1, 0, 1])
    assert_array_equal(fl.value_and_grad(fl.penalty, [0, -2], l1=1)[1], [0, -1])
    slopes = fl.value_and_grad(fl.entropy, L([[np.nan, 0], [0, 0]]), errors="nan")[1]
    assert_array_equal(slopes, [[np.nan, np.nan], [0, 0]])
    with pytest.warns(RuntimeWarning, match="no samples"):
        slopes = fl.value_and_grad(
            fl.cross_entropy, [0], L([[1, 2]]), ignore_index=0, reduction="mean"
        )[1]
    assert_array_equal(slopes, [[0, 0]])


@pytest.mark.parametrize("shape", [(1, 700_001), (900, 1001), (200_000, 3)], ids=str)
def test_large_inputs_in_place(shape, rng):
    z, labels = rng.standard_normal(shape), rng.integers(shape[1], size=shape[0])
    expected = special.softmax(z, -1)
    expected[np.arange(len(z)), labels] -= 1
    assert_allclose(fl.value_and_grad(fl.cross_entropy, labels, L(z))[1], expected, 1e-11, 1e-15)
    fl.value_and_grad(fl.cross_entropy, labels, L(z), out=z)
    assert_allclose(z, expected, 1e-11, 1e-15)


def test_bad_input_leaves_the_logits_whole_though_they_are_out(rng):
    z = rng.standard_normal((500, 700))
    before = z.copy()
    with pytest.raises(ValueError, match=r"p\[499\] is 700"):
        fl.value_and_grad(fl.cross_entropy, [0] * 499 + [700], L(z), out=z)
    assert_array_equal(z, before)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fl.value_and_grad(np.sum, [1]), "must be a single loss of fastloss"),
        (lambda: fl.value_and_grad(fl.continuous_kl, [1, 1], [1, 1], [0, 1]), "no gradient"),
        (lambda: fl.value_and_grad(fl.l1_loss, [1], [1], base=2), "no option 'base'"),
        (
            lambda: fl.value_and_grad(fl.l1_loss, [1], [1], out=np.empty(2)),
            "the gradient has shape",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_an_invalid_sample_spoils_no_other_gradient():
    mean, nan = {"errors": "nan", "reduction": "mean"}, np.nan
    for axis in None, 1:
        given = fl.l2_loss, [[1, 2, 3]], [[nan, 2, 5]]
        slopes = fl.value_and_grad(*given, sample_weight=[1, 0, 1], axis=axis, **mean)[1]
        assert_array_equal(slopes, [[nan, 0, 2]])
    z = L([[nan, 0], [0, 0]])
    for truth, options in ([7, 1], {"ignore_index": -1}), (np.eye(2), {"class_weight": [1, 1]}):
        slopes = fl.value_and_grad(fl.cross_entropy, truth, z, **options, **mean)[1]
        assert_array_equal(slopes, [[nan, nan], [0.25, -0.25]])


@pytest.mark.parametrize("truth", [[0, 1], np.eye(2, dtype="f4")])
@pytest.mark.parametrize("form", rows.FORMS)
def test_one_hot_rows_are_like_labels_when_confident_or_of_weight_0(truth, form):
    q = rows.given(form, np.array([[20, 0], [np.nan, 0]]), np.float32)
    value, slopes = fl.value_and_grad(fl.cross_entropy, truth, q, class_weight=[1, 0])
    other = special.expit(-20)
    assert_allclose(value, [other, 0], 1e-5)
    assert_allclose(slopes, [[-other, other if form == "logits" else 1], [0, 0]], 1e-5)


def test_the_ends_of_the_range():
    def slopes(*arguments, **options):
        return fl.value_and_grad(*arguments, **options)[1]

    z, q = L(np.float32([[0, 0, -np.inf]])), np.float32([[0, 1]])
    assert_array_equal(
        slopes(fl.cross_entropy, [0], z, sample_weight=[1e40]), [[-np.inf, np.inf, 0]]
    )
    assert slopes(fl.cross_entropy, [0], q, sample_weight=[1e-50])[0, 0] == -np.inf
    p = np.float32([0, -90])
    assert_allclose(slopes(fl.kl_divergence, L(p), np.exp(p)), 0, atol=1e-5)
    assert_allclose(slopes(fl.penalty, [1e-10, 0], l2=1.5e308), [3e298, 0])
    assert_array_equal(
        slopes(fl.binary_cross_entropy, target=[0, 1], prediction=L([np.inf] * 2)), [1, 0]
    )
    with pytest.raises(ValueError, match="rescale"):
        slopes(fl.l2_loss, [1], [2], sample_weight=[1e-310], reduction="mean")


@pytest.mark.parametrize("name", ["kl_divergence", "js_divergence"])
def test_no_slope_at_equal_rows_with_a_subnormal(name, dtype):
    p = np.array([0.995, np.finfo(dtype).smallest_subnormal * 7], dtype)
    assert_allclose(fl.value_and_grad(oracle.function(name), p, p)[1], 0, atol=1e-15)


@pytest.mark.parametrize("how", ["plain", "in place", "weighted", "lazy"])
@pytest.mark.quick
def test_a_mean_brings_a_huge_slope_back_into_range(how, dtype):
    small = np.finfo(dtype).tiny / 12
    q, labels = np.tile(np.array([small, 1], dtype), (1000, 1)), np.zeros(1000, int)
    halves, expected = np.full_like(q, 0.5), float(-1 / (1000 * mp.mpf(float(q[0, 0]))))
    for loss, truth, prediction, share in (
        (fl.cross_entropy, labels, q, 1),
        (fl.cross_entropy, halves, q, 0.5),
        (fl.kl_divergence, halves, q, 0.5),
        (fl.binary_cross_entropy, labels + 1, q[:, 0], 1),
    ):
        given = da.from_array(prediction, 300) if how == "lazy" else prediction.copy()
        options = {"in place": {"out": given}, "weighted": {"sample_weight": np.float32(1e5)}}
        slopes = fl.value_and_grad(loss, truth, given, reduction="mean", **options.get(how, {}))[1]
        assert np.asarray(slopes).flat[0] == pytest.approx(expected * share, rel=1e-5)


@pytest.mark.parametrize("truth", [[7, 1], [[np.nan, 0], [0, 1]], [[-3.0, 0], [0, 1]]], ids=str)
def test_an_invalid_truth_weighs_1_with_class_weights_too(truth):
    options = {"class_weight": [2, 3], "errors": "nan", "reduction": "mean"}
    slopes = fl.value_and_grad(fl.cross_entropy, truth, L(np.zeros((2, 2))), **options)[1]
    assert_array_equal(slopes, [[np.nan, np.nan], [0.375, -0.375]])


def test_autograd_learns_that_out_was_written(rng):
    torch = pytest.importorskip("torch")
    x, labels = torch.tensor(rng.normal(size=(4, 3)), requires_grad=True), torch.arange(4) % 3
    z = x.tanh()  # Its backward reads z itself.
    fl.value_and_grad(fl.cross_entropy, labels, L(z), out=z)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        z.backward(z.detach())
    z = x * 2
    fl.value_and_grad(fl.cross_entropy, labels, L(z), out=z, reduction="mean")
    z.backward(z.detach())
    (expected,) = torch.autograd.grad(torch.nn.functional.cross_entropy(x * 2, labels), x)
    assert_allclose(x.grad, expected, 1e-10)
    with torch.inference_mode():
        assert fl.l1_loss([1, 2], 0, out=torch.empty(2)).tolist() == [1, 2]


def test_an_out_whose_negative_bit_is_set():
    torch = pytest.importorskip("torch")
    out = torch.zeros(2, dtype=torch.complex64).conj().imag
    assert out.is_neg()
    assert fl.l1_loss([1, 2], 0, out=out).tolist() == [1, 2]
    assert fl.value_and_grad(fl.l2_loss, 0, out, out=out)[1].tolist() == [2, 4]


@pytest.mark.parametrize("truth", [[0], [[1.0, 0, 0]]], ids=str)
def test_the_hessian_keeps_its_digits_at_a_confident_class(truth, dtype):
    z, other = np.array([[40, 0, 0]], dtype), np.exp(-40)
    found = fl.grad_and_hessian(fl.cross_entropy, truth, L(z))
    assert_allclose(found, np.multiply([[[-2, 1, 1]], [[2, 1, 1]]], other), 1e-5)


def test_hellinger_has_a_slope_where_both_probabilities_are_0():
    p, q = np.array([[0.5, 0.25, 0.25, 0], [0.2, 0.3, 0.5, 0]])
    overlap = np.sqrt(p * q).sum()
    grad = fl.value_and_grad(fl.hellinger_distance, p, q)[1]
    assert grad[3] == pytest.approx(overlap / 4 / np.sqrt(1 - overlap))


@pytest.mark.parametrize("side", [0, 1])
def test_densities_on_a_grid(side, rng):
    given, x = list(rng.uniform(0.5, 2, (2, 4))), np.array([0, 1, 3, 3.5])
    widths = np.array([0.5, 1.5, 1.25, 0.25])

    def exact(moved):
        p, q = (a / (a @ widths) for a in [*given[:side], moved, *given[side + 1 :]])
        return (p * np.vectorize(mp.log)(p / q)) @ widths

    found = fl.grad_and_hessian(fl.continuous_kl, *given, x, argnums=side, normalize=True)
    assert_allclose(found, oracle.differences(exact, given[side]), 1e-11)


@pytest.mark.parametrize("truth", [np.float32([0.25, 0.75, 0]), L(np.float32([0, 1, -np.inf]))])
def test_a_large_cotangent_shows_no_floor_under_a_faint_class(truth):
    z = np.float32([0, -1, -66.5])
    found = fl.value_and_grad(fl.js_divergence, truth, L(z), cotangent=1000.0)[1]
    exact = oracle.gradient("js_divergence", 1, truth, L(z))
    oracle.assert_accurate(found, [1000 * slope for slope, _ in exact.values()])
