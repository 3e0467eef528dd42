"""How far one model's predictions are from another's."""

from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np

from ._compute import compute
from ._engine.distributions import OPTIONS, pose
from ._engine.problem import Loss
from ._inputs.containers import is_lazy
from ._inputs.options import Axis, choice
from ._summary import Summary, table

_OPTIONS = (*OPTIONS, "ignore_index")
_COMPARE = Loss(
    "compare",
    ("p", "q"),
    ("labels",),
    _OPTIONS,
    partial(pose, "compare"),
    differentiable=False,
    labels="labels",
    lacks=("errors", ("normalize", False)),
)
_SCORES = Loss("scores", ("q",), ("labels",), _OPTIONS, partial(pose, "scores"), labels="labels")


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """What `compare` found: arrays with a value a row, in nats. An ignored row holds 0 or False."""

    kl: Any
    entropy_p: Any
    entropy_q: Any
    same_top: Any  # Ties go to the first class, as in argmax.
    counted: Any  # False for the rows that ignore_index skips.
    loss_p: Any = None  # The cross-entropy of the labels, if there are any.
    loss_q: Any = None

    def columns(self) -> dict[str, Any]:
        """The arrays that it has, by name."""
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: column for name, column in columns.items() if column is not None}

    def compute(self) -> "Report":
        """The same report with NumPy arrays, all computed together if they are Dask arrays."""
        if not is_lazy(self.kl):
            return self
        import dask

        return Report(**dask.compute(self.columns())[0])

    def summary(self, worst: int = 5) -> dict[str, Any]:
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
    p: Any,
    q: Any,
    labels: Any = None,
    *,
    ignore_index: int | None = None,
    axis: Axis = -1,
    normalize: bool | None = None,
    classes: Any = None,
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
    normalize = choice("normalize", normalize, None, True)
    options = _options(axis, normalize, ignore_index)
    return Report(**compute(_COMPARE, (p, q, labels), options, None, "columns", 0.0, classes))


def scores(q: Any, labels: Any = None, *, ignore_index: int | None = None) -> dict[str, Any]:
    """The columns of a Report that need no reference."""
    return compute(_SCORES, (q, labels), _options(-1, None, ignore_index), goal="columns")


def _options(axis: Axis, normalize: bool | None, ignore_index: int | None) -> tuple[Any, ...]:
    return axis, None, normalize, "none", "raise", False, ignore_index
