"""Series, frames and labelled arrays, taken apart into values and the names along their axes."""

import numbers
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from . import cures
from .columns import Column, from_arrow, from_pandas, from_polars
from .containers import is_lazy, view
from .encoded import Encoded
from .errors import InputTypeError, InputValueError
from .names import Names, are_equal, show

_LIBRARIES = "pandas", "polars", "pyarrow", "xarray"
COUNTS = "count", "proportion"  # What `value_counts` calls its result.


@dataclass
class Held:
    """An argument. `values` is a NumPy or Dask array, or a Python number."""

    values: Any
    names: dict[int, Names] = field(default_factory=dict)  # By axis.
    library: str = ""
    dims: tuple[Any, ...] | None = None  # The names of the axes themselves.
    vocabulary: list[Any] | None = None  # These two are a Column's.
    whole: bool = False
    tallied: bool = False  # It came from `value_counts`, or is a dict: its names were chosen.

    @property
    def shape(self) -> tuple[int, ...]:
        return getattr(self.values, "shape", ())

    def decoded(self) -> Any:
        return Column(self.values, self.vocabulary).decoded()


def _library(value: Any) -> str:
    kind: Any = type(value)
    return _library_of(kind)


@cache
def _library_of(kind: type) -> str:
    for base in kind.__mro__:
        library = base.__module__.partition(".")[0]
        if library in _LIBRARIES:
            return library
        if base.__module__.startswith("dask.dataframe"):
            return "dask"
    return "dict" if issubclass(kind, Mapping) else ""


def is_named(value: Any) -> bool:
    """Whether only `hold` can read it."""
    if isinstance(value, list | tuple) and value:
        value = value[0]
        if not (getattr(value, "shape", None) or isinstance(value, Mapping)):  # Such as pd.NA.
            return False
    return bool(_library(value))


def hold(name: str, value: Any, logits: bool = False) -> Held:
    if library := _library(value):
        return _READERS[library](name, value)
    if is_named(value):
        return _rows(name, value, logits)
    return Held(
        value
        if is_lazy(value) or np.isscalar(value) or isinstance(value, Encoded)
        else view(name, value, logits)
    )


def _column(column: Column, library: str) -> Held:
    return Held(column.values, {}, library, vocabulary=column.vocabulary, whole=column.whole)


def _table(name: str, titles: Names, columns: Sequence[Column], library: str) -> Held:
    if len(columns) == 1:
        held = _column(columns[0], library)
        if held.values.ndim == 1:  # A column of vectors has its further axes already.
            held.values, held.names = held.values[:, None], {1: titles}
        return held
    arrays = [column.decoded() for column in columns]
    if len({array.shape for array in arrays}) > 1 or not arrays:
        raise InputValueError(f"{name} is not a rectangular array: its columns are {show(titles)}")
    numeric = all(array.dtype.kind in "biuf" for array in arrays)
    values = np.array(arrays, None if numeric else object).swapaxes(0, 1)
    return Held(values, {1: titles}, library, whole=all(column.whole for column in columns))


def _index(index: Any) -> Names:
    plain = isinstance(index, sys.modules["pandas"].RangeIndex)
    return range(index.start, index.stop, index.step) if plain else index


def _pandas(name: str, value: Any) -> Held:
    pandas = sys.modules["pandas"]
    if isinstance(value, pandas.DataFrame):
        held = _pandas_frame(name, value)
    elif hasattr(value, "dtype"):
        held = _column(from_pandas(name, value), "pandas")
    else:
        return Held(view(name, value))
    if isinstance(value, pandas.DataFrame | pandas.Series):
        held.names[0] = _index(value.index)
        held.tallied = (
            value.ndim == 1 and value.name in COUNTS and not isinstance(held.names[0], range)
        )
    return held


def _pandas_frame(name: str, frame: Any) -> Held:
    titles = _index(frame.columns)
    if len(titles):
        dtypes = set(frame.dtypes.values)
        plain = {getattr(dtype, "numpy_dtype", dtype) for dtype in dtypes}
        # Nullable integers keep their type only if none is missing, so they go column by column.
        kinds = "biuf" if all(isinstance(dtype, np.dtype) for dtype in dtypes) else "f"
        if all(isinstance(dtype, np.dtype) and dtype.kind in kinds for dtype in plain):
            missing = {"na_value": np.nan} if kinds == "f" else {}
            return Held(frame.to_numpy(np.result_type(*plain), **missing), {1: titles}, "pandas")
    return _table(name, titles, [from_pandas(name, c) for _, c in frame.items()], "pandas")


