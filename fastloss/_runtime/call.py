"""What a loss is to the runtime, and what it makes of a call before any data is read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from .._codegen.formula import Derivative, Formula
from .._inputs.arrays import Array
from .._inputs.errors import InputError

type Shape = tuple[int, ...]
# Every call has these, after its own arguments.
ONES, PARAMETERS, RESULT_SHAPE = "all ones", "all parameters", "result's shape"
GROUPS = "groups"  # The argument that numbers each sample's group. No kernel reads it.
COTANGENT = "cotangent"  # The last argument of a loss's `with_cotangent`.


class Request(NamedTuple):
    """The outputs that are wanted."""

    kind: Literal["value", "totals", "moments", "columns", "derivatives"]
    derivatives: tuple[Derivative, ...] = ()
    # False for a block of the user's arrays, whose shapes have been accepted.
    whole: bool = True
    is_batch: bool = False  # One of several, whose labels must all be read in one way.
    with_value: bool = True  # Beside derivatives. Without, its place may hold anything.
    dtype: Literal["result's", "operand's", "float32"] = "result's"  # Of the derivatives.
    damping: float | None = None  # For a booster's Hessians: see `abi.DAMPING`.
    tilt: float = 0

    def dtype_of(self, operand: np.dtype[Any], result: np.dtype[Any]) -> np.dtype[Any]:
        return {"result's": result, "operand's": operand}.get(self.dtype, np.dtype(np.float32))


JUST_VALUE = Request("value")


class Input(NamedTuple):
    """An argument without its data."""

    shape: Shape
    dtype: np.dtype[Any]
    logits: bool = False
    weak: bool = False  # A Python number, which does not decide the result's type.
    stacker: str = ""  # For a tuple of arrays, the library that can stack them.


class Settings(NamedTuple):
    """A call's keywords and temperatures. A plan depends on all but the parameters' values."""

    options: dict[str, Any]
    parameters: dict[str, float]
    facts: frozenset[str]  # The parameters' names, and what else their values decide.
    # For parameters that are the keywords' own values, a valid range in which the facts hold.
    leeway: dict[str, tuple[float, float]]


def temperature_of(argument: str) -> str:
    """The parameter of Logits whose temperature is not 1."""
    return f"{argument} temperature"


class Binding(NamedTuple):
    """How an argument serves as an operand of the kernel."""

    argument: str
    axes: Shape  # The axis of the whole shape that each of its own runs along.
    per_class: bool = True
    residue: bool = False  # Read what float64 rounds off a 64-bit integer.
    picked: bool = False  # Single elements are looked up in it.
    written: bool = False
    wide: bool = False  # Its elements may be beyond float32, even where the fast trace uses that.


class Ambiguity(NamedTuple):
    """Values that, as a whole, have two readings."""

    # For each set of the formula's flags that shows it.
    errors: Mapping[int, Callable[[], InputError]]
    flags_of: Callable[[Mapping[str, Any]], Any]  # The same flags, without a kernel.

    def check(self, flags: Any) -> None:
        if unclear := self.errors.get(int(flags)):
            raise unclear()


@dataclass
class Call:
    formula: Formula
    single: bool  # Whether to compute in float32.
    shape: Shape  # Of all operands broadcast together.
    bindings: dict[str, Binding]
    parameters: dict[str, float]  # Each that the kernel has, with the value for want of another.
    dtype: np.dtype[Any]  # Of per-sample results.
    reduction: str
    raises: bool
    # Says what is wrong, from the arguments, the parameters and the first invalid row's index.
    explain: Callable[[Mapping[str, Array], Mapping[str, float], Shape], ValueError]
    class_axis: int | None = None  # None if each element is a sample.
    each_element: bool = False  # Whether the result has a number for each.
    reduced: Shape | None = None  # The axes that a pointwise loss reduces, if not all.
    keepdims: bool = False
    groups: Shape | None = None  # The axes of GROUPS, if a sum or mean has one value a group.
    cotangent: Shape | None = None  # The axes of COTANGENT, if it is given. A group is none.
    # Gives the samples' weights, for less than their values cost. None if all weigh 1.
    weighing: Formula | None = None
    columns: dict[str, np.dtype[Any]] = field(default_factory=dict)  # The formula's `extras`.
    ambiguity: Ambiguity | None = None
    # In an elastic plan, the argument whose shape gives the lengths.
    sizer: str | None = None

    @property
    def axes(self) -> Shape:
        return tuple(range(len(self.shape)))

    @property
    def sample_axes(self) -> Shape:
        return tuple(axis for axis in self.axes if axis != self.class_axis)

    @property
    def result_axes(self) -> Shape:
        if self.reduction == "none":
            return self.axes if self.each_element else self.sample_axes
        return tuple(
            a for a in self.sample_axes if self.reduced is not None and a not in self.reduced
        )

    @property
    def result_shape(self) -> Shape:
        if self.keepdims:
            return tuple(n if a in self.result_axes else 1 for a, n in enumerate(self.shape))
        return tuple(self.shape[axis] for axis in self.result_axes)

    @property
    def cotangent_varies(self) -> bool:
        """Whether the kernel reads it as an operand. A row of results is always weighed by one."""
        of_rows = self.each_element and self.class_axis is not None
        return self.cotangent is not None and (of_rows or bool(self.cotangent and self.result_axes))

    def repeats(self, shape: Shape) -> Shape:
        """The axes along which an array of this shape is broadcast."""
        padded = (1,) * (len(self.shape) - len(shape)) + shape
        return tuple(axis for axis, length in enumerate(self.shape) if padded[axis] != length)

    def axes_of(self, argument: str) -> Shape:
        if argument == GROUPS and self.groups is not None:
            return self.groups
        if argument == COTANGENT and self.cotangent is not None:
            return self.cotangent
        return next(b.axes for b in self.bindings.values() if b.argument == argument)


class Loss:
    name: str
    positional: tuple[str, ...]
    arguments: tuple[str, ...]  # Those, and then the arrays that are given by keyword.
    keywords: tuple[str, ...]  # The options and parameters, in the order that values come in.
    option_count: int
    sides: tuple[str, ...] = ()  # The distributions.
    # Whether the result has an element for each of the first argument's, which it may replace.
    works_in_place = False

    def settle(self, values: Sequence[Any], temperatures: Mapping[str, float]) -> Settings:
        raise NotImplementedError

    def bind(self, inputs: Mapping[str, Input], settings: Settings, request: Request) -> Call:
        """Check the shapes and options. This must not look at a parameter's value."""
        raise NotImplementedError
