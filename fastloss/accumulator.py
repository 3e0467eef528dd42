"""A loss over more batches than fit in memory."""

import math
import threading
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple, Self

import numpy as np

from ._engine import goals
from ._engine.arrays import as_array, as_float64
from ._engine.compute import compute_by_name, loss_behind, with_defaults
from .measures import cross_entropy, exponential, perplexity

# A sum that is finite stays an exact fraction. Adding inf or NaN turns it into that float.
_Sum = Fraction | float


def _exact(number: float) -> _Sum:
    return Fraction(number) if math.isfinite(number) else number


def _add(a: _Sum, b: _Sum) -> _Sum:
    return a + b if type(a) is type(b) else a if isinstance(a, float) else b


def _rounded(number: _Sum) -> float:
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


class _State(NamedTuple):
    """Σa, Σw, the number of samples, Σa², Σa·w and Σw², where a is a value times its weight w."""

    total: _Sum = Fraction(0)
    weight: _Sum = Fraction(0)
    samples: _Sum = Fraction(0)
    squares: _Sum = Fraction(0)
    products: _Sum = Fraction(0)
    square_weights: _Sum = Fraction(0)

    @classmethod
    def of(cls, batch: goals.Moments, centre: float) -> "_State":
        state = cls(*map(_exact, batch))
        if not state.finite:
            return state._replace(squares=math.nan)
        shift = Fraction(centre)
        products = state.products + shift * state.square_weights
        return state._replace(
            squares=state.squares + shift * (state.products + products), products=products
        )

    @property
    def finite(self) -> bool:
        return not any(isinstance(value, float) for value in self)

    @property
    def centre(self) -> float:
        return _rounded(self.total / self.weight) if self.finite and self.weight else 0.0

    @property
    def scatter(self) -> _Sum:
        """Σ w²·(value - mean)²."""
        mean = self.total / self.weight
        return self.squares - mean * (2 * self.products - mean * self.square_weights)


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

    def __init__(self, loss: Callable[..., Any], **options: Any) -> None:
        self._function, self._options = loss, with_defaults(self._summed(loss), options)
        loss_options = loss_behind(self._summed(loss)).options
        with_defaults(loss, options)
        refused = {"reduction", "keepdims", "out", "sample_weight"}
        refused |= set() if "normalize" in loss_options else {"axis"}
        if refused := refused & options.keys():
            raise ValueError(
                f"an Accumulator takes no {min(refused)}: it keeps the sum and mean of all "
                "samples, and update() takes their sample_weight"
            )
        self._options["reduction"] = "sum"
        if self._options.get("class_weight") is not None:  # A copy, which its owner cannot change.
            self._options["class_weight"] = as_float64(
                as_array("class_weight", options["class_weight"])
            )
        self._state, self._lock = _State(), threading.Lock()

    @staticmethod
    def _summed(loss: Callable[..., Any]) -> Callable[..., Any]:
        loss = cross_entropy if loss is perplexity else loss
        if loss_behind(loss).name == "compare":
            raise ValueError("compare is no single loss: accumulate kl_divergence, for one")
        return loss

    def update(self, *arrays: Any, sample_weight: Any = None) -> Self:
        """Add a batch, given as the loss's positional arguments. An error changes nothing."""
        loss = loss_behind(self._summed(self._function))
        if sample_weight is not None and "sample_weight" not in loss.keyword_arrays:
            raise ValueError(f"{loss.name} takes no sample_weight")
        named = self._options | {"sample_weight": sample_weight}

        def measure(centre: float) -> tuple[_State, float]:
            batch = compute_by_name(loss, arrays, named, goal="moments", centre=centre)
            return _State.of(batch, centre), batch.squares

        guess = self._state.centre
        state, squares = measure(guess)
        # Squares about a centre that is far from the batch's mean have rounded its scatter away.
        far = state.finite and state.weight and not math.isclose(guess, state.centre, rel_tol=1e-13)
        if far and state.scatter < squares * 1e-4:
            state, _ = measure(state.centre)
        return self._take(state)

    def merge(self, other: "Accumulator") -> Self:
        """Add, in place, what another accumulator of the same loss and options has seen."""
        if not isinstance(other, Accumulator):
            raise TypeError(f"only an Accumulator can be merged, not {type(other).__name__}")
        if other._function is not self._function:
            names = other._function.__name__, self._function.__name__
            raise ValueError("cannot merge an accumulator of {} into one of {}".format(*names))
        for name, mine in self._options.items():
            if not np.array_equal(mine, theirs := other._options[name]):
                raise ValueError(f"cannot merge {name}={theirs!r} into {name}={mine!r}")
        return self._take(other._state)

    def _take(self, state: _State) -> Self:
        with self._lock:
            self._state = _State(*map(_add, self._state, state))
        return self

    @property
    def sum(self) -> float:
        """The sum of the samples' weighted values."""
        return _rounded(self._state.total)

    @property
    def weight(self) -> float:
        """What the mean divides by."""
        return _rounded(self._state.weight)

    @property
    def count(self) -> int:
        """The number of samples, without those that were ignored, of weight 0, or invalid."""
        return int(self._state.samples)

    @property
    def mean(self) -> float:
        """NaN, with a RuntimeWarning, if there are no samples."""
        state = self._state
        usual = state.finite and state.weight
        mean = (
            state.centre
            if usual
            else float(goals.mean(_rounded(state.total), _rounded(state.weight)))
        )
        return float(exponential(mean)) if self._function is perplexity else mean

    @property
    def stderr(self) -> float:
        """The mean's standard error, ``√(n / (n - 1)·Σw²·(value - mean)²) / Σw``.

        It is NaN with fewer than two samples.
        """
        state = self._state
        if not state.finite or not state.weight or state.samples < 2:
            return math.nan
        variance = state.scatter * state.samples / (state.samples - 1) / state.weight**2
        error = math.sqrt(max(0.0, _rounded(variance)))
        return error * float(exponential(state.centre)) if self._function is perplexity else error

    def __getstate__(self) -> tuple[Any, ...]:
        return self._function, self._options, self._state

    def __setstate__(self, pickled: tuple[Any, ...]) -> None:
        self._function, self._options, self._state = pickled
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"<Accumulator of {self._function.__name__}: count={self.count}, sum={self.sum:g}>"
