"""Measures inside users' own compiled functions."""

import pickle

import mpmath as mp
import numba
import numpy as np
import pytest
from numba.core.errors import TypingError
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import fastloss as fl
from bench.table import TABLE
from bench.targets import TARGETS
from fastloss import Logits as L

from . import oracle, processes, rows


def compiled(name, count, **options):
    parameters = "".join(f", {key}={value}" for key, value in TABLE[name].parameters.items())
    arguments = ", ".join("pq"[:count])
    return numba.njit(eval(f"lambda {arguments}: fl.{name}({arguments}{parameters})"), **options)


@pytest.fixture
def no_python(monkeypatch):
    """Python would give the right answer too, a hundred times more slowly."""
    monkeypatch.setattr("fastloss._codegen.inline.overloads._unpickled", None)


@pytest.mark.parametrize(("name", "forms"), rows.MIXES, ids=rows.MIX_IDS)
@pytest.mark.exhaustive(keep=3)
def test_hard_rows(name, forms, dtype, rng, no_python):
    measure = compiled(name, len(forms), fastmath=True)
    for classes in 3, 37, 700:
        given = rows.arguments(forms, rows.hard_logits(rng, classes, 5), dtype)
        found = [measure(*(oracle.row_of(x, i) for x in given)) for i in range(len(rows.KINDS))]
        oracle.assert_accurate(np.array(found, dtype), oracle.measures(name, *given), name)
    assert measure.nopython_signatures[0].return_type == numba.from_dtype(dtype)


def test_temperatures_strides_and_every_length(rng, no_python):
    @numba.njit
    def kl(z, w, a, b):
        return fl.kl_divergence(L(z, a), fl.Logits(w, temperature=b), base=2)

    for count in range(2, 40):
        z, w = rng.standard_normal((count, 2)).astype("f4").T
        for a, b in (2.0, 2.0), (0.5, 1.0), (1e9, 1e9):
            exact = oracle.measure("kl_divergence", L(z[::-1], a), L(w, b)) / mp.ln2
            found = np.float32(kl(z[::-1], w, a, b))
            oracle.assert_accurate(found, exact, "kl_divergence")


def test_every_element_counts_at_the_ends_of_staged_runs(rng, no_python):
    kl = compiled("kl_divergence", 2)
    for count in (size + more for size in (32, 64, 128, 512, 1024, 4096) for more in (-1, 0, 1)):
        columns = rng.dirichlet(np.ones(count), 2).T.copy()
        for p, q in columns.T, columns.T.copy():
            assert_allclose(kl(p, q), special.rel_entr(p, q).sum(), 1e-12)


def test_a_long_row_does_not_drift(dtype):
    p = np.full(3_000_001, 1 / 3_000_001, dtype)
    oracle.assert_accurate(dtype.type(compiled("entropy", 1)(p)), mp.log(len(p)))


FIXED = L(np.array([0.0, 1, 2]))


@fl.lang.rowwise(power=fl.lang.POSITIVE)
def moment(p, q, *, power=2.0):
    return fl.lang.sum(abs(p.prob - q.prob) ** power)


@pytest.mark.quick
def test_labels_logsumexp_and_a_loss_of_ones_own(no_python):
    @numba.njit
    def every(z):
        own = moment(L(z), FIXED), moment(L(z), FIXED, power=3)
        labelled = fl.cross_entropy(2, L(z)), fl.brier_score(0, L(z))
        return np.array([*own, *labelled, fl.logsumexp(z), fl.logsumexp(z[:1])])

    z = np.array([3, -inf, 1])
    p = special.softmax(z)
    gaps = abs(p - special.softmax(FIXED.values))
    expected = [sum(gaps**2), sum(gaps**3), -np.log(p[2]), 2 * p[2] ** 2, special.logsumexp(z), 3]
    assert_allclose(every(z), expected, 1e-12)


def test_the_limits_of_a_parameter():
    renyi, p = (
        numba.njit(lambda p, a: fl.renyi_entropy(p, alpha=a)),
        np.float32([0.5, 0.25, 0.25, 0]),
    )
    found = [renyi(p, alpha) for alpha in (0.0, 1.0, 2.0, 50.0, inf)]
    assert_allclose(np.exp(found), [3, 8**0.5, 8 / 3, 2 ** (50 / 49), 2], 1e-5)
    with pytest.raises(ValueError, match="alpha must be a number from 0"):
        renyi(p, -1.0)


