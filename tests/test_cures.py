"""Every cure that an error suggests is followed to the letter, and gives the right number."""

import ast
import pickle
from pathlib import Path

import dask.array as da
import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import xarray as xr
from numpy import inf, log, nan
from numpy.testing import assert_allclose
from scipy import special, stats
from scipy.spatial.distance import jensenshannon

import fastloss as fl
from fastloss import Logits as L
from fastloss._inputs import cures

from . import processes
from .test_shapes import MEAN, STEPS, Q, Z

LIBRARIES = {"np": np, "pd": pd, "ml_dtypes": ml_dtypes} | {n: getattr(fl, n) for n in dir(fl)}


def follow(cure, function, call, chosen):
    """Make the call that a cure describes. `chosen` has what only the caller can know."""
    names = LIBRARIES | {k: v.values if isinstance(v, L) else v for k, v in call.items()}
    for name, code in cure.let.items():
        names[name] = eval(code, names)
    if cure.call:
        return eval(cure.call, names)
    changed = call | {k: chosen[k] if v is ... else v for k, v in cure.options.items()}
    for name, code in cure.arguments.items():
        changed[name] = eval(code, names)
        if isinstance(call.get(name), L) and cure.name != "swap":
            changed[name] = L(changed[name])
    return function(**changed)


def check(function, call, expected, **chosen):
    """`expected` has the result of each cure. There must be no other."""
    with pytest.raises((ValueError, TypeError)) as caught:
        function(**call)
    error = pickle.loads(pickle.dumps(caught.value))
    assert [cure.name for cure in error.cures] == list(expected), error
    for cure in error.cures:
        assert str(cure) in str(caught.value)
        found = follow(cure, function, call, chosen)
        found = found.kl if isinstance(found, fl.Report) else found
        assert_allclose(found, expected[cure.name], 1e-6, 1e-15, err_msg=str(cure))


def case(function, call, expected, **chosen):
    return pytest.param(function, call, expected, chosen, id="+".join(expected) or "none")


def H(p, axis=-1):
    return stats.entropy(p, axis=axis)


def softmax(z, axis=-1):
    return special.softmax(np.asarray(z, float), axis)


def binary(t, y):
    return -(t * log(y) + (1 - t) * log(1 - y))


def binned(p, q):
    edges = np.linspace(min(*p, *q), max(*p, *q), 11)
    return jensenshannon(np.histogram(p, edges)[0], np.histogram(q, edges)[0]) ** 2


