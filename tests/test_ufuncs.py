"""entr, rel_entr and xlogy: SciPy's special cases, mpmath's digits and NumPy's protocol."""

import itertools
import pickle

import mpmath as mp
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import fastloss as fl
from fastloss._runtime import jobs

from . import oracle, processes

pytestmark = pytest.mark.quick
EXACT = {
    "entr": lambda x: -x * mp.log(x),
    "rel_entr": lambda x, y: x * mp.log(x / y),
    "xlogy": lambda x, y: x * mp.log(y),
}
ufuncs = pytest.mark.parametrize("name", EXACT)


@ufuncs
def test_special_cases_are_scipys_and_raise_no_warning(name, dtype):
    ufunc, values = getattr(fl, name), [0, -0.0, 1, -1, 0.5, 3, inf, -inf, nan]
    cases = np.array(list(itertools.product(values, repeat=ufunc.nin)) * 20, dtype).T.copy()
    expected = getattr(special, name)(*cases)
    assert_allclose(ufunc(*cases), expected, 1e-6, strict=True)
    assert_allclose([ufunc(*case) for case in cases.T[:81]], expected[:81], 1e-6)


@ufuncs
def test_accuracy(name, dtype, rng):
    info, ufunc = np.finfo(dtype), getattr(fl, name)
    x, y = np.exp2(rng.uniform(info.minexp - info.nmant + 1, info.maxexp - 12, (2, 900)))
    x[:300], y[:300] = 1 + rng.standard_normal((2, 300)) * 10 ** rng.uniform(-9, -1, (2, 300))
    y[300:400] = x[300:400] * 1.00001
    arguments = [x.astype(dtype), y.astype(dtype)][: ufunc.nin]
    exact = map(EXACT[name], *(map(mp.mpf, a.tolist()) for a in arguments), strict=True)
    oracle.assert_accurate(ufunc(*arguments), list(exact))


@ufuncs
def test_the_ufunc_protocol(name, rng):
    ufunc, theirs = getattr(fl, name), getattr(special, name)
    arguments = [rng.random((5, 40))[:, ::-2], rng.random(20)][: ufunc.nin]
    out, mask = np.full((5, 20), 7.0), rng.random(20) < 0.5
    assert ufunc(*arguments, out=out, where=mask) is out
    assert_allclose(out, np.where(mask, theirs(*arguments), 7), 1e-13)
    assert isinstance(ufunc, np.ufunc)
    assert pickle.loads(pickle.dumps(ufunc)) is ufunc
    for stored in "?", "i1", "i2", "i8", "f2":
        ones = [np.ones(3, stored)] * ufunc.nin
        assert_array_equal(ufunc(*ones), np.zeros(3, np.promote_types(stored, "f4")), strict=True)


@ufuncs
def test_any_strides_of_the_inputs_and_of_out(name, dtype, rng):
    ufunc, theirs = getattr(fl, name), getattr(special, name)
    x, y = rng.random((2, 9000)).astype(dtype)
    parts = [slice(3000), slice(1, None, 3), slice(5999, 2999, -1)]
    for first, second, written in itertools.product(parts, [*parts, 7], parts):
        found, expected = np.zeros((2, 9000), dtype)
        arguments = [x[first], y[second]][: ufunc.nin]
        ufunc(*arguments, out=found[written])
        expected[written] = theirs(*(np.asarray(a, float) for a in arguments))
        assert_allclose(found, expected, 1e-6)
    expected = theirs(*[x, y][: ufunc.nin])
    assert_allclose(ufunc(*[x, y][: ufunc.nin], out=x), expected, 1e-5, 1e-7)


@pytest.mark.parametrize("length", [1500, 100_000])
def test_reduce_and_accumulate(length, rng):
    x = rng.uniform(2.6, 2.8, length)
    assert_allclose(fl.xlogy.reduce(x), special.xlogy.reduce(x), 1e-11)
    assert_allclose(fl.xlogy.accumulate(x), special.xlogy.accumulate(x), 1e-11, 1e-300)


def test_a_ufunc_crosses_to_a_process_that_has_not_built_it():
    code = f"import pickle; print(pickle.loads({pickle.dumps(fl.xlogy)!r})(0, 0))"
    assert processes.run(code) == "0.0"


