"""Histograms of the per-row results, and the ranking of several models."""

import warnings
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .._inputs.arrays import Array
from .._launch import printable
from ..evaluate.figures import stderr_of
from ..files.refusal import check_destination, needing

_MOST_ROWS, _HUGE = 10**6, 1e6
_MODEL, _REFERENCE = ("model", "tab:blue"), ("reference", "tab:orange")
_PANELS = {
    "Entropy": {"entropy_q": _MODEL, "entropy_p": _REFERENCE},
    "Cross-entropy": {"loss_q": _MODEL, "loss_p": _REFERENCE},
    "KL(reference ‖ model)": {"kl": ("KL", "tab:green")},
}
# For each figure that models are ranked by, its panel and its column.
_RANKED = {
    "kl_mean": ("KL(reference ‖ model)", "kl"),
    "cross_entropy": ("Cross-entropy", "loss_q"),
    "entropy": ("Entropy", "entropy_q"),
}


class Plot:
    """Keeps the rows that count, or a random million of them."""

    def __init__(self, path: Path, rows: int) -> None:
        """Refuses now what would fail only after the evaluation."""
        with needing("plot", "--plot"):
            from matplotlib.figure import Figure

        self._figure, self._path = Figure(layout="constrained"), path
        check_destination("--plot", path, ".png", ".svg", ".pdf")
        self._share, self._rng = min(1, _MOST_ROWS / max(1, rows)), np.random.default_rng(0)
        self._columns: defaultdict[tuple[str, str], list[Array]] = defaultdict(list)

    def add(self, model: str, columns: Mapping[str, Array]) -> None:
        kept = columns["counted"] & (self._rng.random(columns["counted"].shape) < self._share)
        for name in columns.keys() & {name for drawn in _PANELS.values() for name in drawn}:
            self._columns[model, name].append(columns[name][kept])

    def _column(self, model: str, name: str) -> Array:
        return np.concatenate(self._columns[model, name], dtype=float)

    def _draw_model(self, model: str) -> None:
        panels = {
            title: series
            for title, drawn in _PANELS.items()
            if (
                series := {
                    x: self._column(model, name)
                    for name, x in drawn.items()
                    if (model, name) in self._columns
                }
            )
        }
        self._figure.set_size_inches(1 + 4 * len(panels), 3.8)
        for number, (title, series) in enumerate(panels.items(), 1):
            _histogram(self._figure.add_subplot(1, len(panels), number), title, series, fill=True)

    def _draw_ranking(self, models: Mapping[str, Mapping[str, Any]], key: str) -> None:
        (title, column), places = _RANKED[key], range(len(models))
        self._figure.set_size_inches(11, max(3.8, 1 + 0.3 * len(models)))
        left, right = self._figure.subplots(1, 2)
        found = np.array([[figures[key], figures[stderr_of(key)]] for figures in models.values()])
        means, errors = np.where(np.isfinite(found), found, 0).T
        colours = [f"C{place}" for place in places]
        bars = left.barh(places, means, 0.6, xerr=errors, color=colours, capsize=3)
        left.bar_label(bars, [f"{mean:.3g}" for mean in found[:, 0]], padding=4)
        left.set_yticks(places, [*map(printable, models)], parse_math=False)
        left.set(title=f"{title}: mean and standard error", xlabel="nats")
        left.margins(x=0.15)
        left.invert_yaxis()
        left.spines[["top", "right"]].set_visible(False)
        series = {
            ("", x): self._column(model, column) for model, x in zip(models, colours, strict=True)
        }
        _histogram(right, title, series, fill=False)

    def save(self, models: Mapping[str, Mapping[str, Any]], key: str) -> None:
        """The `models` have their figures, and are ranked by the one of that `key`."""
        figure, (first, figures) = self._figure, next(iter(models.items()))
        if len(models) == 1:
            self._draw_model(first)
        else:
            self._draw_ranking(models, key)
        name = printable(Path(first).name) if len(models) == 1 else f"{len(models)} models"
        sampled = f", a random {self._share:.2%} of them in the histograms" * (self._share < 1)
        bound = "; each KL is a lower bound" * ("kl_is_lower_bound" in figures)
        figure.suptitle(f"{name}: {figures['rows']:,} rows{sampled}{bound}", parse_math=False)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # The font lacks a letter of the title.
            figure.savefig(self._path, dpi=130)


def _histogram(axes: Any, name: str, series: Mapping[tuple[str, str], Array], fill: bool) -> None:
    values, log = np.concatenate(list(series.values())), name.startswith("KL")
    shown = values[(values < _HUGE) & ((values > 0) | (not log))]
    hidden = {"at 0": log * np.sum(values == 0), "huge or infinite": np.sum(values >= _HUGE)}
    notes = ", ".join(f"{count:,} {what}" for what, count in hidden.items() if count)
    axes.set(title=name, xlabel="nats" + f" (not shown: {notes})" * bool(notes), ylabel="rows")
    axes.spines[["top", "right"]].set_visible(False)
    if not len(shown):
        return
    # The margins keep the extremes inside, and give equal values a bin of some width.
    low, high = shown.min() * 0.99, shown.max() * 1.01 or 1
    edges = (np.geomspace if log else np.linspace)(low, high, 51)
    for (label, colour), column in series.items():
        counts = np.histogram(column, edges)[0]
        axes.stairs(counts, edges, fill=fill, color=colour, alpha=0.55 if fill else 1, label=label)
    axes.set_xscale("log" if log else "linear")
    if fill and len(series) > 1:
        axes.legend(frameon=False)
