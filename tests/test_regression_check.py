"""The regression check's decisions, on made-up timings."""

import shutil
import sys

import numpy as np
import pytest

from bench import sides, verdict
from bench.sides import Timing
from bench.verdict import Ratio

from . import processes

NAMES = [f"case {number}" for number in range(20)]


class Simulated:
    def __init__(self, rng, noise=0.02, slowdown=1.0, peak=1000, names=NAMES):
        self.rng, self.noise, self.slowdown, self.peak, self.names = (
            rng,
            noise,
            slowdown,
            peak,
            names,
        )

    def sample(self, only):
        found = {name: Timing(1000, [self.rng.lognormal(0, self.noise)]) for name in self.names}
        found[NAMES[0]] = Timing(self.peak, [found[NAMES[0]].turns[0] * self.slowdown])
        return {name: found[name] for name in only or found}


def compare(base, head):
    return verdict.compare(base, head, lambda chosen, only: [side.sample(only) for side in chosen])


@pytest.mark.parametrize(
    ("change", "status", "flagged"),
    [
        ({}, 0, {}),
        ({"slowdown": 1.05}, 0, {}),
        ({"slowdown": 0.5, "names": [*NAMES, "new"]}, 0, {}),
        ({"slowdown": 1.2}, 1, {NAMES[0]: "slower"}),
        ({"peak": 10**6}, 1, {NAMES[0]: "more memory"}),
        ({"names": NAMES[:-1]}, 1, {NAMES[-1]: "missing"}),
    ],
)
def test_verdicts(change, status, flagged, rng):
    result = compare(Simulated(rng), Simulated(rng, **change))
    verdicts = {name: row["verdict"] for name, row in result["benchmarks"].items()}
    assert (result["status"], verdicts) == (status, dict.fromkeys(NAMES, "ok") | flagged)


@pytest.mark.parametrize(("noise", "allowed"), [(0.04, {0}), (0.25, {0, 2}), (0.4, {2})])
def test_noise_raises_no_alarm(noise, allowed, rng):
    side = Simulated(rng, noise, names=[f"case {number}" for number in range(100)])
    assert {compare(side, side)["status"] for _ in range(30)} <= allowed


def test_a_benchmark_that_fails_in_the_working_tree_is_a_regression(tmp_path):
    shutil.copytree(processes.ROOT / "bench", tmp_path / "bench")
    (tmp_path / "bench" / "test_regression.py").write_text("def test_call():\n    assert False\n")
    processes.copy_of_package(tmp_path)
    with pytest.raises(sides.FailedError):
        sides.run([sides.Side("head", sys.executable, tmp_path, tmp_path)])


@pytest.mark.parametrize("pairs", [5, 11])
def test_the_interval_holds_the_true_ratio_nine_times_in_ten(pairs, rng):
    ratios = [Ratio.of(rng.lognormal(0, 0.1, pairs)) for _ in range(2000)]
    assert 0.9 <= np.mean([ratio.low <= 1 <= ratio.high for ratio in ratios]) < 0.99


def test_real_processes_take_turns_on_the_chosen_cases(tmp_path):
    chosen = ["l2_loss-values-values-float32-1x10", "entropy-probabilities-float32-1x10"]
    side = sides.Side("base", sys.executable, processes.ROOT, tmp_path)
    for sample in sides.run([side] * 3, chosen):
        assert {name: len(timing.turns) for name, timing in sample.items()} == dict.fromkeys(
            chosen, 100
        )
