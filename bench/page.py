"""Write measured figures as docs/performance.md and its chart."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

from .cases import UFUNCS, Case
from .cliffs import Cliff
from .contests import Result
from .race import LIMIT, OURS, Race

_DOCS = Path(__file__).parent.parent / "docs"
_TITLES = {
    OURS: "fastloss",
    LIMIT: "limit",
    "numpy": "NumPy",
    "scipy": "SciPy",
    "sklearn": "scikit-learn",
    "torch": "torch",
    "torch.compile": "torch.compile",
    "jax": "JAX",
}
_UNITS = {"ms": 1e3, "µs": 1e6}
_SHORT = {"probabilities": "p", "logits": "z", "labels": "y"}
_INTRODUCTION = """# Performance

`python -m bench.record` made this page, on {machine}.

Each figure is the least time of several turns. The speed of a shared machine moves by a third from
one moment to the next, so compare within a line, and take a gain near its target as undecided. A
peer that is far behind gets one turn, so its time can be ten times too high; no gain rests on it.
[Benchmarking](benchmarking.md) says how the peers and the limit are run.

In a case's name, p is probabilities, z logits and y labels. *Gain* is the fastest peer's time over
ours, and a gain in bold misses its target. † marks a peer whose result was visibly wrong.

![Time of each contender on language-model logits](performance.png)
"""
DOORS = (
    "In other libraries' loops",
    "A time within 1.25 of the limit meets the target too. The plain loops are compiled by\n"
    "Numba, and check nothing.",
    "µs",
)
PAIRS = (
    "Many against many",
    "A bare product is NumPy's, of p and the logarithms or roots. It checks nothing, and gets\n"
    "near pairs wrong. In a cluster, probabilities are 1% apart. fastjsd needs dense rows.",
    "ms",
)


@dataclass
class Figures:
    machine: str
    races: dict[str, list[Race]]
    cliffs: dict[Case, list[Cliff]]
    judging: list[tuple[str, float, float]]
    integrations: list[Result]
    pairs: list[Result]
    changing: dict[str, float]
    avx2: dict[Case, dict[str, float]]
    memory: dict[Case, dict[str, int]]
    errors: dict[Case, dict[str, float]]
    startup: dict[tuple[str, str], float]
    scaling: dict[int, float]
    growth: float
    compare_over_kl: float


def _name(case: Case) -> str:
    forms = ", ".join(_SHORT[form] for form in case.forms if form in _SHORT)
    return " ".join([f"{case.function}({forms})" if forms else case.function, *case.notes])


def _shape(case: Case) -> str:
    return f"{case.rows}×{case.classes} {case.dtype.replace('loat', '')}"


def _number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _bold(text: str, missed: bool) -> str:
    return f"**{text}**" if missed else text


def _speed(title: str, text: str, races: list[Race], unit: str, met: Callable[[Race], bool]) -> str:
    names = [name for name in _TITLES if any(name in race.seconds for race in races)]

    def time(race: Race, name: str) -> str:
        if name not in race.seconds:
            return ""
        mark = "†" * (name in race.wrong)
        return _number(race.seconds[name] * _UNITS[unit]) + mark

    rows = [
        [
            _name(race.case),
            _shape(race.case),
            *(time(race, name) for name in names),
            _bold(f"{race.speedup:.2f}", not met(race)),
        ]
        for race in races
    ]
    mean = statistics.geometric_mean(race.speedup for race in races)
    score = (
        f"{sum(map(met, races))} of {len(races)} meet it. The geometric mean gain is {mean:.2f}."
    )
    header = [f"Time in {unit}", "Input", *(_TITLES[name] for name in names), "Gain"]
    return f"## {title}\n\n{text}\n{score}\n\n{_table(header, rows)}"


def _awkward(figures: Figures) -> str:
    rows = [
        [
            _name(race.case),
            _shape(race.case),
            _number(race.seconds[OURS] * 1e3),
            "".join(
                _bold(f"{c.height:.2f} ({c.allowed:g})", c.height > c.allowed)
                for c in figures.cliffs[race.case][:1]
            ),
            _bold(f"{race.speedup:.2f}", race.speedup < 1),
        ]
        for race in figures.races["awkward"]
    ]
    text = (
        "A case's *neighbour* is the same work in C order, on easy data, or without the option.\n"
        "The target for the gain, here over torch.compile and JAX, is 1."
    )
    header = ["Case", "Input", "Time in ms", "Over its neighbour (at most)", "Gain"]
    return f"## Awkward inputs\n\n{text}\n\n{_table(header, rows)}"


def _speeds(figures: Figures) -> list[str]:
    races, large = figures.races, "The target is a gain of 2, or a time within 1.25 of the limit."
    avx2 = [Race(case, seconds, []) for case, seconds in figures.avx2.items()]

    def on_target(race: Race) -> bool:
        return race.on_target

    judging = "The target is a gain of 3, or a time within 1.25 of the limit."

    def thrice(race: Race) -> bool:
        return race.speedup >= 3 or race.over_limit <= 1.25

    def at_least(gain: float) -> Callable[[Race], bool]:
        return lambda race: race.speedup >= gain

    return [
        _speed("Long rows, 128 MB an operand", large, races["core"], "ms", on_target),
        _speed(
            "Short and huge rows, layouts, half types", large, races["pipeline"], "ms", on_target
        ),
        _speed("The other functions", large, races["family"], "ms", on_target),
        _speed("Judging a model", judging, races["judging"], "ms", thrice),
        _speed("Some of those, on rows of 10", large, races["short"], "ms", on_target),
        _speed("Users' own losses", large, races["user"], "ms", on_target),
        _speed("Hard data", "The target is a gain of 1.5.", races["hard"], "ms", at_least(1.5)),
        _awkward(figures),
        _speed("100,000 values", "The target is a gain of 1.", races["medium"], "µs", at_least(1)),
        _speed(
            "One row of 10 values",
            "The target is a gain of 0.5.",
            races["row"],
            "µs",
            at_least(0.5),
        ),
        _speed(
            "Compiled for AVX2 alone",
            "The peers are held to it too. The target is a gain of 1.",
            avx2,
            "ms",
            at_least(1),
        ),
    ]


def _ratios(figures: Figures) -> str:
    family = {race.case.function: race.seconds for race in figures.races["family"]}
    trivial = {state: figures.startup["trivial", state] for state in ("warm", "cold")}
    slowest = {
        s: max(t for (_, state), t in figures.startup.items() if state == s) for s in trivial
    }
    hard = [c.height for race in figures.races["hard"] for c in figures.cliffs[race.case]]
    at_most = [
        ("Hard data over easy data, at worst", max(hard), 1.5),
        *((f"{name}, over a repeated call", x, 2) for name, x in figures.changing.items()),
        ("`compare` over `kl_divergence`, on 50,257 logits a row", figures.compare_over_kl, 1.4),
        *figures.judging,
        ("The time of ten times the rows, over ten", figures.growth / 10, 1.25),
        *(
            (
                f"Time to a first result, {s} cache, over a trivial `@njit` function's",
                slowest[s] / trivial[s],
                most,
            )
            for s, most in (("warm", 1.3), ("cold", 4))
        ),
    ]
    at_least = [
        *(
            (f"{n} threads against one, bound by arithmetic", gain, 0.9 * n)
            for n, gain in figures.scaling.items()
        ),
        (
            "`compare` against torch.compile",
            family["compare"]["torch.compile"] / family["compare"][OURS],
            3,
        ),
        *(
            (f"`{name}` against SciPy", family[name]["scipy"] / family[name][OURS], 5)
            for name in UFUNCS
        ),
    ]
    rows = [(text, _bold(f"{x:.2f}", x > goal), f"at most {goal:g}") for text, x, goal in at_most]
    rows += [
        (text, _bold(f"{x:.2f}", x < goal), f"at least {goal:g}") for text, x, goal in at_least
    ]
    return f"## Other ratios\n\n{_table(['Ratio', 'Measured', 'Target'], rows)}"


def contests(title: str, text: str, unit: str, results: list[Result]) -> str:
    def time(found: Result, name: str) -> str:
        return _number(found.seconds[name] * _UNITS[unit]) if name in found.seconds else ""

    names = [OURS, *[LIMIT] * any(LIMIT in found.seconds for found in results)]
    rows = [
        [
            found.text,
            *(time(found, name) for name in (*names, found.peer)),
            found.peer,
            _bold(f"{found.gain:.2f} ({found.target:.3g})", not found.on_target),
        ]
        for found in results
    ]
    header = [
        f"Time in {unit}",
        *map(_TITLES.__getitem__, names),
        "Peer",
        "Which",
        "Gain (at least)",
    ]
    return f"## {title}\n\n{text}\n\n{_table(header, rows)}"


def _by_contender(
    title: str, text: str, found: dict[Case, dict], show: Callable[[float], str]
) -> str:
    header = ["Case", *(_TITLES[name] for name in next(iter(found.values())))]
    rows = [[_name(case), *map(show, values.values())] for case, values in found.items()]
    return f"## {title}\n\n{text}\n\n{_table(header, rows)}"


def _chart(races: list[Race]) -> None:
    figure = Figure((8, 3.8), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="milliseconds; further left is faster")
    axes.set_title(
        f"{_shape(races[0].case)}; p is probabilities, z logits, y labels", size="medium"
    )
    styles = {
        OURS: {"marker": "D", "color": "black", "s": 45},
        LIMIT: {"marker": "|", "color": "grey", "s": 260},
    }
    for name in races[0].seconds:
        times = [race.seconds[name] * 1e3 for race in races]
        axes.scatter(
            times,
            [_name(race.case) for race in races],
            label=_TITLES[name],
            zorder=2,
            **styles.get(name, {"alpha": 0.8}),
        )
    axes.invert_yaxis()
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(axis="y", color="0.9")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(_DOCS / "performance.png", dpi=110)


def write(figures: Figures) -> None:
    memory = (
        "Megabytes of peak resident memory beyond the inputs and results, on 128 MB an operand.\n"
        "What a library keeps in a pool between calls does not show."
    )
    errors = (
        "The largest relative error over 41 rows of 50,257 float32 classes, against long double.\n"
        "In near pairs, the logits differ by about 0.001."
    )
    sections = [
        _INTRODUCTION.format(machine=figures.machine).rstrip(),
        _by_contender("Error", errors, figures.errors, "{:.0e}".format),
        _by_contender("Memory", memory, figures.memory, lambda size: f"{size / 2**20:.0f}"),
        _ratios(figures),
        *_speeds(figures),
        contests(*DOORS, figures.integrations),
        contests(*PAIRS, figures.pairs),
    ]
    (_DOCS / "performance.md").write_text("\n\n".join(sections) + "\n", encoding="utf-8")
    _chart(
        [r for r in figures.races["core"] if (r.case.dtype, r.case.classes) == ("float32", 50257)]
    )
