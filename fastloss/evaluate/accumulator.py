"""A loss over more batches than fit in memory."""

import inspect
import math
import threading
from collections.abc import Callable, Mapping, Sequence, Set, Sized
from functools import reduce
from typing import Any, Self

from numpy.typing import NDArray

from .._codegen.float_mode import in_standard_mode
from .._inputs.arrays import as_float64
from .._inputs.containers import as_array
from .._inputs.frames import hold
from .._inputs.names import distinct_positions, is_unnamed, listed
from .._inputs.tensors import outside_graphs
from .._runtime.call import Request
from .._runtime.moments import Sums
from ..lang.signatures import Data
from ..losses.cross_entropy import cross_entropy, exponential, perplexity
from .calls import compute_by_name, declared, take_arrays, unwrapped, with_defaults
from .comparison import columns, compare, is_lower_bound
from .figures import by_group, checked_percentiles, checked_worst, figures
from .keys import Figures
from .report import summarised
from .summary import Summary
from .tables import table

_MOST_WORST = 100  # Rows whose places are kept.
_MOMENTS = Request("moments", is_batch=True)


def _kept(name: str, value: Any) -> Any:
    """An option as plain Python, which its owner cannot change, and which `==` can compare."""
    if name == "class_weight" and value is not None:
        held = hold(name, value)
        weights, keys = as_float64(as_array(name, held.decoded())).tolist(), held.names.get(0)
        if is_unnamed(keys):
            return weights
        return dict(zip(distinct_positions(name, keys), weights, strict=True))
    if (
        name == "classes"
        and isinstance(value, Sized)
        and not isinstance(value, str | Set | Mapping)
    ):
        return listed(value)
    return value.tolist() if hasattr(value, "tolist") else value


class Accumulator:
    """The sum, mean and standard error of a loss, over any number of batches.

    Batches are added exactly, so nothing drifts and their order does not matter. It can be pickled,
    and updated from several threads. With `perplexity`, `mean` and `stderr` are those of the
    perplexity, and `sum` is that of the cross-entropy. With `compare` they are those of the KL, and
    `summary` and `by_group` give the whole report.

    >>> import fastloss as fl
    >>> total = fl.Accumulator(fl.l1_loss)
    >>> _ = total.update([1, 2], [0, 0]).update([6], [0])
    >>> print(total.mean, total.count)
    3.0 3
    """

    def __new__(cls, loss: Any = None, **_: Any) -> Any:
        compares = cls is Accumulator and unwrapped(loss, (), {})[0] is compare
        return super().__new__(_Comparisons if compares else cls)

    @in_standard_mode
    def __init__(self, loss: Callable[..., Any], **options: Any) -> None:
        loss, arrays, options = unwrapped(loss, (), options)
        options = {name: _kept(name, value) for name, value in options.items()}
        self._exponential = loss is perplexity
        self._loss = declared(cross_entropy if self._exponential else loss)
        self._name, self._options = loss.__name__, with_defaults(self._loss, options)
        if self._exponential and "base" in options:
            raise ValueError("perplexity has no option 'base'")
        refused = {"reduction", "keepdims", "out", "sample_weight", "groups"}
        refused |= set() if self._loss.sides else {"axis"}
        if refused := refused & options.keys():
            raise ValueError(
                f"an Accumulator takes no {min(refused)}: it keeps the sum and mean of all "
                "samples, and update() takes their sample_weight"
            )
        self._options["reduction"] = "sum"
        if arrays:
            raise ValueError("an Accumulator's loss must leave all its arrays to update()")
        self._sums, self._centre, self._lock = Sums(), 0.0, threading.Lock()

    @outside_graphs
    @in_standard_mode
    def update(
        self, *arrays: Data | None, sample_weight: Data | None = None, **named: Data | None
    ) -> Self:
        """Add a batch, given as the loss's own arrays. An error changes nothing."""
        loss = self._loss
        if sample_weight is not None and "sample_weight" not in loss.defaults:
            raise ValueError(f"{loss.name} takes no sample_weight")
        if named or len(arrays) != len(loss.positional):
            arrays = take_arrays(loss, arrays, named)
            if "groups" in named:
                raise TypeError(
                    "only an Accumulator of compare takes groups: add up each batch's "
                    "reduction='sum' by group instead"
                )
            if "mask" in named:
                raise TypeError("update() takes no mask: pass it as sample_weight")
            if named:
                raise TypeError(f"update() takes no {min(named)}: give options to the Accumulator")
        options = self._options | {"sample_weight": sample_weight}
        found = compute_by_name(loss, arrays, options, None, _MOMENTS, self._centre)
        *others, last = found if isinstance(found, list) else [found]  # Dask gives one a block.
        self._centre = last.centre
        return self._take(reduce(Sums.plus, map(Sums.of, others), Sums.of(last)))

    def merge(self, other: Accumulator) -> Self:
        """Add, in place, what another accumulator of the same loss and options has seen."""
        self._check_partner(other)
        return self._take(other._sums)

    def _check_partner(self, other: Accumulator) -> None:
        if not isinstance(other, Accumulator):
            raise TypeError(f"only an Accumulator can be merged, not {type(other).__name__}")
        if (other._name, other._identity) != (self._name, self._identity):
            theirs = f"another {other._name}" if other._name == self._name else other._name
            raise ValueError(f"cannot merge an accumulator of {theirs} into one of {self._name}")
        for name, mine in self._options.items():
            if mine != (theirs := other._options[name]):
                raise ValueError(f"cannot merge {name}={theirs!r} into {name}={mine!r}")

    @property
    def _identity(self) -> Any:
        return self._loss.identity

    def summary(self, worst: int = 5, percentiles: Sequence[float] = ()) -> Figures:
        """As that of a `Report`. A worst row begins with the number of its batch."""
        raise TypeError(f"only an Accumulator of compare has a summary, not one of {self._name}")

    def by_group(self) -> dict[str, NDArray[Any]]:
        """As that of a `Report`."""
        raise TypeError(f"only an Accumulator of compare has groups, not one of {self._name}")

    def _take(self, sums: Sums) -> Self:
        with self._lock:
            self._sums = self._sums.plus(sums)
        return self

    @property
    @in_standard_mode
    def sum(self) -> float:
        """The sum of the samples' weighted values."""
        return self._sums.rounded("total")

    @property
    @in_standard_mode
    def weight(self) -> float:
        """What the mean divides by."""
        return self._sums.rounded("weight")

    @property
    def count(self) -> int:
        """The number of samples, without those that were ignored, of weight 0, or invalid."""
        return int(self._sums.rounded("samples"))

    @property
    @in_standard_mode
    def mean(self) -> float:
        """NaN, with a RuntimeWarning, if there are no samples."""
        return self._reported(self._sums.mean)

    @property
    @in_standard_mode
    def stderr(self) -> float:
        """The mean's standard error, ``√(n / (n - 1)·Σw²·(value - mean)²) / Σw``.

        It is NaN with fewer than two samples.
        """
        sums = self._sums
        error = sums.stderr
        scales = self._exponential and not math.isnan(error)
        return error * self._reported(sums.mean) if scales else error

    def _reported(self, mean: float) -> float:
        return float(exponential(mean)) if self._exponential else mean

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        vars(self).update(pickled, _lock=threading.Lock())

    def __repr__(self) -> str:
        return f"<Accumulator of {self._name}: count={self.count}, sum={self.sum:g}>"


