"""The vector exp and log keep the error bounds that stand beside them."""

import runpy
from pathlib import Path

import mpmath as mp
import numba
import numpy as np
import pytest

from fastloss._codegen.simd import coefficients, elementary
from fastloss._codegen.simd.entry import arithmetic

from .processes import ROOT


def _positive(rng, info):
    spread = np.exp2(rng.uniform(info.minexp - info.nmant, info.maxexp - 1, 1500))
    return np.concatenate([spread, rng.uniform(0.5, 2, 2500), 1 + _small(rng) / 4])


def _small(rng):
    return rng.choice([-1, 1], 1000) * 10 ** rng.uniform(-7, 0, 1000)


def _exponents(rng, info):
    return [np.concatenate([rng.uniform(info.minexp * 0.69, 30, 2000), _small(rng), _small(rng)])]


def _pairs(rng, info):
    a = _positive(rng, info).clip(info.tiny * 4, info.max / 8)
    return [a, np.concatenate([a[:1500][::-1], a[1500:] * (1 + rng.choice(_small(rng), 3500) / 2)])]


def _moderate_pairs(rng, info):
    return [x.clip(1e-15, 1e15) for x in _pairs(rng, info)]


# name: (the traced function, the exact one, its arguments)
FUNCTIONS = {
    "exp": (elementary.exp, mp.exp, _exponents),
    "exp, given low": (lambda x: elementary.exp(x, x.like(0)), mp.exp, _exponents),
    "log": (elementary.log, mp.log, lambda rng, info: [_positive(rng, info)]),
    "log1p": (
        elementary.log1p,
        mp.log1p,
        lambda rng, _: [np.r_[_small(rng), 9 * rng.random(3000)]],
    ),
    "log_quotient": (elementary.log_quotient, lambda a, b: mp.log(a / b), _pairs),
    "remainder of exp": (
        lambda x: elementary.exp_and_remainder(x)[1],
        lambda x: mp.expm1(x) - x,
        _exponents,
    ),
    "remainder of log": (
        lambda p, q: elementary.log_ratio(p, q).remainder,
        lambda p, q: q - p - p * mp.log(q / p),
        _moderate_pairs,
    ),
}


def _stated_bounds(name):
    (row,) = [line for line in elementary.__doc__.splitlines() if line.startswith(f"    {name}  ")]
    return dict(zip(("float32", "float64"), map(float, row.split()[-2:]), strict=True))


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.quick
def test_error_bound(name, dtype, rng):
    traced, exact, draw = FUNCTIONS[name]
    arguments = [x.astype(dtype) for x in draw(rng, np.finfo(dtype))]
    body = arithmetic(traced)
    compiled = numba.njit(lambda *values: body(values))
    with mp.workdps(60):
        errors = [
            abs(compiled(*values) - (wanted := exact(*(mp.mpf(float(x)) for x in values))))
            / (abs(wanted) or 1)
            for values in zip(*arguments, strict=True)
        ]
    assert float(max(errors)) <= _stated_bounds(name)[dtype.name]


def test_the_script_makes_the_coefficients():
    made = runpy.run_path(ROOT / "ci" / "fit_coefficients.py")["source"]()
    assert made + "\n" == Path(coefficients.__file__).read_text(encoding="utf-8")
