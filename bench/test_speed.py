"""Each case through fastloss, beside the limit and the peers."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import pytest

from . import catalogue
from .cases import make_inputs, ours
from .peers import PEERS, relative_error, serves, tolerance
from .race import contender

inputs_of = lru_cache(1)(make_inputs)
CASES = {f"{suite}-{case}": case for suite, cases in catalogue.SUITES.items() for case in cases}


@pytest.fixture(scope="module", params=CASES)  # The scope keeps a case's contenders together.
def case(request):
    whole, shrink = CASES[request.param], request.config.getoption("shrink")
    if whole.size <= catalogue.MEDIUM:
        return whole
    longer = "rows" if whole.rows > 1 else "classes"
    return replace(whole, **{longer: max(1, getattr(whole, longer) // shrink)})


@pytest.mark.filterwarnings("ignore:::torch")  # Its compiler warns about its own code.
def test_speed(case, name, benchmark, times):
    if not serves(name, case):
        pytest.skip(f"{name} has no such function")
    inputs, benchmark.group = inputs_of(case), str(case)
    with np.errstate(all="ignore"):
        call = contender(name, case, inputs)
        first = call()
        if name in PEERS and case.data not in ("confident", "near", "subnormal"):  # There they err.
            assert relative_error(case, first, ours(case, inputs)()) <= tolerance(case)
        del first
        benchmark(call)
    if benchmark.enabled:
        times[case][name] = benchmark.stats.stats.min
