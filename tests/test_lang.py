"""Users' own losses, and the mistakes that a formula could make."""

import functools
import inspect
import math
import pickle
import pydoc

import dask.array as da
import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import fastloss as fl
from fastloss import Logits as L
from fastloss import lang

from . import oracle, processes, rows


@lang.pointwise(c=lang.POSITIVE)
def tukey(target, prediction, *, c=4.685):
    """Tukey's biweight."""
    r = (prediction - target) / c
    return c * c / 6 * lang.where(abs(r) < 1, 1 - (1 - r * r) ** 3, 1)


@lang.rowwise
def chi_square(p, q):
    return lang.sum((p.prob - q.prob) ** 2 / q.prob)


@lang.pointwise(count=lang.NON_NEGATIVE)
def poisson(count, log_rate):
    return lang.exp(log_rate) - count * log_rate


def plain_tukey(t, y, c):
    return c * c / 6 * (1 - (1 - ((y - t) / c) ** 2).clip(0) ** 3)


@pytest.mark.quick
def test_a_pointwise_loss_has_every_option(dtype, rng):
    (t, y), weights = rng.standard_normal((2, 9, 70)).astype(dtype) * 2, rng.random((9, 1), "f4")
    expected = plain_tukey(t.astype(float), y, 2.0)
    assert_allclose(tukey(t, y, c=2.0), expected.astype(dtype), 0, 1e-6, strict=True)
    means = tukey(t, y, c=2.0, reduction="mean", axis=0, sample_weight=weights)
    assert_allclose(means, np.average(expected, 0, weights[:, 0]), 1e-5)


def test_it_looks_like_a_function():
    assert list(inspect.signature(tukey).parameters)[:3] == ["target", "prediction", "reduction"]
    assert "c=4.685\n)\n    Tukey's biweight." in pydoc.plain(pydoc.render_doc(tukey))
    with pytest.raises(TypeError, match=r"tukey\(\) got an unexpected keyword argument 'k'"):
        tukey(1, 2, k=3)
    assert tukey(prediction=9, target=0, c=6) == 6
    assert fl.structural_risk(functools.partial(tukey, c=6), [0], [9], [2], l2=1) == 10


@pytest.mark.parametrize("length", [1, 3, 100, 193, 2049, 300_001])
@pytest.mark.quick
def test_the_end_of_a_row_adds_nothing(length, dtype):
    zeros = np.zeros(length, dtype)
    assert poisson(zeros, zeros, reduction="sum") == length

    @lang.rowwise
    def counts(p):
        return lang.sum(1 + 0 * p.prob) + lang.max(-3 - 0 * p.prob)

    assert counts(L(zeros), normalize=True) == length - 3


@pytest.mark.parametrize("forms", [("logits", "logits"), ("probabilities", "logits")], ids=str)
@pytest.mark.quick
def test_a_rowwise_loss(forms, rng):
    pair = rng.standard_normal((2, 40, 7))
    p, q = rows.softmax(pair)
    given = rows.arguments(forms, pair, float)
    value, grad = fl.value_and_grad(chi_square, *given, reduction="mean")
    assert value == pytest.approx(((p - q) ** 2 / q).sum() / 40, rel=1e-12)
    assert_allclose(grad * 40, q * (p * p / q).sum(-1, keepdims=True) - p * p / q, 1e-11, 1e-13)


def chained(xp, p):
    """Each step needs the last, so that it takes 10 sweeps, and one of them has 30 sums."""
    level = xp.max(p)
    for _ in range(8):
        level = xp.sum(p * p / (p + level))
    return sum(xp.sum(p * level / (p + n + level)) for n in range(30))


def test_any_number_of_sweeps_and_sums_on_a_row_that_threads_share(rng):
    z = rng.standard_normal(300_001)
    loss = lang.rowwise(lambda p: chained(lang, p.prob))
    assert loss(L(z)) == pytest.approx(chained(np, rows.softmax(z)), rel=1e-11)


