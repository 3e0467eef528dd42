"""Random inputs for every public function, and for each way into one."""

import math
import random
from collections.abc import Callable, Iterable
from dataclasses import replace

from . import catalogue, containers, integrations, pairs
from .cases import MASKS, MEASURES, OF_LOGITS, POINTWISE, Case
from .contests import Contest

_FLOATS = "float32", "float64"


def log_uniform(rng: random.Random, low: float, high: float) -> int:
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
    short = log_uniform(rng, 2, 100)
    return max(2, min(values, rng.choice([short, log_uniform(rng, 100, 2e5), values // short])))


def draw(rng: random.Random, case: Case, values: int) -> Case:
    """Give a case a random shape, type, layout, data and options."""
    values = min(values, 3 * 10**8 // len(case.forms))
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


def _split(rng: random.Random, values: int, widest: int, fewest_rows: int = 2) -> tuple[int, int]:
    """Rows and classes."""
    classes = log_uniform(rng, 2, max(2, min(widest, values // fewest_rows)))
    return max(fewest_rows, values // classes), classes


def _square(rng: random.Random, values: int) -> tuple[int, int, str]:
    """Among pairs, a value is one class of one pair."""
    count, classes = _split(rng, values, 4000, 400)
    return math.isqrt(count), classes, rng.choice(_FLOATS)


def _nearest(rng: random.Random, values: int) -> Contest:
    count, classes = _split(rng, values, 1000, 400)
    rows = log_uniform(rng, 1, math.isqrt(count))
    return pairs.nearest(rows, count // rows, classes, rng.choice(_FLOATS))


def _sparse_rows(rng: random.Random, values: int) -> Contest:
    (rows, words), name = _split(rng, min(values, 10**7), 1000), rng.choice([*pairs.SPARSE])
    classes, dtype = log_uniform(rng, 2000, 10**6), rng.choice([*_FLOATS, "int64"])
    return pairs.sparse_rows(name, rows, classes, words, dtype)


def _sparse_pairs(rng: random.Random, values: int) -> Contest:
    (count, words), classes = _split(rng, values, 200, 400), log_uniform(rng, 500, 20_000)
    return pairs.sparse_pairs(min(3000, math.isqrt(count)), classes, words, rng.choice(_FLOATS))


# Each takes a generator and a number of values, and gives a contest for each of its peers.
INTERFACES: list[Callable[[random.Random, int], Iterable[Contest]]] = [
    lambda rng, n: pairs.jensen_shannon(*_square(rng, n)),
    lambda rng, n: [pairs.whole_formula(rng.choice([*pairs.PRODUCTS]), *_square(rng, n))],
    lambda rng, n: [_nearest(rng, n)],
    lambda rng, n: [_sparse_rows(rng, n)],
    lambda rng, n: [_sparse_pairs(rng, n)],
    lambda rng, n: [pairs.drift(*_split(rng, n, 500, 1000), rng.choice(_FLOATS), rng.choice("CF"))],
    lambda rng, n: [
        integrations.distillation(*_split(rng, n, 150_000), rng.choice(["float32", "bfloat16"]))
    ],
    lambda rng, n: [
        integrations.objective(rng.choice(integrations.TASKS), max(n, 100), log_uniform(rng, 3, 30))
    ],
    lambda rng, n: [
        integrations.scorer(
            *_split(rng, min(n, 10**7), 100, 100), rng.choice([*integrations.LABELS])
        )
    ],
    lambda rng, n: [
        integrations.compiled(
            rng.choice([*integrations.COMPILED]), *_split(rng, n, 50_000), rng.choice(_FLOATS)
        )
    ],
    lambda rng, n: [
        containers.frames(
            rng.choice(containers.LIBRARIES), *_split(rng, n, 1000), rng.choice(_FLOATS)
        )
    ],
    lambda rng, n: [
        containers.lazy(*_split(rng, n, 150_000), rng.choice(_FLOATS), log_uniform(rng, 1, 32))
    ],
    lambda rng, n: [containers.command(*_split(rng, n, 150_000), rng.choice(_FLOATS))],
]