CE, KL, JS = fl.cross_entropy, fl.kl_divergence, fl.js_divergence
RIGHT, BITS, CHANCES = -log(Q.diagonal()), np.array([1, 0, 1]), np.array([0.9, 0.2, 0.6])
A, B = np.random.default_rng(0).gamma(2, size=(2, 50))
S = pd.Series([1.0, 2, 3], list("abc"))
ALL_PAIRS = special.rel_entr(Q[None], Q[:, None]).sum(-1)
TWO = softmax(np.c_[0 * Z, Z])
HALF_MASKED = np.ma.array([1.0, 1, 5], mask=[0, 0, 1])
ONE_HOT, FRAME = np.array([0.0, 1, 0]), pd.DataFrame(Q, columns=list("abc"))
AS_FLOATS = "convert: to read them as floats, and missing values as NaN"
NO_MASS = "convert: if the masked entries are classes without mass, or stand for 0"
UNION = "convert: if they really share none"
CASES = [
    case(fl.hinge_loss, {"target": BITS, "prediction": CHANCES}, {"signs": [0.1, 1.2, 0.4]}),
    case(
        fl.brier_score,
        {"p": BITS, "q": L(log(CHANCES / (1 - CHANCES)))},
        {
            "binary": (BITS - CHANCES) ** 2,
            "multi-hot": ((BITS - softmax(log(CHANCES / (1 - CHANCES)))) ** 2).sum(),
            "normalize": ((BITS / 2 - softmax(log(CHANCES / (1 - CHANCES)))) ** 2).sum(),
        },
    ),
    # Labels.
    case(CE, {"p": [1, 2, 3], "q": Q}, {"classes": RIGHT}),
    case(CE, {"p": [3, 3], "q": Q[1:]}, {"classes": -log(Q[1:, 2])}),
    case(CE, {"p": [-1, 1, 1], "q": TWO}, {"classes": -log(TWO[range(3), [0, 1, 1]])}),
    case(CE, {"p": [-1, 1], "q": Q[::2]}, {"classes": RIGHT[::2]}),
    case(CE, {"p": [10, 20, 30, 30], "q": Q[[0, 1, 2, 2]]}, {"classes": RIGHT[[0, 1, 2, 2]]}),
    case(CE, {"p": [0, -100], "q": Q[:2]}, {"ignore": [RIGHT[0], 0]}),
    case(CE, {"p": [0, 1, 2, -1], "q": Q[[0, 1, 2, 2]]}, {"ignore": [*RIGHT, 0]}),
    case(CE, {"p": [1, -100, 3], "q": Q, "ignore_index": -100}, {"classes": RIGHT * [1, 0, 1]}),
    case(CE, {"p": [1, -100, 3], "q": Q, "classes": [1, 2, 3]}, {"ignore": RIGHT * [1, 0, 1]}),
    case(
        CE,
        {"p": [0, 1, -1], "q": Q},
        {"classes": -log([0.2, 0.1, 0.2]), "ignore": RIGHT * [1, 1, 0]},
    ),
    case(CE, {"p": np.ma.masked_equal([0, -1, 2], -1), "q": Q}, {"skip masked": RIGHT * BITS}),
    case(CE, {"p": BITS[:, None], "q": CHANCES}, {"binary": binary(BITS, CHANCES)}),
    case(
        CE,
        {"p": xr.DataArray([0, 1, 1], dims="s"), "q": L(xr.DataArray(log(TWO.T), dims=("c", "s")))},
        {
            "axis": -log(TWO[range(3), [0, 1, 1]]),
            "normalize": -log(softmax(log(TWO.T)))[:, 1:].mean(1),
        },
    ),
    case(
        CE,
        {"p": [[0, 1], [2, 0]], "q": (Q[[0, 2]], Q[[1, 0]])},
        {"batch first": RIGHT[[[0, 1], [2, 0]]], "as given": -log([[0.7, 0.2], [0.1, 0.7]])},
    ),
    case(CE, {"p": [[0, 1]], "q": Q[:2, None]}, {"swap rows": RIGHT[None, :2]}),
    case(CE, {"p": pd.get_dummies([1, 2, 3]), "q": pd.DataFrame(Q)}, {"by position": RIGHT}),
    case(
        KL,
        {"p": pd.Series([1, 1, 0]).value_counts(), "q": [1, 2]},
        {"convert: if they are its column numbers": 0},
    ),
    case(JS, {"p": pd.Series([0, 0, 1]).value_counts(), "q": {2: 2, 3: 1}}, {UNION: log(2)}),
    case(fl.entropy, {"p": np.ma.masked_equal([1, 1, 5], 5)}, {NO_MASS: log(2)}),
    case(CE, {"p": list("cab"), "q": Q}, {"classes": RIGHT}, classes=list("cab")),
    case(CE, {"p": pd.Categorical(list("cab")), "q": Q}, {"classes": RIGHT}, classes=list("cab")),
    case(
        CE,
        {"p": [0, nan], "q": Q[:2]},
        {"skip": [RIGHT[0], 0], "nan": [RIGHT[0], nan]},
        sample_weight=[1, 0],
    ),
    case(
        CE, {"p": [[0, 1]], "q": L(Q[:2].T[None])}, {"axis": -log(softmax(Q[:2])).diagonal()[None]}
    ),
    case(CE, {"p": L(Q[:2]), "q": [0, 1]}, {"swap": -log(softmax(Q[:2])).diagonal()}),
    case(CE, {"p": Q, "q": np.arange(3)}, {"swap": RIGHT, "one against many": [inf] * 3}),
    case(CE, {"p": ONE_HOT, "q": L(Q[:1])}, {"one against many": -log(softmax(Q[0])[1])}),
    case(CE, {"p": Q[0], "q": Q}, {"one against many": -log(Q) @ Q[0]}),
    case(fl.perplexity, {"p": [[0, 1, 2]], "q": L(STEPS)}, {"batch first": 1 + 2 * np.exp(-4)}),
    case(
        fl.perplexity,
        {"p": [0, 1, 2], "q": L(STEPS)},
        {"reshape": 1 + 2 * np.exp(-4), "normalize": (np.exp(4) + 2) / np.exp(4 / 3)},
    ),
    case(
        CE,
        {"p": np.eye(3), "q": Q, "ignore_index": -100},
        {"skip instead": RIGHT * BITS},
        sample_weight=BITS,
    ),
    case(
        CE,
        {"p": [1, 2, 2], "q": pd.DataFrame(Q, columns=[1, 5, 6])},
        {"column numbers": -log([0.2, 0.1, 0.6])},
    ),
    case(CE, {"p": list("abc"), "q": FRAME, "classes": list("cba")}, {"own classes": RIGHT}),
    case(
        CE,
        {"p": np.eye(3), "q": Q, "class_weight": {"b": 2}},
        {"classes": RIGHT * [1, 2, 1]},
        classes=list("abc"),
    ),
    case(
        CE,
        {"p": FRAME[list("cba")], "q": FRAME, "class_weight": [1, 0, 0]},
        {"convert: if it is in q's order": special.entr(Q[:, 0])},
    ),
    # Binary problems.
    case(
        CE,
        {"p": BITS, "q": L(Z)},
        {
            "binary": binary(BITS, special.expit(Z)),
            "multi-hot": -log(softmax(Z)) @ BITS,
            "normalize": -log(softmax(Z)) @ BITS / 2,
        },
    ),
    case(CE, {"p": BITS, "q": CHANCES}, {"binary": binary(BITS, CHANCES)}),
    case(CE, {"p": BITS * 1.0, "q": CHANCES}, {"binary": binary(BITS, CHANCES)}),
    case(CE, {"p": 1 - BITS, "q": CHANCES}, {"binary": binary(1 - BITS, CHANCES)}),
    case(CE, {"p": BITS, "q": CHANCES[:, None]}, {"binary": binary(BITS, CHANCES)}),
    case(
        CE,
        {"p": BITS[:, None], "q": L(Z[:, None])},
        {"binary": binary(BITS, special.expit(Z))[:, None]},
    ),
    case(
        fl.compare,
        {"p": L(Z[:, None]), "q": L(-Z[:, None])},
        {
            "both classes": special.rel_entr(TWO, TWO[:, ::-1]).sum(-1),
            "axis": stats.entropy(softmax(Z), softmax(-Z)),
            "one class": 0,
        },
    ),
    case(
        fl.entropy,
        {"p": Q[:1].T},
        {"both classes": H(np.c_[Q[0], 1 - Q[0]]), "axis": H(Q[0]), "one class": 0},
    ),
    case(
        fl.softmax,
        {"z": Z[:, None]},
        {"both classes": TWO, "axis": softmax(Z)[:, None], "one class": 1},
    ),
    case(
        fl.logsumexp,
        {"z": log(Q), "b": CHANCES, "axis": 0},
        {"along the class": log(CHANCES @ Q), "along the last": log(Q.sum(0) * CHANCES)},
    ),
    case(
        fl.logsumexp,
        {"z": log(Q[:2]), "b": [2, 3], "axis": (0,)},
        {"along the class": log([2, 3] @ Q[:2])},
    ),
    case(
        fl.sampled_kl,
        {"log_p": log(CHANCES), "log_q": CHANCES},
        {"logarithms": 0, "densities": np.expm1(d := CHANCES - log(CHANCES)) - d},
    ),
    case(
        fl.sampled_kl,
        {"log_p": CHANCES, "log_q": CHANCES / 2},
        {"logarithms": log(2) - 0.5, "densities": np.expm1(-CHANCES / 2) + CHANCES / 2},
    ),
    case(
        fl.binary_cross_entropy,
        {"target": BITS, "prediction": Z},
        {"logits": binary(BITS, special.expit(Z))},
    ),
    # Rows that are no distribution.
    case(
        fl.entropy,
        {"p": Q.T},
        {
            "normalize": H(Q.T),
            "raw": special.entr(Q.T).sum(-1),
            "logits": H(softmax(Q.T)),
            "axis": H(Q),
        },
        axis=0,
    ),
    case(fl.entropy, {"p": log(Q)}, {"logits": H(Q)}),
    case(KL, {"p": log(Q), "q": log(Q[::-1])}, {"logits": special.rel_entr(Q, Q[::-1]).sum(-1)}),
    case(
        fl.entropy,
        {"p": [[1, 1], [0, 0]]},
        {"skip": [log(2), 0], "nan": [log(2), nan]},
        sample_weight=[1, 0],
    ),
    case(fl.entropy, {"p": L([[1, 1], [0, inf]])}, {"nan": [log(2), nan]}),
    case(fl.compare, {"p": L([0, nan]), "q": L([0, 0])}, {"nan": nan}),
    case(
        fl.compare,
        {"p": [[1, 1], [0, 0]], "q": [[1, 3], [1, 1]]},
        {"mask": [log(4 / 3) / 2, 0], "nan": [log(4 / 3) / 2, nan]},
        mask=[True, False],
    ),
    case(
        fl.compare,
        {"p": np.eye(3), "q": Q, "labels": BITS > 0},
        {"as mask": RIGHT * BITS, "convert: for classes 0 and 1": RIGHT},
    ),
    case(fl.penalty, {"theta": [nan]}, {}),
    case(JS, {"p": A, "q": B[:20]}, {"histogram": binned(A, B[:20])}),
    case(
        JS,
        {"p": A - 2, "q": B - 2},
        {"histogram": binned(A, B), "logits": jensenshannon(softmax(A), softmax(B)) ** 2},
    ),
    case(
        JS,
        {"p": A, "q": B},
        {
            "histogram": binned(A, B),
            "normalize": jensenshannon(A, B) ** 2,
            "raw": special.rel_entr([A, B], (A + B) / 2).sum() / 2,
            "logits": jensenshannon(softmax(A), softmax(B)) ** 2,
        },
    ),
    case(
        fl.self_information, {"p": [1, 3]}, {"shares": -log([0.25, 0.75]), "density": -log([1, 3])}
    ),
    # Shapes.
    case(
        KL, {"p": Q[None], "q": Q[:, None], **MEAN}, {"reshape": 0, "all pairs": ALL_PAIRS.mean()}
    ),
    case(
        fl.compare, {"p": L(log(Q[None])), "q": L(log(Q[:2, None]))}, {"all pairs": ALL_PAIRS[:2]}
    ),
    case(
        fl.l2_loss,
        {
            "target": np.zeros((2, 2)),
            "prediction": [[1, 1], [3, 3]],
            "sample_weight": [1, 0],
            **MEAN,
        },
        {"along the first": 1, "along the last": 5},
    ),
    case(
        fl.l1_loss,
        {"target": 0, "prediction": pd.DataFrame(Q[:2]), "sample_weight": pd.Series([1, 0])},
        {"along the first": Q[:2] * [[1], [0]]},
    ),
    case(
        fl.structural_risk,
        {"loss": fl.perplexity, "target": [0, 1, 2], "prediction": Q, "theta": [2], "l1": 1},
        {"cross-entropy": RIGHT.mean() + 2},
    ),
    *(
        case(
            fl.l1_loss,
            {"target": [1, 2, 4], "prediction": 0, "groups": groups, **MEAN},
            {"renumber": [2, 2.5]},
        )
        for groups in ([10**12, 5, 10**12], list("bab"))
    ),
    # Names.
    *(
        case(fl.l1_loss, {"target": a, "prediction": b}, {"by name": 0, "by position": expected})
        for a, b, expected in [
            (S, S[::-1], [2, 0, 2]),
            (S.reset_index(drop=True), S.reset_index(drop=True)[::-1], [2, 0, 2]),
            (xr.DataArray(S), xr.DataArray(S[::-1]), [2, 0, 2]),
            (S.to_dict(), S[::-1].to_dict(), [2, 0, 2]),
            *(
                (FRAME, hold(FRAME[list("cba")]), abs(Q - Q[:, ::-1]))
                for hold in (pd.DataFrame, pl.from_pandas, pa.table)
            ),
        ]
    ),
    case(
        fl.l1_loss,
        {"target": S[:2], "prediction": S[1:]},
        {"shared names": [0], "by position": [1, 1]},
    ),
    case(
        KL,
        {"p": FRAME, "q": FRAME.iloc[::-1, ::-1]},
        {"by name": 0, "by position": special.rel_entr(Q, Q[::-1]).sum(-1)},
    ),
    case(
        fl.l1_loss,
        {
            "target": xr.DataArray(Q, dims=("a", "b")),
            "prediction": xr.DataArray(Q.T, dims=("b", "c")),
        },
        {"by position": 0},
    ),
    case(
        JS,
        {"p": pd.Series(A, range(100, 150)), "q": pd.Series(B, range(200, 250)), "normalize": True},
        {"histogram": binned(A, B), "by position": jensenshannon(A, B) ** 2, UNION: log(2)},
    ),
    case(
        fl.entropy,
        {"p": [pd.Series({"a": 1, "b": 1}), pd.Series({"c": 2})]},
        {"convert: to match classes by name": [log(2), 0]},
    ),
    case(
        fl.entropy,
        {"p": pl.Series("x", [7, 7, 9]).value_counts()},
        {"convert: for a distribution over the values": H([2, 1])},
    ),
    # Containers.
    case(fl.entropy, {"p": pl.LazyFrame(Q)}, {"convert: to run it": H(Q)}),
    case(fl.entropy, {"p": xr.Dataset({"z": ("k", Q[0])})}, {"convert: for one variable": H(Q[0])}),
    case(
        fl.self_information,
        {"p": scipy.sparse.csr_array(Q)},
        {"convert: for a dense array": -log(Q)},
    ),
    case(
        fl.entropy,
        {"p": da.from_array(Q, (2, 3)).map_blocks(scipy.sparse.csr_array)},
        {"convert: for one sparse array": H(Q)},
    ),
    case(fl.entropy, {"p": ["0.5", "0.5"]}, {AS_FLOATS: log(2)}),
    case(
        fl.l1_loss, {"target": [1, None], "prediction": 0, "errors": "nan"}, {AS_FLOATS: [1, nan]}
    ),
    case(fl.l1_loss, {"target": ["a"], "prediction": 0}, {}),
    case(
        fl.l1_loss,
        {"target": np.array([3 + 4j]), "prediction": 0},
        {"convert: for its real part": 3, "convert: for its size": 5},
    ),
    case(
        fl.entropy,
        {"p": L(Z.astype(ml_dtypes.bfloat16).view("V2"))},
        {"convert: for bfloat16 that np.save stored as bytes": H(softmax(Z))},
    ),
    case(fl.entropy, {"p": HALF_MASKED / 2}, {NO_MASS: log(2)}),
    case(fl.entropy, {"p": L(HALF_MASKED)}, {NO_MASS: log(2)}),
    case(fl.l1_loss, {"target": HALF_MASKED, "prediction": 3, **MEAN}, {"skip masked": 2}),
]


