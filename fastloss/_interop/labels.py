"""Tell labels from a distribution by their names, and turn them into column numbers."""

import numbers
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from .._inputs import cures, names
from .._inputs.arrays import Array, as_float64
from .._inputs.containers import is_lazy
from .._inputs.errors import InputValueError
from .._inputs.frames import Held
from .argument import Argument

IGNORED, UNKNOWN = -1, -2  # The kernel refuses the second, unless its row weighs 0.
_DENSE = 2**16
_LOOKED_AT = 64  # The first bytes of a text.


def runs_along_classes(p: Argument, q: Argument, axis: int, classes: names.Names | None) -> bool:
    """Whether p, which has the shape of labels for q, is a distribution by its names."""
    own = p.names(axis - q.ndim + p.ndim)
    if own is None or isinstance(own, range) or len(own) > q.shape[axis]:
        return False
    keys = names.positions(own).keys()
    known = keys <= names.positions(range(q.shape[axis]) if classes is None else classes).keys()
    if p.ndim == q.ndim:  # The counts of one value, or the dummies of a batch with one class.
        return classes is not None if p.ndim == 1 else known and bool((p.held.decoded() == 1).all())
    samples = q.names(axis - 1)
    as_samples = samples is not None and names.are_equal(own, samples)
    if p.held.tallied:  # Its names are those of q's samples only by chance, if those are default.
        return (classes is not None or known) and not (as_samples and not names.is_unnamed(samples))
    return known and not as_samples and all(isinstance(key, str) for key in keys)


def _used(codes: Array) -> list[int]:
    return np.flatnonzero(np.bincount(np.ravel(codes))).tolist()


def _guessed(ordered: Array, texts: Array) -> Array:
    """Each text's place among some sorted ones, if it is there. One letter may be enough."""
    letters, given = (np.ravel(x).view(np.uint8).reshape(x.size, -1) for x in (ordered, texts))
    for place, column in enumerate(letters.T[:_LOOKED_AT]):
        if len(set(column.tolist())) == len(ordered):
            places = np.zeros(256, np.intp)
            places[column] = np.arange(len(ordered))
            return places.take(given[:, place]).reshape(texts.shape)
    return np.searchsorted(ordered[:-1], texts)


def _factorize(held: Held, likely: names.Names | None = None) -> tuple[Array, dict[int, Any]]:
    """A small integer for each label, and the label of each that occurs.

    Strings are looked up among the `likely` ones first, which is far faster than sorting them.
    """
    values = np.asarray(held.values)
    if held.vocabulary is not None:
        codes = values + 1
        return codes, {code: held.vocabulary[code - 1] if code else None for code in _used(codes)}
    if values.dtype == object:
        flat = values.ravel().tolist()
        distinct = {label: code for code, label in enumerate(dict.fromkeys(flat))}
        codes = np.fromiter(map(distinct.__getitem__, flat), np.intp, len(flat))
        return codes.reshape(values.shape), dict(enumerate(map(names.key, distinct)))
    if (
        values.dtype.kind == "i"
        and values.size
        and int(values.max()) - int(low := values.min()) < _DENSE
    ):
        codes = np.subtract(values, low, dtype=np.intp)
        return codes, {code: code + int(low) for code in _used(codes)}
    if values.dtype.kind == "U" and likely is not None and len(likely) and values.size:
        # One that this cuts short is only a string that the labels may or may not hold.
        ordered = np.unique(np.array(list(map(str, names.listed(likely))), values.dtype))
        codes = _guessed(ordered, values)
        found, given = (np.ravel(x).view(np.uint32) for x in (ordered.take(codes), values))
        if np.array_equal(found, given):
            return codes, {code: str(ordered[code]) for code in _used(codes)}
    values = as_float64(values) if values.dtype.kind == "V" else values
    ordered = np.unique(values)
    return np.searchsorted(ordered, values), dict(enumerate(map(names.key, names.listed(ordered))))


def _encode(codes: Array, labels: Mapping[int, Any], columns: Mapping[Any, int]) -> Array:
    table = np.full(max(labels, default=0) + 1, UNKNOWN, np.int32)
    table[list(labels)] = [columns.get(label, UNKNOWN) for label in labels.values()]
    return np.asarray(table.take(codes))


def encoded(held: Held, place: Callable[[Any], int], likely: names.Names) -> Array:
    """Each label's `place`, which is asked once for each that occurs."""
    codes, labels = _factorize(held, likely)
    return _encode(codes, labels, {label: place(label) for label in labels.values()})


def _encode_block(columns: Mapping[Any, int], block: Array) -> Array:
    return _encode(*_factorize(Held(block)), columns)


def _are_names(labels: set[Any], columns: Mapping[Any, int], batch: bool) -> bool:
    """Whether labels are the names of a frame's columns, or else their numbers."""
    numbered: set[Any] = {label for label in labels if isinstance(label, numbers.Real)}
    if labels - numbered - {None}:
        return True
    only_numbers = {n for n in numbered - columns.keys() if 0 <= n < len(columns)}
    if not only_numbers:
        return not labels.isdisjoint(columns)
    if columns.keys().isdisjoint(range(len(columns))) and labels.isdisjoint(columns):
        return False
    # Another batch might lack the labels that show how this one is meant.
    if not batch and (0 in only_numbers or labels.isdisjoint(columns)):
        return False
    raise InputValueError(
        f"the labels could be numbers of columns or their names, {names.show(list(columns))}, but "
        f"{min(only_numbers)} is not a name",
        [cures.column_numbers(len(columns))],
    )


def column_numbers(
    held: Held, classes: names.Names, ignored: Any, stated: bool, batch: bool
) -> Any:
    """Each label's column, or None if they are numbers of columns. Users `stated` the classes."""
    numeric = held.vocabulary is None and _kind(held.values) in "biufV"
    if numeric and names.is_default(classes):
        return None
    columns = names.positions(classes)
    if numeric and not stated and not any(isinstance(n, numbers.Real) for n in columns):
        return None
    table = names.distinct_positions("the frame", classes) | (
        {} if ignored is None else {ignored: IGNORED}
    )
    if is_lazy(held.values):
        if numeric and not stated and columns.keys().isdisjoint(range(len(columns))):
            table = names.positions(range(len(columns))) | table  # No label can be both.
        meta = np.empty((0,) * held.values.ndim, np.int32)
        return held.values.map_blocks(partial(_encode_block, table), meta=meta)
    codes, labels = _factorize(held, classes)
    if not (stated or _are_names(set(labels.values()) - {ignored}, columns, batch)):
        return None
    return _encode(codes, labels, table)


def _kind(values: Any) -> str:
    return (values if is_lazy(values) else np.asarray(values)).dtype.kind
