"""What is compared, and what a run of it finds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..files.refusal import RefusalError

type Plan = dict[str, tuple[int, int]]  # For each benchmark: its turns, and the calls in each.


class NotRunError(RefusalError):
    """Benchmarks could not run, and `output` has what pytest said."""

    def __init__(self, message: str, output: str) -> None:
        super().__init__(message)
        self.output = output


class Timing(NamedTuple):
    turns: list[float]  # The seconds of a call, in each.
    peak: int = 0
    differences: dict[str, tuple[float, str]] | None = None  # See `probe.returned`.


@dataclass
class Sample:
    """What one process found."""

    timings: dict[str, Timing] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    imported: dict[str, str] = field(default_factory=dict)  # Each module's file.
    collected: bool = False  # Whether pytest got as far as a list of tests.
    crash: str = ""  # Its last output, if it did not reach its end.


@dataclass(frozen=True)
class Side:
    name: str  # "base" or "head"
    python: str
    arguments: Sequence[str]  # Of pytest.
    folder: Path  # To run in.
    paths: Sequence[str] = ()  # To import from first. Without any, what is installed comes first.
    alias: tuple[str, str] = ("", "")  # Its own tree, and the working tree that it stands for.
