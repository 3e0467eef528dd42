"""The regression check's decisions, on made-up timings and results."""

import dataclasses
from decimal import Decimal

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import fastloss as fl
from fastloss.regression.check import Check
from fastloss.regression.probe.returned import differences
from fastloss.regression.sides import Sample, Timing
from fastloss.regression.verdict import Ratio, Rounds, of_result

NAMES = [f"case {number}" for number in range(20)]


@dataclasses.dataclass
class Simulated:
    rng: np.random.Generator
    noise: float = 0.02
    slowdown: float = 1.0
    peak: int = 1000
    names: tuple = tuple(NAMES)

    def sample(self, plan):
        found = {name: Timing([self.rng.lognormal(0, self.noise)], 1000) for name in self.names}
        found[NAMES[0]] = Timing([found[NAMES[0]].turns[0] * self.slowdown], self.peak)
        return Sample({name: found[name] for name in plan or found})


def compare(base, head, threshold=0.1):
    def run(sides, plan, _):
        return [side.sample(plan) for side in sides]

    return Check(base, head, run, threshold, 1e-5, lambda _: None)()


@pytest.mark.parametrize(
    ("change", "threshold", "status", "flagged"),
    [
        ({}, 0.1, 0, {}),
        ({"slowdown": 1.05}, 0.1, 0, {}),
        ({"slowdown": 0.5, "names": [*NAMES, "added"]}, 0.1, 0, {"added": "new"}),
        ({"slowdown": 1.2}, 0.1, 1, {NAMES[0]: "slower"}),
        ({"slowdown": 1.2}, 0.3, 0, {}),
        ({"peak": 10**6}, 0.1, 1, {NAMES[0]: "more memory"}),
        ({"names": NAMES[:-1]}, 0.1, 1, {NAMES[-1]: "missing"}),
    ],
)
def test_verdicts(change, threshold, status, flagged, rng):
    result = compare(Simulated(rng), Simulated(rng, **change), threshold)
    verdicts = {name: row["verdict"] for name, row in result["benchmarks"].items()}
    assert (result["status"], verdicts) == (status, dict.fromkeys(NAMES, "ok") | flagged)


@pytest.mark.parametrize(("noise", "allowed"), [(0.04, {0}), (0.25, {0, 2}), (0.4, {2})])
def test_noise_raises_no_alarm(noise, allowed, rng):
    side = Simulated(rng, noise, names=[f"case {number}" for number in range(100)])
    assert {compare(side, side)["status"] for _ in range(30)} <= allowed


@pytest.mark.parametrize("pairs", [5, 11])
def test_the_interval_holds_the_true_ratio_nine_times_in_ten(pairs, rng):
    ratios = [Ratio.of(rng.lognormal(0, 0.1, pairs)) for _ in range(2000)]
    assert 0.9 <= np.mean([ratio.low <= 1 <= ratio.high for ratio in ratios]) < 0.99


@pytest.fixture
def judged(tmp_path_factory):
    def judged(old, new, twin=None):
        file = tmp_path_factory.mktemp("results") / "reference"
        given = old, new, old if twin is None else twin
        return of_result(Rounds(*([Timing([], 0, differences(x, file))] for x in given)), 1e-5)

    return judged


@dataclasses.dataclass(slots=True)
class Scored:
    loss: float


@dataclasses.dataclass(slots=True)
class Slotted(Scored):
    pass


class Unreadable(dict):
    def items(self):
        raise KeyError


def looped(x):
    found = [x]
    found.append(found)
    return found


def tensor(x):
    torch = pytest.importorskip("torch")
    return torch.tensor([1.0, x], dtype=torch.bfloat16, requires_grad=True)


HOLDERS = {
    "float": lambda x: x,
    "tiny": lambda x: np.float32(x * 1e-20),
    "decimal": Decimal,
    "complex": lambda x: 1 + x * 1j,
    "large integer": lambda x: 10**15 + int(x),
    "one of many": lambda x: np.r_[np.ones(600_000), x],
    "beside masks": lambda x: np.r_[[-1e30] * 9, np.nan, -np.inf, x],
    "transposed": lambda x: np.array([[1, x], [4, 5]], ">f4").T,
    "bfloat16": lambda x: np.array([x], ml_dtypes.bfloat16),
    "masked": lambda x: np.ma.array([x, 1], mask=[0, 1]),
    "records": lambda x: np.array([("a", x)], "U1,f8"),
    "nested": lambda x: {"name": "a", "rows": [(None, np.ones(2)), (None, x)]},
    "length": lambda x: ["a"] * int(x),
    "count and mean": lambda x: (10**7 + int(x), 0.5),
    "set": lambda x: {1, x},
    "slots": Slotted,
    "loop": looped,
    "tensor": tensor,
    "pandas": lambda x: pd.DataFrame({"name": ["a"], "loss": [x]}),
    "polars": lambda x: pl.DataFrame({"name": ["a"], "loss": [x]}),
    "arrow": lambda x: pa.table({"name": ["a"], "loss": [x]}),
    "sparse": lambda x: sparse.csr_array([[0, x]]),
    "report": lambda x: fl.compare([[0.5, 0.5]], fl.Logits([[0, x]])),
    "accumulator": lambda x: fl.Accumulator(fl.l2_loss).update([0.0], [x]),
    "top_k": lambda x: fl.top_k(fl.Logits([[0, 1, x]]), 2),
    "drift": lambda x: fl.drift(np.arange(50.0), np.arange(50.0) * x),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_numbers_are_found_wherever_they_are(holder, judged):
    make = HOLDERS[holder]
    assert judged(make(2.0), make(2.0)) == ("same", "")
    assert judged(make(2.0), make(3.0))[0] == "changed"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (1.0, 1.000001, ("same", "")),
        (np.float32([1, 2]), [1, 2], ("same", "")),
        ([1, 1e-12, 1.0], [1, -1e-12, 1.0], ("same", "")),
        ({"a": 1}, {"a": 1, "b": 2}, ("same", "")),
        (np.empty((0, 2)), np.empty((0, 2)), ("same", "")),
        (None, None, ("no numbers", "")),
        (Unreadable(), Unreadable(), ("no numbers", "")),
        ("/base", "/head", ("no numbers", "")),
        (4e-9, 0.0, ("changed", "result was 4e-09, and is now 0.0")),
        ((1, [2.0, 3]), (1, [2, np.nan]), ("changed", "result[1][1] was 3.0, and is now nan")),
        (np.inf, -np.inf, ("changed", "result was inf, and is now -inf")),
        (1.0, None, ("changed", "result no longer holds numbers")),
        (np.ones(2), np.ones((2, 1)), ("changed", "result had shape (2,), and now has (2, 1)")),
    ],
)
def test_what_counts_as_a_change(old, new, expected, judged):
    assert judged(old, new) == expected


def test_what_varies_between_runs_of_the_base_is_left_out(judged):
    old, twin = {"loss": 1, "seconds": 2}, {"loss": 1, "seconds": 3}
    assert judged(old, {"loss": 1, "seconds": 4}, twin)[0] == "unrepeatable"
    assert judged(old, {"loss": 2, "seconds": 4}, twin)[1].startswith("result['loss'] was 1")
