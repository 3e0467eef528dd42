"""What is kept of a model's rows, so that batches, blocks and processes can be added up."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from .._codegen.float_mode import in_standard_mode
from .._inputs.arrays import Array
from .._runtime.call import GROUPS
from .._runtime.groups import summed
from .._runtime.moments import Sums
from .._runtime.results import Moments

_PIECE = 2**15  # Rows whose numbers stay in the cache.
_SHORT = 2**12  # Values below which an array's own header would count.
_RANKED = "kl", "change"  # Exact percentiles need each row's value.


def _with_derived(rows: dict[str, Array]) -> dict[str, Array]:
    if "loss_p" not in rows:
        return rows
    p, q = (rows[name].astype(float) for name in ("loss_p", "loss_q"))
    change = np.exp(-q) - np.exp(-p)
    return rows | {"loss_gap": q - p, "change": change, "change²": change * change}


def _distinct(numbers: Array, columns: Sequence[Array | None]) -> tuple[Array, Array]:
    """The group numbers in order, and each column's sums by them."""
    ordered, places = np.unique_inverse(numbers)
    return ordered, np.array(summed(places, columns))


class _Values:
    """A bag of numbers. Its arrays are never changed, so bags may share them."""

    def __init__(self) -> None:
        self.parts: list[Array] = []

    def add(self, part: Array) -> None:
        if self.parts and len(self.parts[-1]) + len(part) < _SHORT:
            part = np.concatenate([self.parts.pop(), part])
        self.parts.append(part)

    def sorted(self) -> Array:
        values = np.concatenate(self.parts)
        values.sort()
        self.parts = [values]
        return values


class _GroupSums:
    """Parts are joined only once they have doubled, so a batch costs no more than its own rows."""

    def __init__(self) -> None:
        self.parts: list[tuple[Array, Array]] = []
        self.count = self._waiting = 0  # The first is one more than the largest number.

    def add(self, numbers: Array, sums: Array) -> None:
        self.parts.append((numbers, sums))
        self._waiting += len(numbers) + 8
        if self._waiting > 2 * len(self.parts[0][0]) + 256:
            self.joined()

    def joined(self) -> tuple[Array, Array]:
        """The numbers in order, and their sums, with a row for each column and the counts last."""
        numbers = np.concatenate([part[0] for part in self.parts])
        columns = np.concatenate([part[1] for part in self.parts], 1)
        self.parts = [_distinct(numbers, [*columns])]
        self._waiting = len(self.parts[0][0])
        return self.parts[0]


