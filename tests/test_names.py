"""Classes are matched by name, samples are checked by name, and labels may be names."""

import pickle
from collections import Counter

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from scipy import special
from sklearn.metrics import log_loss

import fastloss as fl
from fastloss import Logits as L

from . import rows
from .test_shapes import LOSS, MEAN, Q

PETS = ["dog", "cat", "ant"]
FRAMES = {
    "pandas": lambda values, names: pd.DataFrame(values, columns=names),
    "polars": lambda values, names: pl.DataFrame(values, schema=names, orient="row"),
    "arrow": lambda values, names: pa.table(list(values.T), names),
    "xarray": lambda values, names: xr.DataArray(values, {"pet": names}, ("row", "pet")),
}
frames = pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)


@pytest.mark.parametrize("count", [lambda x: pd.Series(x).value_counts(), Counter])
@pytest.mark.quick
def test_counts_of_values(count):
    mostly_a, mostly_b = count(list("aaaaaaaaab")), count(list("bbbbbbbbba"))
    assert fl.kl_divergence(mostly_a, mostly_b) == approx(1.75777966)
    assert fl.kl_divergence(count([1, 1, 0]), count([2, 2, 1, 0])) == approx(
        special.rel_entr([2 / 3, 1 / 3], 0.25).sum()
    )
    assert fl.kl_divergence(count(list("abc")), mostly_a) == np.inf
    assert fl.kl_divergence(count(["a"]), mostly_b) == approx(np.log(10))
    assert fl.cross_entropy(count(["a", "a"]), mostly_b) == approx(np.log(10))
    with pytest.raises(ValueError, match="no class in common"):
        fl.js_divergence(mostly_a, count(list("xy")))


def test_missing_values_are_one_class():
    p, q = (pd.Series(x).value_counts(dropna=False) for x in ([1, None, None], [1, 1, None]))
    assert fl.kl_divergence(p, q) == approx(np.log(2) / 3)


def test_dummies_against_a_frame():
    q = pd.DataFrame({"dog": [0.9, 0.2], "cat": [0.1, 0.8]})
    assert fl.cross_entropy(pd.get_dummies(["dog", "cat"]), q, **MEAN) == approx(0.164252033)
    assert_allclose(fl.cross_entropy(pd.get_dummies(["dog", "dog"]), q), -np.log([0.9, 0.2]))
    assert_allclose(fl.cross_entropy(pd.get_dummies([0] * 3), pd.DataFrame(Q)), -np.log(Q[:, 0]))
    assert fl.cross_entropy(pd.get_dummies(PETS), Q, classes=PETS, **MEAN) == approx(LOSS)
    assert_allclose(fl.cross_entropy(pd.DataFrame({"y": ["cat", "dog"]}), q), -np.log([0.1, 0.2]))
    for prior in pd.Series({"cat": 1, "dog": 3}), pd.Series(["dog"] * 3 + ["cat"]).value_counts():
        assert_allclose(fl.cross_entropy(prior, q), -np.log(q.to_numpy()) @ [0.75, 0.25])


@frames
@pytest.mark.parametrize("other", FRAMES.values(), ids=FRAMES)
@pytest.mark.quick
def test_columns_in_another_order(frame, other, rng):
    p, q = rows.softmax(rng.standard_normal((2, 5, 3)))
    given = frame(p[:, ::-1], PETS[::-1]), other(q, PETS)
    assert_allclose(fl.kl_divergence(*given), special.rel_entr(p, q).sum(-1))
    assert_allclose(fl.value_and_grad(fl.kl_divergence, *given)[1], 1 - p / q)
    assert_allclose(fl.compare(*given, ["ant"] * 5).loss_p, -np.log(p[:, 2]))
    with pytest.raises(ValueError, match="labels are column numbers"):
        fl.compare(*given, [0] * 5)
    with pytest.raises(ValueError, match="name their samples differently"):
        fl.l2_loss(*given)


