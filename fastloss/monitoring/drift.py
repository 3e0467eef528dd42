"""How far a current sample has moved from a reference, column by column."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._codegen.float_mode import in_standard_mode
from .._inputs import names
from .._inputs.arrays import Array
from .._inputs.options import number
from .._inputs.tensors import outside_graphs
from ..losses.jeffreys import jeffreys_divergence
from ..losses.js import js_divergence
from ..losses.kl import kl_divergence
from .bins import Bins, checked_rule, of_labels, of_numbers
from .columns import Pair, paired, tallies
from .samples import matched

_TOGETHER = 16  # Columns that are read in one pass.
_DEFAULT_BINS = 10
_GLANCE = 100  # Numbers that show most samples to be no distribution.


class Drift:
    """What `drift` found. Printed, it is a table with the worst column first.

    For a table of columns, each attribute has an entry a column, and ``found[name]`` gives one's.

    Attributes:
        columns: Their names, in the reference's order. None for a single column.
        psi: The population stability index, which is `jeffreys_divergence`. All three are in nats.
        js: The Jensen-Shannon divergence.
        kl: KL(reference‖current).
        edges: Of the bins, each of which includes its lower one. For text, the categories.
        counts: A row for the reference and one for the current sample, without the pseudocount.
            Any missing values are in a last bin.
        labels: Each bin, in words.
    """

    def __init__(self, columns: list[Any] | None, bins: Sequence[Bins], figures: Any) -> None:
        self.columns, self._bins, self._figures = columns, bins, figures
        alone = columns is None
        self.psi, self.js, self.kl = figures[0] if alone else figures.T
        parts: Any = bins[0] if alone else map(list, zip(*bins, strict=True))
        self.edges, self.counts, self.labels = parts

    def __getitem__(self, column: Any) -> Drift:
        if column not in (self.columns or ()):
            raise KeyError(column)
        place = (self.columns or []).index(column)
        return Drift(None, self._bins[place : place + 1], self._figures[place : place + 1])

    __iter__ = None

    def __repr__(self) -> str:
        rows = [["column", "psi", "js", "kl", "bins", "largest change"]]
        for place in np.argsort(-self._figures[:, 0], stable=True):
            _, counts, labels = self._bins[place]
            before, after = counts / counts.sum(1, keepdims=True)
            most = abs(after - before).argmax()
            change = f"{_text(labels[most])}: {before[most]:.1%} to {after[most]:.1%}"
            title = _text(self.columns[place]) if self.columns else ""
            figures = (f"{x:.3g}" for x in self._figures[place])
            rows.append(
                [title, *figures, str(len(labels)), change if (after != before).any() else ""]
            )
        rows = rows if self.columns else [row[1:] for row in rows]
        widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, r, widths, strict=True)).rstrip() for r in rows)


def _text(value: Any) -> str:
    """A line break or an escape code in a user's text is shown, and not obeyed."""
    return text if (text := str(value)).isprintable() else repr(text)


def _rules(bins: Any, titles: list[Any] | None) -> list[Any]:
    if not isinstance(bins, Mapping):
        return [checked_rule(bins)] * len(titles or [None])
    for title in bins.keys() - (titles or ()):
        raise ValueError(f"bins has {title!r}, but the columns are {names.show(titles or [])}")
    return [checked_rule(bins.get(title, _DEFAULT_BINS)) for title in titles or [None]]


def _are_distributions(pair: Pair) -> bool:
    def is_one(x: Any) -> bool:
        shares = isinstance(x, np.ndarray) and np.clip(x[:_GLANCE], 0, 1).sum() < 2
        return bool(shares and 0 <= x.min() <= x.max() < 1 and abs(x.sum(dtype=float) - 1) < 1e-3)

    return len(pair.reference) == len(pair.current) and all(map(is_one, pair[:2]))


def _check_edges(kind: str, column: str, title: str, shared: bool) -> None:
    """Edges that a whole table shares pass over its labels. Times may be given in seconds."""
    if kind and not (shared if column == "labels" else kind in (column, "numbers")):
        raise TypeError(f"the edges in bins are {kind}, but reference{title} holds {column}")


def _figures(counts: Array) -> list[Any]:
    measures: Any = jeffreys_divergence, js_divergence, kl_divergence
    reference, current = counts
    return [measure(reference, current, normalize=True) for measure in measures]


@outside_graphs
@in_standard_mode
def drift(
    reference: object, current: object, *, bins: object = _DEFAULT_BINS, pseudocount: float = 0.5
) -> Drift:
    """Count two raw samples in the same bins, and measure their divergence.

    Args:
        reference, current: One column each, or 2-D arrays or frames with a row for each sample.
            Frames are matched by their columns' names.
        bins: A number of the reference's quantiles, with open ends; or edges; or a dict of either
            by column. Text, categories and few distinct numbers get a bin for each value, and
            missing values one of their own.
        pseudocount: Is added to every bin of both, so that an empty one gives no inf.

    >>> import fastloss as fl
    >>> fl.drift(list("aaab"), list("abbc"))
    psi    js      kl   bins  largest change
    0.601  0.0727  0.3  3     a: 75.0% to 25.0%
    """
    extra = number("pseudocount", pseudocount, 0, 1e300, "finite and not negative")
    titles, columns = matched(reference, current)
    rules, found = _rules(bins, titles), dict[int, Bins]()
    for places in itertools.batched(range(len(columns)), _TOGETHER, strict=False):
        alike: dict[tuple[int, int], dict[int, Pair]] = {}
        for place in places:
            title, kind = f"[{titles[place]!r}]" if titles else "", rules[place][1]
            pair = paired(title, *columns[place], by_edges=bool(kind))
            _check_edges(kind, pair.kind, title, len(columns) > 1 and not isinstance(bins, Mapping))
            if titles is None and _are_distributions(pair):
                raise ValueError(
                    "reference and current each sum to 1, as distributions do: jeffreys_divergence "
                    "gives their PSI. If they are raw samples, pass each as a column, x[:, None]"
                )
            if pair.kind == "labels":
                found[place] = of_labels(*tallies(pair))
            else:
                alike.setdefault((len(pair.reference), len(pair.current)), {})[place] = pair
        for pairs in alike.values():
            counted = of_numbers(list(pairs.values()), [rules[place][0] for place in pairs])
            found.update(zip(pairs, counted, strict=True))
    every = [found[place] for place in range(len(columns))]
    return Drift(titles, every, np.array([_figures(own.counts + extra) for own in every]))
