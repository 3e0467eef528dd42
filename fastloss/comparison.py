"""How far one model's predictions are from another's."""

from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np

from ._engine.arrays import is_lazy
from ._engine.compute import compute
from ._engine.distributions import OPTIONS, pose
from ._engine.options import choice
from ._engine.problem import Loss
from ._summary import Summary, table

_COMPARE = Loss(
    "compare", ("p", "q"), ("labels",), (*OPTIONS, "ignore_index"), partial(pose, "compare"), False
)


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
    axis: int = -1,
    normalize: bool | None = None,
) -> Report:
    """Compare a model q with its reference p, in one trip to memory.

    Each row gets KL(p‖q), both entropies, whether the top class agrees and, with `labels`, both
    losses. Print the `Report` for a table, or take its ``summary()``.

    >>> import fastloss as fl
    >>> report = fl.compare(fl.Logits([[2, 0], [0, 1]]), fl.Logits([[1, 0], [1, 0]]))
    >>> report.same_top, report.summary()["worst_rows"]
    (array([ True, False]), [1, 0])
    """
    normalize = choice("normalize", normalize, None, True)
    options = axis, None, normalize, "none", "raise", False, ignore_index
    return Report(**compute(_COMPARE, (p, q, labels), options, goal="columns"))
