"""What ci/regression compares: each public function's overhead, speed and peak memory."""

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


@pytest.mark.benchmark(min_time=5e-5, max_time=0.012, min_rounds=5, calibration_precision=1)
@pytest.mark.parametrize("case", dict.fromkeys([*CASES, SUMMARY]), ids=str)
def test_call(case, benchmark):
    call = ours(case, make_inputs(case))
    benchmark.extra_info["bytes"] = traced_memory(call)
    benchmark(call)


def test_every_public_function_is_covered():
    through_options = {"value_and_grad", "Accumulator", "Logits", "Report"}
    settings = {"get_num_threads", "set_num_threads"}
    assert {case.function for case in CASES} == set(fl.__all__) - through_options - settings
