"""`fastloss eval`: the report, the plot and the verdict."""

import argparse
import json
import math
import sys
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._launch import printable, say, write
from ..evaluate.figures import figures, of_each_group, of_the_model
from ..evaluate.summary import Summary
from ..evaluate.tables import ranking, table
from ..files.refusal import RefusalError
from ..files.sources import open_source
from .evaluation import Evaluation, Options, Source
from .limits import Limit
from .plot import Plot
from .predictions import Form
from .progress import progress

_WORST = 5
_NEEDS = {
    "shift": "labels",
    "ignore_index": "labels",
    "max_perplexity": "labels",
    "bytes": "labels",
    "max_kl": "reference",
}
_MAXIMA = {"max_kl": "kl_mean", "max_perplexity": "perplexity"}
_RANKED_BY = "kl_mean", "cross_entropy", "entropy"  # The first that there is.


def _flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def _sources(given: argparse.Namespace) -> tuple[dict[str, Source], dict[str, Source]]:
    """The models by name, and the other files by role."""
    models: dict[str, Source] = {text: open_source(text) for text in given.predictions}
    named = {
        "p": given.reference,
        "labels": given.labels,
        "mask": given.mask,
        "groups": given.groups,
    }
    others: dict[str, Source] = {role: open_source(x) for role, x in named.items() if x is not None}
    for source in [*models.values(), others.get("p", ())]:
        if labels := [shard.labels for shard in source if shard.labels]:
            if given.labels or given.shift:
                option = "--labels" if given.labels else "--shift"
                raise RefusalError(f"{source[0].name} brings shifted labels: leave out {option}")
            others["labels"] = labels
    for option, needed in _NEEDS.items():
        if getattr(given, option) is not None and needed.replace("reference", "p") not in others:
            raise RefusalError(f"{_flag(option)} needs {_flag(needed)}")
    return models, others


def _as_reported(found: dict[str, Any]) -> dict[str, Any]:
    return of_the_model(found) | (found if "kl_mean" in found else {})


def _strict(value: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | np.ndarray):
        return [*map(_strict, value.tolist() if isinstance(value, np.ndarray) else value)]
    return None if type(value) is float and not math.isfinite(value) else value


class _Judge:
    def __init__(self, given: argparse.Namespace) -> None:
        self._given, (models, others) = given, _sources(given)
        options = Options(
            Form(given.logits, given.classes), bool(given.shift), given.ignore_index, given.top_k
        )
        self._evaluation = Evaluation([*models.values()], others, options)
        self._lower_bound = "p" in others and others["p"][0].kind == "top"
        self.summaries = {name: Summary(_WORST) for name in models}
        self.plot = given.plot and Plot(given.plot, self._evaluation.size * len(models))
        self.limits: list[Limit] = given.limit + [
            Limit(key, most, True, f"{_flag(option)} {most}")
            for option, key in _MAXIMA.items()
            if (most := getattr(given, option)) is not None
        ]

    def run(self) -> None:
        with progress(self._evaluation.size) as bar:
            for number, (origin, found) in enumerate(self._evaluation.blocks()):
                for (name, summary), columns in zip(self.summaries.items(), found, strict=True):
                    summary.add(columns, origin)
                    if self.plot:
                        self.plot.add(name, columns)
                for limit in self.limits if not number else ():  # A misspelt one must not wait.
                    limit.check_key(self.figures(summary))
                bar.update(columns["counted"].size)

    def figures(self, summary: Summary) -> dict[str, Any]:
        wanted = [percent for limit in self.limits for percent in limit.percentiles]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "the mean of no samples")
            found = figures(summary, _WORST, wanted, self._lower_bound)
        found = _as_reported(found)
        if size := self._given.bytes:
            found["bits_per_byte"] = found["cross_entropy"] * found["rows"] / (size * math.log(2))
        return found

    def report(self, ranked: Mapping[str, dict[str, Any]]) -> str:
        shards = self._evaluation.names
        if self._given.json:
            models = [found | self._groups(name) for name, found in ranked.items()]
            named = [{"model": name} | found for name, found in zip(ranked, models, strict=True)]
            return json.dumps(_strict(named if len(self._given.predictions) > 1 else models[0]))
        if len(ranked) > 1:
            return ranking({printable(name): found for name, found in ranked.items()})
        (found,) = ranked.values()
        if len(shards) == 1 or not (worst := found.get("worst_rows")):
            return table(found)
        note = "A worst row begins with the number of its shard. The worst of all is in"
        return f"{table(found)}\n\n{note} {printable(shards[worst[0][0]])}."

    def _groups(self, name: str) -> dict[str, Any]:
        if not (summary := self.summaries[name]).groups:
            return {}
        return {"by_group": _as_reported(of_each_group(summary))}


def _ranked(models: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    key = next(key for key in _RANKED_BY if all(key in found for found in models.values()))
    order = np.argsort([found[key] for found in models.values()], kind="stable")  # NaN comes last.
    return key, dict([*models.items()][place] for place in order)


def judge(given: argparse.Namespace) -> int:
    (work := _Judge(given)).run()
    key, ranked = _ranked({name: work.figures(x) for name, x in work.summaries.items()})
    if sys.stdout is not None:
        write(sys.stdout, work.report(ranked) + "\n")
    if work.plot:
        work.plot.save(ranked, key)
    breaches = [
        f"{name}: " * (len(ranked) > 1) + breach
        for name, found in ranked.items()
        for limit in work.limits
        if (breach := limit.breach(found))
    ]
    for breach in breaches:
        say(breach)
    return int(bool(breaches))
