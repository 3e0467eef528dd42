"""Each operation of `lang` gives NumPy's or SciPy's value for every input, and its derivatives."""

import operator
from types import SimpleNamespace

import mpmath as mp
import numba
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import fastloss as fl
from fastloss import lang
from fastloss._codegen.simd import special as vector
from fastloss._codegen.simd.entry import arithmetic

# name: (the array function, the exact one)
UNARY = {
    "exp": (np.exp, mp.exp),
    "expm1": (np.expm1, mp.expm1),
    "log": (np.log, mp.log),
    "log1p": (np.log1p, mp.log1p),
    "tanh": (np.tanh, mp.tanh),
    "sigmoid": (lambda x: np.exp(special.log_expit(x)), lambda x: 1 / (1 + mp.exp(-x))),
    "softplus": (lambda x: np.logaddexp(0, x), lambda x: mp.log1p(mp.exp(x))),
}


def edges(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 1e-20, 0.5, 1 - info.epsneg, 1, 1 + info.eps]
    sizes += [2, 2.5, 3, 2.0**info.nmant + 1, 2.0**info.nmant * 2, info.max, inf]
    return np.array([*sizes, *np.negative(sizes), nan], dtype)


def assert_ulps(found, expected, dtype, ulps=6):
    """`expected` is in long double, which may be no wider than float64."""
    with np.errstate(all="ignore"):
        expected, info = expected.astype(dtype), np.finfo(dtype)
    assert_array_equal(np.isnan(found), np.isnan(expected))
    assert_allclose(found, expected, ulps * info.eps, 2 * float(info.smallest_subnormal))


def each(function, *arrays):
    """Of NumPy's scalars, which keep their type."""
    body = arithmetic(function)
    compiled = numba.njit(lambda *values: body(values))
    return np.array([compiled(*values) for values in zip(*arrays, strict=True)])


@pytest.mark.parametrize("name", UNARY)
@pytest.mark.quick
def test_whole_range(name, dtype, rng):
    info = np.finfo(dtype)
    ends = np.log([float(info.max), float(info.tiny), float(info.smallest_subnormal)])
    spread = rng.choice([-1, 1], 3000) * 10 ** rng.uniform(-9, 3, 3000)
    x = np.r_[edges(dtype), spread, (ends + rng.uniform(-2, 2, (100, 1))).ravel()].astype(dtype)
    with np.errstate(all="ignore"):
        expected = UNARY[name][0](x.astype(np.longdouble))
    ordinary = np.isfinite(expected) & (abs(x) < 1000)
    expected[ordinary] = [float(UNARY[name][1](mp.mpf(v))) for v in x[ordinary].tolist()]
    assert_ulps(each(getattr(vector, name), x), expected, dtype)


@pytest.mark.parametrize("name", ["power", "xlogy"])
@pytest.mark.quick
def test_every_pair_of_edges(name, dtype, rng):
    x, y = (grid.ravel() for grid in np.meshgrid(edges(dtype), edges(dtype)))
    sizes = np.exp(
        rng.uniform(-1, 1, 3000) * np.log(np.finfo(dtype).max) / rng.integers(1, 9, 3000)
    )
    x, y = np.r_[x, sizes].astype(dtype), np.r_[y, rng.uniform(-4, 4, 3000)].astype(dtype)
    with np.errstate(all="ignore"):
        wide = x.astype(np.longdouble), y.astype(np.longdouble)
        expected = np.power(*wide) if name == "power" else special.xlogy(x.astype(float), y)
    assert_ulps(each(getattr(vector, name), x, y), expected, dtype, 10)


def formulas(xp):
    """They are in one kernel, and a parameter picks one, to spare compilations."""
    return [
        *(lambda a, b, f=f: f(a, b) for f in (operator.add, operator.sub, operator.mul)),
        *(lambda a, b, f=f: f(a, b) for f in (operator.truediv, xp.minimum, xp.maximum)),
        *(lambda a, b, f=f: f(a, b) for f in (operator.eq, operator.ne, operator.lt, operator.ge)),
        lambda a, b: (a > 0) & ~(b <= 1) | (a == 3),
        lambda a, b: xp.where(a > b, 0.5, -0.5),
        lambda a, b: (a > 0) * 2 - abs(-b),
        lambda a, b: xp.sqrt(a) + b**0,
        lambda a, b: xp.exp(a) + xp.log(b),
        lambda a, b: xp.where(xp.log1p(a) < xp.expm1(b), xp.tanh(b), 3 / a),
        lambda a, b: np.float64(2) ** xp.minimum(a, 1) * xp.minimum(abs(b), 9) ** 3,
    ]


def test_operators_on_every_pair_of_edges(dtype):
    @lang.pointwise
    def picked(a, b, *, number):
        found = 0
        for n, formula in enumerate(formulas(lang)):
            found = lang.where(number == n, formula(a, b), found)
        return found

    a, b = (grid.ravel() for grid in np.meshgrid(edges(dtype), edges(dtype)))
    for number, formula in enumerate(formulas(np)):
        with np.errstate(all="ignore"):
            wide = np.where(
                np.isnan(a) | np.isnan(b), nan, formula(a.astype(float), b.astype(float))
            )
            expected = wide.astype(dtype)
        found = picked(a, b, number=number, errors="nan")
        assert_allclose(found, expected, 1e-6, np.finfo(dtype).tiny, err_msg=str(number))


def smooth(xp, x, y):
    unary = (getattr(xp, name) for name in [*UNARY, "sqrt"])
    powers = x**y + 2**x + x**-3 + x**2.5 + x**5
    ends = xp.minimum(x, y) * xp.maximum(x * x, y) + abs(x - y) ** 3
    return (
        sum(n * f(x * y) for n, f in enumerate(unary, 1)) + xp.xlogy(x, x + y) + powers + ends / y
    )


EXACT = SimpleNamespace(
    **{name: exact for name, (_, exact) in UNARY.items()},
    sqrt=mp.sqrt,
    minimum=min,
    maximum=max,
    xlogy=lambda x, y: x * mp.log(y),
)


@pytest.mark.parametrize("side", [0, 1])
def test_first_and_second_derivatives_of_every_function(side, rng):
    arrays = rng.uniform(0.3, 2, (2, 20))
    loss = lang.pointwise(lambda x, y: smooth(lang, x, y))
    for order, found in enumerate(fl.grad_and_hessian(loss, *arrays, argnums=side), 1):
        orders = (0, order) if side else (order, 0)
        exact = [
            mp.diff(lambda *x: smooth(EXACT, *x), point, orders) for point in arrays.T.tolist()
        ]
        assert_allclose(found, np.array(exact, float), 1e-12)


def test_derivatives_keep_their_digits_in_the_tails():
    loss = lang.pointwise(lambda x: lang.tanh(x) + lang.sigmoid(2 * x))
    assert fl.value_and_grad(loss, [30.0])[1] == pytest.approx(6 * np.exp(-60), rel=1e-12, abs=0)
