"""The layers of docs/architecture.md, and the guards of hand-made formulas."""

import ast
import importlib.util
import re
from pathlib import Path

import numba
import pytest

import fastloss as fl
from fastloss._codegen.simd import lanes
from fastloss._codegen.simd.entry import arithmetic
from fastloss._codegen.step import VisitedStep
from fastloss.lang.declaration import Declaration

from .processes import ROOT

PACKAGE = Path(fl.__file__).parent
PAGE = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
LAYERS = re.findall(r"^\| `fastloss/(\w+)` \|", PAGE, re.M)


def imports(file):
    package = ".".join(file.relative_to(PACKAGE.parent).parts[:-1])
    for found in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(found, ast.ImportFrom):
            module = importlib.util.resolve_name("." * found.level + (found.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in found.names)
        elif isinstance(found, ast.Import):
            yield from (alias.name for alias in found.names)


def test_a_layer_imports_only_from_those_above_it():
    assert set(LAYERS) == {init.parent.name for init in PACKAGE.glob("*/__init__.py")}
    for number, layer in enumerate(LAYERS):
        barred = [f"fastloss.{later}" for later in LAYERS[number + 1 :]]
        barred += ["llvmlite", "numba"] * bool(number)
        for file in (PACKAGE / layer).rglob("*.py"):
            assert not [name for name in imports(file) if name.startswith(tuple(barred))], file


@pytest.mark.parametrize("layer", ["_codegen", "_runtime"])
def test_the_runtime_and_the_code_generator_name_no_loss(layer):
    losses = [x for x in vars(fl).values() if isinstance(x, Declaration)]
    words = {word for x in losses for word in (x.name, *dict(x.signature.defaults))}
    words -= {"classes", "weight", "power", "b"}  # These have everyday meanings too.
    assert {"entropy", "label_smoothing", "base", "l1"} < words
    for file in (PACKAGE / layer).rglob("*.py"):
        for found in ast.walk(ast.parse(file.read_bytes())):
            for field in "value", "id", "attr", "arg", "name":
                assert not (isinstance(text := getattr(found, field, 0), str) and text in words), (
                    file
                )


@pytest.mark.parametrize(
    ("trace", "message"),
    [
        (lambda x: lanes.where(x == 0, x, 1), "use equals"),
        (lambda x: lanes.where(x != 0, x, 1), "use equals"),
        (lambda x: lanes.where(x > 0, 0.5, -0.5), "cut to an integer"),
        (lambda x: [(at := VisitedStep((), {}, {}, x)).add("k", x), at.add("k", x)], "two"),
    ],
)
def test_slips_in_a_hand_made_formula_raise(trace, message):
    body = arithmetic(trace)
    with pytest.raises((TypeError, ValueError), match=message):
        numba.njit(lambda x: body((x,)))(1.0)
