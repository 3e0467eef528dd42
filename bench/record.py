"""Measure everything on docs/performance.md, and write that page. This takes about 40 minutes."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import fastloss as fl

from . import catalogue, integrations, page, pairs
from .cases import Case, make_inputs, ours
from .catalogue import CORE, KL, LARGE, LOSS, SUITES, sized
from .changing import changing_over_repeated
from .cliffs import cliffs
from .contests import results
from .errors import worst_errors
from .judging import costs
from .machine import describe
from .memory import resident_memory
from .peers import PEERS, serves
from .race import OURS, contender, race, ratio
from .startup import startup_times
from .targets import PEERS_ON_AVX2, TARGETS

_VOCABULARY = 50257
_AVX2_CASES = [sized(case, LARGE, _VOCABULARY) for case in catalogue.FUNCTIONS[:9]]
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
    inputs = make_inputs(case)
    return {name: resident_memory(contender(name, case, inputs)) for name in _NAMES}


def _with_avx2() -> dict[Case, dict[str, float]]:
    command = [sys.executable, "-m", __spec__.name, "avx2"]
    environment = os.environ | TARGETS["avx2"] | PEERS_ON_AVX2
    output = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout
    return dict(zip(_AVX2_CASES, json.loads(output), strict=True))


def measure() -> page.Figures:
    kl, loss = (sized(case, LARGE, _VOCABULARY) for case in (KL, LOSS))
    comparison = replace(kl, function="compare", forms=(*kl.forms, "labels"))
    hard = [
        sized(c, 2**21, _VOCABULARY, data=d)
        for c in (CORE[1], LOSS, CORE[5], KL)
        for d in ("easy", "confident", "near")
    ]
    return page.Figures(
        machine=describe(("numba", "numpy", "scipy", "scikit-learn", "torch", "jax")),
        startup=startup_times(),
        scaling=_scaling(),
        growth=_ratio(_call(replace(loss, rows=10 * loss.rows)), _call(loss)),
        compare_over_kl=_ratio(_call(comparison), _call(kl)),
        cliffs={case: cliffs(case) for case in SUITES["hard"] + SUITES["awkward"]},
        judging=costs(),
        integrations=list(results(integrations.DOORS)),
        pairs=list(results(pairs.TOPICS)),
        changing=changing_over_repeated(),
        avx2=_with_avx2(),
        memory={
            case: _memory(case)
            for case in (sized(c, LARGE, _VOCABULARY) for c in catalogue.FUNCTIONS[:12])
        },
        errors={
            c: worst_errors(c, _NAMES)
            for c in hard
            if c.data != "near" or c.function == "kl_divergence"
        },
        races={
            name: [race(case, _COMPILED if name == "awkward" else list(PEERS)) for case in cases]
            for name, cases in SUITES.items()
        },
    )


if __name__ == "__main__":
    if sys.argv[1:] == ["avx2"]:
        print(json.dumps([race(case, _COMPILED).seconds for case in _AVX2_CASES]))
    else:
        page.write(measure())
