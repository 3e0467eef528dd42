"""Dense rows as a table of float64 probabilities, to their last digit, for work on many pairs."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from .._codegen.formula import EACH_ELEMENT, Formula, Outcome, Rows, Step, Visit
from .._codegen.jobs.shortcut import FAINT
from .._codegen.jobs.tabulating import Tabulate, tabulator
from .._codegen.simd.lanes import Lanes, where
from .._inputs.arrays import Array, as_floats, storage_of
from .._runtime import jobs
from .._runtime.call import Input, temperature_of
from .distributions.forms import FormName, Logits, Weights, make_form, reads, tolerance_of
from .distributions.mass import Mass
from .rows import form_of, tolerance

_PIECE, _EFFORT = 2**13, 2  # Values in a task, and the effort of each.


@dataclass(frozen=True)
class _Normalised(Formula):
    p: FormName
    logarithms: bool

    def __call__(self, rows: Rows) -> Outcome:
        form = make_form(rows, "p", self.p)
        if isinstance(form, Logits):
            form.careful = True
        # A faint weight is left to the precise trace, which spares the others a logarithm.
        plain = isinstance(form, Weights) and not self.logarithms
        faintest = Visit({}, lambda at: at.least("faintest", at["p"], form.present(at["p"])))
        sums = rows.sweep(mass := Mass(form, split=self.logarithms), *[faintest] * plain)
        p = mass.result(sums)

        def element(at: Step, _: Lanes) -> Lanes:
            if self.logarithms or plain:
                return p.probability(at) if plain else p.log_probability(at["p"])
            share, logarithm = p.probability(at), p.log_probability(at["p"])
            return where(share >= FAINT, share, where(logarithm > -math.inf, logarithm, 0))

        good = p.good & (sums["faintest"] >= p.total * FAINT) if plain else p.good
        return Outcome(p.total.like(0), good, grads={EACH_ELEMENT: element}, reads=reads(form))


@lru_cache(256)
def recipe(
    dtype: np.dtype[Any],
    temperature: float | None,
    normalize: bool | None,
    logarithms: bool = False,
    stand_in: float = math.nan,
) -> tuple[float, ...]:
    """The parameters of `tabulate`, for rows of this type once they are `as_floats`."""
    storage = storage_of(as_floats(np.zeros(1, dtype)).dtype)
    assert storage
    form = form_of(Input((), dtype, bool(temperature)), normalize, temperature != 1)
    numbers = {tolerance_of("p"): tolerance(form), temperature_of("p"): temperature or 1}
    function = tabulator(_Normalised(form, logarithms), storage.kind, tuple(numbers))
    return function, stand_in, *numbers.values()


def table(rows: Array, how: tuple[float, ...], invalid: Array) -> Array:
    """By a `recipe`. A probability below FAINT is held as its logarithm.

    It sets the flags of `invalid` rows.
    """
    found, each = np.empty(rows.shape), _PIECE // rows.shape[1] + 1
    tables, effort = (as_floats(rows), invalid, found), _EFFORT * found[:each].size
    jobs.run(Tabulate(), -(-len(rows) // each), effort, *tables, parameters=(each, *how))
    return found
