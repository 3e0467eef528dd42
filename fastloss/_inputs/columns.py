"""One column of pandas, polars or Arrow, as a plain array of its own precision."""

import sys
from typing import Any, NamedTuple

import numpy as np

from .arrays import Array
from .containers import view, with_missing
from .errors import InputValueError


class Column(NamedTuple):
    values: Array  # A missing number is NaN.
    # For text and categories: the distinct values, which `values` index. -1 is a missing one.
    vocabulary: list[Any] | None = None
    whole: bool = False  # Integers, which only missing values may have turned into floats.

    def decoded(self) -> Array:
        if self.vocabulary is None:
            return self.values
        entries = np.fromiter([*self.vocabulary, np.nan], object)
        return entries[self.values]


def _ragged(name: str) -> InputValueError:
    return InputValueError(f"{name} is not a rectangular array: its lists differ in length")


def _rows_of(name: str, flat: Column, longest: int, present: Array | int) -> Column:
    """A column of lists, from their elements. `present` is a mask, or their number if all are."""
    values = flat.decoded()
    count = present if isinstance(present, int) else np.count_nonzero(present)
    if len(values) != count * longest:
        raise _ragged(name)
    rows = values.reshape(count, longest, *values.shape[1:])
    return Column(
        rows if isinstance(present, int) else with_missing(rows, present), None, flat.whole
    )


def from_pandas(name: str, series: Any) -> Column:
    """Also of an index or a bare extension array."""
    pandas, dtype = sys.modules["pandas"], series.dtype
    if isinstance(dtype, pandas.ArrowDtype):
        return from_arrow(name, sys.modules["pyarrow"].array(series))
    if isinstance(dtype, pandas.CategoricalDtype | pandas.StringDtype):
        codes, distinct = series.factorize()
        return Column(codes, distinct.tolist())
    if dtype.kind not in "biuf":
        cells = np.asarray(series)
        values = view(name, cells)
        if values.ndim > 1:
            first = next(cell for cell in cells if hasattr(cell, "__len__"))
            return Column(values, whole=view(name, first).dtype.kind in "biu")
        if values.dtype == object and (missing := pandas.isna(values)).any():
            values = np.where(missing, np.nan, values)
        return Column(values)
    if isinstance(dtype, np.dtype) or not hasattr(dtype, "numpy_dtype"):
        return Column(np.asarray(series), whole=dtype.kind != "f")
    if not getattr(series, "array", series).isna().any():
        return Column(series.to_numpy(dtype.numpy_dtype), whole=dtype.kind != "f")
    real = dtype.numpy_dtype if dtype.kind == "f" else float
    return Column(series.to_numpy(real, na_value=np.nan), whole=dtype.kind != "f")


def from_arrow(name: str, array: Any) -> Column:
    arrow = sys.modules["pyarrow"]
    kinds, kind = arrow.types, array.type
    if isinstance(array, arrow.ChunkedArray):  # Joining would copy even a single chunk.
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if isinstance(kind, arrow.FixedShapeTensorType):
        flat = from_arrow(name, array.storage)
        values = flat.values.reshape(len(array), *kind.shape)
        order = kind.permutation or range(len(kind.shape))
        return flat._replace(values=values.transpose(0, *(axis + 1 for axis in order)))
    if isinstance(kind, arrow.BaseExtensionType):
        return from_arrow(name, array.storage)
    if hasattr(array, "value_lengths"):
        flat = from_arrow(name, array.flatten())
        longest = getattr(kind, "list_size", None)
        if longest is None:
            longest = int(array.value_lengths().drop_null().to_numpy().max(initial=0))
        present = (
            array.is_valid().to_numpy(zero_copy_only=False) if array.null_count else len(array)
        )
        return _rows_of(name, flat, longest, present)
    if kinds.is_dictionary(kind) or kinds.is_string(kind) or kinds.is_large_string(kind):
        coded = array.dictionary_encode()
        codes = coded.indices.cast("int64").fill_null(-1).to_numpy()
        return Column(codes, coded.dictionary.to_pylist())
    whole = kinds.is_integer(kind) or kinds.is_boolean(kind)
    if kinds.is_null(kind) or (kinds.is_boolean(kind) and array.null_count):
        array = array.cast("float64")
    return Column(array.to_numpy(zero_copy_only=False), whole=whole)


def from_polars(name: str, series: Any) -> Column:
    polars, kind = sys.modules["polars"], series.dtype
    if kind in (polars.List, polars.Array):
        kept, present = series, len(series)
        if series.has_nulls():
            kept, present = series.drop_nulls(), series.is_not_null().to_numpy()
        if kind == polars.List:
            try:
                kept = kept.list.to_array(len(kept[0]) if len(kept) else 0)
            except polars.exceptions.ComputeError:
                raise _ragged(name) from None
        width = kept.dtype.size
        flat = kept.arr.explode()
        return _rows_of(name, from_polars(name, flat), width, present)
    if kind in (polars.String, polars.Categorical, polars.Enum):
        distinct = series.drop_nulls().unique().to_list()
        codes = series.cast(polars.String).cast(polars.Enum(distinct)).to_physical()
        return Column(codes.cast(polars.Int64).fill_null(-1).to_numpy(), distinct)
    whole = kind.is_integer() or kind == polars.Boolean
    if kind == polars.Null or (whole and series.has_nulls()):
        series = series.cast(polars.Float64)
    return Column(series.to_numpy(), whole=whole)
