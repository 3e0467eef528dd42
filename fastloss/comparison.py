"""How far one model's predictions are from another's."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np

from ._engine import goals
from ._engine.arrays import Array, is_lazy
from ._engine.compute import compute
from ._engine.distributions import OPTIONS, pose
from ._engine.problem import Loss
from .measures import exponential

_COMPARE = Loss(
    "compare", ("p", "q"), ("labels",), (*OPTIONS, "ignore_index"), partial(pose, "compare"), False
)
_PERCENTILES = {"kl_p50": 50, "kl_p90": 90, "kl_p99": 99, "kl_p99.9": 99.9}
LABELS = {
    "rows": "Rows",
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


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """What `compare` found: arrays with a value a row, in nats. An ignored row holds 0 or False."""

    kl: Any
    entropy_p: Any
    entropy_q: Any
    same_top: Any  # Ties go to the first class, as in argmax.
    counted: Any  # False for the rows that ignore_index skips.
    loss_p: Any = None  # The cross-entropy of the labels, if there are any.
    loss_q: Any = None

    def _columns(self) -> dict[str, Any]:
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: column for name, column in columns.items() if column is not None}

    def compute(self) -> "Report":
        """The same report with NumPy arrays, all computed together if they are Dask arrays."""
        if not is_lazy(self.kl):
            return self
        import dask

        return Report(**dask.compute(self._columns())[0])

    def summary(self, worst: int = 5) -> dict[str, Any]:
        """Plain numbers about the rows that count, with the indices of the `worst` rows by KL."""
        report = self.compute()
        places = np.flatnonzero(report.counted)
        rows = {name: np.ravel(c)[places].astype(float) for name, c in report._columns().items()}
        kl, count = rows["kl"], len(places)
        order = np.argsort(-kl, kind="stable")
        indices = np.transpose(np.unravel_index(places[order[:worst]], np.shape(report.kl) or 1))
        means = goals.mean(np.array([column.sum() for column in rows.values()]), float(count))
        mean = dict(zip(rows, means.tolist(), strict=True))
        ascending, spreads = kl[order[::-1]], count > 1 and math.isfinite(mean["kl"])
        found = {
            "rows": count,
            "kl_mean": mean["kl"],
            "kl_stderr": float(kl.std(ddof=1)) / math.sqrt(count) if spreads else math.nan,
            **{key: _percentile(ascending, share) for key, share in _PERCENTILES.items()},
            "kl_max": _percentile(ascending, 100),
            "worst_rows": (indices[:, 0] if indices.shape[1] == 1 else indices).tolist(),
            "top_agreement": mean["same_top"],
            "entropy_p": mean["entropy_p"],
            "entropy_q": mean["entropy_q"],
        }
        if "loss_p" not in rows:
            return found
        change = np.exp(-rows["loss_q"]) - np.exp(-rows["loss_p"])
        return found | {
            "cross_entropy_p": mean["loss_p"],
            "cross_entropy_q": mean["loss_q"],
            "perplexity_p": float(exponential(mean["loss_p"])),
            "perplexity_q": float(exponential(mean["loss_q"])),
            "perplexity_ratio": float(exponential(mean["loss_q"] - mean["loss_p"])),
            "true_probability_change": float(change.mean()) if count else math.nan,
            "true_probability_change_rms": math.sqrt((change**2).mean()) if count else math.nan,
        }

    def __str__(self) -> str:
        return table((LABELS[key], value) for key, value in self.summary().items())

    def __repr__(self) -> str:
        return f"<lazy Report of shape {self.kl.shape}>" if is_lazy(self.kl) else str(self)


def _percentile(ascending: Array, percent: float) -> float:
    """NumPy's linear interpolation, which there turns an infinite KL into NaN."""
    if not len(ascending):
        return math.nan
    place = (len(ascending) - 1) * percent / 100
    low, high = float(ascending[math.floor(place)]), float(ascending[math.ceil(place)])
    return low if low == high else low + (high - low) * (place % 1)


def table(rows: Iterable[tuple[str, Any]]) -> str:
    def show(value: Any) -> str:
        if isinstance(value, list):
            return ", ".join(map(str, value))
        return f"{value:,}" if isinstance(value, int) else f"{value:.6g}"

    shown = {label: show(value) for label, value in rows}
    width = max(map(len, shown))
    return "\n".join(f"{label:<{width}}  {text}" for label, text in shown.items())


def compare(
    p: Any,
    q: Any,
    labels: Any = None,
    *,
    ignore_index: int | None = None,
    axis: int = -1,
    normalize: bool | None = None,
) -> Report:
    """Compare a model q with its reference p, in one trip to memory.

    Each row gets KL(p‖q), both entropies, whether the top class agrees and, with `labels`, both
    losses. Print the `Report` for a table, or take its ``summary()``.

    >>> import fastloss as fl
    >>> report = fl.compare(fl.Logits([[2, 0], [0, 1]]), fl.Logits([[1, 0], [1, 0]]))
    >>> report.same_top, report.summary()["worst_rows"]
    (array([ True, False]), [1, 0])
    """
    if normalize is False:
        raise ValueError("compare needs distributions, so normalize must be None or True")
    options = axis, None, normalize, "none", "raise", False, ignore_index
    columns = compute(_COMPARE, (p, q, labels), options, goal="columns")
    return Report(kl=columns.pop("value"), **columns)
