"""The page that a user decides from."""

from collections.abc import Callable, Iterator
from typing import Any

from ..cases import Case
from ..catalogue import LARGE
from ..race import LIMIT, OURS, Race
from ..sweep import score
from .figures import TITLES, Figures, bold, name_of, number, shape_of, table

# Fixed, so that no run can choose its wins.
_JOBS = {
    "Language-model loss": "cross_entropy-labels-logits-float32-667x50257",
    "A loss and its gradient": "cross_entropy-labels-logits-float32-33554x1000-mean-gradient",
    "A classifier's loss": "cross_entropy-labels-logits-float32-3355443x10",
    "Entropy of logits": "entropy-logits-float32-667x50257",
    "KL of logits": "kl_divergence-logits-logits-bfloat16-1048x32000",
    "KL of probabilities": "kl_divergence-probabilities-probabilities-float32-67108x500",
    "KL from one shared reference": "kl_divergence-logits-logits-float32-33554x1000-shared",
    "`compare` of two models": "compare-logits-logits-labels-float32-667x50257-trained",
    "Binary cross-entropy of logits": "binary_cross_entropy-bits-logits-float32-33554x1000-mean",
    "Mean absolute error": "l1_loss-values-values-float32-33554x1000-mean",
    "A small batch's loss": "cross_entropy-labels-logits-float32-100x1000",
    "Softmax of one row": "softmax-logits-float32-1x10",
}
_CONTESTS = "Distillation and backward, 240×50257 float32", "`pairwise` JS, 700²×300 float32"
_METHOD = """## Method

`python -m bench.record` made this page and [the full tables](performance-tables.md), on
{machine}.

The peers are NumPy, SciPy, scikit-learn, torch, torch.compile and JAX. Every contender is called
twice to warm it, and then takes the same turns; its least time counts. Each peer's result is
checked by its error relative to ours. The *limit* only reads the inputs and writes the outputs.
[Benchmarking](benchmarking.md) has the details.

A shared machine's speed can move by a third, so compare within a line, and take a gain within a
tenth of its target as undecided."""


def _line(job: str, shape: str, seconds: dict[str, float], peer: str) -> list[str]:
    def time(name: str) -> str:
        found = seconds[name]
        return f"{number(found * 1e3)} ms" if found >= 1e-3 else f"{number(found * 1e6)} µs"

    gain, at_limit = seconds[peer] / seconds[OURS], seconds[OURS] <= 1.25 * seconds.get(LIMIT, 0)
    note = ", at the limit" if at_limit else ""
    peers = f"{time(peer)}, {TITLES.get(peer, peer)}"
    return [job, shape, time(OURS), peers, bold(f"{gain:.2f}", gain < 1) + note]


def _lines(figures: Figures, large: list[Race]) -> Iterator[list[str]]:
    races = {str(race.case): race for suite in figures.races.values() for race in suite}
    worst = min(large, key=lambda race: race.speedup)
    chosen = {job: races[case] for job, case in _JOBS.items()}
    for job, race in (chosen | {f"The worst large case: {name_of(worst.case)}": worst}).items():
        yield _line(job, shape_of(race.case), race.seconds, race.fastest_peer)
    for text in _CONTESTS:
        results = (x for x in figures.integrations + figures.pairs if x.text == text)
        found, (job, shape) = min(results, key=lambda x: x.gain), text.split(", ")
        yield _line(job, shape.replace("loat", ""), found.seconds, found.peer)


def _speed(figures: Figures) -> str:
    large = [x for suite in figures.races.values() for x in suite if x.case.size > LARGE // 4]
    header = ["Job", "Input", "fastloss", "The fastest peer", "Gain"]
    met, behind = sum(x.on_target for x in large), sum(x.speedup < 1 for x in large)
    return f"""{table(header, sorted(_lines(figures, large), key=_gain, reverse=True))}

*Gain* is the fastest peer's time over ours; it is bold where fastloss loses. The aim on large
inputs is a gain of 2, or a time within 1.25 of the limit.
Of {len(large)} large cases, {met} meet it, and {behind} are behind a peer.

In a sweep of random shapes, types and layouts, over every function and the other interfaces:

{"\n".join(f"- {line}" for line in score(figures.sweep[1]))}"""


def _gain(line: list[str]) -> float:
    return float(line[-1].partition(",")[0].strip("*"))


def _by_contender(title: str, text: str, found: dict[Case, Any], show: Callable[[Any], str]) -> str:
    names = list(next(iter(found.values())))
    rows = [
        [name_of(case), *(show(values[name]) if name in values else "" for name in names)]
        for case, values in found.items()
    ]
    return f"## {title}\n\n{text}\n\n{table(['Case', *map(TITLES.__getitem__, names)], rows)}"


def sections(figures: Figures) -> list[str]:
    errors = (
        "The largest relative error over 41 rows of 50,257 float32 classes, against long double.\n"
        "p is probabilities, z logits and y labels. In near pairs, logits differ by about 0.001."
    )
    memory = (
        "Megabytes of peak resident memory beyond the inputs and results, on 128 MB an operand.\n"
        "What a library keeps in a pool between calls does not show."
    )
    return [
        "# Performance",
        "![The gain of each case over its fastest peer](performance.png)",
        _speed(figures),
        _by_contender("Error", errors, figures.errors, "{:.0e}".format),
        _by_contender("Memory", memory, figures.memory, lambda size: f"{size / 2**20:.0f}"),
        _METHOD.format(machine=figures.machine),
    ]
