"""A loss over more batches than fit in memory."""

import math
import threading
from collections.abc import Callable, Mapping, Set, Sized
from functools import reduce
from typing import Any, Self

from .._codegen.float_mode import in_standard_mode
from .._inputs.arrays import as_float64
from .._inputs.containers import as_array
from .._inputs.frames import hold
from .._inputs.names import distinct_positions, is_unnamed, listed
from .._runtime.call import Request
from .._runtime.moments import Sums
from ..lang.signatures import Data
from ..losses.cross_entropy import cross_entropy, exponential, perplexity
from .calls import compute_by_name, declared, take_arrays, unwrapped, with_defaults

_MOMENTS = Request("moments")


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
    perplexity, and `sum` is that of the cross-entropy.

    >>> import fastloss as fl
    >>> total = fl.Accumulator(fl.l1_loss)
    >>> _ = total.update([1, 2], [0, 0]).update([6], [0])
    >>> print(total.mean, total.count)
    3.0 3
    """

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

    @in_standard_mode
    def update(self, *arrays: Data, sample_weight: Data | None = None, **named: Data) -> Self:
        """Add a batch, given as the loss's own arrays. An error changes nothing."""
        loss = self._loss
        if sample_weight is not None and "sample_weight" not in loss.defaults:
            raise ValueError(f"{loss.name} takes no sample_weight")
        if named or len(arrays) != len(loss.positional):
            arrays = take_arrays(loss, arrays, named)
            if named:
                raise TypeError(f"update() takes no {min(named)}: give options to the Accumulator")
        options = self._options | {"sample_weight": sample_weight}
        found = compute_by_name(loss, arrays, options, None, _MOMENTS, self._centre)
        *others, last = found if isinstance(found, list) else [found]  # Dask gives one a block.
        self._centre = last.centre
        return self._take(reduce(Sums.plus, map(Sums.of, others), Sums.of(last)))

    def merge(self, other: Accumulator) -> Self:
        """Add, in place, what another accumulator of the same loss and options has seen."""
        if not isinstance(other, Accumulator):
            raise TypeError(f"only an Accumulator can be merged, not {type(other).__name__}")
        if (other._name, other._loss.identity) != (self._name, self._loss.identity):
            theirs = f"another {other._name}" if other._name == self._name else other._name
            raise ValueError(f"cannot merge an accumulator of {theirs} into one of {self._name}")
        for name, mine in self._options.items():
            if mine != (theirs := other._options[name]):
                raise ValueError(f"cannot merge {name}={theirs!r} into {name}={mine!r}")
        return self._take(other._sums)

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
