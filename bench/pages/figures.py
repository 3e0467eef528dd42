"""What the pages are made from, and how they word it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..cases import Case
from ..cliffs import Cliff
from ..contests import Result
from ..race import LIMIT, OURS, Race
from ..sweep import Drawn

TITLES = {
    OURS: "fastloss",
    LIMIT: "limit",
    "numpy": "NumPy",
    "scipy": "SciPy",
    "sklearn": "scikit-learn",
    "torch": "torch",
    "torch.compile": "torch.compile",
    "jax": "JAX",
}
_SHORT = {"probabilities": "p", "logits": "z", "labels": "y"}


@dataclass
class Figures:
    machine: str
    races: dict[str, list[Race]]
    cliffs: dict[Case, list[Cliff]]
    judging: list[tuple[str, float, float]]
    integrations: list[Result]
    pairs: list[Result]
    changing: dict[str, float]
    avx2: list[Race]
    memory: dict[Case, dict[str, int]]
    errors: dict[Case, dict[str, float]]
    startup: dict[tuple[str, str], float]
    scaling: dict[int, float]
    growth: float
    compare_over_kl: float
    sweep: tuple[int, list[Drawn]]  # After its seed.


def name_of(case: Case) -> str:
    forms = ", ".join(_SHORT[form] for form in case.forms if form in _SHORT)
    return " ".join([f"{case.function}({forms})" if forms else case.function, *case.notes])


def shape_of(case: Case) -> str:
    return f"{case.rows}×{case.classes} {case.dtype.replace('loat', '')}"


def number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def bold(text: str, missed: bool) -> str:
    return f"**{text}**" if missed else text