def _polars_titles(titles: list[str]) -> Names:
    """Those that polars gives by itself are numbers."""
    if not all(title.startswith("column_") for title in titles):
        return titles
    default = [f"column_{number}" for number in range(len(titles))]
    if titles == default:
        return range(len(titles))
    shuffled = set(titles) == set(default)
    return [int(title.removeprefix("column_")) for title in titles] if shuffled else titles


def _polars(name: str, value: Any) -> Held:
    polars = sys.modules["polars"]
    if isinstance(value, polars.LazyFrame):
        raise InputTypeError(f"{name} is lazy", [cures.convert(name, "to run it", "{}.collect()")])
    if isinstance(value, polars.Series):
        if value.dtype != polars.Struct:
            return _column(from_polars(name, value), "polars")
        value = value.struct.unnest()
    if not isinstance(value, polars.DataFrame):
        return Held(view(name, value))
    titles, kinds = _polars_titles(value.columns), set(map(type, value.dtypes))
    if kinds in ({polars.Float32}, {polars.Float64}):
        return Held(value.to_numpy(), {1: titles}, "polars")
    return _table(name, titles, [from_polars(name, c) for c in value.get_columns()], "polars")


def _arrow(name: str, value: Any) -> Held:
    arrow = sys.modules["pyarrow"]
    if isinstance(getattr(value, "type", None), arrow.StructType) and hasattr(value, "flatten"):
        value = arrow.table(value.flatten(), [part.name for part in value.type])
    if isinstance(value, arrow.Table | arrow.RecordBatch):
        columns = [from_arrow(name, column) for column in value.columns]
        return _table(name, value.column_names, columns, "pyarrow")
    if isinstance(value, arrow.Array | arrow.ChunkedArray):
        return _column(from_arrow(name, value), "pyarrow")
    return Held(view(name, value.to_numpy() if isinstance(value, arrow.Tensor) else value))


def _xarray(name: str, value: Any) -> Held:
    if isinstance(value, sys.modules["xarray"].Dataset):
        picks = [cures.convert(name, "for one variable", f"{{}}[{v!r}]") for v in value.data_vars]
        raise InputTypeError(f"{name} is a Dataset", picks[:3])
    indexes, dims = getattr(value, "indexes", {}), value.dims
    names = {axis: _index(indexes[dim]) for axis, dim in enumerate(dims) if dim in indexes}
    return Held(hold(name, value.data).values, names, "xarray", dims)


def _dict(name: str, value: Mapping[Any, Any]) -> Held:
    if not all(issubclass(k, numbers.Real | np.bool) for k in set(map(type, value.values()))):
        kind = type(value).__name__
        raise InputTypeError(
            f"{name} is a {kind} of {show(list(value))}, but not of one number each"
        )
    return Held(np.array(list(value.values())), {0: list(value)}, "dict", tallied=True)


def _rows(name: str, items: Sequence[Any], logits: bool) -> Held:
    """A list of series or frames."""
    parts = [hold(name, item) for item in items]
    first = parts[0]
    for part in parts[1:]:
        same = part.names.keys() == first.names.keys() and part.dims == first.dims
        if not (same and all(are_equal(n, part.names[a]) for a, n in first.names.items())):
            rows = (
                first.library in ("pandas", "dict") and len(first.shape) == 1 and name in ("p", "q")
            )
            filled = ".fillna(-np.inf)" if logits else ".fillna(0).convert_dtypes()"
            cure = cures.convert(name, "to match classes by name", "pd.DataFrame({})" + filled)
            raise InputValueError(f"the items of {name} differ in their names", [cure] * rows)
    values = view(name, [part.decoded() for part in parts])
    return Held(values, {axis + 1: names for axis, names in first.names.items()})


_READERS = {
    "pandas": _pandas,
    "polars": _polars,
    "pyarrow": _arrow,
    "xarray": _xarray,
    "dict": _dict,
    "dask": lambda name, frame: hold(name, frame.compute()),
}