@frames
def test_a_class_that_one_side_lacks(frame):
    two, three = frame(np.array([[0.5, 0.5]]), ["ant", "dog"]), frame(Q[:1], PETS)
    assert_allclose(fl.cross_entropy(two, L(three)), -special.log_softmax(Q[0])[::2].mean())
    assert fl.kl_divergence(three, two) == np.inf
    expected = fl.value_and_grad(fl.js_divergence, Q[:1], [[0.5, 0, 0.5]])[1][:, ::-2]
    out = np.empty((1, 2))
    assert fl.value_and_grad(fl.js_divergence, three, two, out=out)[1] is out
    assert_allclose(out, expected)
    with pytest.raises(ValueError, match=r"q has no logit for the classes \['cat'\]"):
        fl.kl_divergence(three, L(two))
    with pytest.raises(ValueError, match=r"p\[0, 0\] is -1"):
        fl.kl_divergence(frame(np.array([[-1, 2]]), ["ant", "dog"]), three)


def test_default_names_pair_by_position():
    expected = special.rel_entr(Q, Q[::-1]).sum(-1)
    for plain in Q, pd.DataFrame(Q), pl.DataFrame(Q):
        assert_allclose(fl.kl_divergence(plain, pd.DataFrame(Q[::-1], columns=PETS)), expected)
    with pytest.raises(ValueError, match="differ in their classes"):
        fl.kl_divergence(pd.Series([0.5, 0.5]), pd.Series(Q[0]))
    with pytest.raises(ValueError, match="names a class twice"):
        fl.kl_divergence(pd.Series(Q[0], list("aab")), pd.Series(Q[0], list("aba")))


def test_names_of_samples():
    s = pd.Series([1.0, 2, 3])
    for names in [7, 3, 5], list("abc"), [0, 1, 2], pd.date_range("2020", periods=3), [1, 1, 0]:
        assert fl.l2_loss(s, s.set_axis(names) + 1, **MEAN) == 1
        assert fl.l2_loss(s.set_axis(names), s.set_axis(names) + 1, **MEAN) == 1
    assert fl.l2_loss(s.to_numpy(), s[::-1], **MEAN) == approx(8 / 3)
    shuffled = pd.DataFrame(Q).iloc[[2, 0, 1]]
    assert fl.cross_entropy(pd.Series(range(3))[shuffled.index], shuffled, **MEAN) == approx(LOSS)
    for call in (
        lambda: fl.l2_loss(s, s[::-1], **MEAN),
        lambda: fl.l2_loss(s, s.set_axis(pd.CategoricalIndex(range(3)))[::-1]),
        lambda: fl.l2_loss(s, s.set_axis(pd.Index([0, 1, 2], object))[::-1]),
        lambda: fl.l2_loss(0, pd.DataFrame(Q[:, :2]), sample_weight=s[::-1]),
        lambda: fl.l2_loss(s[1:], s.set_axis([5, 6, 7])[1:]),
        lambda: fl.l1_loss(s, s, sample_weight=s.sort_values(ascending=False)),
        lambda: fl.binary_cross_entropy(s / 3, L(s[::-1])),
        lambda: fl.gaussian_kl(0, s, 0, s[::-1]),
        lambda: fl.cross_entropy(pd.Series([0, 1, 2]), shuffled),
        lambda: fl.entropy(shuffled, sample_weight=s),
        lambda: fl.compare(pd.DataFrame(Q), shuffled),
        lambda: fl.continuous_kl(s, s[::-1], [0, 1, 2], normalize=True),
        lambda: fl.Accumulator(fl.l1_loss).update(s, s[::-1]),
    ):
        with pytest.raises(ValueError, match=r"samples differently.*by position"):
            call()


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.quick
def test_xarray_dimensions(lazy, rng):
    z, w = rng.standard_normal((2, 4, 4, 4))
    labels, weights = rng.integers(4, size=(4, 4)), rng.random(4)
    dims, log_p, log_q = ("b", "t", "k"), special.log_softmax(z, -1), special.log_softmax(w, -1)
    p, q = xr.DataArray(z, dims=dims), xr.DataArray(w, dims=dims).transpose("k", "b", "t")
    q = q.chunk(2) if lazy else q
    kl = (np.exp(log_p) * (log_p - log_q)).sum(-1)
    by_batch = xr.DataArray(weights, dims="b")
    assert_allclose(fl.kl_divergence(L(p), L(q), sample_weight=by_batch), kl * weights[:, None])
    slopes = fl.value_and_grad(fl.kl_divergence, L(p), L(q))[1]
    assert_allclose(slopes, (np.exp(log_q) - np.exp(log_p)).transpose(2, 0, 1))
    found = fl.cross_entropy(xr.DataArray(labels.T, dims=("t", "b")), L(q), axis="k")
    assert_allclose(found, -np.take_along_axis(log_q, labels[..., None], -1)[..., 0])
    assert_allclose(fl.l1_loss(p, q, reduction="sum", axis=("t", "k")), abs(z - w).sum((1, 2)))
    assert_allclose(fl.l1_loss(p, xr.DataArray(w)), abs(z - w))
    w[1, 2, 3] = np.nan
    bad = xr.DataArray(w, dims=dims).transpose("k", "b", "t")
    with pytest.raises(ValueError, match=r"q\[3, 1, 2\] is nan"):
        np.asarray(fl.kl_divergence(L(p), L(bad.chunk(2) if lazy else bad)))
    with pytest.raises(ValueError, match="has the dimensions"):
        fl.l1_loss(p, q.rename(t="time"))


