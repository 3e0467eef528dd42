"""Put into words what a kernel found invalid. This runs only on the way to an error."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .arrays import Array, as_float64, is_float
from .problem import Binding, Shape

_PIECE = 2**15


class InvalidValueError(ValueError):
    """A bad element or row. It keeps its index, for a caller who works in blocks to move."""

    def __init__(self, argument: str, index: Sequence[int | None], complaint: str) -> None:
        super().__init__(argument, tuple(index), complaint)

    def __str__(self) -> str:
        argument, index, complaint = self.args
        place = ", ".join(":" if i is None else str(i) for i in index)
        return f"{argument}[{place}] {complaint}" if index else f"{argument} {complaint}"

    def moved(self, origins: Mapping[str, Sequence[int]]) -> "InvalidValueError":
        argument, index, complaint = self.args
        pairs = zip(index, origins[argument], strict=True)
        return type(self)(argument, [i if i is None else i + o for i, o in pairs], complaint)


def without(
    explain: Callable[..., InvalidValueError], *options: str
) -> Callable[..., InvalidValueError]:
    """For a function that lacks these options: leave out the cures that name them."""

    def trimmed(*arguments: Any) -> InvalidValueError:
        argument, index, complaint = explain(*arguments).args
        fact, *cures = complaint.split("; ")
        cures = [cure for cure in cures if not any(option in cure for option in options)]
        return InvalidValueError(argument, index, "; ".join([fact, *cures]))

    return trimmed


class Rule(NamedTuple):
    holds: Callable[[Array], Array]
    text: str


def _finite_and_not_negative(x: Array) -> Array:
    return (x >= 0) & (x < np.inf)


_OR_NAN = "errors='nan' gives NaN for such a sample instead"
WEIGHT = Rule(_finite_and_not_negative, "weights must be finite and not negative")
MASS = Rule(_finite_and_not_negative, "probabilities and counts must be finite and not negative")
LOGIT = Rule(lambda x: x < np.inf, f"a logit must be finite, or -inf to mask a class; {_OR_NAN}")
NUMBER = Rule(lambda x: x == x, f"it must be a number; {_OR_NAN}")
FINITE = Rule(np.isfinite, "it must be finite")
DEVIATION = Rule(
    lambda x: (x > 0) & (x < np.inf), "a standard deviation must be positive and finite"
)
TARGET = Rule(lambda x: (x >= 0) & (x <= 1), "a target must be between 0 and 1, and comes first")
CHANCE = Rule(TARGET.holds, "a probability must be between 0 and 1; wrap logits in Logits(...)")


def _pieces(*arrays: Array) -> Iterator[tuple[int, list[Array]]]:
    """The broadcast arrays in C order, as short runs of float64 with their positions."""
    arrays = np.broadcast_arrays(*arrays)
    for start in range(0, arrays[0].size, _PIECE):
        yield start, [as_float64(array.flat[start : start + _PIECE]) for array in arrays]


def _show(array: Array, index: Sequence[int]) -> Any:
    value = np.asarray(array[tuple(index)])
    return as_float64(value)[()] if value.dtype.kind == "V" else value[()]


def broken(name: str, array: Array, index: Sequence[int], text: str) -> InvalidValueError:
    return InvalidValueError(name, index, f"is {_show(array, index)!s}, but {text}")


def _own_index(array: Array, axes: Shape, index: Sequence[int]) -> list[int]:
    return [
        index[axis] if length > 1 else 0 for axis, length in zip(axes, array.shape, strict=True)
    ]


def check_all(name: str, array: Array, rule: Rule) -> None:
    holds = rule.holds(as_float64(array))
    if not holds.all():
        raise broken(name, array, np.argwhere(~holds)[0].tolist(), rule.text)


def explain_elements(
    rules: Mapping[str, Rule], arrays: Mapping[str, Array], _: Shape
) -> InvalidValueError:
    names = [name for name in rules if name in arrays]
    shape = np.broadcast_shapes(*(arrays[name].shape for name in names))

    def fault(name: str, position: int, text: str) -> InvalidValueError:
        array, index = arrays[name], list(map(int, np.unravel_index(position, shape)))
        axes = tuple(range(len(shape) - array.ndim, len(shape)))
        return broken(name, array, _own_index(array, axes, index), text)

    for start, pieces in _pieces(*(arrays[name] for name in names)):
        values = dict(zip(names, pieces, strict=True))
        checks = [(name, ~rules[name].holds(values[name]), rules[name].text) for name in names]
        if rules.get("target") is NUMBER:
            clash = np.isinf(values["target"]) & (values["target"] == values["prediction"])
            checks.append(("prediction", clash, "so is the target, and inf - inf is undefined"))
        counted = values.get("sample_weight", 1) != 0
        found = [
            (int(bad.argmax()), n, text) for n, b, text in checks if (bad := b & counted).any()
        ]
        if found:
            offset, name, text = min(found, key=lambda entry: entry[0])
            return fault(name, start + offset, text)
    raise AssertionError("a kernel refused valid elements")


@dataclass(frozen=True)
class RowFaults:
    """Explains an invalid row of a measure of distributions."""

    bindings: Mapping[str, Binding]
    forms: Mapping[str, str]
    settings: Mapping[str, float]
    class_axis: int
    classes: int

    def __call__(self, arrays: Mapping[str, Array], row: Shape) -> InvalidValueError:
        views = {
            operand: (arrays[name], _own_index(arrays[name], axes, row))
            for operand, (name, axes, *_) in self.bindings.items()
            if name in arrays
        }
        if "sample_weight" in views:
            array, index = views["sample_weight"]
            if not WEIGHT.holds(_show(array, index)):
                return broken("sample_weight", array, index, WEIGHT.text)
        label = float(_show(*views["labels"])) if "labels" in views else None
        if label is not None and not (label.is_integer() and 0 <= label < self.classes):
            return broken(
                self.bindings["labels"].argument, *views["labels"], self._label_rule(label)
            )
        measure = self._row("measure", *views["measure"])[0] if "measure" in views else np.ones(1)
        for name in self.forms:
            only = (
                label
                if self.forms[name] == "raw" and "label_smoothing" not in self.settings
                else None
            )
            if fault := self._check_row(name, *views[name], measure, only):
                return fault
        raise AssertionError("a kernel refused a valid row")

    def _label_rule(self, label: float) -> str:
        text = f"a label must be a whole number from 0 to {self.classes - 1}"
        if not label.is_integer():
            return f"{text}; to run one distribution against many rows, pass it as p[None]"
        axis = "; if the classes lie along another axis, pass axis=" * (label > 0)
        return f"{text}; to skip such rows, pass ignore_index={int(label)}{axis}"

    def _row(self, operand: str, array: Array, index: list[int]) -> tuple[Array, int]:
        axis = self.bindings[operand].axes.index(self.class_axis)
        place: tuple[Any, ...] = (*index[:axis], slice(None), *index[axis + 1 :])
        return array[place], axis

    def _check_row(
        self, name: str, array: Array, index: list[int], measure: Array, only: float | None
    ) -> InvalidValueError | None:
        (row, axis), logits = (
            self._row(name, array, index),
            self.forms[name] in ("logits", "tempered"),
        )
        rule, total, peak = LOGIT if logits else MASS, 0.0, -np.inf
        first, stop = (0, len(row)) if only is None else (int(only), int(only) + 1)
        for start, (values, weights) in _pieces(row[first:stop], measure):
            if not (holds := rule.holds(values)).all():
                index[axis] = first + start + int(holds.argmin())
                negative = values[holds.argmin()] < 0
                cure = "wrap logits or log-probabilities in Logits(...)" if negative else _OR_NAN
                return broken(name, array, index, rule.text + f"; {cure}" * (not logits))
            with np.errstate(all="ignore"):
                total, peak = total + (values * weights).sum(), max(peak, values.max())
        place = [None if i == axis else n for i, n in enumerate(index)]
        skip = f"give the row a sample_weight of 0 to skip it; {_OR_NAN}"
        sums = "integrates" if "measure" in self.bindings else "sums"
        if logits:
            return (
                InvalidValueError(name, place, f"is all -inf; {skip}") if peak == -np.inf else None
            )
        if self.forms[name] == "raw":
            return None
        if peak == 0:
            return InvalidValueError(name, place, f"{sums} to 0, so it is no distribution; {skip}")
        # The margin covers the difference between this sum and the kernel's.
        if is_float(array.dtype) and abs(total - 1) > self.settings[f"{name} tolerance"] - 1e-12:
            return InvalidValueError(
                name,
                place,
                f"{sums} to {total:.6g}, not 1; normalize=True divides each row by that; "
                "normalize=False uses the numbers as they are; wrap logits in Logits(...); "
                "pass axis= if the classes lie along another axis",
            )
        return None
