"""What every loss of the table must do. tests/test_accuracy.py has the measures' accuracy."""

import itertools
import pickle

import dask.array as da
import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastloss as fl
from bench.table import POINTWISE, TABLE
from fastloss.lang.declaration import Declaration

from . import oracle, rows

losses = pytest.mark.parametrize("name", TABLE)
pointwise = pytest.mark.parametrize("name", POINTWISE)
mixes = pytest.mark.parametrize(("name", "forms"), rows.MIXES, ids=rows.MIX_IDS)
OUTSIDE = {"bits": -1, "chances": 1.5, "deviations": 0, "distribution": -0.25}
OUTSIDE |= {"signs": 0, "amounts": -1}


def draw(name, rng, shape=(5, 6, 7), dtype=float):
    def array(kind):
        x = rng.standard_normal(shape)
        chances = 1 / (1 + np.exp(x))
        drawn = {"distribution": rows.softmax(x), "values": 2 * x, "bits": chances.round()}
        return (drawn | {"signs": np.sign(x)}).get(kind, chances)

    return [array(kind).astype(dtype) for kind in TABLE[name].operands]


def hard_elements(name, dtype):
    info = np.finfo(dtype)
    small = [info.smallest_subnormal, 1e-20, 0.3, 1 - info.epsneg, 1]
    hard = {
        "values": [0, *small, 1 + info.eps, -3.3, 3e19, info.max, -info.max],
        "bits": [0, 0.3, 1],
        "signs": [-1, 1],
        "chances": [0, *small],
        "amounts": [0, *small, 1 + info.eps, 1.3, 3e19, info.max],
        "deviations": [*small, 1.3, 3e19, info.max],
    }
    kinds = TABLE[name].operands
    every = np.array(list(itertools.product(*map(hard.get, kinds))), dtype)
    return list(every[:: len(every) // 200 * 2 + 1].T)


def tolerance(dtype):
    return 1e-5 if dtype == np.float32 else 1e-12


def test_every_loss_with_all_the_options_has_a_row():
    declared = [x for x in map(vars(fl).get, fl.__all__) if isinstance(x, Declaration)]
    whole = {x.name for x in declared if "sample_weight" in x.defaults and not x.grid}
    assert whole - {"logsumexp"} == set(TABLE)  # That one takes logits alone.


@pointwise
def test_accuracy(name, dtype):
    arrays = hard_elements(name, dtype)
    exact = [oracle.term(name, *x) for x in zip(*map(oracle.numbers, arrays), strict=True)]
    oracle.assert_accurate(oracle.function(name)(*arrays), exact, name)


@losses
def test_layouts(name, dtype, rng):
    loss, arrays = oracle.function(name), draw(name, rng, (3, 9, 201), dtype)
    expected = oracle.with_numpy(name, *(x.astype(float) for x in arrays))
    for arrange in (
        np.asarray,
        np.asfortranarray,
        lambda x: x[::-1, :, ::-1].copy()[::-1, :, ::-1],
        lambda x: x.repeat(2, -1)[..., ::2],
        lambda x: x.astype(x.dtype.newbyteorder()),
    ):
        found = loss(*map(arrange, arrays))
        assert found.dtype == dtype
        assert_allclose(found, expected, tolerance(dtype), 1e-14)


@losses
def test_options(name, rng):
    loss, arrays = oracle.function(name), draw(name, rng)
    expected = oracle.with_numpy(name, *arrays)
    weights = rng.integers(3, size=expected.shape)
    arrays[-1][weights == 0] = np.nan
    out = np.empty(expected.shape, "f4")
    assert loss(*arrays, sample_weight=weights, out=out) is out
    assert_allclose(out, expected * weights, 1e-6)
    total = loss(*arrays, sample_weight=weights, reduction="sum")
    assert total == pytest.approx((expected * weights).sum(), rel=1e-12)
    assert loss(*arrays, sample_weight=weights, reduction="mean") == total / weights.sum()


@losses
def test_errors(name, rng):
    loss, arrays = oracle.function(name), draw(name, rng)
    expected = oracle.with_numpy(name, *arrays)
    expected[(4, 2, 3)[: expected.ndim]] = np.nan
    for operand, kind, array in zip(
        loss.func.positional, TABLE[name].operands, arrays, strict=True
    ):
        for bad in np.nan, OUTSIDE.get(kind, np.nan):
            good, array[4, 2, 3] = array[4, 2, 3], bad
            with pytest.raises(ValueError, match=rf"^{operand}\[4, 2, 3\] is {bad}"):
                loss(*arrays)
            assert_allclose(loss(*arrays, errors="nan"), expected, 1e-11, 1e-14)
            array[4, 2, 3] = good
    for parameter in TABLE[name].parameters:
        with pytest.raises(ValueError, match=f"^{parameter} must be"):
            loss(*arrays, **{parameter: np.nan})


@losses
def test_dask(name, rng):
    loss, arrays = oracle.function(name), draw(name, rng)
    lazy, expected = [da.from_array(x, (2, 4, 3)) for x in arrays], oracle.with_numpy(name, *arrays)
    assert_allclose(loss(*lazy).compute(), expected, 1e-11, 1e-14)
    mean, grad = fl.value_and_grad(loss, *lazy, reduction="mean")
    assert mean.compute() == pytest.approx(expected.mean(), rel=1e-12)
    assert_allclose(grad.compute(), fl.value_and_grad(loss, *arrays, reduction="mean")[1], 1e-11)


@losses
def test_accumulator(name, rng):
    loss, arrays = oracle.function(name), draw(name, rng)
    total, expected = fl.Accumulator(loss), oracle.with_numpy(name, *arrays).ravel()
    for batch in zip(*arrays, strict=True):
        total.merge(pickle.loads(pickle.dumps(fl.Accumulator(loss).update(*batch))))
    assert total.count == expected.size
    assert (total.mean, total.stderr) == pytest.approx((expected.mean(), stats.sem(expected)))


@pointwise
def test_derivatives_of_elements(name, dtype, rng):
    arrays, count = draw(name, rng, (12,), dtype), len(TABLE[name].operands)
    arrays[0] = arrays[0].clip(0.1, 0.9) if TABLE[name].operands[0] == "bits" else arrays[0]
    points = list(zip(*map(oracle.numbers, arrays), strict=True))
    for side in range(count):
        found = fl.grad_and_hessian(oracle.function(name), *arrays, argnums=side)
        for order, derivatives in enumerate(found, 1):
            orders = [order * (number == side) for number in range(count)]
            exact = [float(mp.diff(lambda *x: oracle.term(name, *x), p, orders)) for p in points]
            assert_allclose(derivatives, exact, tolerance(dtype), tolerance(dtype) / 10)


@pointwise
def test_gradients_of_hard_elements(name, dtype):
    arrays = hard_elements(name, dtype)
    grads = fl.value_and_grad(oracle.function(name), *arrays)[1]
    checked = 0
    with mp.workdps(1400):  # The least number can move a term that is the square of the largest.
        for found, *point, x in zip(grads, *map(oracle.numbers, arrays), strict=True):
            step = mp.mpf(min(abs(x), 1)) * 1e-250 or mp.mpf(1e-300) ** 2
            low, middle, high = (oracle.term(name, *point, x + n * step) for n in (-1, 0, 1))
            if not all(isinstance(y, mp.mpf) and mp.isfinite(y) for y in (low, middle, high)):
                continue  # It is at an end of the domain.
            if middle > float(np.finfo(dtype).max):
                continue
            exact = (high - low) / (2 * step)
            # Its terms may cancel, and none is much larger than the value over the operand.
            size = abs(exact) + min(abs(middle / x) if x else 0, 1)
            assert oracle.errors([found], [exact], scales=[size]) <= 1, (*point, x, found)
            checked += 1
    assert checked > len(grads) / 4


def is_at_a_kink(p, q):
    """Whether two different rows have a class whose probabilities agree but for a rounding."""
    logs = [pair for _, _, pair in oracle.distinct_classes(p, q)]
    return any(a != b for a, b in logs) and any(abs(a - b) < 1e-14 for a, b in logs)


@mixes
@pytest.mark.parametrize("classes", [5, 400])
def test_gradients_of_hard_rows(name, forms, classes, dtype, rng):
    given = rows.arguments(forms, rows.hard_logits(rng, classes, 5), dtype)
    for side, form in enumerate(forms):
        values, grads = fl.value_and_grad(oracle.function(name), *given, argnums=side)
        for number, kind in enumerate(rows.KINDS):
            row = [oracle.row_of(argument, number) for argument in given]
            stored = np.array([getattr(x, "values", x) for x in row])
            if form == "logits":
                assert not grads[number, stored[side] == -np.inf].any()
            if values[number] == np.inf or (name == "total_variation" and is_at_a_kink(*row)):
                continue
            for key, (exact, size) in oracle.gradient(name, side, *row).items():
                if x := (1 if form == "logits" else key[side]):
                    found = np.unique(grads[number, (key == stored.T).all(1)])
                    share = oracle.errors(
                        found, [exact / x] * len(found), scales=[size / x] * len(found)
                    )
                    assert share.max() <= 1, f"{kind}: {found} for {mp.nstr(exact / x, 17)}"


@mixes
def test_second_derivatives_of_rows(name, forms, rng):
    given = rows.arguments(forms, rng.standard_normal((2, 2, 4)), float, temperature=0.7)
    for side, argument in enumerate(given):

        def total(x, side=side, argument=argument):
            moved = rows.mapped(lambda _: x, argument)
            return sum(oracle.measures(name, *given[:side], moved, *given[side + 1 :]))

        found = fl.grad_and_hessian(oracle.function(name), *given, argnums=side)
        exact = oracle.differences(total, getattr(argument, "values", argument))
        assert_allclose(found, exact, 1e-11, 1e-13)


@losses
def test_a_new_value_of_a_parameter_makes_no_new_plan(name, rng, monkeypatch):
    loss, arrays = getattr(fl, name), draw(name, rng)

    def call(scale):
        given = [fl.Logits(x, scale) for x in arrays] if TABLE[name].is_rowwise else arrays
        options = {key: value * scale for key, value in TABLE[name].parameters.items()}
        return loss(*given, **options, **({"base": 2 * scale} if "base" in loss.defaults else {}))

    first = call(0.7)
    monkeypatch.setattr(loss, "bind", None)
    changes = TABLE[name].is_rowwise or TABLE[name].parameters or "base" in loss.defaults
    assert (call(0.8) != first).any() == bool(changes)
    assert_array_equal(call(0.7), first)
