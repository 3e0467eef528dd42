"""Histograms of the per-row results."""

import warnings
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .._inputs.arrays import Array
from .refusal import RefusalError, needing

_MOST_ROWS, _HUGE = 10**6, 1e6
_MODEL, _REFERENCE = ("model", "tab:blue"), ("reference", "tab:orange")
_PANELS = {
    "Entropy": {"entropy_q": _MODEL, "entropy_p": _REFERENCE},
    "Cross-entropy": {"loss_q": _MODEL, "loss_p": _REFERENCE},
    "KL(reference ‖ model)": {"kl": ("KL", "tab:green")},
}


class Plot:
    """Keeps the rows that count, or a random million of them."""

    def __init__(self, path: Path, rows: int) -> None:
        """Refuses now what would fail only after the evaluation."""
        with needing("plot", "--plot"):
            from matplotlib.figure import Figure

        self._figure, self._path = Figure(layout="constrained"), path
        if path.suffix.lower() not in (".png", ".svg", ".pdf") or path.is_dir():
            raise RefusalError(f"--plot needs a .png, .svg or .pdf file, not {str(path)!r}")
        if not path.parent.is_dir():
            raise RefusalError(f"--plot cannot write into {str(path.parent)!r}: no such folder")
        self._share, self._rng = min(1, _MOST_ROWS / max(1, rows)), np.random.default_rng(0)
        self._columns: defaultdict[str, list[Array]] = defaultdict(list)

    def add(self, columns: Mapping[str, Array]) -> None:
        kept = columns["counted"] & (self._rng.random(columns["counted"].shape) < self._share)
        for name in columns.keys() - {"counted", "same_top"}:
            self._columns[name].append(columns[name][kept])

    def save(self, title: str) -> None:
        columns = {
            name: np.concatenate(parts, dtype=float) for name, parts in self._columns.items()
        }
        panels = {name: drawn for name, drawn in _PANELS.items() if drawn.keys() & columns.keys()}
        figure, sampled = self._figure, f", a random {self._share:.2%} of them" * (self._share < 1)
        figure.set_size_inches(1 + 4 * len(panels), 3.8)
        figure.suptitle(title + sampled, parse_math=False)
        for number, (name, drawn) in enumerate(panels.items(), 1):
            series = {style: columns[key] for key, style in drawn.items() if key in columns}
            _histogram(figure.add_subplot(1, len(panels), number), name, series, "kl" in drawn)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # The font lacks a letter of the title.
            figure.savefig(self._path, dpi=130)


def _histogram(axes: Any, name: str, series: Mapping[tuple[str, str], Array], log: bool) -> None:
    values = np.concatenate(list(series.values()))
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
        axes.stairs(counts, edges, fill=True, color=colour, alpha=0.55, label=label)
    axes.set_xscale("log" if log else "linear")
    if len(series) > 1:
        axes.legend(frameon=False)