LABELS = {
    "list": list,
    "array": np.array,
    "objects": lambda x: np.array(x, object),
    "pandas": pd.Series,
    "categorical": lambda x: pd.Series(x, dtype="category"),
    "bare categorical": pd.Categorical,
    "index": pd.Index,
    "backed by Arrow": lambda x: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(x))),
    "polars": pl.Series,
    "arrow": lambda x: pa.chunked_array([x[:1], x[1:]]),
    "dictionary": lambda x: pa.array(x).dictionary_encode(),
    "dask": lambda x: da.from_array(np.array(x), 7),
    "column": lambda x: np.array(x)[:, None],
}


@pytest.mark.parametrize("hold", LABELS.values(), ids=LABELS)
@pytest.mark.parametrize(
    "classes", [["ant", "cat", "dog"], [1, 2, 3], [-1, 1], [5, 10**9]], ids=str
)
def test_labels_by_name(hold, classes, rng):
    q = rows.softmax(rng.standard_normal((30, len(classes))))
    labels = rng.choice(classes, 30).tolist()
    expected = approx(log_loss(labels, q, labels=classes))
    assert float(fl.cross_entropy(hold(labels), q, classes=np.array(classes), **MEAN)) == expected
    frame = pd.DataFrame(q, columns=classes).iloc[:, ::-1]
    assert np.log(float(fl.perplexity(hold(labels), frame))) == expected
    assert fl.compare(q, q, hold(labels), classes=classes).summary()["cross_entropy_q"] == expected
    total = fl.Accumulator(fl.cross_entropy, classes=classes).update(hold(labels), q)
    assert total.mean == expected


def test_numbers_against_a_frame():
    for columns in PETS, [1, 2, 3], [10, 20, 30]:
        assert fl.cross_entropy([0, 1, 2], pd.DataFrame(Q, columns=columns), **MEAN) == approx(LOSS)
    assert fl.cross_entropy([2, 0, 1], pd.DataFrame(Q, columns=[2, 0, 1]), **MEAN) == approx(LOSS)
    with pytest.raises(ValueError, match="but 2 is not"):
        fl.cross_entropy([1, 2, 1], pd.DataFrame(Q, columns=[1, 3, 4]))


