"""Put into words why a kernel found a row invalid, and what the caller may have meant."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..._codegen.abi import SAMPLE_WEIGHT
from ..._inputs import cures
from ..._inputs.arrays import Array, as_float64, is_float
from ..._inputs.errors import Cure, InvalidValueError
from ..._interop.roles import Roles
from ..._runtime.call import Binding, Shape
from ..domains import WEIGHT, Domain
from ..faults import breach, broken, element, own_index, pieces, undefined
from .forms import LABELS, MEASURE, Forms, tolerance_of
from .labels import IGNORED

_MASS = Domain(0, math.inf, WEIGHT.text, open_high=True, subject="probabilities and counts")
_LOGIT = Domain(
    -math.inf, math.inf, "finite, or -inf to mask a class", open_high=True, subject="a logit"
)
_MARKERS = -100, 255  # What torch and segmentation masks use for a row to skip.


@dataclass(frozen=True)
class RowFaults:
    loss: Roles
    bindings: Mapping[str, Binding]
    forms: Forms
    shape: Shape
    class_axis: int
    domains: Mapping[str, Domain] = frozendict()  # Of operands with rules of their own.

    def __call__(
        self, arrays: Mapping[str, Array], parameters: Mapping[str, float], row: Shape
    ) -> InvalidValueError:
        views = {
            operand: (arrays[name], own_index(arrays[name], axes, row))
            for operand, (name, axes, *_) in self.bindings.items()
        }
        if SAMPLE_WEIGHT in views and not WEIGHT.holds(element(*views[SAMPLE_WEIGHT])):
            return breach(SAMPLE_WEIGHT, *views[SAMPLE_WEIGHT], WEIGHT)
        for name, domain in self.domains.items():
            if fault := self._outside(name, arrays[name], domain, row):
                return fault
        label, classes = None, self.shape[self.class_axis]
        if LABELS in views:
            label = float(element(*views[LABELS]))
            if not (label.is_integer() and 0 <= label < classes):
                text = f"a label must be a whole number from 0 to {classes - 1}"
                ways = self._label_cures(views[LABELS][0], label, parameters[IGNORED])
                return broken(self.bindings[LABELS].argument, *views[LABELS], text, ways)
        measure = self._row(MEASURE, *views[MEASURE])[0] if MEASURE in views else np.ones(1)
        faults = []
        for name, form in self.forms.items():
            check = partial(
                self._check_row,
                name,
                arrays,
                views[name][1],
                measure,
                parameters[tolerance_of(name)],
            )
            # Of raw numbers, the loss may have read the labelled one alone.
            if fault := (form == "raw" and check(label)) or check(None):
                faults.append(fault)
        if not faults:
            name = next(reversed([*self.forms]))
            complaint = f"is in a sample {undefined(self.loss.name)}"
            return InvalidValueError(
                name, self._whole(name, views[name][1]), complaint, [cures.OR_NAN]
            )
        if all(cures.logits(fault.argument) in fault.cures for fault in faults):
            both = cures.logits(*(fault.argument for fault in faults))
            faults[0].cures = tuple(both if c.name == both.name else c for c in faults[0].cures)
        return faults[0]

    def _outside(
        self, name: str, array: Array, domain: Domain, row: Shape
    ) -> InvalidValueError | None:
        index: list[Any] = [*row]
        index[self.class_axis] = slice(None)
        for start, (values,) in pieces(np.broadcast_to(array, self.shape)[tuple(index)]):
            if not (holds := domain.holds(values)).all():
                index[self.class_axis] = start + int(holds.argmin())
                return breach(
                    name, array, own_index(array, self.bindings[name].axes, index), domain
                )
        return None

    def _whole(self, operand: str, index: list[int]) -> list[int | None]:
        axes = self.bindings[operand].axes
        return [None if axis == self.class_axis else i for axis, i in zip(axes, index, strict=True)]

    def _label_cures(self, labels: Array, label: float, ignored: float) -> list[Cure]:
        count, axis = self.shape[self.class_axis], self.class_axis
        if not np.isfinite(label):
            return [cures.SKIP_ROW, cures.OR_NAN]
        if not label.is_integer():
            fits = axis and labels.ndim < len(self.shape) and labels.shape[axis - 1] == count
            return [cures.one_against_many("p")] if fits and self.loss.labels == "p" else []
        distinct = as_float64(np.unique(labels))
        distinct = distinct[np.isfinite(distinct) & (distinct != ignored)]
        low, high = int(distinct[0]), int(distinct[-1])
        # Labels from 1, or around 0, have one bad value too. Skipping it would hide the shift.
        names = None
        if label not in _MARKERS:
            if low >= 1 and high == count:
                names = range(1, count + 1)
            elif high == -low and count == 1 - 2 * low:
                names = range(low, 1 - low)
            elif len(distinct) == count <= 20:  # More would not read well in a message.
                names = distinct.astype(int).tolist()
        found = []
        if label not in _MARKERS and len(distinct) <= count:
            found.append(cures.classes(... if names is None else names))
        alone = np.sum((distinct < 0) | (distinct >= count)) == 1
        # But -1 beside 0 is as often padding.
        if alone and (names is None or (label == -1 and 0 in distinct)) and math.isnan(ignored):
            found.append(cures.ignore(int(label)))
        for other, length in enumerate(self.shape):
            rows = self.shape[:other] + self.shape[other + 1 :]
            if other != axis and labels.shape == rows and 0 <= low <= high < length:
                found.append(cures.other_axis(other))
        return found

    def _row(self, operand: str, array: Array, index: list[int]) -> tuple[Array, int]:
        axis = self.bindings[operand].axes.index(self.class_axis)
        place: tuple[Any, ...] = (*index[:axis], slice(None), *index[axis + 1 :])
        return array[place], axis

    def _of_logits(self, name: str) -> bool:
        return self.forms[name] in ("logits", "tempered")

    def _check_row(
        self,
        name: str,
        arrays: Mapping[str, Array],
        index: list[int],
        measure: Array,
        tolerance: float,
        only: float | None,
    ) -> InvalidValueError | None:
        array, logits = arrays[name], self._of_logits(name)
        row, axis = self._row(name, array, index)
        as_logits = [cures.logits(name)] * (MEASURE not in self.bindings)
        total, peak = 0.0, -np.inf
        first, stop = (0, len(row)) if only is None else (int(only), int(only) + 1)
        for start, (values, weights) in pieces(row[first:stop], measure):
            if not (holds := (_LOGIT if logits else _MASS).holds(values)).all():
                index[axis] = first + start + int(holds.argmin())
                if logits:
                    return breach(name, array, index, _LOGIT)
                ways = [cures.OR_NAN]
                if values[holds.argmin()] < 0:
                    ways = [*self._as_binary(arrays, name), *self._as_samples(), *as_logits]
                return broken(name, array, index, _MASS.rule, ways)
            with np.errstate(all="ignore"):
                total, peak = total + (values * weights).sum(), max(peak, values.max())
        place = self._whole(name, index)
        skip = [cures.SKIP_ROW, cures.OR_NAN]
        sums = "integrates" if MEASURE in self.bindings else "sums"
        if logits:
            return InvalidValueError(name, place, "is all -inf", skip) if peak == -np.inf else None
        if self.forms[name] == "raw":
            return None
        binary = self._as_binary(arrays)
        if peak == 0:
            complaint = f"{sums} to 0, so it is no distribution"
            return InvalidValueError(name, place, complaint, binary + skip)
        # The margin covers the difference between this sum and the kernel's.
        if is_float(array.dtype) and abs(total - 1) > tolerance - 1e-12:
            ways = [cures.normalize(), cures.AS_THEY_ARE, *as_logits]
            ways += [cures.other_axis()] * (len(self.shape) > 1)
            if not binary:
                ways = self._as_samples() + ways
            elif len(self.shape) == 1 and not self._of_logits("q") and not _is_one(arrays["q"]):
                ways = []  # One label and one probability for each sample.
            elif name == "p":
                ways = [cures.MULTI_HOT, cures.normalize()]
            return InvalidValueError(name, place, f"{sums} to {total:.6g}, not 1", binary + ways)
        return None

    def _as_binary(self, arrays: Mapping[str, Array], negative: str = "") -> list[Cure]:
        """If p looks like binary labels. `negative` names an argument that is no probability."""
        if self.loss.labels != "p" or "p" not in self.forms or self._of_logits("p"):
            return []
        if arrays["p"].shape != arrays["q"].shape:
            return []
        p, q = next(pieces(arrays["p"], arrays["q"]))[1]
        logits = self._of_logits("q") or negative == "q"
        fits = np.isin(p, (0, 1)).all() and (logits or ((q >= 0) & (q <= 1)).all())
        return [cures.binary("p", "q", logits)] if fits else []

    def _as_samples(self) -> list[Cure]:
        plain = len(self.shape) == 1 and not any(map(self._of_logits, self.forms))
        fits = plain and not {LABELS, MEASURE} & self.bindings.keys()
        return [cures.histogram(*self.forms)] if fits else []


def _is_one(row: Array) -> bool:
    with np.errstate(all="ignore"):
        return abs(sum(values.sum() for _, (values,) in pieces(row)) - 1) <= 0.01
