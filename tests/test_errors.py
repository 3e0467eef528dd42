"""Bad input gets an error that names the argument, the place, the value and the cure."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import fastloss as fl
from fastloss import Logits as L

from . import oracle, rows

HALVES = np.full((3, 2), 0.5)
BAD_VALUES = {"probabilities": [-1e-30, np.nan, np.inf, -np.inf], "logits": [np.nan, np.inf]}


def _values(argument):
    return argument.values if isinstance(argument, L) else argument


@pytest.mark.parametrize(("name", "forms"), rows.MIXES, ids=rows.MIX_IDS)
@pytest.mark.parametrize("shape", [(150, 3), (5, 4100), (2, 300_000)], ids=str)
def test_a_bad_value_is_found_anywhere(name, forms, shape, dtype, rng):
    pair = rng.standard_normal((2, *shape))
    pair[:, :, 1] = -np.inf  # A bad value must not hide behind the other side's mask.
    function, arguments = oracle.function(name), rows.arguments(forms, pair, dtype)
    clean, row = function(*arguments), shape[0] - 1
    for side, form, array in zip("pq", forms, map(_values, arguments), strict=False):
        for bad in BAD_VALUES[form]:
            for column in 0, 1, shape[1] - 1:
                good, array[row, column] = array[row, column], bad
                with pytest.raises(ValueError, match=rf"^{side}\[{row}, {column}\] is {bad}, but"):
                    function(*arguments)
                assert_array_equal(function(*arguments, errors="nan"), [*clean[:row], np.nan])
                assert np.isnan(function(*arguments, errors="nan", reduction="mean"))
                array[row, column] = good
        good, array[0] = array[0].copy(), -np.inf if form == "logits" else 0
        with pytest.raises(ValueError, match=rf"^{side}\[0, :\] (is all -inf|sums to 0)"):
            function(*arguments)
        array[0] = good


@pytest.mark.parametrize("order", "CF")
def test_the_first_bad_index_is_named_whichever_thread_finds_it(order):
    z = np.zeros((70, 900, 11), np.float32, order)
    z[41:, ::7, 3], z[40, 899, 9] = np.nan, np.inf
    with pytest.raises(ValueError, match=r"p\[40, 899, 9\] is inf") as caught:
        fl.entropy(L(z))
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fl.entropy([[0.5, 0.5], [0.5, 0.52]]), r"p\[1, :\] sums to 1.02.*axis="),
        (lambda: fl.entropy([[3, -1]]), r"p\[0, 1\] is -1, .*Logits"),
        (lambda: fl.entropy([1.0, -1.0], normalize=False), r"p\[1\] is -1.0"),
        (lambda: fl.entropy(HALVES, sample_weight=[1, -1, 1]), r"sample_weight\[1\] is -1"),
        (lambda: fl.entropy(HALVES, sample_weight=np.nan), "sample_weight is nan"),
        (lambda: fl.entropy(HALVES, sample_weight=[1, 1]), r"sample_weight has shape \(2,\)"),
        (lambda: fl.entropy(HALVES, sample_weight=L([1, 1, 1])), "sample_weight cannot be Logits"),
        (lambda: fl.entropy(np.ones((3, 0))), "class axis 1 is empty"),
        (lambda: fl.entropy(1.0), "needs a class axis"),
        (lambda: fl.entropy([[1.0], [0.5, 0.5]]), "not a rectangular array"),
        (lambda: fl.entropy(HALVES, axis=2), "axis 2 is out of bounds"),
        (lambda: fl.entropy(HALVES, axis=1.5), "axis must be an integer"),
        (lambda: fl.entropy(HALVES, axis=None), "axis must be an integer"),
        (lambda: fl.entropy(HALVES, base=1), "base must be"),
        (lambda: fl.entropy(HALVES, base="2"), "base must be"),
        (lambda: fl.entropy(HALVES, reduction="avg"), "'none', 'sum' or 'mean', not 'avg'"),
        (lambda: fl.entropy(HALVES, errors="ignore"), "errors must be"),
        (lambda: fl.entropy(HALVES, normalize="yes"), "normalize must be"),
        (lambda: fl.entropy(HALVES, out=np.empty(2)), r"out has shape \(2,\)"),
        (lambda: fl.entropy(HALVES, out=np.broadcast_to(0.0, 3)), "read-only"),
        (lambda: L(HALVES, 0), "temperature must be"),
        (lambda: L(HALVES, np.nan), "temperature must be"),
        (lambda: fl.kl_divergence(HALVES, np.ones((3, 1))), "differ in their classes"),
        (lambda: fl.kl_divergence(HALVES, HALVES[:2]), "do not broadcast"),
        (lambda: fl.kl_divergence([0, 1, 1], HALVES), "Only cross_entropy, perplexity and"),
        (lambda: fl.cross_entropy(L(HALVES), [0, 1, 1]), "swapped"),
        (lambda: fl.cross_entropy([0, 1], HALVES), r"labels have shape \(2,\).*axis="),
        (lambda: fl.cross_entropy([0, -100, 1], HALVES), r"p\[1\] is -100.*ignore_index=-100"),
        (lambda: fl.cross_entropy([0.5, 0.5], HALVES[:2]), r"p\[0\] is 0.5.*p\[None\]"),
        (lambda: fl.cross_entropy([0, np.nan, 1], HALVES), r"p\[1\] is nan"),
        (lambda: fl.cross_entropy(np.uint64([2**64 - 1]), HALVES[:1]), "18446744073709551615"),
        (lambda: fl.cross_entropy([0], [[-1.0, 2]], normalize=False), r"q\[0, 0\] is -1"),
        (lambda: fl.cross_entropy(HALVES, HALVES, ignore_index=0), "ignore_index needs labels"),
        (lambda: fl.cross_entropy(HALVES, HALVES, class_weight=[1]), "there are 2 classes"),
        (
            lambda: fl.cross_entropy(HALVES, HALVES, class_weight=[1, -2]),
            r"class_weight\[1\] is -2",
        ),
        (lambda: fl.cross_entropy(HALVES, HALVES, label_smoothing=1.5), "between 0 and 1"),
        (lambda: fl.cross_entropy([0], [[1, 0]], ignore_index=2**65), "64 bits"),
        (lambda: fl.entropy(HALVES, sample_weight=1e308, reduction="mean"), "rescale"),
        (lambda: fl.entropy(HALVES, sample_weight=5e-324, reduction="mean"), "rescale"),
        (lambda: fl.entropy([10**400, 1]), "too large for float64"),
        (lambda: L(HALVES, np.ones(2)), "temperature must be"),
        (lambda: fl.penalty([np.nan]), "it must be a number$"),
        (lambda: fl.compare(L([np.nan, 0]), [1, 0]), "to mask a class; .* errors='nan'$"),
        (lambda: fl.compare([1], [1], normalize=np.False_), "None or True"),
        (lambda: fl.set_num_threads(0), "at least 1"),
    ],
)
def test_value_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()


class OnGpu:
    def __dlpack_device__(self):
        return 2, 0


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (HALVES + 0j, r"complex.*pass p\.real"),
        (["0.5", "0.5"], r"np\.asarray\(p, float\)"),
        ([0.5, None], "missing values"),
        (None, "must hold real numbers"),
        (np.arange(2).astype("m8[s]"), "must hold real numbers"),
        (np.ma.array(HALVES, mask=np.eye(3, 2)), r"p\.filled"),
        (scipy.sparse.coo_array(HALVES[None]), r"p\.toarray"),
        ([np.ma.array([1, 1], mask=[0, 1])], "masked entries"),
        (OnGpu(), "on a GPU"),
    ],
)
def test_type_error(value, message):
    for given in value, L(value):
        with pytest.raises(TypeError, match=message):
            fl.entropy(given)


def test_out_must_hold_floats():
    with pytest.raises(TypeError, match="out must hold floats"):
        fl.entropy(HALVES, out=np.empty(3, int))
