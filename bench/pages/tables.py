"""The page with every figure."""

import statistics
from collections.abc import Callable

from ..cases import UFUNCS
from ..contests import Result
from ..race import LIMIT, OURS, Race
from .figures import TITLES, Figures, bold, name_of, number, shape_of, table

_UNITS = {"ms": 1e3, "µs": 1e6}
_INTRODUCTION = """# Performance tables

[Performance](performance.md) has the summary, the machine and the method. In a case's name, p is
probabilities, z logits and y labels. A gain in bold misses its target. † marks a peer whose result
is off by over 0.1%, or by 3% on half types; it counts for the gain all the same."""
_DOORS = (
    "In other libraries' loops",
    "A time within 1.25 of the limit meets the target too. The plain loops are compiled by\n"
    "Numba, and check nothing.",
    "µs",
)
_PAIRS = (
    "Many against many",
    "A bare product is NumPy's, of p and the logarithms or roots. It checks nothing, and gets\n"
    "near pairs wrong. In a cluster, probabilities are 1% apart. fastjsd needs dense rows.",
    "ms",
)


def _speed(title: str, text: str, races: list[Race], unit: str, met: Callable[[Race], bool]) -> str:
    names = [name for name in TITLES if any(name in race.seconds for race in races)]

    def time(race: Race, name: str) -> str:
        if name not in race.seconds:
            return ""
        mark = "†" * (name in race.wrong)
        return number(race.seconds[name] * _UNITS[unit]) + mark

    rows = [
        [
            name_of(race.case),
            shape_of(race.case),
            *(time(race, name) for name in names),
            bold(f"{race.speedup:.2f}", not met(race)),
        ]
        for race in races
    ]
    mean = statistics.geometric_mean(race.speedup for race in races)
    score = (
        f"{sum(map(met, races))} of {len(races)} meet it. The geometric mean gain is {mean:.2f}."
    )
    header = [f"Time in {unit}", "Input", *(TITLES[name] for name in names), "Gain"]
    return f"## {title}\n\n{text}\n{score}\n\n{table(header, rows)}"


def _awkward(figures: Figures) -> str:
    rows = [
        [
            name_of(race.case),
            shape_of(race.case),
            number(race.seconds[OURS] * 1e3),
            "".join(
                bold(f"{c.height:.2f} ({c.allowed:g})", c.height > c.allowed)
                for c in figures.cliffs[race.case][:1]
            ),
            bold(f"{race.speedup:.2f}", race.speedup < 1),
        ]
        for race in figures.races["awkward"]
    ]
    text = (
        "A case's *neighbour* is the same work in C order, on easy data, or without the option.\n"
        "The target for the gain, here over torch.compile and JAX, is 1."
    )
    header = ["Case", "Input", "Time in ms", "Over its neighbour (at most)", "Gain"]
    return f"## Awkward inputs\n\n{text}\n\n{table(header, rows)}"


def _speeds(figures: Figures) -> list[str]:
    races, large = figures.races, "The target is a gain of 2, or a time within 1.25 of the limit."

    def on_target(race: Race) -> bool:
        return race.on_target

    held = "The peers are held to it too. The target is a gain of 1."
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
    ] + [
        _speed("Compiled for AVX2 alone", held, avx2, "ms", at_least(1))
        for avx2 in filter(None, [figures.avx2])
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
    rows = [(text, bold(f"{x:.2f}", x > goal), f"at most {goal:g}") for text, x, goal in at_most]
    rows += [(text, bold(f"{x:.2f}", x < goal), f"at least {goal:g}") for text, x, goal in at_least]
    return f"## Other ratios\n\n{table(['Ratio', 'Measured', 'Target'], rows)}"


def _contests(title: str, text: str, unit: str, results: list[Result]) -> str:
    def time(found: Result, name: str) -> str:
        return number(found.seconds[name] * _UNITS[unit]) if name in found.seconds else ""

    names = [OURS, *[LIMIT] * any(LIMIT in found.seconds for found in results)]
    rows = [
        [
            found.text,
            *(time(found, name) for name in (*names, found.peer)),
            found.peer,
            bold(f"{found.gain:.2f} ({found.target:.3g})", not found.on_target),
        ]
        for found in results
    ]
    header = [
        f"Time in {unit}",
        *map(TITLES.__getitem__, names),
        "Peer",
        "Which",
        "Gain (at least)",
    ]
    return f"## {title}\n\n{text}\n\n{table(header, rows)}"


def _sweep(figures: Figures) -> str:
    missed = [x for x in sorted(figures.sweep[1]) if x.is_behind or x.is_short]
    rows = [[x.text, TITLES.get(x.peer, x.peer), f"{x.gain:.2f}"] for x in missed]
    text = f"Every case of the sweep with seed {figures.sweep[0]} that missed its target."
    return f"## The sweep\n\n{text}\n\n{table(['Case', 'Fastest peer', 'Gain'], rows)}"


def sections(figures: Figures) -> list[str]:
    return [
        _INTRODUCTION,
        *_speeds(figures),
        _contests(*_DOORS, figures.integrations),
        _contests(*_PAIRS, figures.pairs),
        _ratios(figures),
        _sweep(figures),
    ]
