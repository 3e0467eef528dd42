"""A column of each sample: both hold numbers, or are tallied by their labels."""

import datetime
import decimal
import numbers
import re
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from .._inputs import names
from .._inputs.arrays import BFLOAT16, Array, as_plain, is_float
from .._inputs.containers import as_array
from .._inputs.frames import Held, hold
from .._inputs.logits import Logits

type Tally = Counter[Any]  # None stands for a missing value.
_KINDS: dict[str, Any] = {
    "dates": (datetime.date, np.datetime64),
    "durations": (datetime.timedelta, np.timedelta64),  # NumPy's also counts as an integer.
    "numbers": (numbers.Real, decimal.Decimal, np.bool),
}
_FEW = 20
_DECIMAL = re.compile(
    r"\s*([-+]?[\d,]*\.?\d+(e[-+]?\d+)?|nan|n/?a|null|none|\?|)\s*", re.IGNORECASE
)
_CATEGORICAL = re.compile("categor|enum|dictionary", re.IGNORECASE)  # How such types are named.
_TIMES = {"dates": "M8[us]", "durations": "m8[us]"}


class Pair(NamedTuple):
    reference: Array | Tally
    current: Array | Tally
    kind: str  # "numbers", "dates", "durations" or "labels". Times are in seconds.
    # If both hold integers: the columns as they were given, where none is rounded to a float.
    whole: tuple[Any, Any] | None = None


class Taken(NamedTuple):
    """A column that has been read, and as it was given."""

    held: Held
    given: Any


class _Values(NamedTuple):
    values: Array | Tally
    kind: str
    whole: bool = False


def held_column(name: str, value: Any) -> Held:
    if isinstance(value, Taken):
        return value.held
    if getattr(getattr(value, "dtype", None), "tz", None):  # pandas would give objects.
        value = getattr(value, "dt", value).tz_convert(None)
    if isinstance(value, np.ma.MaskedArray) and value.mask.any():
        plain = value.dtype.kind in "biuf"
        value = np.where(value.mask, np.nan, value.data if plain else value.data.astype(object))
    if isinstance(value, Logits):
        raise TypeError(f"{name} is Logits, but drift takes raw samples")
    held = hold(name, value)
    if isinstance(value, list | tuple) and held.values.dtype.kind in "SU":
        held.values = np.array(value, object)  # NumPy has made text of any number or NaN.
    return held


def read(name: str, column: Any) -> _Values:
    held = held_column(name, column)
    if len(held.shape) != 1:
        raise ValueError(f"{name} has shape {held.shape}, but a column has one value a sample")
    if not held.shape[0]:
        raise ValueError(f"{name} has no samples")
    values = held.values
    if held.vocabulary is not None:
        counts = np.bincount(values + 1, minlength=len(held.vocabulary) + 1)
        tally = _tally([None, *held.vocabulary], counts.tolist())
        if _kind(name, tally) in ("numbers", "text", None):
            return _labels(name, tally, column)
        values = held.decoded()
    if values.dtype.kind in "OSTU":
        tally = _exact_tally(name, values)
        if (kind := _kind(name, tally)) == "text":
            return _labels(name, tally, column)
        if kind in ("numbers", None):
            whole = all(isinstance(x, numbers.Integral | None) for x in tally)
            return _Values(np.array([names.key(x) for x in values], float), "numbers", whole)
        values = np.array([_naive(names.key(x)) for x in values], _TIMES[kind])
    if values.dtype.kind == "M":
        return _Values((values - np.datetime64(0, "s")) / np.timedelta64(1, "s"), "dates")
    if values.dtype.kind == "m":
        return _Values(values / np.timedelta64(1, "s"), "durations")
    values = as_array(name, values)
    values = as_plain(values) if values.dtype == BFLOAT16 else values
    return _Values(values, "numbers", held.whole or values.dtype.kind in "iu")


def _as_given(column: Any) -> Any:
    return column.given if isinstance(column, Taken) else column