@pytest.mark.parametrize("name", ["rel_entr", "xlogy"])
def test_mixed_precision_loses_no_digits(name, rng):
    ufunc, theirs = getattr(fl, name), getattr(special, name)
    wide = rng.random(3000) + 2
    narrow = rng.random(6000, np.float32)[::2]
    for other in narrow, narrow[0], 0.1, 2**24 + 1, np.arange(1, 3001, dtype="i2"):
        for pair in (wide, other), (other, wide):
            expected = theirs(*(np.asarray(x, float) for x in pair))
            assert_allclose(ufunc(*pair), expected, 1e-13, 1e-15, strict=True)
    assert ufunc(narrow, 0.1).dtype == np.float32
    assert_allclose(
        ufunc(narrow, 0.1, dtype=float), theirs(narrow.astype(float), 0.1), 1e-13, 1e-15
    )


LONG = 200_001


@ufuncs
def test_long_loops_are_shared_and_keep_their_bits(name, dtype, rng, set_threads, monkeypatch):
    ufunc, runs, run = getattr(fl, name), [], jobs.run
    monkeypatch.setattr(jobs, "run", lambda *call, **how: runs.append(run(*call, **how)))
    x, y = rng.random((2, 2 * LONG)).astype(dtype)
    for given in (x, y), (x[::-2], y[:LONG].astype(float)), (x, 0.5):
        given = given[: ufunc.nin]
        set_threads(1)
        alone = ufunc(*given)
        set_threads(3)
        assert_array_equal(ufunc(*given), alone, strict=True)
        assert_allclose(alone, getattr(special, name)(*map(np.float64, given)), 1e-6)
    assert_array_equal(ufunc(*given, out=x), alone)
    assert len(runs) == 4


@ufuncs
@pytest.mark.parametrize("shape", [(30_001, 3), (1003, 71), (90, 1001), (17, 5000), (5, 20_001)])
def test_matrices_with_gaps_are_shared_too(name, shape, dtype, rng, set_threads, monkeypatch):
    ufunc, runs, run = getattr(fl, name), [], jobs.run
    monkeypatch.setattr(jobs, "run", lambda *call, **how: runs.append(run(*call, **how)))
    x, y = rng.random((2, shape[0], shape[1] + 1)).astype(dtype)[..., 1:]
    calls = [(x, y), (x.T, y.T), (x[::-1], y[:, ::-1].astype(float)), (x[None], y.astype("f4"))]
    if ufunc.nin == 2:
        calls += (x.copy(), y.copy("F")), (x.copy(), y[0]), (y[:, :1], x.copy())
    for given in (own[: ufunc.nin] for own in calls):
        set_threads(3)
        found, expected = ufunc(*given), getattr(special, name)(*given)
        assert (found.dtype, found.strides) == (expected.dtype, expected.strides)
        assert_allclose(found, getattr(special, name)(*map(np.float64, given)), 1e-6)
        set_threads(1)
        assert_array_equal(ufunc(*given), found, strict=True)
    assert len(runs) == len(calls)


def test_a_large_call_that_is_not_shared_is_numpys_own(rng, set_threads):
    set_threads(3)
    x = rng.random((300, 301))[:, 1:]
    with pytest.raises(ValueError, match="could not be broadcast"):
        fl.rel_entr(x, x[:, 1:])
    assert isinstance(fl.xlogy(x, np.ma.masked_less(x, 0.5)), np.ma.MaskedArray)
    for other in 2, x.astype(">f8"), (x * 9).astype(int), x[:0, None], x[:2, None]:
        assert_allclose(fl.xlogy(x, other), special.xlogy(x, other), 1e-13, strict=True)


@pytest.mark.parametrize("shift", [-9000, -1, 1, 9000])
def test_a_long_output_that_overlaps_its_input(shift, rng, set_threads):
    set_threads(3)
    x = rng.random(LONG + 18_000)
    given, out = x[9000:][:LONG], x[9000 + shift :][:LONG]
    expected = special.entr(given)
    assert_allclose(fl.entr(given, out=out), expected, 1e-13)


def test_an_interrupt_while_sharing_reaches_the_caller(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(jobs, "thread_count", interrupt)
    rows = np.ones((3, LONG))
    for given, where in (rows, True), (rows[:, 1:], True), (rows, rows > 0):
        with pytest.raises(KeyboardInterrupt):
            fl.entr(given, out=np.empty(given.shape), where=where)
    with pytest.raises(KeyboardInterrupt):
        fl.entr(rows[:, 1:])
