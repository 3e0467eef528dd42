"""Match the classes of two distributions by name, and find those that weights are given for."""

import numbers
from collections.abc import Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from .._inputs import cures, names
from .._inputs.arrays import Array, as_float64
from .._inputs.containers import as_array
from .._inputs.errors import InputValueError
from .argument import Argument
from .samples import Along

# What the libraries call the second column of `value_counts()`, or of a group's size.
_COUNTS = "count", "counts", "proportion", "size", "len"


class Classes(NamedTuple):
    names: names.Names | None
    # If p had another order than q, a bare position could mean either. This is code for q's.
    contested: str | None = None


def name_columns(classes: Any, side: Along) -> names.Names:
    """The option `classes`, checked against the distribution whose columns it names."""
    argument, axis = side
    if isinstance(classes, str | Set | Mapping) or not np.iterable(classes):
        raise TypeError(
            f"classes must be a sequence with the label of each column, not {classes!r}"
        )
    classes = classes if isinstance(classes, range) else names.listed(classes)
    if len(classes) != (count := argument.shape[axis]):
        raise ValueError(
            f"classes has {len(classes)} labels, but {argument.name} has {count} classes"
            + ": one number a sample is what binary_cross_entropy takes" * (count == 1)
        )
    found, own = names.distinct_positions("classes", classes), argument.names(axis)
    if own is None or names.is_default(own) or names.is_default(classes):
        return classes
    if found.keys() == names.positions(own).keys() and not names.are_equal(own, classes):
        raise InputValueError(
            f"classes is {names.show(classes)}, but {argument.name} has them in the order "
            f"{names.show(own)}",
            [cures.OWN_CLASSES],
        )
    return classes


def refuse_table_of_counts(side: Argument) -> None:
    titles = side.names(1) if side.ndim == 2 and side.held.dims is None else None
    if titles is not None and len(titles) == 2 and titles[1] in _COUNTS:
        code = f"dict(zip({{}}[{titles[0]!r}], {{}}[{titles[1]!r}]))"
        cure = cures.convert(side.name, "for a distribution over the values", code)
        raise InputValueError(
            f"{side.name} is a table of values beside their {titles[1]}, not rows of two numbers",
            [cure] * (side.held.library != "pyarrow"),
        )


def _refuse_counts_out_of_order(side: Argument, axis: int) -> None:
    """Counts come by frequency, so their position is not the column that their name says."""
    own = side.names(axis)
    if side.held.tallied and names.reorders_default(own) and not names.is_default(own):
        sort = f"[{side.name}[k] for k in range({side.shape[axis]})]"
        raise InputValueError(
            f"{side.name} counts the classes in the order {names.show(own)}, and the other side "
            "has no names",
            [cures.convert(side.name, "if they are its column numbers", sort)],
        )


def _stands_in(side: Argument, own: names.Names, other: names.Names) -> bool:
    """Whether these names are only positions. Beside other numbers, chosen ones are not."""
    chosen = side.held.tallied or any(isinstance(n, numbers.Real) for n in names.listed(other))
    return names.is_unnamed(own) or (names.is_default(own) and not chosen)


def _nothing_in_common(p: Along, q: Along) -> InputValueError:
    first, second = (argument.names(axis) for argument, axis in (p, q))
    a, b = p[0].name, q[0].name
    ways, rows = [], p[0].ndim == q[0].ndim == 1 and p[0].held.dims is q[0].held.dims is None
    if not (p[0].held.tallied or q[0].held.tallied):
        ways += [cures.histogram(a, b)] * rows
        ways += [cures.by_position(b, f"np.asarray({b})")] * (p[0].shape[p[1]] == q[0].shape[q[1]])
    if rows and p[0].temperature is q[0].temperature is None:
        union = f"dict.fromkeys({b}.keys(), 0) | dict({a}.items())"
        ways.append(cures.convert(a, "if they really share none", union))
    return InputValueError(
        f"{a} and {b} have no class in common: {names.show(first)} and {names.show(second)}", ways
    )


def match_classes(sides: Sequence[Along]) -> Classes:
    """Give p the order of q. Classes that only p has come last."""
    named = [(argument, axis) for argument, axis in sides if argument.names(axis) is not None]
    if len(named) < 2:
        if named and len(sides) == 2:
            _refuse_counts_out_of_order(*named[0])
        return Classes(named[0][0].names(named[0][1]) if named else None)
    if len(sides) > 2:
        (lead, axis), *others = named
        for other, along in others:
            if not names.are_equal(lead.names(axis), other.names(along)):
                raise ValueError(
                    f"{lead.name} and {other.name} name their classes differently, and only two "
                    "distributions are matched by name: give all the same classes, in one order"
                )
        return Classes(lead.names(axis))
    first, second = (argument.names(axis) for argument, axis in named)
    if names.are_equal(first, second) or (names.is_unnamed(first) and names.is_unnamed(second)):
        return Classes(second)
    (p, p_axis), (q, q_axis) = named
    in_p, in_q = names.distinct_positions(p.name, first), names.distinct_positions(q.name, second)
    if in_p.keys().isdisjoint(in_q):
        if _stands_in(q, second, first):
            return Classes(first)
        if _stands_in(p, first, second):
            return Classes(second)
        raise _nothing_in_common(*named)
    if len(in_p) == len(in_q) and in_p.keys() != in_q.keys():
        for (bare, axis), (other, _) in named, named[::-1]:
            if names.is_unnamed(bare.names(axis)) and not other.held.tallied:
                raise InputValueError(
                    f"{bare.name} has default names, which fit those of {other.name} only in part: "
                    f"{names.show(first)} and {names.show(second)}",
                    [cures.by_position(bare.name, f"np.asarray({bare.name})")],
                )
    union = {name: place for place, name in enumerate(in_q | in_p)}
    for argument, axis, own in (p, p_axis, in_p), (q, q_axis, in_q):
        if argument.temperature is not None and len(own) < len(union):
            lacking = [name for name in union if name not in own]
            raise ValueError(
                f"{argument.name} has no logit for the classes {names.show(lacking)}. If they "
                "cannot occur, give it -inf for each"
            )
        argument.move_classes(axis, np.array([union[name] for name in own]), len(union))
    spelling = q.spelling(q_axis)
    return Classes(list(union), spelling.names.format(q.name) if spelling else "")


def weights_by_class(weights: Argument, readings: Sequence[names.Names], labelled: bool) -> Array:
    """A class that is left out weighs 1. Keys are read in the first way that knows one of them."""
    given = names.distinct_positions("class_weight", weights.names(0))
    known = [names.positions(reading) for reading in readings]
    columns = next((one for one in known if not one.keys().isdisjoint(given)), known[0])
    if unknown := [key for key in given if key not in columns]:
        raise InputValueError(
            f"class_weight has {unknown[0]!r}, which is not among the classes "
            f"{names.show(list(columns))}",
            [cures.classes()] * (len(readings) == 1 and not labelled),
        )
    values = as_float64(as_array("class_weight", weights.plain()))
    weights.placement.class_axis = 0
    weights.placement.places = places = np.array([columns[key] for key in given], int)
    result = np.ones(len(readings[0]))
    result[places] = values
    return result
