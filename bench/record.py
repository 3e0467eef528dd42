"""Measure everything on the performance pages, and write them. This takes about an hour."""

import argparse
import multiprocessing
import os
import pickle
import random
import shutil
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import fastloss as fl
from fastloss._codegen.simd import target

from . import integrations, pairs
from .cases import Case, make_inputs, ours
from .catalogue import CORE, FUNCTIONS, KL, LARGE, LOSS, SUITES, sized
from .changing import changing_over_repeated
from .cliffs import cliffs
from .contests import results
from .errors import worst_errors
from .judging import costs
from .machine import describe
from .memory import resident_memory
from .pages import chart, summary, tables
from .pages.figures import Figures
from .peers import PEERS, serves
from .race import OURS, Race, contender, race, ratio
from .startup import startup_times
from .sweep import Drawn, sweep
from .targets import PEERS_ON_AVX2, TARGETS

_ROOT = Path(__file__).parent.parent
_PARTS = _ROOT / "build" / "record"
_VOCABULARY = 50257
_AVX2_CASES = [sized(case, LARGE, _VOCABULARY) for case in FUNCTIONS[:9]]
_NAMES, _COMPILED = [OURS, *(name for name in PEERS if serves(name, KL))], ["torch.compile", "jax"]


def _call(case: Case) -> Callable[[], Any]:
    return ours(case, make_inputs(case))


_ratio = partial(ratio, rounds=15)


def _on_threads(count: int, call: Callable[[], Any]) -> Callable[[], Any]:
    def run() -> None:
        if fl.get_num_threads() != count:
            fl.set_num_threads(count)
        call()

    return run


def _scaling() -> dict[int, float]:
    """Half-precision logits give the most arithmetic for each byte."""
    most, call = fl.get_num_threads(), _call(sized(KL, LARGE, _VOCABULARY, dtype="bfloat16"))
    counts = [2**power for power in range(1, most.bit_length())]
    gains = {count: _ratio(_on_threads(1, call), _on_threads(count, call)) for count in counts}
    fl.set_num_threads(most)
    return gains


def _memory(case: Case) -> dict[str, int]:
    inputs, names = make_inputs(case), [name for name in _NAMES if serves(name, case)]
    return {name: resident_memory(contender(name, case, inputs)) for name in names}


def _with_avx2() -> list[Race]:
    """Only where the CPU has more. The variables are read when the libraries start."""
    if target.register_bytes() <= 32:
        return []
    spawning = multiprocessing.get_context("spawn")
    variables = mock.patch.dict(os.environ, TARGETS["avx2"] | PEERS_ON_AVX2)
    with variables, ProcessPoolExecutor(1, spawning) as pool:
        return list(pool.map(partial(race, peers=_COMPILED), _AVX2_CASES))


def _races(suite: str) -> list[Race]:
    """On some suites, the other peers are several times slower than these."""
    peers = _COMPILED if suite in ("awkward", "hard", "short") else list(PEERS)
    return [race(case, peers) for case in SUITES[suite]]


def _sweep() -> tuple[int, list[Drawn]]:
    seed = random.randrange(10**6)
    return seed, list(sweep(seed, 200, (1e4, 3e7), list(PEERS)))


def _kept(name: str, measure: Callable[[], Any]) -> Any:
    """Each part is stored, so that a run that was cut short can be resumed."""
    if not (file := _PARTS / name).exists():
        print(f"Measuring {name}", file=sys.stderr)
        file.write_bytes(pickle.dumps(measure()))
    return pickle.loads(file.read_bytes())


def _measure() -> Figures:
    kl, loss = (sized(case, LARGE, _VOCABULARY) for case in (KL, LOSS))
    comparison = replace(kl, function="compare", forms=(*kl.forms, "labels"))
    hard = [
        sized(case, 2**21, _VOCABULARY, data=data)
        for case in (CORE[1], LOSS, CORE[5], KL)
        for data in ("easy", "confident", "near")
        if data != "near" or case.function == "kl_divergence"
    ]
    weighed = [sized(c, LARGE, _VOCABULARY) for c in (CORE[1], LOSS, KL, *FUNCTIONS[10:12])]
    parts: dict[str, Callable[[], Any]] = {
        "machine": lambda: describe(("numba", "numpy", "scipy", "scikit-learn", "torch", "jax")),
        "startup": startup_times,
        "scaling": _scaling,
        "growth": lambda: _ratio(_call(replace(loss, rows=10 * loss.rows)), _call(loss)),
        "compare_over_kl": lambda: _ratio(_call(comparison), _call(kl)),
        "cliffs": lambda: {case: cliffs(case) for case in SUITES["hard"] + SUITES["awkward"]},
        "judging": costs,
        "changing": changing_over_repeated,
        "integrations": lambda: list(results(integrations.DOORS)),
        "pairs": lambda: list(results(pairs.TOPICS)),
        "avx2": _with_avx2,
        "memory": lambda: {case: _memory(case) for case in weighed},
        "errors": lambda: {case: worst_errors(case, _NAMES) for case in hard},
    }
    return Figures(
        **{name: _kept(name, measure) for name, measure in parts.items()},
        races={suite: _kept(f"suite-{suite}", partial(_races, suite)) for suite in SUITES},
        sweep=_kept("sweep", _sweep),
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.record", description=__doc__)
    parser.add_argument("--resume", action="store_true", help=f"keep the parts in {_PARTS}")
    if not parser.parse_args().resume:
        shutil.rmtree(_PARTS, ignore_errors=True)
    _PARTS.mkdir(parents=True, exist_ok=True)
    figures, docs = _measure(), _ROOT / "docs"
    for name, page in ("performance.md", summary), ("performance-tables.md", tables):
        (docs / name).write_text("\n\n".join(page.sections(figures)) + "\n", encoding="utf-8")
    chart.draw(figures, docs / "performance.png")


if __name__ == "__main__":
    main()
