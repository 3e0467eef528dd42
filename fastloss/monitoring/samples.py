"""Two raw samples as pairs of columns. Each pair holds numbers, or is tallied by its labels."""

import datetime
import decimal
import numbers
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .._inputs import names
from .._inputs.arrays import BFLOAT16, Array, as_plain, is_float
from .._inputs.containers import as_array
from .._inputs.frames import Held, hold
from .._inputs.logits import Logits

type Tally = Counter[Any]  # None stands for a missing value.
_NUMBERS = numbers.Real, decimal.Decimal, np.bool


class Sample(NamedTuple):
    columns: list[Any]
    titles: names.Names | None  # None for a single column.
    dims: Any = None


class Pair(NamedTuple):
    reference: Array | Tally
    current: Array | Tally
    kind: str  # "numbers", "dates", "durations" or "labels". Times are in seconds.


def _split(name: str, value: Any) -> Sample:
    if hasattr(value, "__dask_graph__"):
        value = value.compute()
    if hasattr(value, "get_columns"):  # polars
        return Sample(value.get_columns(), value.columns)
    if hasattr(value, "column_names"):  # Arrow
        return Sample(value.columns, value.column_names)
    if isinstance(value, Mapping) or (hasattr(value, "items") and value.ndim == 2):
        titles = getattr(value, "columns", list(value))
        unnamed = type(titles).__name__ == "RangeIndex" and names.is_default(titles)
        return Sample([x for _, x in value.items()], range(len(titles)) if unnamed else titles)
    if titles := getattr(getattr(value, "dtype", None), "names", None):
        return Sample([value[title] for title in titles], list(titles))
    held = _held(name, value)
    if len(held.shape) not in (1, 2):
        raise ValueError(f"{name} has shape {held.shape}, but must be a column, or rows of columns")
    if len(held.shape) == 1:
        return Sample([held], None)
    if held.shape[0] == 1 < held.shape[1] and not held.names:
        raise ValueError(
            f"{name} is a single row, but samples lie along the first axis: transpose it"
        )
    columns = [Held(column) for column in held.decoded().T]
    return Sample(columns, held.names.get(1, range(len(columns))), held.dims)


def _held(name: str, value: Any) -> Held:
    if isinstance(value, Held):
        return value
    if getattr(getattr(value, "dtype", None), "tz", None):  # pandas would give objects.
        value = getattr(value, "dt", value).tz_convert(None)
    if isinstance(value, np.ma.MaskedArray) and value.mask.any():
        plain = value.dtype.kind in "biuf"
        value = np.where(value.mask, np.nan, value.data if plain else value.data.astype(object))
    if isinstance(value, Logits):
        raise TypeError(f"{name} is Logits, but drift takes raw samples")
    held = hold(name, value)
    if held.tallied:
        raise ValueError(
            f"{name} holds counts, and not raw samples: jeffreys_divergence gives their PSI"
        )
    if isinstance(value, list | tuple) and held.values.dtype.kind in "SU":
        held.values = np.array(value, object)  # NumPy has made text of any number or NaN.
    return held


def _read(name: str, column: Any) -> tuple[Array | Tally, str]:
    held = _held(name, column)
    if len(held.shape) != 1:
        raise ValueError(f"{name} has shape {held.shape}, but a column has one value a sample")
    if not held.shape[0]:
        raise ValueError(f"{name} has no samples")
    values = held.values
    if held.vocabulary is not None:
        counts = np.bincount(values + 1, minlength=len(held.vocabulary) + 1)
        return _tally([None, *held.vocabulary], counts.tolist()), "labels"
    if values.dtype.kind in "OSTU":
        seen = Counter(values.tolist())
        kinds = set(map(type, (tally := _tally(seen, seen.values())).keys() - {None}))
        if all(issubclass(kind, _NUMBERS) for kind in kinds):
            return np.array([names.key(x) for x in values], float), "numbers"
        if not all(issubclass(kind, datetime.date | datetime.timedelta) for kind in kinds):
            return tally, "labels"
        unit = "m8[us]" if kinds == {datetime.timedelta} else "M8[us]"
        values = np.array([_naive(names.key(x)) for x in values], unit)
    if values.dtype.kind == "M":
        return (values - np.datetime64(0, "s")) / np.timedelta64(1, "s"), "dates"
    if values.dtype.kind == "m":
        return values / np.timedelta64(1, "s"), "durations"
    values = as_array(name, values)
    return as_plain(values) if values.dtype == BFLOAT16 else values, "numbers"