@pytest.mark.parametrize("hold", [list, pd.Series, pl.Series, pa.array])
def test_labels_that_are_no_class(hold):
    losses = -np.log([0.7, 1, 0.6])
    for odd, shown in ("cow", "'cow'"), (None, "(None|nan)"):
        labels, options = hold(["dog", odd, "ant"]), {"classes": PETS}
        with pytest.raises(ValueError, match=rf"p\[1\] is {shown}, which is not among the classes"):
            fl.cross_entropy(labels, Q, **options)
        assert_allclose(fl.cross_entropy(labels, Q, sample_weight=[1, 0, 1], **options), losses)
        assert np.isnan(fl.cross_entropy(labels, Q, errors="nan", **options)).tolist() == [0, 1, 0]
    found = fl.cross_entropy(hold(["dog", "pad", "ant"]), Q, classes=PETS, ignore_index="pad")
    assert_allclose(found, losses)
    for skipped in -100, 2:
        found = fl.cross_entropy(hold([1, skipped, 3]), Q, classes=[1, 2, 3], ignore_index=skipped)
        assert_allclose(found, losses)


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        (PETS[:2], "2 labels"),
        (["a", "a", "b"], "twice"),
        ("abc", "sequence"),
        ({1, 2, 3}, "sequence"),
    ],
)
def test_bad_classes(classes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fl.cross_entropy(PETS, Q, classes=classes)


@pytest.mark.parametrize("hold", [dict, pd.Series])
def test_class_weights_by_label(hold):
    expected = np.average(-np.log(Q.diagonal()), weights=[2, 1, 5])
    for labels, q, classes in (
        (PETS, Q, PETS),
        (PETS, pd.DataFrame(Q, columns=PETS), None),
        (range(3), Q, None),
        ([1, 2, 3], Q, [1, 2, 3]),
    ):
        options = {"class_weight": hold({labels[2]: 5, labels[0]: 2}), "classes": classes}
        assert fl.cross_entropy(labels, q, **options, **MEAN) == approx(expected)
        assert fl.cross_entropy(np.eye(3), q, **options, **MEAN) == approx(expected)
        total = fl.Accumulator(fl.cross_entropy, **options).update(labels, q)
        assert total.merge(pickle.loads(pickle.dumps(total))).mean == approx(expected)
    with pytest.raises(ValueError, match="class_weight has 7, which is not among"):
        fl.cross_entropy(range(3), Q, class_weight=hold({7: 1}))
    with pytest.raises(ValueError, match=r"class_weight\[0\] is -1"):
        fl.cross_entropy(range(3), Q, class_weight=hold({2: -1}))
    with pytest.raises(ValueError, match="cannot merge classes"):
        total.merge(fl.Accumulator(fl.cross_entropy, **options | {"classes": [3, 2, 1]}))


def test_no_input_is_changed():
    p, q = pd.DataFrame(Q, columns=PETS[::-1]), pd.DataFrame(Q, columns=PETS)
    fl.value_and_grad(fl.cross_entropy, p, q)
    assert_array_equal(p, Q)
    assert list(p.columns) == PETS[::-1]


def test_classes_name_the_columns_of_a_plain_q_for_a_frame_too():
    reference = pd.DataFrame(Q, columns=PETS).iloc[:, [2, 0, 1]]
    for p in reference, pd.DataFrame(Q), pd.DataFrame(Q, columns=list("xyz")):
        report = fl.compare(p, Q, PETS, classes=xr.DataArray(PETS))
        assert (report.kl.max(), report.loss_p.mean()) == (0, approx(LOSS))


def test_the_dummies_of_one_class_are_no_labels():
    for name, classes in (2, None), (2, [0, 1, 2]), ("ant", PETS):
        assert_allclose(
            fl.cross_entropy(pd.get_dummies([name] * 3), Q, classes=classes), -np.log(Q[:, 2])
        )
    for name in "dog", "count":
        labels, q = pd.DataFrame({name: [0, 1, 2]}), pd.DataFrame(Q, columns=PETS)
        assert fl.cross_entropy(labels, q, **MEAN) == approx(LOSS)
        assert fl.cross_entropy(labels[name], q, **MEAN) == approx(LOSS)


def test_batches_cannot_read_labels_in_two_ways():
    from_1, tens = (pd.DataFrame(Q, columns=names) for names in ([1, 2, 3], [10, 20, 30]))
    with pytest.raises(ValueError, match="numbers of columns or their names"):
        fl.Accumulator(fl.cross_entropy).update([0, 1, 2], from_1)
    assert fl.Accumulator(fl.cross_entropy).update([1, 2, 3], from_1).mean == approx(LOSS)
    assert fl.Accumulator(fl.cross_entropy).update([0, 1, 2], tens).mean == approx(LOSS)
    assert fl.cross_entropy(da.arange(3, chunks=1), tens, **MEAN).compute() == approx(LOSS)


def test_default_names_that_were_reordered():
    x, frame = xr.DataArray(Q), pl.DataFrame(Q)
    assert not fl.l1_loss(x, x.T).any()
    assert not fl.kl_divergence(frame, frame.select(frame.columns[::-1])).any()


def test_tables_of_counts_are_no_distributions():
    keys = {"k": [1, 1, 2]}
    for table in (
        pd.DataFrame(keys).groupby("k", as_index=False).size(),
        pl.DataFrame(keys).group_by("k").len(),
        pa.array(keys["k"]).value_counts(),
    ):
        with pytest.raises(ValueError, match="a table of values"):
            fl.entropy(table)
        assert fl.l1_loss(table, 0, reduction="sum") == 6


def test_single_columns_pair_whatever_their_names():
    table = pd.DataFrame({"y": [1, 2], "prediction": [2, 4]})
    assert fl.l1_loss(table[["y"]], table[["prediction"]], **MEAN) == 1.5


def test_dates_and_missing_values_as_labels():
    days = pd.date_range("2020", periods=3, unit="ns")
    for labels, classes in (days.values, days), (days, days.values), (list(days), days):
        assert fl.cross_entropy(labels, Q, classes=classes, **MEAN) == approx(LOSS)
    with pytest.raises(ValueError, match=r"p\[0\] is <NA>"):
        fl.cross_entropy([pd.NA, "cat", "ant"], Q, classes=PETS)
    for scalars in [pd.NA, 1.0], list(pa.array([0, 1])):
        with pytest.raises(TypeError, match="must hold real numbers"):
            fl.l1_loss(scalars, 0)


def test_a_class_that_is_named_twice():
    weights = pd.Series([1, 2], [0, 0])
    for call in (
        lambda: fl.cross_entropy(range(3), Q, class_weight=weights),
        lambda: fl.Accumulator(fl.cross_entropy, class_weight=weights),
        lambda: fl.cross_entropy(["a"] * 3, pd.DataFrame(Q, columns=list("aab"))),
    ):
        with pytest.raises(ValueError, match="names a class twice"):
            call()


@pytest.mark.parametrize("classes", [["cat", "cow", "cod"], ["ab", "ba", "aa"], ["é", "ǩ", "e"]])
def test_string_labels_that_share_letters(classes):
    q, picks = np.array([[0.5, 0.3, 0.2]] * 4), np.array([2, 0, 1, 2])
    labels = np.array(classes)[picks]
    for given in labels, labels.astype(labels.dtype.newbyteorder()), np.repeat(labels, 2)[::2]:
        np.testing.assert_allclose(
            fl.cross_entropy(given, q, classes=classes), -np.log(q[0, picks])
        )
    labels[1] = "x" + classes[0][1:]
    with pytest.raises(ValueError, match="not among the classes"):
        fl.cross_entropy(labels, q, classes=classes)


@pytest.mark.parametrize("dtype", [str, object])
def test_string_labels_of_no_classes(dtype):
    with pytest.raises(ValueError, match="the class axis 1 is empty"):
        fl.cross_entropy(np.array(["a", "b"], dtype), np.zeros((2, 0)), classes=[])


def test_numpys_strings_are_shown_as_plain_ones():
    with pytest.raises(ValueError, match=r"\['a', 'b'\]"):
        fl.cross_entropy(["c"], [[0.5, 0.5]], classes=list(np.array(["a", "b"])))
