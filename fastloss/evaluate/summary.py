"""Boil per-row results down to a few figures, block by block, and show them."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np

from .._codegen.float_mode import in_standard_mode
from .._inputs.arrays import Array
from .._inputs.options import integer
from .._runtime import results
from ..losses.cross_entropy import exponential

Figures = TypedDict(
    "Figures",
    {
        "rows": int,
        "kl_mean": float,
        "kl_stderr": float,
        "kl_p50": float,
        "kl_p90": float,
        "kl_p99": float,
        "kl_p99.9": float,
        "kl_max": float,
        "worst_rows": list[int] | list[list[int]],
        "top_agreement": float,
        "entropy_p": float,
        "entropy_q": float,
        "cross_entropy_p": float,
        "cross_entropy_q": float,
        "perplexity_p": float,
        "perplexity_q": float,
        "perplexity_ratio": float,
        "true_probability_change": float,
        "true_probability_change_rms": float,
    },
    total=False,  # Those from cross_entropy_p on need labels.
)
_PERCENTILES = {"kl_p50": 50, "kl_p90": 90, "kl_p99": 99, "kl_p99.9": 99.9, "kl_max": 100}
_PIECE = 2**16
_LABELS = {
    "rows": "Rows",
    "entropy": "Entropy",
    "cross_entropy": "Cross-entropy",
    "perplexity": "Perplexity",
    "kl_mean": "Mean KL",
    "kl_stderr": "  its standard error",
    "kl_p50": "Median KL",
    "kl_p90": "KL, 90th percentile",
    "kl_p99": "KL, 99th percentile",
    "kl_p99.9": "KL, 99.9th percentile",
    "kl_max": "Largest KL",
    "worst_rows": "Worst rows",
    "top_agreement": "Same top class",
    "entropy_p": "Entropy, reference",
    "entropy_q": "Entropy, model",
    "cross_entropy_p": "Cross-entropy, reference",
    "cross_entropy_q": "Cross-entropy, model",
    "perplexity_p": "Perplexity, reference",
    "perplexity_q": "Perplexity, model",
    "perplexity_ratio": "Perplexity, model / reference",
    "true_probability_change": "True class's probability, mean change",
    "true_probability_change_rms": "  its root mean square",
}


class Summary:
    """Takes the columns of a Report in blocks, whose rows follow each other in C order."""

    def __init__(self, shape: tuple[int, ...], room: Array, worst: int = 5) -> None:
        """`room` receives each row's KL, which exact percentiles need."""
        if (worst := integer("worst", worst)) < 0:
            raise ValueError(f"worst must not be negative, but is {worst}")
        self._shape, self._room, self._most = shape or (1,), room, worst
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._worst: list[tuple[float, int]] = []
        self._seen = self.rows = 0

    @in_standard_mode
    @np.errstate(all="ignore")
    def add(self, columns: Mapping[str, Any]) -> None:
        counted = np.ravel(columns["counted"])
        kept = slice(None) if counted.all() else counted
        rows = {name: np.ravel(column)[kept] for name, column in columns.items()}
        count = len(rows.pop("counted"))
        if "loss_p" in rows:
            p, q = (np.exp(-rows[name], dtype=float) for name in ("loss_p", "loss_q"))
            rows |= {"change": q - p, "change²": (q - p) ** 2}
        for name, column in rows.items():
            self._sums[name] += float(column.sum(dtype=float))
        if "kl" in rows:
            self._room[self.rows : self.rows + count] = rows["kl"]
            self._note_worst(rows["kl"], counted)
        self._seen, self.rows = self._seen + len(counted), self.rows + count

    def _note_worst(self, kl: Array, counted: Array) -> None:
        if most := min(self._most, len(kl)):
            high = np.flatnonzero(kl >= np.partition(kl, -most)[-most])
            high = high[np.argsort(-kl[high], kind="stable")[:most]]
            places = np.flatnonzero(counted)[high] + self._seen
            found = zip((-kl[high]).tolist(), places.tolist(), strict=True)
            self._worst = sorted([*self._worst, *found])[: self._most]

    def _means(self) -> dict[str, float]:
        means = results.mean(np.array(list(self._sums.values())), float(self.rows))
        return dict(zip(self._sums, means.tolist(), strict=True))

    @in_standard_mode
    @np.errstate(all="ignore")
    def scores(self) -> dict[str, Any]:
        """The figures of the model alone."""
        mean = self._means()
        found = {"rows": self.rows, "entropy": mean["entropy_q"]}
        if (loss := mean.get("loss_q")) is not None:
            found |= {"cross_entropy": loss, "perplexity": float(exponential(loss))}
        return found

    @in_standard_mode
    @np.errstate(all="ignore")
    def comparison(self) -> Any:
        mean, kl = self._means(), self._room[: self.rows]
        worst = np.array([place for _, place in self._worst], int)
        indices = np.transpose(np.unravel_index(worst, self._shape))
        found = {
            "rows": self.rows,
            "kl_mean": mean["kl"],
            "kl_stderr": _standard_error(kl, mean["kl"]),
            **_percentiles(kl),
            "worst_rows": (indices if len(self._shape) > 1 else worst).tolist(),
            "top_agreement": mean["same_top"],
            "entropy_p": mean["entropy_p"],
            "entropy_q": mean["entropy_q"],
        }
        if "loss_p" not in mean:
            return found
        return found | {
            "cross_entropy_p": mean["loss_p"],
            "cross_entropy_q": mean["loss_q"],
            "perplexity_p": float(exponential(mean["loss_p"])),
            "perplexity_q": float(exponential(mean["loss_q"])),
            "perplexity_ratio": float(exponential(mean["loss_q"] - mean["loss_p"])),
            "true_probability_change": mean["change"],
            "true_probability_change_rms": math.sqrt(mean["change²"]),
        }


def _standard_error(values: Array, mean: float) -> float:
    count = len(values)
    if count < 2 or not math.isfinite(mean):
        return math.nan
    pieces = (values[start : start + _PIECE].astype(float) for start in range(0, count, _PIECE))
    squares = sum(float(np.square(piece - mean).sum()) for piece in pieces)
    return math.sqrt(squares / (count * (count - 1)))


def _percentiles(values: Array) -> dict[str, float]:
    """NumPy's interpolation, which there turns an infinite KL into NaN. Reorders `values`."""
    if not len(values):
        return dict.fromkeys(_PERCENTILES, math.nan)
    found, settled = {}, 0
    for key, percent in _PERCENTILES.items():
        place = (len(values) - 1) * percent / 100
        rank = math.floor(place)
        values[settled:].partition(rank - settled)
        low, high = float(values[rank]), float(values[math.ceil(place) :].min())
        found[key], settled = low if low == high else low + (high - low) * (place - rank), rank
    return found


def table(figures: Mapping[str, Any]) -> str:
    def show(value: Any) -> str:
        if isinstance(value, list):
            return ", ".join(map(str, value))
        return f"{value:,}" if isinstance(value, int) else f"{value:.6g}"

    width = max(len(_LABELS[key]) for key in figures)
    return "\n".join(f"{_LABELS[key]:<{width}}  {show(value)}" for key, value in figures.items())
