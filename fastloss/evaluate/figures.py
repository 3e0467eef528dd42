"""The figures of a summary, by the keys that users know."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .._codegen.float_mode import in_standard_mode
from .._inputs.arrays import Array
from .._inputs.options import integer, number
from .._runtime import results
from .summary import Summary

CHANGE = "true_probability_change"
_PERCENTILES = {
    "kl": (0, 0.1, 1, 5, 10, 50, 90, 95, 99, 99.9, 100),
    CHANGE: (0, 0.1, 1, 5, 10, 25, 50, 75, 90, 95, 99, 99.9, 100),
}
# The mean of each column.
_MEANS = {
    "kl": "kl_mean",
    "reverse_kl": "reverse_kl_mean",
    "same_top": "top_agreement",
    "in_top_k": "top_k_agreement",
    "entropy_p": "entropy_p",
    "entropy_q": "entropy_q",
    "loss_p": "cross_entropy_p",
    "loss_q": "cross_entropy_q",
    "loss_gap": "log_perplexity_ratio",
    "change": CHANGE,
}
_EXPONENTIALS = {"loss_p": "perplexity_p", "loss_q": "perplexity_q", "loss_gap": "perplexity_ratio"}
_OF_THE_MODEL = {f"{key}_q": key for key in ("entropy", "cross_entropy", "perplexity")}


def stderr_of(key: str) -> str:
    return f"{key.removesuffix('_mean')}_stderr"


def percentile_of(name: str, percent: float) -> str:
    return f"{name}_{'min' if percent == 0 else 'max' if percent == 100 else f'p{percent:.15g}'}"


def checked_percentiles(given: Any) -> tuple[float, ...]:
    several = isinstance(given, Iterable) and not isinstance(given, str)
    wanted = "numbers from 0 to 100"
    return tuple(number("percentiles", x, 0, 100, wanted) for x in (given if several else [given]))


def checked_worst(worst: Any) -> int:
    if (worst := integer("worst", worst)) < 0:
        raise ValueError(f"worst must not be negative, but is {worst}")
    return worst


def _of_means(mean: Mapping[str, Any]) -> dict[str, Any]:
    """From the columns' means, which are numbers or arrays."""
    found = {key: mean[name] for name, key in _MEANS.items() if name in mean}
    found |= {key: np.exp(mean[name]) for name, key in _EXPONENTIALS.items() if name in mean}
    if "loss_p" in mean:
        found["perplexity_difference"] = found["perplexity_p"] * np.expm1(mean["loss_gap"])
        found[f"{CHANGE}_rms"] = np.sqrt(mean["change²"])
    return found


def _stderrs(found: Mapping[str, Any], error: Mapping[str, float]) -> dict[str, Any]:
    """Those of a function of means follow from its slope (the delta method)."""
    errors = {key: error[name] for name, key in _MEANS.items() if name in error}
    errors |= {
        key: error[name] * found[key] for name, key in _EXPONENTIALS.items() if name in error
    }
    if "loss_p" in error:
        p, q = found["perplexity_p"], found["perplexity_q"]
        apart = (q - p) * (q * error["loss_q"] ** 2 - p * error["loss_p"] ** 2)
        errors["perplexity_difference"] = np.sqrt(
            np.maximum(0, p * q * error["loss_gap"] ** 2 + apart)
        )
        rms = found[f"{CHANGE}_rms"]
        errors[f"{CHANGE}_rms"] = error["change²"] / (2 * rms or 1)
    return errors


def _correlation(summary: Summary) -> float:
    p, q, gap = (np.float64(summary.sums[x].stderr) for x in ("loss_p", "loss_q", "loss_gap"))
    return float(np.clip(1 - (gap**2 - (p - q) ** 2) / (2 * p * q), -1, 1))


def _percentile(ordered: Array, percent: float) -> float:
    """NumPy's interpolation, which there turns an infinite KL into NaN."""
    if not len(ordered):
        return math.nan
    place = (len(ordered) - 1) * percent / 100
    low, high = float(ordered[math.floor(place)]), float(ordered[math.ceil(place)])
    return low if low == high else low + (high - low) * (place % 1)


@in_standard_mode
@np.errstate(all="ignore")
def figures(summary: Summary, worst: int, percentiles: Iterable[float], lower_bound: bool) -> Any:
    """Without a reference, only the model's own."""
    if not summary.rows:
        results.mean(0.0, 0.0)  # For its warning.
    mean = {name: sums.mean if summary.rows else math.nan for name, sums in summary.sums.items()}
    means = _of_means(mean)
    errors = _stderrs(means, summary.stderrs())
    found: dict[str, Any] = {"rows": summary.rows}
    for key, value in means.items():
        found |= {key: float(value), stderr_of(key): float(errors[key])}
    if "loss_p" in mean:
        found["loss_correlation"] = _correlation(summary)
    for name, values in sorted(summary.values.items(), reverse=True):
        name, ordered = _MEANS[name].removesuffix("_mean"), values.sorted()
        for percent in sorted({*_PERCENTILES[name], *percentiles}):
            found[percentile_of(name, percent)] = _percentile(ordered, percent)
    if "kl" in mean:
        indices = (index for _, index in summary.worst[:worst])
        found["worst_rows"] = [list(index) if len(index) > 1 else index[0] for index in indices]
    if summary.groups:
        numbers, counts, totals = summary.by_group()
        found["groups"] = len(numbers)
        if "kl" in mean:
            found["worst_groups"] = numbers[
                np.argsort(-totals["kl"] / counts, kind="stable")[:worst]
            ].tolist()
    marks = {"invalid_rows": summary.invalid, "kl_is_lower_bound": lower_bound}
    return found | {key: value for key, value in marks.items() if value}


def of_the_model(found: Mapping[str, Any]) -> dict[str, Any]:
    """The figures that need no reference, under their short keys."""
    renamed = _OF_THE_MODEL | {stderr_of(a): stderr_of(b) for a, b in _OF_THE_MODEL.items()}
    shared = {key: key for key in ("group", "rows", "groups")}
    return {new: found[old] for old, new in (shared | renamed).items() if old in found}


@in_standard_mode
@np.errstate(all="ignore")
def of_each_group(summary: Summary) -> dict[str, Array]:
    """For those that have rows."""
    numbers, counts, totals = summary.by_group()
    means = _of_means({name: total / counts for name, total in totals.items()})
    return {"group": numbers, "rows": counts.astype(int), **means}


def by_group(summary: Summary) -> dict[str, Array]:
    """Each array has a place for every number up to the largest, with NaN if that has no rows."""
    known = of_each_group(summary)
    assert summary.groups
    numbers, found = known.pop("group"), {}
    for key, values in known.items():
        found[key] = np.full(summary.groups.count, 0 if key == "rows" else np.nan)
        found[key][numbers] = values
    return found
