"""A model's rows, coarsened to the classes that a `TopK` lists and one bucket for the others."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._codegen.scans.coarsening import Coarsen, Spread, padded, record_length
from .._inputs import cures
from .._inputs.arrays import Array, as_float64, is_float, storage_of
from .._inputs.errors import InvalidValueError
from .._inputs.logits import Logits
from .._inputs.names import Names, is_unnamed
from .._inputs.options import axis_number, choice
from .._inputs.top_k import TopK
from .._interop.argument import Argument
from .._interop.roles import Roles
from .._runtime import dispatch
from .._runtime.call import Binding
from .._runtime.scans import scan
from ..lang.declaration import MODERATE_TEMPERATURE
from ..lang.distributions.faults import RowFaults
from ..lang.distributions.forms import FormName, tolerance_of
from ..lang.faults import broken
from ..lang.rows import SUM_TOLERANCE

INDICES, LOG_PROBABILITIES = "p.indices", "p.log_probabilities"
# Listed masses may sum to 1 plus this. Servers compute them in half precision, or print few digits.
_EXCESS, _EXCESS_OF_HALVES = 5e-3, 2e-2
_OF_LOGITS = "; of logits, take fl.top_k(Logits(z), k), or log_softmax before choosing the top"


def without_names(name: str, given: Any) -> tuple[Any, Any]:
    """An argument, and the names of its dimensions."""
    if not dispatch.has_names(given):
        return given, None
    argument = Argument(name, given)
    return argument.plain(), argument.held.dims


def by_rows(name: str, given: Any, axis: Any) -> tuple[Any, int]:
    """A distribution's array with its classes last, and the axis that they were at."""
    given, dims = without_names(name, given)
    array, _ = dispatch.read(name, given)
    if not array.ndim:
        raise ValueError(f"{name} is a single number, but a distribution needs a class axis")
    axis = axis_number(dims.index(axis) if dims and axis in dims else axis, array.ndim)
    if array.shape[axis] == 0:
        raise ValueError(f"{name} has shape {array.shape}: the class axis {axis} is empty")
    return array if axis == array.ndim - 1 else np.moveaxis(array, axis, -1), axis


def class_names(name: str, given: Any, axis: int) -> Names | None:
    found = Argument(name, given).names(axis) if dispatch.has_names(given) else None
    return None if is_unnamed(found) else found


def moved_back(error: InvalidValueError, axis: int) -> InvalidValueError:
    """An error about what `by_rows` gave, in the caller's order of axes."""
    *row, last = error.index
    return error.at([*row[:axis], last, *row[axis:]])


