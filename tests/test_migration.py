"""Each row of docs/migration.md: the other library's call gives what ours does."""

import re
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import fastloss as fl

from . import processes

PAGE = Path(__file__).parents[1].joinpath("docs", "migration.md").read_text("utf-8")
SECTIONS = dict(section.split("\n", 1) for section in PAGE.split("\n## ")[1:])
MODULES = {
    "SciPy": {
        "stats": "scipy.stats",
        "special": "scipy.special",
        "distance": "scipy.spatial.distance",
    },
    "scikit-learn": {"metrics": "sklearn.metrics"},
    "torch": {"torch": "torch", "F": "torch.nn.functional", "D": "torch.distributions"},
    "optax": {"losses": "optax.losses"},
}


def arrays():
    rng = np.random.default_rng(0)
    a, z, t, x = rng.standard_normal((4, 30, 9))
    u, v, chance = rng.uniform(0.05, 0.95, (3, 30, 9))
    p, q, bits = special.softmax(a, 1), special.softmax(z, 1), rng.integers(2, size=a.shape) * 1.0
    named = {"p": p, "q": q, "z": z, "t": t, "x": x, "u": 3 * u, "v": v, "chance": chance}
    derived = {"log_q": np.log(q), "y": np.arange(30) % 9, "bits": bits, "signs": 2 * bits - 1}
    return named | derived | {"w": rng.uniform(0.5, 2, 9)}


def check(library):
    ours = arrays() | {"np": np, "fl": fl, "L": fl.Logits}
    theirs = {name: import_module(module) for name, module in MODULES[library].items()}
    convert = theirs["torch"].from_numpy if library == "torch" else np.asarray
    theirs |= {name: convert(array) for name, array in arrays().items()} | {"np": np}
    calls = re.findall(r"^\| `(.+?)` \| `(.+?)` \|", SECTIONS[library], re.MULTILINE)
    assert len(calls) == SECTIONS[library].count("\n|") - 2  # All but the header's two lines.
    for their_call, our_call in calls:
        expected = np.asarray(eval(their_call, theirs))
        assert_allclose(eval(our_call, ours), expected, 1e-9, err_msg=our_call, strict=True)
    return len(calls)


@pytest.mark.parametrize("library", SECTIONS)
def test_the_rows_of(library):
    if library in ("torch", "optax") and not find_spec(library):
        pytest.skip(f"{library} is not installed")
    if library == "optax":  # Apart, since JAX warns at every later fork.
        code = "from tests.test_migration import check; print(check('optax') > 0)"
        assert processes.run(code, JAX_PLATFORMS="cpu", JAX_ENABLE_X64="1") == "True"
    else:
        assert check(library) > 0