class _Comparisons(Accumulator):
    _identity = None

    def __init__(self, loss: Callable[..., Any], **options: Any) -> None:
        _, arrays, options = unwrapped(loss, (), options)
        defaults = dict(inspect.unwrap(compare).__kwdefaults__)
        if arrays or options.keys() & {"p", "q", "labels", "mask", "groups"}:
            raise ValueError(
                "an Accumulator of compare leaves p, q, labels, mask and groups to update()"
            )
        if unknown := options.keys() - defaults.keys():
            raise ValueError(f"compare has no option {min(unknown)!r}")
        del defaults["mask"], defaults["groups"]
        self._percentiles = checked_percentiles((defaults | options)["percentiles"])
        self._options = {name: _kept(name, value) for name, value in (defaults | options).items()}
        del self._options["percentiles"]
        self._name, self._exponential, self._lock = "compare", False, threading.Lock()
        self._summary, self._batches, self._lower_bound = Summary(_MOST_WORST), 0, False

    @outside_graphs
    def update(  # type: ignore[override]
        self,
        p: Data,
        q: Data,
        labels: Data | None = None,
        *,
        mask: Data | None = None,
        groups: Data | None = None,
        **others: Any,
    ) -> Self:
        if others:
            raise TypeError(
                f"update() of compare takes p, q, labels, mask and groups, and no {min(others)}"
            )
        found = columns(p, q, labels, mask, groups, is_batch=True, **self._options)
        return self._add(summarised(found, _MOST_WORST, [0]), 1, is_lower_bound(p))

    def merge(self, other: Accumulator) -> Self:
        self._check_partner(other)
        assert isinstance(other, _Comparisons)
        with other._lock:
            seen = other._summary.copy(), other._batches, other._lower_bound
        return self._add(*seen)

    def _add(self, summary: Summary, batches: int, lower_bound: bool) -> Self:
        with self._lock:
            self._summary.merge(summary, self._batches)
            self._batches += batches
            self._lower_bound |= lower_bound
        return self

    def summary(self, worst: int = 5, percentiles: Sequence[float] = ()) -> Figures:
        if (worst := checked_worst(worst)) > _MOST_WORST:
            raise ValueError(f"an Accumulator keeps the worst {_MOST_WORST} rows, not {worst}")
        wanted = checked_percentiles(percentiles) + self._percentiles
        with self._lock:
            return figures(self._summary, worst, wanted, self._lower_bound)

    def by_group(self) -> dict[str, NDArray[Any]]:
        with self._lock:
            return by_group(self._summary)

    @property
    def _sums(self) -> Sums:  # type: ignore[override]
        """As in any other, an invalid sample spoils them."""
        spoilt = Sums(math.nan, squares=math.nan) if self._summary.invalid else Sums()
        return self._summary.sums.get("kl", Sums()).plus(spoilt)

    @property
    @in_standard_mode
    def stderr(self) -> float:
        with self._lock:
            return (
                math.nan if self._summary.invalid else self._summary.stderrs().get("kl", math.nan)
            )

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            return super().__getstate__() | {"_summary": self._summary.copy()}

    def __str__(self) -> str:
        return table(self.summary()) if self.count else repr(self)