@dataclass(frozen=True)
class Coarsener:
    """Its methods take NumPy arrays with the same rows, and the classes last."""

    loss: Roles  # For the cures of an error.
    form: FormName
    temperature: float
    single: bool
    raises: bool
    keeps_tail: bool

    @classmethod
    def of(
        cls, loss: Roles, top: TopK, q: Any, stored: Any, result: Any, options: Mapping[str, Any]
    ) -> Coarsener:
        """`stored` is the dtype of the model q, and `result` that of the results."""
        plain = choice("normalize", options["normalize"], None, True) is None and is_float(stored)
        rules = choice("errors", options["errors"], "raise", "nan") == "raise", top.tail == "bucket"
        if not isinstance(q, Logits):
            return cls(loss, "probabilities" if plain else "weights", 1, False, *rules)
        moderate = 1 / MODERATE_TEMPERATURE <= q.temperature <= MODERATE_TEMPERATURE
        single = result == np.float32 and is_float(stored) and moderate
        return cls(loss, "logits", q.temperature, single, *rules)

    @property
    def _tolerance(self) -> float:
        return SUM_TOLERANCE if self.form == "probabilities" else math.inf

    def side(self, coarse: Any) -> Any:
        """The model's coarse rows as an argument, which needs ``normalize=True``."""
        return Logits(coarse) if self.form == "logits" else coarse

    def records(
        self, model: Array, indices: Array, given: Array, wanted: Array | None = None
    ) -> Array:
        """`given` holds the reference's log-probabilities, and `wanted` a boolean a row."""
        listed, counts = indices.shape[-1], None if wanted is None else wanted[..., 0]
        records = np.empty((*model.shape[:-1], record_length(listed)))
        tables = _as_table(indices), records, np.ascontiguousarray(as_float64(given))
        parameters = 1 / self.temperature, self._tolerance, *_limits(given.dtype), self.keeps_tail
        scan(
            Coarsen(self.single, self.form == "logits"),
            model,
            tables,
            listed,
            parameters,
            None,
            counts,
        )
        if self.raises:
            bad_model = np.isnan(records[..., listed])
            bad = bad_model | np.isnan(records[..., padded(listed) + listed])
            if (bad := bad if counts is None else bad & counts).any():
                row = tuple(np.argwhere(bad)[0].tolist())
                if bad_model[row]:
                    raise self._fault(model, row)
                raise _fault_of_reference(indices, given, row, model.shape[-1])
        return records

    def gradient(
        self,
        dtype: Any,
        model: Array,
        indices: Array,
        records: Array,
        slopes: Array,
        out: Any = None,
    ) -> Array:
        """From the `slopes` by the coarse rows."""
        out = np.empty_like(model, dtype) if out is None else out
        tables = _as_table(indices), np.ascontiguousarray(records), np.array(slopes, order="C")
        tables[-1][..., -1] *= self.keeps_tail  # A dropped tail moves nothing.
        routine = Spread(self.single, self.form == "logits")
        scan(routine, model, tables, indices.shape[-1], [1 / self.temperature], out)
        return out

    def _fault(self, model: Array, row: tuple[int, ...]) -> InvalidValueError:
        name, every = "q", tuple(range(model.ndim))
        faults = RowFaults(
            self.loss, {name: Binding(name, every)}, {name: self.form}, model.shape, every[-1]
        )
        error = faults({name: model}, {tolerance_of(name): self._tolerance}, (*row, 0))
        error.keep(lambda cure: None if cure == cures.AS_THEY_ARE else self.loss.offered(cure))
        return error


def _as_table(indices: Array) -> Array:
    """No class must be cast into range, as the largest uint64 would be, to -1."""
    wraps = indices.dtype.kind == "u" and indices.itemsize == 8
    return np.ascontiguousarray(np.minimum(indices, 2**63 - 1) if wraps else indices, np.int64)


def _limits(dtype: np.dtype[Any]) -> tuple[float, float]:
    """The rounding of a listed mass, and the excess over 1 that is taken for it."""
    storage = storage_of(dtype)
    if is_float(dtype) and storage and storage.size == 2:
        return 2.0 ** (-8 if storage.family == "bfloat" else -11), _EXCESS_OF_HALVES
    return 2.0 ** (-20 if dtype.itemsize == 4 else -49), _EXCESS


def _fault_of_reference(
    indices: Array, given: Array, row: tuple[int, ...], classes: int
) -> InvalidValueError:
    seen, logarithms = set(), as_float64(given[row])
    for place, index in enumerate(indices[row].tolist()):
        if not -1 <= index < classes:
            rule = f"an index must be from 0 to {classes - 1}, or -1 to pad a row"
            return broken(INDICES, indices, (*row, place), rule)
        if index in seen:
            return broken(INDICES, indices, (*row, place), "its row lists that class already")
        if index >= 0:
            seen.add(index)
            if not logarithms[place] <= _limits(given.dtype)[1]:
                rule = f"a log-probability must be at most 0{_OF_LOGITS}"
                return broken(LOG_PROBABILITIES, given, (*row, place), rule)
    if not (logarithms := logarithms[indices[row] >= 0]).max(initial=-np.inf) > -np.inf:
        ways = cures.SKIP_ROW, cures.OR_NAN
        return InvalidValueError(INDICES, (*row, None), "lists no class with mass", ways)
    mass = np.exp(logarithms).sum()
    size = "above 1" if mass > 1 else "next to none"
    complaint = f"has a mass of {mass:.6g}, which is {size}{_OF_LOGITS}"
    return InvalidValueError(LOG_PROBABILITIES, (*row, None), complaint)
