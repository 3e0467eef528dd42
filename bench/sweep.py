"""Race randomly drawn cases, and list them from the worst ratio to the best."""

import argparse
import itertools
import math
import random
import statistics
import sys
from dataclasses import replace

from . import catalogue, peers
from .cases import MASKS, MEASURES, OF_LOGITS, POINTWISE, Case
from .changing import changing_over_repeated
from .cliffs import Cliff, cliffs
from .race import LIMIT, OURS, Race, race

_LARGE = 10**7


def _log_uniform(rng: random.Random, low: float, high: float) -> int:
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def _options(rng: random.Random, case: Case) -> tuple[str, ...]:
    if case.options and case.options != ("mean",):  # A gradient, an Accumulator or a variant.
        return case.options
    pointwise = case.function in POINTWISE
    reduces = (pointwise or case.function in MEASURES) and case.function != "compare"
    ending: tuple[str, ...] = ()
    if reduces and case.function != "perplexity" and rng.random() < 0.6:
        along = [("mean", "axis0"), ("sum", "axis1")] * (pointwise and case.layout != "sliced")
        ending = rng.choice([("mean",), ("sum",), ("mean", "accumulate"), *along])
    offered = {
        rng.choice(["weights", "float64_weights", *["row_weights"] * pointwise]): reduces,
        "temperature": "logits" in case.forms,
        "smoothing": case.function == "cross_entropy" and case.data not in MASKS,
        "ignore": case.forms[0] == "labels" and case.function != "brier_score",
    }
    return *ending, *(name for name, applies in offered.items() if applies and rng.random() < 0.3)


def _classes(rng: random.Random, case: Case, values: int) -> int:
    """Few columns and few rows are as likely as the shapes between."""
    if case.function not in (*MEASURES, *POINTWISE, *OF_LOGITS, "top_k"):
        return min(values, 1001)
    short = _log_uniform(rng, 2, 100)
    return max(2, min(values, rng.choice([short, _log_uniform(rng, 100, 2e5), values // short])))


def draw(rng: random.Random, case: Case, least: float, most: float) -> Case:
    """Give a case a random size, type, layout, data and options."""
    values = _log_uniform(rng, least, min(most, 3e8 / len(case.forms)))
    dtype = rng.choice(["float32"] * 3 + ["float64"] * 2 + ["float16", "bfloat16"])
    measure, classes = case.function in MEASURES, _classes(rng, case, values)
    if case.function == "continuous_kl":
        classes, dtype = max(2, classes), rng.choice(["float32", "float64"])
    elif "16" in dtype and not (measure or case.function in POINTWISE):
        dtype = "float32"
    elif dtype == "float16" and ("probabilities" in case.forms or "chances" in case.forms):
        dtype = "bfloat16"  # In float16, probabilities underflow to 0 and results are infinite.
    case = catalogue.sized(case, values, classes, dtype=dtype)
    if measure and rng.random() < 0.4:
        case = replace(case, data=rng.choice(catalogue.HARD))
    if rng.random() < 0.5 and case.function != "continuous_kl":
        pair = len(case.forms) >= 2 and case.forms[0] != "labels"
        layouts = ["F", "sliced", "columns", *["NCHW"] * measure, *["mixed"] * pair]
        case = replace(case, layout=rng.choice(layouts + ["shared"] * (measure and pair)))
    return replace(case, options=_options(rng, case))


def _line(result: Race, found: list[Cliff]) -> str:
    times = f"{result.seconds[OURS] * 1e3:10.4f} {result.seconds[LIMIT] * 1e3:9.4f}"
    extra = "".join(f"  {cliff}" for cliff in found)
    extra += f"  wrong: {', '.join(result.wrong)}" * bool(result.wrong)
    return f"{result.speedup:7.2f} {result.fastest_peer:<13} {times}  {result.case}{extra}"


def _verdicts(results: dict[Case, Race], found: dict[Case, list[Cliff]]) -> None:
    large = [r for case, r in results.items() if case.size >= _LARGE and case.data == "easy"]
    hard = [r for case, r in results.items() if case.size >= _LARGE and case.data != "easy"]
    checks = {
        "large, 2 times the fastest peer or within 1.25 of the limit": [r.on_target for r in large],
        "hard and large, 1.5 times the fastest peer": [r.speedup >= 1.5 for r in hard],
        "10,000 values or more, no slower than any peer": [
            r.speedup >= 1 for case, r in results.items() if case.size >= 10**4
        ],
    }
    for cliff in itertools.chain(*found.values()):
        passed = checks.setdefault(f"{cliff.cause}, near enough to the tidy neighbour", [])
        passed.append(cliff.height <= cliff.allowed)
    print()
    for name, passed in checks.items():
        print(f"{sum(passed)} of {len(passed)}: {name}")
    if large:
        mean = statistics.geometric_mean(r.speedup for r in large)
        print(f"{mean:.2f} times the fastest peer, in geometric mean over large inputs (target 3)")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.sweep", description=__doc__)
    add = parser.add_argument
    add("--cases", type=int, default=3 * len(catalogue.FUNCTIONS))
    add("--seed", type=int, default=random.randrange(10**6))
    add("--values", type=float, nargs=2, default=(1, 1e8), metavar=("LEAST", "MOST"))
    add("--peers", nargs="+", choices=peers.PEERS, default=peers.installed())
    given = parser.parse_args()
    rng, results, found = random.Random(given.seed), {}, {}
    for number in range(given.cases):
        case = draw(rng, catalogue.FUNCTIONS[number % len(catalogue.FUNCTIONS)], *given.values)
        results[case] = race(case, given.peers)
        found[case] = cliffs(case)
        print(_line(results[case], found[case]), file=sys.stderr, flush=True)
    print(f"seed {given.seed}\nspeedup over          ours (ms)     limit  case")
    for result in sorted(results.values(), key=lambda r: r.speedup):
        print(_line(result, found[result.case]))
    _verdicts(results, found)
    for name, ratio in changing_over_repeated().items():
        print(f"{ratio:.2f} times a repeated call (target 2): {name}")


if __name__ == "__main__":
    main()