class Summary:
    """It keeps two floats a row at most, and the places of the `worst` rows."""

    def __init__(self, worst: int) -> None:
        self.most_worst, self.given = worst, frozenset[str]()
        self.sums: dict[str, Sums] = {}
        self.values: dict[str, _Values] = {}
        self.groups: _GroupSums | None = None
        self.worst: list[tuple[float, tuple[int, ...]]] = []  # Minus the KL, and the index.
        self.rows = self.invalid = 0

    @in_standard_mode
    @np.errstate(all="ignore")
    def add(self, columns: Mapping[str, Any], origin: Sequence[int]) -> Self:
        """Take a block of a Report. Its `origin` may begin with more indices, such as a batch."""
        self._agree(frozenset(columns))
        shape = np.shape(columns["counted"]) or (1,)
        flat = {name: np.ravel(column) for name, column in columns.items()}
        counted, numbers = flat.pop("counted"), flat.pop(GROUPS, None)
        self.invalid += int(np.isnan(flat["entropy_q"]).sum())
        if numbers is not None:
            self.groups = self.groups or _GroupSums()
            self.groups.count = max(self.groups.count, int(numbers.max(initial=-1)) + 1)
        for start in range(0, len(counted) or 1, _PIECE):
            piece = slice(start, start + _PIECE)
            kept = piece if counted[piece].all() else np.flatnonzero(counted[piece]) + start
            rows = _with_derived({name: column[kept] for name, column in flat.items()})
            self._add_rows(rows, None if numbers is None else numbers[kept])
        if "kl" in flat and self.most_worst:
            self._note_worst(np.where(counted, flat["kl"], -1), shape, origin)
        return self

    def _agree(self, given: frozenset[str]) -> None:
        if self.given and given and (differing := self.given ^ given):
            what = (
                "groups" if GROUPS in differing else "labels" if "loss_q" in differing else "a TopK"
            )
            raise ValueError(f"some batches have {what} and some do not, so they cannot be added")
        self.given |= given

    def _add_rows(self, rows: dict[str, Array], numbers: Array | None) -> None:
        table = np.array(list(rows.values()), float)
        count, totals = table.shape[1], table.sum(1)
        if self.groups and numbers is not None:
            self.groups.add(*_distinct(numbers, [*table, None]))
        for name in rows.keys() & _RANKED:
            self.values.setdefault(name, _Values()).add(rows[name].astype(rows["kl"].dtype))
        centres = totals / max(1, count)
        table -= centres[:, None]
        spreads = totals, np.einsum("ij,ij->i", table, table), table.sum(1), centres
        for name, (total, squares, products, centre) in zip(
            rows, np.transpose(spreads).tolist(), strict=True
        ):
            found = Sums.of(Moments(total, count, count, squares, products, count, centre))
            self.sums[name] = self.sums.get(name, Sums()).plus(found)
        self.rows += count

    def _note_worst(self, kl: Array, shape: tuple[int, ...], origin: Sequence[int]) -> None:
        """Rows that do not count have a KL of -1."""
        most = self.most_worst
        bar = np.partition(kl, -most)[-most] if most < len(kl) else 0
        above = np.flatnonzero(kl > max(bar, 0))
        high = np.concatenate([above, np.flatnonzero(kl == max(bar, 0))[: most - len(above)]])
        indices = np.zeros((len(high), len(origin)), int)
        indices[:, -len(shape) :] = np.transpose(np.unravel_index(high, shape))
        indices += origin
        found = zip((-kl[high]).tolist(), map(tuple, indices.tolist()), strict=True)
        self.worst = sorted([*self.worst, *found])[:most]

    @in_standard_mode
    def merge(self, other: Summary, batches: int = 0) -> Self:
        """Add another in place, with so many `batches` added to the first index of its rows."""
        self._agree(other.given)
        for name, sums in other.sums.items():
            self.sums[name] = self.sums.get(name, Sums()).plus(sums)
        for name, values in other.values.items():
            for part in list(values.parts):
                self.values.setdefault(name, _Values()).add(part)
        if other.groups:
            self.groups = self.groups or _GroupSums()
            self.groups.count = max(self.groups.count, other.groups.count)
            for numbers, table in list(other.groups.parts):
                self.groups.add(numbers, table)
        moved = ((kl, (index[0] + batches, *index[1:])) for kl, index in other.worst)
        self.worst = sorted([*self.worst, *moved])[: self.most_worst]
        self.rows, self.invalid = self.rows + other.rows, self.invalid + other.invalid
        return self

    def copy(self) -> Summary:
        return Summary(self.most_worst).merge(self)

    def by_group(self) -> tuple[Array, Array, dict[str, Array]]:
        """The groups that have rows, how many each has, and its sum of each column."""
        if not self.groups:
            raise ValueError("there are no groups: pass groups= with the rows")
        numbers, (*sums, counts) = self.groups.joined()
        return numbers, counts, dict(zip(self.sums, sums, strict=True))

    def stderrs(self) -> dict[str, float]:
        """Of each column's mean, clustered by group if there are groups."""
        if not self.groups or not self.rows:
            return {name: sums.stderr for name, sums in self.sums.items()}
        _, counts, totals = self.by_group()
        scale = len(counts) / (len(counts) - 1) if len(counts) > 1 else math.nan
        with np.errstate(all="ignore"):
            gaps = {name: totals[name] - counts * sums.mean for name, sums in self.sums.items()}
            return {name: math.sqrt(scale * (x * x).sum()) / self.rows for name, x in gaps.items()}
