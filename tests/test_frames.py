"""Nullable and Arrow frames, columns of vectors, and lists of tensors."""

import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import fastloss as fl
from fastloss import Logits as L

from . import rows


def _lists(a):
    return pa.array(list(a))


def _fixed(a):
    return pa.FixedSizeListArray.from_arrays(a.ravel(), a.shape[1])


def _in_pandas(column):
    return pd.Series(pd.arrays.ArrowExtensionArray(column))


HOLDERS = {
    "nullable": lambda a: pd.DataFrame(a).astype(a.dtype.name.title()),
    "backed by Arrow": lambda a: pd.DataFrame(a).astype(f"{a.dtype.name}[pyarrow]"),
    "table": lambda a: pa.table({f"c{n}": column for n, column in enumerate(a.T)}),
    "polars": lambda a: pl.DataFrame(a, orient="row"),
    "struct": lambda a: pl.DataFrame(a, orient="row").to_struct(),
    "lists": _lists,
    "sliced lists": lambda a: _lists(np.r_[a[:1], a])[1:],
    "chunks": lambda a: pa.chunked_array([_fixed(a[:1]), _fixed(np.r_[a[:2], a[1:]])[2:]]),
    "tensors": pa.FixedShapeTensorArray.from_numpy_ndarray,
    "lists in pandas": lambda a: _in_pandas(_lists(a)),
    "tensors in pandas": lambda a: _in_pandas(pa.FixedShapeTensorArray.from_numpy_ndarray(a)),
    "lists in polars": lambda a: pl.Series(_lists(a)),
    "arrays in polars": pl.Series,
    "a frame of one such column": lambda a: pl.DataFrame({"logits": a}),
    "a Series of arrays": lambda a: pd.Series(list(a)),
    "a Series of tuples": lambda a: pd.Series(list(map(tuple, a))),
    "Arrow's struct": lambda a: pa.StructArray.from_arrays(list(a.T), list("abcd")),
    "its values": lambda a: pd.Series(list(a)).to_numpy(),
}
holders = pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)


@holders
def test_each_is_the_plain_array_of_its_own_precision(hold, dtype, rng):
    p = rows.softmax(rng.standard_normal((6, 4))).astype(dtype)
    assert_allclose(fl.entropy(hold(p)), stats.entropy(p, axis=1), 1e-6, strict=True)
    assert_array_equal(fl.l1_loss(hold(p), 0), p, strict=True)
    labels = np.arange(6) % 4
    expected = -special.log_softmax(p, 1)[range(6), labels]
    assert_allclose(fl.cross_entropy(labels, L(hold(p))), expected, 1e-6)
    counts = rng.integers(1, 9, (6, 4))
    assert_allclose(fl.entropy(hold(counts)), stats.entropy(counts, axis=1))


@pytest.mark.parametrize("name", HOLDERS)
def test_python_does_no_work_for_each_element(name):
    def lines_run(count):
        given, seen = HOLDERS[name](np.full((count, 4), 0.25)), []
        fl.entropy(given)
        sys.setprofile(lambda *_: seen.append(None))
        try:
            fl.entropy(given)
        finally:
            sys.setprofile(None)
        return len(seen)

    assert lines_run(20_000) < lines_run(10) + 500


@pytest.mark.parametrize("number", [1, 0.5])
@pytest.mark.parametrize(
    "hold",
    [
        lambda cells: pd.DataFrame(cells).convert_dtypes(),
        lambda cells: pd.DataFrame(cells).convert_dtypes(dtype_backend="pyarrow"),
        lambda cells: pl.DataFrame(cells, orient="row"),
        lambda cells: pl.Series(cells),
        pa.array,
    ],
)
def test_a_missing_value_is_nan(hold, number):
    given = hold([[number, number], [number, None]])
    assert_allclose(fl.entropy(given, errors="nan", base=2), [1, np.nan])
    assert_array_equal(fl.l1_loss(given, 0, errors="nan"), [[number] * 2, [number, np.nan]])
    with pytest.raises(ValueError, match=r"p\[1, 1\] is nan"):
        fl.entropy(given)


@pytest.mark.parametrize("hold", [pd.Series, pl.Series, pa.array])
def test_a_missing_vector_is_nan_and_unequal_ones_raise(hold):
    assert_allclose(
        fl.entropy(hold([[0.5, 0.5], None, [1.0, 0]]), errors="nan", base=2), [1, np.nan, 0]
    )
    assert_allclose(fl.entropy(hold([[3, 3], None]), errors="nan", base=2), [1, np.nan])
    with pytest.raises(ValueError, match="not a rectangular array"):
        fl.entropy(hold([[0.5, 0.5], [1.0], [0.2, 0.3, 0.5]]))


def test_vectors_of_more_dimensions(rng):
    z = rng.standard_normal((2, 3, 4))
    transposed = np.ascontiguousarray(z.swapaxes(1, 2)).swapaxes(1, 2)
    tensors = map(pa.FixedShapeTensorArray.from_numpy_ndarray, (z, transposed))
    for given in (
        pa.array(z.tolist()),
        pl.Series(z),
        pl.Series(z.tolist()),
        pd.Series(list(z)),
        *tensors,
    ):
        assert_array_equal(fl.l1_loss(given, 0), abs(z))


def test_columns_of_several_types():
    cells = {"a": [True, False], "b": [0.0, 0.25], "c": [0, 0], "d": np.float32([0, 0.75])}
    for given in pd.DataFrame(cells), pl.DataFrame(cells), pa.table(cells):
        assert_allclose(fl.entropy(given), [0, stats.entropy([1, 3])])
    with pytest.raises(TypeError, match="must hold real numbers"):
        fl.entropy(pd.DataFrame(cells | {"id": ["x", "y"]}))


@pytest.mark.parametrize("stored", ["float32", "float16", "bfloat16"])
def test_lists_and_tuples_of_tensors(stored, rng):
    torch = pytest.importorskip("torch")
    z = torch.tensor(rng.standard_normal((3, 2, 5))).to(getattr(torch, stored))
    expected = stats.entropy(special.softmax(z.detach().double().numpy(), -1), axis=-1)
    for given in tuple(z), [list(part) for part in z], [z[0], z[1].float(), z[2]]:
        assert_allclose(fl.entropy(L(given)), expected.astype("f4"), 1e-5, strict=True)
