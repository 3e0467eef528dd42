"""What a call asks for, once its shapes and options are checked. No data has been read."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from .._formulas.interface import Formula
from .._inputs.arrays import Array
from .._inputs.errors import Cure

Goal: TypeAlias = Literal["value", "totals", "moments", "columns", "gradient"]
Shape: TypeAlias = tuple[int, ...]


class Input(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]
    temperature: float | None = None  # Set for Logits.
    weak: bool = False  # A Python number, which does not decide the result's type.
    stacker: str = ""  # For a tuple of arrays, the library that can stack them.


class Binding(NamedTuple):
    """How an argument serves as an operand."""

    argument: str
    axes: Shape  # The axis of the whole shape that each of its own runs along.
    per_class: bool = True
    residue: bool = False


@dataclass
class Problem:
    formula: Formula
    single: bool
    settings: dict[str, float]
    shape: Shape  # Of all operands broadcast together.
    bindings: dict[str, Binding]
    dtype: np.dtype[Any]  # Of per-sample results.
    reduction: str
    raises: bool
    # Says what is wrong with the first invalid row, from the arguments and that row's index.
    explain: Callable[[Mapping[str, Array], Shape], ValueError]
    class_axis: int | None = None  # None if each element is a sample.
    reduced: Shape | None = None  # The axes that a pointwise loss reduces, if not all.
    keepdims: bool = False
    picked: tuple[str, ...] = ()  # Operands of which a label picks an element.
    # Gives the samples' weights without their values. None if all weigh 1.
    weighing: Formula | None = None
    # The formula's extra results, which the goal "columns" gives.
    columns: dict[str, np.dtype[Any]] = field(default_factory=dict)
    # The formula's flags at which the values as a whole have two readings, and the error for that.
    ambiguity: tuple[int, Callable[[], ValueError]] | None = None

    @property
    def sample_axes(self) -> Shape:
        return tuple(axis for axis in range(len(self.shape)) if axis != self.class_axis)

    @property
    def result_axes(self) -> Shape:
        if self.reduction == "none":
            return self.sample_axes
        return tuple(
            a for a in self.sample_axes if self.reduced is not None and a not in self.reduced
        )

    @property
    def result_shape(self) -> Shape:
        if self.keepdims:
            return tuple(n if a in self.result_axes else 1 for a, n in enumerate(self.shape))
        return tuple(self.shape[axis] for axis in self.result_axes)

    def repeats(self, shape: Shape) -> Shape:
        """The axes along which an array of this shape is broadcast."""
        padded = (1,) * (len(self.shape) - len(shape)) + shape
        return tuple(axis for axis, length in enumerate(self.shape) if padded[axis] != length)

    def axes_of(self, argument: str) -> Shape:
        return next(b.axes for b in self.bindings.values() if b.argument == argument)


@dataclass(frozen=True, eq=False)
class Loss:
    """A public function, as the engine sees it."""

    name: str
    positional: tuple[str, ...]  # The last one is what a gradient is taken for.
    keyword_arrays: tuple[str, ...]
    options: tuple[str, ...]
    # Its last argument is False for a block of the user's arrays, whose shapes have been accepted.
    pose: Callable[[Mapping[str, Input], Mapping[str, Any], Goal, bool], Problem]
    differentiable: bool = True
    # Looks at the values of this small argument, and returns new arguments and options.
    adapt: tuple[int, Callable[[Sequence[Any], tuple[Any, ...]], tuple[Any, Any]]] | None = None
    labels: str | None = None  # The argument that may hold labels.
    # The options that its function lacks, or (option, value) for a value that it refuses.
    lacks: tuple[Any, ...] = ()
    whole: bool = True

    def __post_init__(self) -> None:
        if self.whole:
            LOSSES[self.name] = self

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process has its own copy, to which its prepared calls belong."""
        return _named, (self.name, self.whole)

    @cached_property
    def in_blocks(self) -> Loss:
        return replace(self, whole=False)

    @cached_property
    def arguments(self) -> tuple[str, ...]:
        return self.positional + self.keyword_arrays

    @cached_property
    def sides(self) -> tuple[str, ...]:
        """The arguments that may be distributions."""
        return tuple(n for n in "pq" if n in self.positional and "normalize" in self.options)

    def takes(self, cure: Cure) -> bool:
        known = {*self.arguments, *self.options, *(("classes",) if self.labels else ())}
        if not {*cure.options, *cure.arguments} <= known - set(self.lacks):
            return False
        if cure.for_labels not in (None, self.labels in cure.arguments):
            return False
        return not any(option in self.lacks for option in cure.options.items())


LOSSES: dict[str, Loss] = {}


def _named(name: str, whole: bool) -> Loss:
    return LOSSES[name] if whole else LOSSES[name].in_blocks


def refuse_logits(inputs: Mapping[str, Input], allowed: tuple[str, ...] = ()) -> None:
    for name, given in inputs.items():
        if given.temperature is not None and name not in allowed:
            hint = f"; only {' and '.join(allowed)} can be, and the truth comes first" * bool(
                allowed
            )
            raise ValueError(f"{name} cannot be Logits here{hint}")