@pytest.mark.parametrize(("function", "call", "expected", "chosen"), CASES)
def test_cure(function, call, expected, chosen):
    check(function, call, expected, **chosen)


def test_no_cure_is_left_untried():
    tree = ast.parse(Path(cures.__file__).read_text(encoding="utf-8"))
    made = [n for n in ast.walk(tree) if isinstance(n, ast.Call) and ast.unparse(n.func) == "Cure"]
    # A name that is put together is known by its beginning.
    names = [getattr(call.args[0], "values", call.args)[0].value for call in made]
    tried = {name for parameters in CASES for name in parameters.values[2]}
    assert len(names) > 25
    assert [name for name in names if not any(t.startswith(name) for t in tried)] == []


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
def test_tensors(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setitem(LIBRARIES, "torch", torch)
    p = torch.tensor([[0.5, 0.5, 0], [0.25, 0.25, 0.5]])
    for given, cure in (
        (p.to_sparse(), "for a dense tensor"),
        (torch.nested.nested_tensor([p[0, :2], p[1]]), "for rows that end in classes without mass"),
        (p.to_sparse_csr(), "for a dense tensor"),
        (torch.quantize_per_tensor(p, 0.25, 0, torch.qint8), "for its values"),
        (torch.nested.nested_tensor([p[:1], p[1:]]), "to lay its parts end to end"),
        (
            torch.nested.nested_tensor([p[:1], p[1:]], layout=torch.jagged),
            "to lay its parts end to end",
        ),
        (torch.masked.masked_tensor(p + 9 * (p == 0), p > 0), NO_MASS.removeprefix("convert: ")),
    ):
        check(fl.entropy, {"p": given}, {f"convert: {cure}": H(p.numpy())})
    steps = {"p": [[0, 2]], "q": tuple(p.bfloat16()[:, None])}
    check(CE, steps, {"batch first": [[log(2)] * 2]})
    masked = torch.masked.masked_tensor(p, p > 0)
    check(fl.l1_loss, {"target": masked, "prediction": 0, **MEAN}, {"skip masked": 0.4})


def test_the_sparse_arrays_of_jax():
    pytest.importorskip("jax")  # Run apart, since JAX warns at every later fork.
    code = """
        from jax.experimental import sparse
        from tests.test_cures import H, Q, check
        check(fl.entropy, {"p": sparse.BCOO.fromdense(Q)}, {"convert: for a dense array": H(Q)})
        print("cured")
    """
    assert processes.run(code, JAX_PLATFORMS="cpu") == "cured"


class OnGpu:
    """Stands in for an array of CuPy."""

    def __dlpack_device__(self):
        return 2, 0

    def get(self):
        return Q


def test_an_array_on_a_gpu():
    check(fl.entropy, {"p": OnGpu()}, {"convert: to copy it from there": H(Q)})
