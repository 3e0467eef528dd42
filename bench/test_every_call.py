"""What ci/regression compares: each public function's overhead, speed and peak memory."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import pytest

import fastloss as fl

from . import catalogue
from .cases import Case, make_inputs, ours

# A row shows the overhead; the next size stays in one core's cache; the last is shared by threads.
CASES = [
    *catalogue.SUITES["row"],
    *catalogue.every_path(50_000),
    *catalogue.every_function(2 * 10**6),
]
SUMMARY = Case(
    "compare", ("logits", "logits", "labels"), rows=20_000, classes=2, options=("summary",)
)
MANY = {
    "pairwise": lambda p: fl.pairwise(fl.js_divergence, p),
    "nearest": lambda p: fl.nearest(fl.kl_divergence, p),
    "drift": lambda p: fl.drift(p[:150].ravel(), p[150:].ravel()),
}
inputs_of = lru_cache(8)(make_inputs)


@pytest.mark.parametrize("case", dict.fromkeys([*CASES, SUMMARY]), ids=str)
def test_call(case, benchmark):
    benchmark(ours(case, inputs_of(replace(case, function="", options=()))))


@pytest.mark.parametrize("function", MANY)
def test_many_against_many(function, benchmark):
    benchmark(MANY[function], np.random.default_rng(0).dirichlet(np.ones(100), 300))


def test_every_public_function_is_covered():
    through_options = {
        "value_and_grad",
        "Accumulator",
        "Logits",
        "Drift",
        "Report",
        "TopK",
        "grad_and_hessian",
        "lang",
    }
    untimed = {"get_num_threads", "set_num_threads", "load", "scorer", "boosting_objective"}
    covered = {case.function for case in CASES} | MANY.keys()
    assert covered == set(fl.__all__) - through_options - untimed