def _naive(moment: Any) -> Any:
    aware = getattr(moment, "tzinfo", None)
    return moment.astimezone(datetime.UTC).replace(tzinfo=None) if aware else moment


def _tally(labels: Any, counts: Any) -> Tally:
    found: Tally = Counter()
    for label, count in zip(labels, counts, strict=True):
        found[names.key(label)] += count
    return +found


def tallied(column: Array | Tally) -> Tally:
    if isinstance(column, Counter):
        return column
    labels, counts = np.unique_counts(column)
    return _tally(labels.tolist(), counts.tolist())


def _holds(column: Array | Tally, kind: str) -> str | None:
    """None, if every value is missing."""
    if not isinstance(column, Counter):
        return None if np.isnan(column).all() else kind
    if not (labels := column.keys() - {None}):
        return None
    return "numbers" if all(isinstance(x, _NUMBERS) for x in labels) else "text"


def pair(title: str, reference: Any, current: Any) -> Pair:
    """`title` is what follows a sample's name in a message."""
    (a, kind), (b, other) = _read("reference" + title, reference), _read("current" + title, current)
    if kind != other or kind == "labels":
        first, second = _holds(a, kind), _holds(b, other)
        if first and second and first != second:
            raise TypeError(f"reference{title} holds {first}, but current{title} holds {second}")
    if isinstance(a, Counter) or isinstance(b, Counter):
        return Pair(tallied(a), tallied(b), "labels")
    if is_float(a.dtype) and is_float(b.dtype) and a.itemsize != b.itemsize:
        narrower = a.dtype if a.itemsize < b.itemsize else b.dtype
        with np.errstate(over="ignore"):  # 0.1 must be one value, in whichever type it is stored.
            a, b = a.astype(narrower, copy=False), b.astype(narrower, copy=False)
    return Pair(a, b, kind if kind != "numbers" else other)


def matched(reference: Any, current: Any) -> tuple[list[Any] | None, list[tuple[Any, Any]]]:
    """The columns' titles, unless there is just one, and their pairs in the reference's order."""
    a, b = _split("reference", reference), _split("current", current)
    if a.dims and b.dims and a.dims != b.dims:
        raise ValueError(f"reference has the dimensions {a.dims}, but current has {b.dims}")
    if not (names.is_unnamed(a.titles) or names.is_unnamed(b.titles)):
        ours, theirs = _places("reference", a.titles), _places("current", b.titles)
        for name, own, other in ("current", theirs, ours), ("reference", ours, theirs):
            if lacking := [title for title in other if title not in own]:
                raise ValueError(
                    f"{name} lacks the columns {names.show(lacking)}: give both the same"
                )
        b = b._replace(columns=[b.columns[theirs[title]] for title in ours])
    elif not (names.is_unnamed(a.titles) and names.is_unnamed(b.titles)):
        named = b.titles if names.is_unnamed(a.titles) else a.titles
        if names.reorders_default(named) and not names.is_default(named):
            raise ValueError(f"the columns {names.show(named)} could pair by number or by position")
    if len(a.columns) != len(b.columns) or not a.columns:
        raise ValueError(
            f"reference has {len(a.columns)} columns, and current has {len(b.columns)}: each needs "
            "the same, with a row for each sample"
        )
    titles = b.titles if names.is_unnamed(a.titles) and b.titles is not None else a.titles
    pairs = list(zip(a.columns, b.columns, strict=True))
    return None if titles is None else names.listed(titles), pairs


def _places(name: str, titles: names.Names) -> dict[Any, int]:
    if len(found := names.positions(titles)) < len(titles):
        raise ValueError(f"{name} names a column twice, among {names.show(titles)}")
    return found
