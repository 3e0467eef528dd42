"""Each contender's error on float32 inputs, against the textbook formula in long double."""

from dataclasses import replace

import numpy as np

from .cases import Case, Inputs, make_inputs
from .peers import leaves
from .race import contender


def worst_errors(case: Case, names: list[str]) -> dict[str, float]:
    """The largest relative error over the rows."""
    inputs = make_inputs(case)
    wide = [a.astype(np.longdouble) if a.dtype.kind == "f" else a for a in inputs.arrays]
    wide = [
        a / a.sum(-1, keepdims=True) if form == "probabilities" else a
        for a, form in zip(wide, case.forms, strict=True)
    ]
    with np.errstate(all="ignore"):
        exact = contender("numpy", replace(case, dtype="longdouble"), Inputs(wide))()
        found = {name: leaves(contender(name, case, inputs)())[0] for name in names}
        return {name: float(np.max(abs(value / exact - 1))) for name, value in found.items()}
