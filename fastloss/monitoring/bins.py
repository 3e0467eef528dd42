"""Choose each column's bins from the reference, and count both samples in them."""

import itertools
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._inputs.arrays import Array, as_float64
from .._inputs.options import integer
from .census import Column, census
from .columns import Pair, Tally, read, tallies

type Rule = int | Array  # A number of quantiles, or edges.
MOST_BINS = 10**6
MISSING = "missing"
_LARGEST, _WHOLE = sys.float_info.max, 2.0**53


class Bins(NamedTuple):
    edges: Array
    counts: Array  # The reference's, and then the current sample's.
    labels: list[str]


def checked_rule(bins: Any) -> tuple[Rule, str]:
    """And the kind of any edges."""
    if not np.ndim(bins):
        if not 2 <= (count := integer("bins", bins)) <= MOST_BINS:
            raise ValueError(f"bins must be from 2 to {MOST_BINS:,}, or edges, not {count}")
        return count, ""
    edges, kind, _ = read("bins", bins)
    if not isinstance(edges, np.ndarray):
        raise TypeError("the edges in bins must be numbers or times")
    if len(edges := as_float64(edges)) < 3 or not (edges[1:] > edges[:-1]).all():
        raise ValueError("the edges in bins must rise, and enclose at least two bins")
    return edges, kind


def _with_missing(found: Bins, missing: Sequence[int]) -> Bins:
    if not any(missing):
        return found
    return Bins(found.edges, np.column_stack([found.counts, missing]), [*found.labels, MISSING])


def of_labels(reference: Tally, current: Tally) -> Bins:
    labels = (reference.keys() | current.keys()) - {None}
    order = sorted(labels, key=lambda x: (1, str(x)) if not isinstance(x, int | float) else (0, x))
    counts = np.array([[tally[label] for label in order] for tally in (reference, current)], int)
    found = Bins(np.fromiter(order, object, len(order)), counts, list(map(str, order)))
    return _with_missing(found, [reference[None], current[None]])


def _shown(numbers: list[float], kind: str, fewest: int) -> list[str]:
    """With the fewest digits, from so many on, that tell them apart."""
    if kind == "dates":
        moments = (np.datetime64(round(x), "s") if np.isfinite(x) else x for x in numbers)
        return [str(moment).removesuffix("T00:00:00") for moment in moments]
    for digits in range(fewest, 18):
        rounded = [float(f"{x:.{digits}g}") for x in numbers]
        if len(set(rounded)) == len(set(numbers)):
            break
    return [repr(x).removesuffix(".0") + " s" * (kind == "durations") for x in rounded]


def _intervals(edges: Array, kind: str) -> list[str]:
    """An edge just above another closes the bin of one value."""
    tied = [False, *(edges[1:] == np.nextafter(edges[:-1], np.inf)).tolist()]
    numbers = edges.tolist()
    texts = _shown([numbers[n - just] for n, just in enumerate(tied)], kind, 4)
    return [
        low if tied[n + 1] else f"{'[('[tied[n]]}{low}, {high}{')]'[n == len(edges) - 2]}"
        for n, (low, high) in enumerate(itertools.pairwise(texts))
    ]


def _own_bins(values: Any) -> Array:
    return np.append(values, np.nextafter(np.minimum(values, np.nextafter(_LARGEST, 0)), np.inf))


class _Plan:
    """One column's steps. Each needs a pass over all columns before it."""

    def __init__(self, rule: Rule, reference: Column) -> None:
        self._rule, self._reference = rule, reference
        self._values: list[float] | None = None  # Set while each value may get a bin.
        if isinstance(rule, int):
            lower, self._remainders = np.divmod(np.arange(1, rule) * (reference.finite - 1), rule)
            self._ranks = np.array([lower, lower + (self._remainders > 0)])
            reference.want_distinct(rule)
            reference.want_ranks(self._ranks[:, : rule * bool(reference.finite)])
        else:  # The last bin includes its upper edge.
            self._cuts = np.append(rule[:-1], np.nextafter(rule[-1], np.inf))
            self._cuts = self._cuts[np.isfinite(self._cuts)]
            reference.want_edges(self._cuts)

    def choose(self, current: Column) -> None:
        if isinstance(rule := self._rule, int):
            self._values = self._reference.distinct(rule)
            if self._values is None:
                self._cuts = self._quantiles(rule)
            else:
                self._cuts = np.unique(_own_bins([x for x in self._values if np.isfinite(x)]))
                current.want_distinct(2 * rule)
        current.want_edges(self._cuts)

    def _quantiles(self, count: int) -> Array:
        """A value gets a bin of its own if several of them fall on it, or it is the least."""
        (low, high), share = self._reference.at(self._ranks), self._remainders / count
        with np.errstate(all="ignore"):
            cuts = np.minimum(low + (high - low) * share, high)
        cuts = np.where(np.isnan(cuts), low, cuts)
        least = self._reference.below(cuts[:1]) == self._reference.lows
        tied = cuts[np.concatenate([least, cuts[1:] == cuts[:-1]])]
        return np.unique(np.append(cuts, _own_bins(tied))) if len(tied) else cuts

    def count(self, current: Column, pair: Pair) -> Bins:
        cuts, rule, labels, both = self._cuts, self._rule, None, (self._reference, current)
        if self._values is not None and (seen := current.distinct(2 * int(rule))) is not None:
            values = sorted({*self._values, *seen})
            if pair.whole and max(map(abs, values), default=0) >= _WHOLE:  # They were rounded.
                return of_labels(*tallies(pair))
            cuts = np.minimum(values[1:], _LARGEST)
            labels = _shown(values, pair.kind, 7 if any(x % 1 for x in values) else 17)
        ends = np.array([[0, *own.below(cuts).tolist(), own.present] for own in both])
        edges, counts = np.concatenate([[-np.inf], cuts, [np.inf]]), ends[:, 1:] - ends[:, :-1]
        if not isinstance(rule, int):  # The open ends are bins only if something lies there.
            first = int(rule[0] > -np.inf and not counts[:, 0].any())
            stop = counts.shape[1] - int(rule[-1] < np.inf and not counts[:, -1].any())
            edges = np.unique([-np.inf, *rule, np.inf])[first : stop + 1]
            counts = counts[:, first:stop]
        if labels == []:
            edges, counts = edges[:0], counts[:, :0]
        found = Bins(edges, counts, _intervals(edges, pair.kind) if labels is None else labels)
        return _with_missing(found, [own.missing for own in both])


def of_numbers(pairs: Sequence[Pair], rules: Sequence[Rule]) -> list[Bins]:
    """The pairs have the same lengths."""
    sides: Any = [pair.reference for pair in pairs], [pair.current for pair in pairs]
    reference, current = map(census, sides)
    plans = list(map(_Plan, rules, reference.columns, strict=True))
    reference.collect()
    for plan, column in zip(plans, current.columns, strict=True):
        plan.choose(column)
    current.collect()
    return list(map(_Plan.count, plans, current.columns, pairs, strict=True))
