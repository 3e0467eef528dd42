"""Race randomly drawn cases, and list them from the worst ratio to the best."""

import argparse
import math
import random
import statistics
import sys
from dataclasses import replace

from . import catalogue, peers
from .cases import MEASURES, POINTWISE, Case
from .race import LIMIT, OURS, Race, hard_over_easy, race

_LARGE = 10**7


def _log_uniform(rng: random.Random, low: float, high: float) -> int:
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def _options(rng: random.Random, case: Case) -> tuple[str, ...]:
    if case.options and case.options != ("mean",):  # A gradient or an Accumulator.
        return case.options
    reduces = case.function in (*MEASURES, *POINTWISE) and case.function != "compare"
    offered = {
        rng.choice(["mean", "sum"]): reduces and case.function != "perplexity",
        "weights": reduces,
        "temperature": "logits" in case.forms,
        "smoothing": case.function == "cross_entropy" and case.data not in ("masked", "sparse"),
        "ignore": case.forms[0] == "labels",
    }
    return tuple(name for name, applies in offered.items() if applies and rng.random() < 0.3)


def draw(rng: random.Random, case: Case, least: float, most: float) -> Case:
    """Give a case a random size, type, layout, data and options."""
    values = _log_uniform(rng, least, min(most, 3e8 / len(case.forms)))
    dtype = rng.choice(["float32"] * 3 + ["float64"] * 2 + ["float16", "bfloat16"])
    measure = case.function in MEASURES
    classes = max(2, min(values, _log_uniform(rng, 2, 2e5))) if measure else min(values, 1001)
    if case.function == "continuous_kl":
        classes, dtype = max(2, classes), rng.choice(["float32", "float64"])
    elif "16" in dtype and not (measure or case.function in POINTWISE):
        dtype = "float32"
    elif dtype == "float16" and ("probabilities" in case.forms or "chances" in case.forms):
        dtype = "bfloat16"  # In float16, probabilities underflow to 0 and results are infinite.
    case = catalogue.sized(case, values, classes, dtype=dtype)
    if measure and rng.random() < 0.4:
        case = replace(case, data=rng.choice(catalogue.HARD))
    if rng.random() < 0.35 and case.function != "continuous_kl":
        shares = measure and len(case.forms) == 2 and case.forms[0] != "labels"
        layouts = ["F", "sliced", *["NCHW"] * measure, *["shared"] * shares]
        case = replace(case, layout=rng.choice(layouts))
    return replace(case, options=_options(rng, case))


def _line(result: Race, hardness: float | None) -> str:
    times = f"{result.seconds[OURS] * 1e3:10.4f} {result.seconds[LIMIT] * 1e3:9.4f}"
    extra = f"  hard/easy {hardness:.2f}" if hardness else ""
    extra += f"  wrong: {', '.join(result.wrong)}" * bool(result.wrong)
    return f"{result.speedup:7.2f} {result.fastest_peer:<13} {times}  {result.case}{extra}"


def _verdicts(results: dict[Case, Race], hardness: dict[Case, float]) -> None:
    large = [r for case, r in results.items() if case.size >= _LARGE and case.data == "easy"]
    hard = [results[case] for case in hardness]
    checks = {
        "large, 2 times the fastest peer or within 1.25 of the limit": [r.on_target for r in large],
        "hard, within 1.5 times easy data": [ratio <= 1.5 for ratio in hardness.values()],
        "hard and large, 1.5 times the fastest peer": [
            r.speedup >= 1.5 for r in hard if r.case.size >= _LARGE
        ],
        "10,000 values or more, no slower than any peer": [
            r.speedup >= 1 for case, r in results.items() if case.size >= 10**4
        ],
    }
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
    rng, results, hardness = random.Random(given.seed), {}, {}
    for number in range(given.cases):
        case = draw(rng, catalogue.FUNCTIONS[number % len(catalogue.FUNCTIONS)], *given.values)
        results[case] = race(case, given.peers)
        if case.data != "easy":
            hardness[case] = hard_over_easy(case)
        print(_line(results[case], hardness.get(case)), file=sys.stderr, flush=True)
    print(f"seed {given.seed}\nspeedup over          ours (ms)     limit  case")
    for result in sorted(results.values(), key=lambda r: r.speedup):
        print(_line(result, hardness.get(result.case)))
    _verdicts(results, hardness)


if __name__ == "__main__":
    main()
