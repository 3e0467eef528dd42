"""What ci/regression compares: each public function's overhead, speed and peak memory."""

import math
import timeit
from functools import cache

import pytest

import fastloss as fl

from . import catalogue
from .cases import Case, make_inputs, ours
from .memory import traced_memory

# A row shows the overhead; the next size stays in one core's cache; the last is shared by threads.
CASES = [
    *catalogue.SUITES["row"],
    *catalogue.every_path(50_000),
    *catalogue.every_function(2 * 10**6),
]
SUMMARY = Case(
    "compare", ("logits", "logits", "labels"), rows=20_000, classes=2, options=("summary",)
)


@cache
def prepared(case):
    call = ours(case, make_inputs(case))
    return call, traced_memory(call), min(timeit.repeat(call, number=1, repeat=2))


@pytest.mark.parametrize("case", dict.fromkeys([*CASES, SUMMARY]), ids=str)
def test_call(case, lap, benchmark, take_turn):
    """Brief, and repeated in laps: a busy neighbour can slow a core for half a second on end."""
    call, peak, seconds = prepared(case)
    benchmark.extra_info.update(case=str(case), bytes=peak)
    iterations = math.ceil(5e-5 / seconds)
    rounds = max(4, round(1e-3 / (seconds * iterations)))
    take_turn()
    benchmark.pedantic(call, rounds=rounds, iterations=iterations)


def test_every_public_function_is_covered():
    through_options = {"value_and_grad", "Accumulator", "Logits", "Report"}
    settings = {"get_num_threads", "set_num_threads"}
    assert {case.function for case in CASES} == set(fl.__all__) - through_options - settings
