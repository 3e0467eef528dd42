"""What `compare` returns."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._inputs.containers import is_lazy
from ..lang.signatures import Floats
from .figures import by_group, checked_percentiles, checked_worst, figures
from .keys import Figures
from .summary import Summary
from .tables import table

_FAN_IN = 8  # Summaries that one task merges.
_SETTING = frozendict({"setting": True})


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Report:
    """Arrays with a value a row, in nats. A row that is ignored or masked holds 0 or False."""

    kl: Floats
    entropy_p: Floats | None = None  # A TopK gives neither this, `loss_p` nor `reverse_kl`.
    entropy_q: Floats
    same_top: NDArray[np.bool]  # Ties go to the first class, as in argmax.
    counted: NDArray[np.bool]  # False for the rows that are ignored, masked or invalid.
    loss_p: Floats | None = None  # The cross-entropy of the labels, if there are any.
    loss_q: Floats | None = None
    reverse_kl: Floats | None = None
    in_top_k: NDArray[np.bool]  # Whether p's top class is among q's `top_k`.
    groups: NDArray[np.integer[Any]] | None = None
    kl_is_lower_bound: bool = field(default=False, metadata=_SETTING)
    percentiles: tuple[float, ...] = field(default=(), metadata=_SETTING)

    def columns(self) -> dict[str, NDArray[Any]]:
        """The arrays that it has, by name."""
        found = {x.name: getattr(self, x.name) for x in fields(self) if not x.metadata}
        return {name: column for name, column in found.items() if column is not None}

    def compute(self) -> Report:
        """The same report with NumPy arrays, all computed together if they are Dask arrays."""
        if not is_lazy(self.kl):
            return self
        import dask

        return replace(self, **dask.compute(self.columns())[0])

    def summary(self, worst: int = 5, percentiles: Sequence[float] = ()) -> Figures:
        """Plain numbers about the rows that count, with the `worst` rows and groups by KL."""
        wanted, worst = checked_percentiles(percentiles) + self.percentiles, checked_worst(worst)
        return figures(summarised(self.columns(), worst), worst, wanted, self.kl_is_lower_bound)

    def by_group(self) -> dict[str, NDArray[Any]]:
        """The number of rows and the means of `summary`, each as an array by group number."""
        return by_group(summarised(self.columns(), 0))

    def __str__(self) -> str:
        return table(self.summary())

    def __repr__(self) -> str:
        return f"<lazy Report of shape {self.kl.shape}>" if is_lazy(self.kl) else str(self)


def _of_block(worst: int, origin: Sequence[int], columns: Mapping[str, Any]) -> Summary:
    return Summary(worst).add(columns, origin)


def _merged(first: Summary, *others: Summary) -> Summary:
    return reduce(Summary.merge, others, first.copy())  # A task must not change its inputs.


def summarised(columns: Mapping[str, Any], worst: int, batch: Sequence[int] = ()) -> Summary:
    """Dask's workers boil their blocks down, and only the result comes back."""
    if not is_lazy(first := columns["kl"]):
        return _of_block(worst, [*batch, *[0] * max(1, np.ndim(first))], columns)
    import dask

    starts = [np.cumsum((0, *sizes[:-1])).tolist() for sizes in first.chunks] or [[0]]
    # Optimised one by one, the columns would each compute their block anew.
    blocks = [
        x.rechunk(first.chunks).to_delayed(optimize_graph=False).ravel() for x in columns.values()
    ]
    parts = [
        dask.delayed(_of_block)(worst, [*batch, *origin], dict(zip(columns, block, strict=True)))
        for origin, *block in zip(itertools.product(*starts), *blocks, strict=True)
    ]
    while len(parts) > 1:
        parts = [
            dask.delayed(_merged)(*some) for some in itertools.batched(parts, _FAN_IN, strict=False)
        ]
    return parts[0].compute()