@pytest.mark.parametrize("form", [*rows.FORMS, "raw"])
def test_derivatives_pass_through_sums_that_feed_others(form, rng):
    @lang.rowwise
    def spread(p):
        mean = lang.sum(p.prob * p.log_prob)
        return lang.sqrt(lang.sum(p.prob * (p.log_prob - mean) ** 2)) * lang.max(p.prob) / p.total

    normalize = False if form == "raw" else None

    def exact(x):
        logs = oracle.log_probabilities(rows.mapped(lambda _: x, given), normalize)
        mean, chances = sum(mp.exp(a) * a for a in logs), list(map(mp.exp, logs))
        return mp.sqrt(sum(mp.exp(a) * (a - mean) ** 2 for a in logs)) * max(chances) / sum(chances)

    given = rows.given(form, rng.standard_normal(5), float, 0.7)
    expected = oracle.differences(exact, getattr(given, "values", given))
    assert_allclose(fl.grad_and_hessian(spread, given, normalize=normalize), expected, 1e-11)


def test_a_dropped_branch_poisons_no_derivative():
    loss = lang.pointwise(lambda x: lang.where(x > 0, lang.sqrt(x) + lang.log(x), 1 / (x - 1)))
    assert_allclose(fl.grad_and_hessian(loss, [-1, 0, 1]), [[-0.25, -1, 1.5], [-0.25, -2, -1.25]])


def test_ties_share_the_derivative_of_a_maximum():
    loss = lang.rowwise(lambda p: lang.max(p.prob))
    assert_array_equal(fl.value_and_grad(loss, [2.0, 1, 2], normalize=False)[1], [0.5, 0, 0.5])


def test_what_overflows_float32_on_the_way_is_done_again_in_float64():
    loss = lang.pointwise(lambda x: lang.log(1 + lang.exp(x)))
    x = np.float32([100, 0])
    expected = [[100, math.log(2)], [1, 0.5]]
    assert_allclose(fl.value_and_grad(loss, x), expected, 1e-6)
    assert_allclose(fl.value_and_grad(loss, x, out=x), expected, 1e-6)
    steep = lang.rowwise(lambda p: lang.log(lang.sum(1 / p.prob)))
    z = np.float32([0, -60])
    assert_allclose(fl.grad_and_hessian(steep, L(z))[0], [1, -1], 1e-5)
    assert lang.pointwise(lambda x: x * 1e-50 * 1e50)(np.float32(3)) == 3


def test_a_difference_keeps_its_digits(dtype, rng):
    @lang.rowwise
    def distance(a, b):
        return lang.sum(abs(lang.difference(a, b))) + lang.sum(abs(lang.difference(a, a)))

    z = rng.standard_normal((6, 300)).astype(dtype)
    w = z + (rng.standard_normal(z.shape) * np.logspace(0, -5, 6)[:, None]).astype(dtype)
    logs = [[oracle.log_probabilities(L(row)) for row in side] for side in (z, w)]
    exact = abs(np.subtract(*np.vectorize(mp.exp)(logs))).sum(-1)
    oracle.assert_accurate(distance(L(z), L(w)), exact)


def test_a_value_for_each_class(rng):
    softmax, z = lang.rowwise(lambda p: p.prob), rng.standard_normal((4, 5))
    assert_allclose(softmax(L(z), axis=0), special.softmax(z, 0), 1e-12)
    assert_allclose(softmax(L(da.from_array(z, 2))).compute(), special.softmax(z, 1), 1e-12)
    assert_array_equal(softmax(L([[0, 0], [0, nan]]), errors="nan"), [[0.5, 0.5], [nan, nan]])
    for call in lambda: softmax(L(z), reduction="mean"), lambda: fl.value_and_grad(softmax, L(z)):
        with pytest.raises(ValueError, match=r"put lang\.sum around"):
            call()


