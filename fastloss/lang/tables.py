"""Dense rows as a table of float64 probabilities, to their last digit, for work on many pairs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._codegen.formula import EACH_ELEMENT, Formula, Outcome, Rows, Step, Visit
from .._codegen.jobs.shortcut import FAINT
from .._codegen.simd.lanes import Lanes, where
from .._inputs.arrays import Array
from .._inputs.logits import Logits as Marked
from .._runtime.call import Call, Input, Request, Settings
from .decorators import rowwise
from .distributions.forms import FormName, Forms, Logits, Weights, make_form, reads
from .distributions.mass import Mass
from .distributions.nodes import Distribution
from .domains import FLAG
from .graph import Expr
from .rows import Rowwise

_VALUE = Request("value", whole=False)


@dataclass(frozen=True)
class _Normalised(Formula):
    effort = 2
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


class _Table(Rowwise):
    def handmade(self, forms: Forms, facts: frozenset[str]) -> Formula:
        return _Normalised(forms["p"], "logarithms" in facts)

    def bind(self, inputs: Mapping[str, Input], settings: Settings, request: Request) -> Call:
        call = super().bind(inputs, settings, request)
        call.single, call.dtype = False, np.dtype(float)
        return call


@rowwise.using(_Table, logarithms=FLAG)
def _normalised(p: Distribution, *, logarithms: bool = False) -> Expr:
    return p.prob


def table(rows: Any, normalize: bool | None, logarithms: bool = False) -> Array:
    """A probability below FAINT is held as its logarithm. An invalid row is NaN."""
    loss: Any = _normalised
    array = rows.values if isinstance(rows, Marked) else rows
    out = None if array.flags.c_contiguous else np.empty(array.shape)  # Or it takes their order.
    values = -1, normalize, "none", "nan", False, logarithms
    return loss.compute((rows, None, None), values, out, _VALUE)