def test_numbers(dtype):
    functions = numba.njit(
        lambda x, y: (fl.entr(x), fl.rel_entr(x, y), fl.xlogy(x, y)), fastmath=True
    )
    edges = np.array([0, 1e-40, 0.3, 1, 7, -1, inf, nan], dtype)
    for x, y in [*((x, y) for x in edges for y in edges), (2, 3)]:
        a, b = float(x), float(y)
        expected = special.entr(a), special.rel_entr(a, b), special.xlogy(a, b)
        assert_allclose(functions(x, y), expected, 1e-6, 1e-43)
    assert pickle.loads(pickle.dumps(fl.entr)) is fl.entr


def test_errors_are_those_of_python():
    @numba.njit
    def js(p, z, temperature):
        return fl.js_divergence(p, L(z, temperature))

    @numba.njit
    def caught(p, z):
        try:
            return js(p, z, 1.0)
        except Exception:
            return -1.0

    half, zeros = np.full(2, 0.5), np.zeros(2)
    for p, z, temperature in (
        (half * 3, zeros, 1.0),
        (np.array([1.5, -0.5]), zeros, 1.0),
        (half, np.array([0, nan]), 1.0),
        (half, zeros - inf, 1.0),
        (half, np.zeros(3), 1.0),
        (half[:0], zeros[:0], 1.0),
        (np.ones(1), zeros[:1], 1.0),
        (half, zeros, -1.0),
    ):
        with pytest.raises(ValueError, match=r"\w") as expected:
            fl.js_divergence(p, L(z, temperature))
        with pytest.raises(ValueError, match=r"^[pqt]") as found:
            js(p, z, temperature)
        assert str(expected.value).startswith(str(found.value))
    assert_array_equal([caught(half * 3, zeros), caught(half, zeros)], [-1, 0])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: fl.entropy(x), "must be a 1-D array"),
        (lambda x: fl.entropy(x[0].astype(np.int64)), "must hold float32 or float64"),
        (lambda x: fl.entropy(x[0], 2), "options only by keyword"),
        (lambda x: fl.entropy(x[0], base=x[1]), "base must be a number"),
        (lambda x: fl.entropy(x[0], normalize=True), "unexpected keyword argument 'normalize'"),
        (lambda x: fl.renyi_entropy(x[0]), "needs its parameter 'alpha'"),
        (lambda x: fl.l2_loss(x[0], x[1]), "only the measures of distributions"),
        (lambda x: fl.entr(x), "takes only numbers"),
    ],
)
def test_what_does_not_compile(function, message):
    with pytest.raises(TypingError, match=message):
        numba.njit(function)(np.ones((2, 2)))


SCRIPT = """
import warnings, numba
from scipy import special

@numba.njit(cache=True, parallel=True)
def divergences(z, w):
    found, reference = np.empty(len(w)), fl.Logits(z)
    for i in numba.prange(len(w)):
        found[i] = fl.kl_divergence(reference, fl.Logits(w[i])) + fl.entr(1.0)
    return found

@numba.njit(cache=True)
def entropy(p):
    return fl.entropy(p)

w = np.random.default_rng(0).standard_normal((100, 21))
w[[0, 77], 5] = np.nan
with warnings.catch_warnings(record=True) as heard:
    warnings.simplefilter("always")
    found = divergences(w[1], w)
expected = special.rel_entr(special.softmax(w[1]), special.softmax(w, 1)).sum(1)
np.testing.assert_allclose(found, expected, 1e-12, 1e-15)
assert [str(x.message)[:11] for x in heard] == ["q[5] is nan"] * 2, heard
try:
    entropy(np.ones(2))
except ValueError as error:
    print(error, sum(len(f.stats.cache_hits) for f in (divergences, entropy)))
"""


@pytest.mark.parametrize(
    "target", ["native", pytest.param("generic", marks=pytest.mark.exhaustive)]
)
def test_prange_and_the_cache_in_a_second_process(target, tmp_path):
    (file := tmp_path / "user.py").write_text(processes.script(SCRIPT))
    variables = TARGETS.get(target, {}) | {"PYTHONPATH": processes.ROOT, "NUMBA_NUM_THREADS": 2}
    outputs = [processes.finish(processes.start(file, **variables)) for _ in range(2)]
    assert outputs == [f"p[:] sums to 2, not 1 {hits}" for hits in (0, 2)]


def test_a_thread_that_flushes_subnormals():
    torch = pytest.importorskip("torch")
    p, q, kl = np.float32([0.5, 0.5]), np.float32([1, 1e-40]), compiled("kl_divergence", 2)
    torch.set_flush_denormal(True)
    try:
        found, flushed = kl(p, q), q[1] * np.float32(2)
    finally:
        torch.set_flush_denormal(False)
    assert (found, flushed) == (pytest.approx(45.35856), 0)
