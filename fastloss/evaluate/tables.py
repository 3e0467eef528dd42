"""Figures as text."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .figures import CHANGE, stderr_of

_LABELS = {
    "rows": "Rows",
    "kl_mean": "Mean KL",
    "reverse_kl_mean": "Mean reverse KL",
    "invalid_rows": "Invalid rows, left out",
    "groups": "Groups",
    "worst_groups": "Worst groups",
    "worst_rows": "Worst rows",
    "top_agreement": "Same top class",
    "top_k_agreement": "Reference's top class in the model's top k",
    "entropy": "Entropy",
    "cross_entropy": "Cross-entropy",
    "perplexity": "Perplexity",
    "entropy_p": "Entropy, reference",
    "entropy_q": "Entropy, model",
    "cross_entropy_p": "Cross-entropy, reference",
    "cross_entropy_q": "Cross-entropy, model",
    "log_perplexity_ratio": "Cross-entropy, model - reference",
    "perplexity_p": "Perplexity, reference",
    "perplexity_q": "Perplexity, model",
    "perplexity_ratio": "Perplexity, model / reference",
    "perplexity_difference": "Perplexity, model - reference",
    "bits_per_byte": "Bits per byte",
    "loss_correlation": "Correlation of the losses",
    CHANGE: "True class's probability, mean change",
    f"{CHANGE}_rms": "  its root mean square",
}
_RANKED = {"kl": "KL", CHANGE: "True class's change"}
_COLUMNS = {
    "kl_mean": "Mean KL",
    "kl_p99": "KL, 99%",
    "top_agreement": "Same top class",
    "entropy": "Entropy",
    "perplexity": "Perplexity",
    "perplexity_ratio": "Over reference",
    "bits_per_byte": "Bits per byte",
}


def _shown(figures: Mapping[str, Any], key: str) -> str:
    if isinstance(value := figures[key], list):
        return ", ".join(map(str, value))
    error = figures.get(stderr_of(key), float("nan"))
    return (
        f"{value:,}"
        if isinstance(value, int)
        else f"{value:.6g}" + f" +- {error:.3g}" * (error >= 0)
    )


def _aligned(rows: Iterable[Sequence[str]]) -> str:
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)


def _notes(figures: Mapping[str, Any]) -> list[str]:
    notes = []
    if figures.get("kl_is_lower_bound"):
        notes.append("Each KL is a lower bound, since the reference lists only its top classes.")
    if "groups" in figures:
        notes.append("Standard errors are clustered by group.")
    return ["\n".join(notes)] if notes else []


def _percentiles(figures: Mapping[str, Any]) -> list[str]:
    names = [name for name in _RANKED if f"{name}_max" in figures]
    if not names:
        return []
    inner = (re.fullmatch(rf"{names[-1]}_(p[0-9].*)", key) for key in figures)
    ends = ["min", *(found[1] for found in inner if found), "max"]
    rows = [
        [
            end.removeprefix("p"),
            *(
                _shown(figures, key) if (key := f"{name}_{end}") in figures else ""
                for name in names
            ),
        ]
        for end in ends
    ]
    return [_aligned([["Percentile", *(_RANKED[name] for name in names)], *rows])]


def table(figures: Mapping[str, Any]) -> str:
    keys = [key for key in _LABELS if key in figures and f"{key}_q" not in figures]
    rows = [(_LABELS[key], _shown(figures, key)) for key in keys]
    return "\n\n".join([_aligned(rows), *_percentiles(figures), *_notes(figures)])


def ranking(models: Mapping[str, Mapping[str, Any]]) -> str:
    """A line for each model, in the order given. All have the same keys."""
    first = next(iter(models.values()))
    keys = [
        key for key in _COLUMNS if key in first and (key != "entropy" or "kl_mean" not in first)
    ]
    rows = [
        [str(rank), name, *(_shown(figures, key) for key in keys)]
        for rank, (name, figures) in zip(itertools.count(1), models.items())
    ]
    header = ["", "Model", *(_COLUMNS[key] for key in keys)]
    return "\n\n".join([_aligned([header, *rows]), *_notes(first)])