def test_any_names_and_any_number_of_operands():
    @lang.rowwise(base=lang.BASE)
    def gain(teacher, labels, value, *, scale, base=None):
        return scale * lang.sum(teacher.prob * (value.log_prob - labels.log_prob))

    a, b = pd.Series([1, 0], ["x", "y"]), pd.Series([1, 3], ["x", "y"])
    assert gain(a, b, [1, 1], scale=3, base=2) == pytest.approx(3)
    with pytest.raises(ValueError, match="name their classes differently"):
        gain(a, b[::-1], [1, 1], scale=3)
    with pytest.raises(TypeError, match="needs its parameter 'scale'"):
        fl.Accumulator(gain)
    assert chi_square(a, b[::-1]) == pytest.approx(3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tukey([0, 0], [0, nan]), r"^prediction\[1\] is nan, but it must be a number"),
        (lambda: tukey(0, 1, c=0), "^c must be positive and finite, not 0"),
        (lambda: tukey(0, 1, c=np.ones(2)), "^c must be positive"),
        (lambda: tukey(0, L(1)), "cannot be Logits"),
        (lambda: poisson([1, -2], 0), r"^count\[1\] is -2, but it must be finite and not negative"),
        (lambda: poisson(1, [0, inf]), r"^log_rate\[1\] is inf and count is 1, where poisson is"),
        (lambda: chi_square([[1, 1], [1, 0]], [[1, 1], [1, 0]]), r"^q\[1, :\] is in a sample "),
        (lambda: chi_square([0.5, 0.6], [1, 1]), r"^p\[:\] sums to 1.1"),
        (lambda: lang.pointwise(lambda x: x)([inf, -inf], reduction="sum"), "both inf and -inf"),
        (lambda: lang.interval(1, 0), "must rise"),
        (lambda: fl.value_and_grad(tukey, 0, 1, argnums=2), "takes 2 arrays"),
        (lambda: fl.value_and_grad(fl.cross_entropy, [0], [[1, 1]], argnums=0), "holds labels"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_an_interval_is_both_the_check_and_the_message():
    loss = lang.pointwise(x=lang.interval(-1, 0.1, open_low=True))(lambda x: x)
    assert_array_equal(loss([-1, -0.5, 0.1, 0.2], errors="nan"), [nan, -0.5, 0.1, nan])
    with pytest.raises(ValueError, match=r"^x is 0.1, but it must be in \(-1, 0.1\]"):
        loss(np.float32(0.1))


@pytest.mark.parametrize(
    ("formula", "cure"),
    [
        (lambda x: x if x > 0 else 0, "lang.where"),
        (lambda x: max(x, 0), "lang.maximum"),
        (lambda x: 0 < x < 1, "lang.where"),
        (lambda x: math.exp(x), "lang.exp"),
        (lambda x: np.exp(x), "use lang.exp"),
        (lambda x: np.where(x > 0, x, 0), "use lang.where"),
        (lambda x: np.asarray(x), "fastloss.lang"),
        (lambda x: special.expit(x), "fastloss.lang"),
        (lambda x: x * np.ones(3), "make an array one of its operands"),
        (lambda x: np.ones(3) * x, "make an array one of its operands"),
        (lambda x: x.sum(), "lang.sum"),
        (lambda x: x % 2, "the operators"),
        (lambda x: x > 0 & x, "with its brackets"),
        (lambda x: lang.where(x, 1, 0), "needs a comparison"),
    ],
)
def test_what_cannot_be_traced_raises_at_once_with_the_line(formula, cure):
    with pytest.raises(lang.TraceError, match=cure) as caught:
        lang.pointwise(formula)
    assert f"{__file__}:{formula.__code__.co_firstlineno}, `(lambda x:" in str(caught.value)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: lang.pointwise(lambda x: lang.sum(x)), "use lang.rowwise"),
        (lambda: lang.pointwise(lambda x: None), "must return"),
        (lambda: lang.pointwise(lambda x: (x, x)), "not tuple"),
        (lambda: lang.pointwise(lambda x, c=1: x), r"then a \*"),
        (lambda: lang.pointwise(lambda *x: x), r"then a \*"),
        (lambda: lang.pointwise(lambda x, *, axis: x), "its own 'axis'"),
        (lambda: lang.pointwise(lambda: 1), "at least one array"),
        (lambda: lang.pointwise(y=lang.FINITE)(lambda x: x), "no such argument"),
        (lambda: lang.pointwise(x=(0, 1))(lambda x: x), "is no domain"),
        (lambda: lang.pointwise(lambda x, *, c=None: x), "c must be a number"),
        (lambda: lang.rowwise(p=lang.FINITE)(lambda p: p.prob), "no other domain"),
        (lambda: lang.rowwise(lambda p, q: p - q), "use p.prob or p.log_prob"),
        (lambda: lang.rowwise(lambda p: lang.sum(p)), "use p.prob"),
        (lambda: lang.rowwise(lambda p: np.log(p)), "use p.prob"),
    ],
)
def test_bad_declarations(declare, message):
    with pytest.raises((TypeError, ValueError), match=message):
        declare()


def scaled(factor):
    @lang.pointwise
    def loss(target, prediction):
        return factor * abs(prediction - target)

    return loss