def _labels(name: str, tally: Tally, column: Any) -> _Values:
    """Measurements that are stored as text would each get a bin."""
    column = _as_given(column)
    texts = [label for label in tally if isinstance(label, str)]
    many = len(texts) > _FEW and all(map(_DECIMAL.fullmatch, texts)) and "." in "".join(texts)
    if many and not _CATEGORICAL.match(str(getattr(column, "dtype", getattr(column, "type", "")))):
        raise TypeError(
            f"{name} holds numbers as text, such as {texts[0]!r}: convert them to floats, or to a "
            "categorical if they are codes"
        )
    return _Values(tally, "labels")


def _kind(name: str, tally: Tally) -> str | None:
    """What the labels are, unless every one is missing."""
    examples = {type(label): label for label in tally if label is not None}.values()
    found = {next((k for k in _KINDS if isinstance(x, _KINDS[k])), "text"): x for x in examples}
    if len(found) > 1:
        mix = " and ".join(f"{kind}, such as {x!r}," for kind, x in found.items())
        raise TypeError(f"{name} holds {mix} but needs one kind: a missing value is None or NaN")
    return next(iter(found), None)


def _exact_tally(name: str, column: Any) -> Tally:
    column = _as_given(column)
    lister = getattr(column, "to_pylist", None) or getattr(column, "tolist", None)
    try:
        seen = Counter(lister() if lister else column)
    except TypeError as error:
        raise TypeError(f"{name} must hold numbers, times or labels: {error}") from None
    return _tally(seen, seen.values())


def _naive(moment: Any) -> Any:
    aware = getattr(moment, "tzinfo", None)
    return moment.astimezone(datetime.UTC).replace(tzinfo=None) if aware else moment


def _tally(labels: Any, counts: Any) -> Tally:
    found: Tally = Counter()
    for label, count in zip(labels, counts, strict=True):
        text = isinstance(label, bytes)
        found[label.decode(errors="backslashreplace") if text else names.key(label)] += count
    return +found


def _tallied(column: Array | Tally) -> Tally:
    if isinstance(column, Counter):
        return column
    labels, counts = np.unique_counts(column)
    return _tally(labels.tolist(), counts.tolist())


def tallies(pair: Pair) -> list[Tally]:
    if pair.whole:
        return [_exact_tally("a column", column) for column in pair.whole]
    found = [_tallied(pair.reference), _tallied(pair.current)]
    fractions = ([x for x in own if isinstance(x, float) and not x.is_integer()] for own in found)
    with np.errstate(over="ignore"):
        if not any(own and np.array_equal(np.array(own, np.float32), own) for own in fractions):
            return found
        narrowed = (
            [float(str(np.float32(x))) if type(x) is float else x for x in own] for own in found
        )
        return [_tally(labels, own.values()) for labels, own in zip(narrowed, found, strict=True)]


def _holds(name: str, column: _Values) -> str | None:
    if isinstance(column.values, Counter):
        return _kind(name, column.values)
    return None if np.isnan(column.values).all() else column.kind


def paired(title: str, reference: Any, current: Any, by_edges: bool) -> Pair:
    """`title` follows a sample's name in a message. `by_edges`, numbered categories are numbers."""
    ours, theirs = read("reference" + title, reference), read("current" + title, current)
    a, b, kind = ours.values, theirs.values, theirs.kind if ours.kind == "numbers" else ours.kind
    if ours.kind != theirs.kind or kind == "labels":
        first, second = _holds("reference" + title, ours), _holds("current" + title, theirs)
        if first and second and first != second:
            raise TypeError(f"reference{title} holds {first}, but current{title} holds {second}")
        if isinstance(a, Counter) or isinstance(b, Counter):
            if not (by_edges and (first or second) == "numbers"):
                return Pair(a, b, "labels")
            kind = "numbers"
    a, b = (
        np.repeat(np.array([*x], float), [*x.values()]) if isinstance(x, Counter) else x
        for x in (a, b)
    )
    if is_float(a.dtype) and is_float(b.dtype) and a.itemsize != b.itemsize:
        narrower = a.dtype if a.itemsize < b.itemsize else b.dtype
        with np.errstate(over="ignore"):  # 0.1 must be one value, in whichever type it is stored.
            a, b = a.astype(narrower, copy=False), b.astype(narrower, copy=False)
    return Pair(a, b, kind, (reference, current) if ours.whole and theirs.whole else None)
