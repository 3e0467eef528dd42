"""How far one model's predictions are from another's."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._codegen.formula import Formula
from .._inputs.containers import is_lazy
from .._inputs.errors import Cure
from .._inputs.options import Axis, choice
from .._interop.compute import compute
from .._runtime.call import Call, Input, Request, Settings
from ..lang.declaration import ONE_TEMPERATURE, Signature
from ..lang.distributions.forms import LABELS, Forms
from ..lang.distributions.labels import IGNORED, LABEL
from ..lang.graph import Graph, lift
from ..lang.rows import Rowwise
from ..lang.signatures import Data, Floats
from ..losses.kl import KL
from .comparison_terms import Comparison, Scores
from .summary import Figures, Summary, table

_COLUMNS = Request("columns")


class _Columns(Rowwise):
    """Of one model, or of a reference and a model. It has no graph of its own."""

    keyword_arrays, labels = ("labels",), "labels"
    fixed = frozendict({"errors": "raise", "sample_weight": None})

    def __init__(self, name: str, *sides: str) -> None:
        defaults = ("labels", None), (IGNORED, None), ("classes", None)
        signature = Signature(name, __name__, None, sides, defaults, ((IGNORED, LABEL),))
        super().__init__(signature, Graph.of(lift(0)))

    def handmade(self, forms: Forms, facts: frozenset[str]) -> Formula:
        if "p" not in forms:
            return Scores(LABELS in facts, forms["q"])
        return Comparison(LABELS in facts, KL(forms["p"], forms["q"], ONE_TEMPERATURE in facts))

    def bind(self, inputs: Mapping[str, Input], settings: Settings, request: Request) -> Call:
        call, both = super().bind(inputs, settings, request), "p" in inputs
        figures = ("entropy", "loss") if "labels" in inputs else ("entropy",)
        floats = ["kl"] * both + [f"{figure}_{side}" for figure in figures for side in self.sides]
        call.columns = dict.fromkeys(floats, call.dtype)
        call.columns |= dict.fromkeys(["same_top"] * both + ["counted"], np.dtype(bool))
        return call

    def offered(self, cure: Cure) -> Cure | None:
        return None if cure.options.get("normalize") is False else super().offered(cure)


_COMPARE, _SCORES = _Columns("compare", "p", "q"), _Columns("scores", "q")


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """What `compare` found: arrays with a value a row, in nats. An ignored row holds 0 or False."""

    kl: Floats
    entropy_p: Floats
    entropy_q: Floats
    same_top: NDArray[np.bool]  # Ties go to the first class, as in argmax.
    counted: NDArray[np.bool]  # False for the rows that ignore_index skips.
    loss_p: Floats | None = None  # The cross-entropy of the labels, if there are any.
    loss_q: Floats | None = None

    def columns(self) -> dict[str, NDArray[Any]]:
        """The arrays that it has, by name."""
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: column for name, column in columns.items() if column is not None}

    def compute(self) -> Report:
        """The same report with NumPy arrays, all computed together if they are Dask arrays."""
        if not is_lazy(self.kl):
            return self
        import dask

        return Report(**dask.compute(self.columns())[0])

    def summary(self, worst: int = 5) -> Figures:
        """Plain numbers about the rows that count, with the indices of the `worst` rows by KL."""
        report = self.compute()
        found = Summary(np.shape(report.kl), np.empty(np.size(report.kl), report.kl.dtype), worst)
        found.add(report.columns())
        return found.comparison()

    def __str__(self) -> str:
        return table(self.summary())

    def __repr__(self) -> str:
        return f"<lazy Report of shape {self.kl.shape}>" if is_lazy(self.kl) else str(self)


def compare(
    p: Data,
    q: Data,
    labels: Data | None = None,
    *,
    ignore_index: int | str | None = None,
    axis: Axis = -1,
    normalize: bool | None = None,
    classes: Data | None = None,
) -> Report:
    """Compare a model q with its reference p, in one trip to memory.

    Each row gets KL(p‖q), both entropies, whether the top class agrees and, with `labels`, both
    losses. Print the `Report` for a table, or take its ``summary()``. The options are those of
    `cross_entropy`.

    >>> import fastloss as fl
    >>> report = fl.compare(fl.Logits([[2, 0], [0, 1]]), fl.Logits([[1, 0], [1, 0]]))
    >>> report.same_top, report.summary()["worst_rows"]
    (array([ True, False]), [1, 0])
    """
    values = axis, choice("normalize", normalize, None, True), "none", "raise", False, ignore_index
    return Report(**compute(_COMPARE, (p, q, labels, None), values, None, _COLUMNS, None, classes))


def scores(q: Any, labels: Any = None, *, ignore_index: int | None = None) -> dict[str, Any]:
    """The columns of a Report that need no reference."""
    values = -1, None, "none", "raise", False, ignore_index
    return compute(_SCORES, (q, labels, None), values, None, _COLUMNS)