def test_closures_are_told_apart_and_cross_processes(tmp_path):
    double, triple = scaled(2), scaled(3)
    assert (double(0, 1), triple(0, 1)) == (2, 3)
    assert [loss(0, da.ones(2)).sum().compute() for loss in (double, triple)] == [4, 6]
    total = fl.Accumulator(double).update([0], [1])
    (tmp_path / "sent").write_bytes(pickle.dumps((double, total, fl.entropy)))
    code = """
        import pickle
        loss, total, entropy = pickle.load(open("sent", "rb"))
        assert entropy is fl.entropy
        print(pickle.dumps(total.update(0, loss(0, 1))).hex())
    """
    returned = processes.run(code, cwd=tmp_path, PYTHONPATH=processes.ROOT)
    assert total.merge(pickle.loads(bytes.fromhex(returned))).sum == 8
    with pytest.raises(ValueError, match="of another loss into"):
        total.merge(fl.Accumulator(triple))


def test_the_disk_cache_serves_a_script_until_it_is_edited(tmp_path):
    (helper := tmp_path / "helper.py").write_text("def bend(x): return x * x")
    code = """
        from numba.core import event
        from helper import bend

        loss = fl.lang.pointwise(lambda x, *, k: k * bend(x))
        with event.install_recorder("numba:compile") as compiled:
            print(loss([3.0], k=float(os.environ["K"])), bool(compiled.buffer))
    """
    place = {"cwd": tmp_path, "PYTHONPATH": processes.ROOT, "NUMBA_CACHE_DIR": tmp_path}
    assert processes.run(code, K=1, **place) == "[9.] True"
    assert processes.run(code, K=2, **place) == "[18.] False"
    helper.write_text("def bend(x): return x * x * x")
    assert processes.run(code, K=2, **place) == "[54.] True"


def test_a_probability_that_float32_would_flush_counts():
    @lang.rowwise
    def guarded_kl(p, q):
        return lang.sum(lang.where(q.prob > 0, p.prob * (p.log_prob - q.log_prob), 0))

    z, w = np.float32([[0, 0, -inf], [0, -90, -1e9]])
    assert guarded_kl(L(z[:2]), L(w[:2])) == pytest.approx(45 - math.log(2), rel=1e-6)
    assert lang.rowwise(lambda p: lang.sum(p.prob**0.01))(L(w)) == pytest.approx(1 + math.exp(-0.9))


def test_numbers_made_of_parameters_may_leave_float32():
    loss = lang.pointwise(lambda x, *, c: x / c**4 * c**3)
    assert loss(np.float32([2]), c=1e12) == pytest.approx(2e-12, rel=1e-6, abs=0)
    rowwise = lang.rowwise(lambda p, *, ignore_index: lang.sum(p.prob / ignore_index**4) * 1e30)
    assert rowwise(np.float32([0.5, 0.5]), ignore_index=1e12) == pytest.approx(
        1e-18, rel=1e-6, abs=0
    )


def test_a_dropped_or_flat_branch_stops_an_infinite_slope():
    @lang.rowwise
    def loss(p, q):
        excess = lang.sum(lang.maximum(q.prob - p.prob, 0))
        return lang.sum(lang.where(excess > 0, q.prob * lang.log(excess), q.prob**2))

    a, b = special.softmax([0, 1])
    slope = 2 * a * b * (b - a)
    assert_allclose(fl.value_and_grad(loss, L([0, 1.0]), L([0, 1.0]))[1], [-slope, slope])
    flat = lang.pointwise(lambda x: lang.exp(-lang.exp(x)) + lang.tanh(lang.exp(x)))
    assert fl.value_and_grad(flat, [800.0])[1] == 0


def test_a_smooth_formula_with_kinks_inside_has_its_second_derivative():
    @lang.pointwise
    def loss(t, z):
        return lang.maximum(z, 0) - z * t + lang.log1p(lang.exp(-abs(z))) + abs(z) ** 2

    assert_array_equal(fl.grad_and_hessian(loss, [1], [0]), [[-0.5], [2.25]])


def test_a_choice_of_comparisons_is_a_comparison():
    loss = lang.pointwise(lambda a, b: lang.where(np.True_ & lang.where(a > 0, b > 1, b < 1), a, b))
    assert_array_equal(loss([1, 1, -1, -1], [2, 0, 2, 0]), [1, 0, 2, -1])
