"""Samples pair by position, so their names must not say otherwise."""

import itertools
from collections.abc import Sequence

from .._inputs import cures, names
from .._inputs.errors import Cure, InputValueError
from .argument import Argument

Along = tuple[Argument, int]  # An argument, and one of its axes that has names.


def agree(a: names.Names, b: names.Names) -> bool:
    if len(a) != len(b) or names.are_equal(a, b):  # Unequal lengths broadcast, or are refused.
        return True
    if names.is_default(a):
        return not names.reorders_default(b)
    return names.is_default(b) and not names.reorders_default(a)


def _cures(first: Along, second: Along, everyone: Sequence[Along]) -> list[Cure]:
    spellings = {argument.name: argument.spelling(axis) for argument, axis in everyone}
    known = {name: spelling for name, spelling in spellings.items() if spelling}
    if len(known) < len(spellings):
        return []
    (a, _), (b, _) = first, second
    theirs, own = (known[x.name].names.format(x.name) for x in (a, b))
    found = [cures.by_position(b.name, known[b.name].rename.format(b.name, theirs))]
    left, right = (names.positions(x.names(axis)).keys() for x, axis in (first, second))
    if not len(left) == len(right) == b.shape[second[1]]:  # Repeated names cannot be looked up.
        return found
    if left == right:
        found.insert(0, cures.by_name({b.name: known[b.name].select.format(b.name, theirs)}))
    elif left & right:
        selected = {name: way.select.format(name, "shared") for name, way in known.items()}
        found.insert(0, cures.by_name(selected, f"[n for n in {theirs} if n in {own}]"))
    return found


def check_samples(along: Sequence[Along]) -> None:
    """Check the names that arguments have along one axis of the samples."""
    for first, second in itertools.combinations(along, 2):
        a, b = (argument.names(axis) for argument, axis in (first, second))
        if not agree(a, b):
            raise InputValueError(
                f"{first[0].name} and {second[0].name} name their samples differently: "
                f"{names.show(a)} and {names.show(b)}",
                _cures(first, second, along),
            )
