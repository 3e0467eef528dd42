"""Limits on the figures, which decide the exit status."""

import argparse
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from ..evaluate.figures import percentile_of
from ..files.refusal import RefusalError


class Limit(NamedTuple):
    key: str
    bound: float
    at_most: bool
    option: str  # As the user asked for it.
    percentiles: tuple[float, ...] = ()  # That the summary must be asked for.

    def check_key(self, figures: Mapping[str, Any]) -> None:
        known = [key for key, value in figures.items() if type(value) in (int, float)]
        if self.key not in known:
            raise RefusalError(
                f"{self.option}: these files give no {self.key}, only {', '.join(known)}"
            )

    def breach(self, figures: Mapping[str, Any]) -> str | None:
        value = figures[self.key]
        holds = value <= self.bound if self.at_most else value >= self.bound
        return None if holds else f"{self.key} is {value}, which is not within {self.option}"


def _with_percentile(key: str) -> tuple[str, tuple[float, ...]]:
    found = re.fullmatch(r"(.*)_p([0-9]+(?:\.[0-9]+)?)", key)
    if not found or (percent := float(found[2])) > 100:
        return key, ()
    return percentile_of(found[1], percent), (percent,)


def limit(text: str) -> Limit:
    if found := re.fullmatch(r"\s*([\w.]+)\s*([<>]=)(.*)", text):
        with suppress(ValueError):
            if not math.isnan(bound := float(found[3])):
                key, wanted = _with_percentile(found[1])
                return Limit(key, bound, found[2] == "<=", f"--limit {text}", wanted)
    raise argparse.ArgumentTypeError(
        f"write it as 'kl_p99<=0.5' or 'top_agreement>=0.9', not {text!r}"
    )


def maximum(text: str) -> float:
    if not float(text) >= 0:
        raise argparse.ArgumentTypeError(f"a limit must be 0 or more, not {text!r}")
    return float(text)
