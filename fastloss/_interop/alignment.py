"""Line up all the arguments of one call, and put its errors and gradient back in their terms."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._inputs import cures, names
from .._inputs.containers import is_lazy
from .._inputs.errors import InputValueError, InvalidValueError
from .._inputs.frames import Held
from .._inputs.options import axis_number, label
from .argument import Argument, Placement
from .classes import match_classes, name_columns, refuse_table_of_counts, weights_by_class
from .dimensions import match_dimensions
from .labels import IGNORED, column_numbers, runs_along_classes
from .roles import PER_SAMPLE, Roles, are_labels
from .samples import Along, check_samples


@dataclass
class Translator:
    """Rewords an error about the aligned arrays. It holds none of their data."""

    placements: dict[str, Placement]
    # For an argument whose bad elements were replaced by a code: what that code stands for.
    complaints: dict[str, str] = field(default_factory=dict)

    def __call__(self, error: InvalidValueError) -> InvalidValueError:
        name, index = error.argument, self.placements[error.argument].index(error.index)
        if name in self.complaints and None not in index:
            ways = cures.SKIP_ROW, cures.OR_NAN
            return InvalidValueError(name, index, self.complaints[name], ways)
        return error.at(index)


class AlignedCall:
    def __init__(
        self,
        loss: Roles,
        arguments: Sequence[Any],
        values: tuple[Any, ...],
        classes: Any,
        batch: bool,
    ) -> None:
        """A `batch` is one of several, whose labels must all be read in one way."""
        self._batch = batch
        self._loss, self._options = loss, dict(zip(loss.keywords, values, strict=True))
        named = zip(loss.arguments, arguments, strict=True)
        self.given = given = {
            name: Argument(name, value)
            for name, value in named
            if value is not None or name in loss.positional
        }
        self.translate = Translator({name: a.placement for name, a in given.items()})
        self._labels: Held | None = None  # As the caller wrote them, if they were encoded.
        self._options["axis"] = match_dimensions(loss, given, self._options)
        if loss.sides:
            self._match_rows(classes)
        else:
            every = list(range(max(argument.ndim for argument in given.values())))
            self._check_samples(dict.fromkeys(given, every))
        self.arguments = [given[name].plain() if name in given else None for name in loss.arguments]
        self.values = tuple(self._options.values())

    def explain(self, error: InvalidValueError) -> InvalidValueError:
        """As `translate`, but with the bad label where that is at hand."""
        found, labels = self.translate(error), self._labels
        if error.argument != self._loss.labels or labels is None or is_lazy(labels.values):
            return found
        value: Any = np.asarray(labels.decoded())[error.index]
        value = value.item() if isinstance(value, np.generic) else value
        marker = isinstance(value, int) and value < -1 and self._options["ignore_index"] is None
        complaint = f"is {value!r}, which {found.complaint}"
        ways = [cures.ignore(value)] if marker else found.cures
        return InvalidValueError(found.argument, found.index, complaint, ways)

    def _match_rows(self, classes: Any) -> None:
        loss, given = self._loss, self.given
        ndim = max(given[name].ndim for name in loss.sides)
        if not ndim:
            return
        for name in loss.sides:
            refuse_table_of_counts(given[name])
        axis, labels = axis_number(self._options["axis"], ndim), self._find_labels(classes)
        sides = [(given[n], axis - ndim + given[n].ndim) for n in loss.sides if n != labels]
        if any(own < 0 for _, own in sides):  # Binding says what is wrong with these shapes.
            return
        every = list(range(ndim))
        rows = every[:axis] + every[axis + 1 :]
        spans = {argument.name: every for argument, _ in sides} | dict.fromkeys(PER_SAMPLE, rows)
        if labels:
            spans[labels] = every if given[labels].ndim == ndim else rows
        on_a_grid = loss.grid in given  # Its points cannot be reordered.
        self._check_samples(spans, None if on_a_grid else axis)
        if not on_a_grid:
            self._match_classes(sides, given[labels] if labels else None, classes)
            for argument, _ in sides:
                self._keep_counts(argument)

    def _find_labels(self, classes: Any) -> str | None:
        name = self._loss.labels
        if name != "p":
            return name if name in self.given else None
        p, q = self.given["p"], self.given["q"]
        if p.temperature is not None or not are_labels(p.shape, q.shape, self._options["axis"]):
            return None
        axis = axis_number(self._options["axis"], q.ndim)
        theirs = q.names(axis) if classes is None else name_columns(classes, (q, axis))
        if not runs_along_classes(p, q, axis, theirs):
            return "p"
        p.move_axes(range(q.ndim - p.ndim, q.ndim), q.ndim)
        q.held.names.setdefault(axis, range(q.shape[axis]))
        return None

    def _check_samples(self, spans: dict[str, list[int]], class_axis: int | None = None) -> None:
        """`spans` has the axes that each argument lines up with, at their ends."""
        by_axis: defaultdict[int, list[Along]] = defaultdict(list)
        lead = max(self.given.values(), key=lambda argument: argument.ndim)
        for name, argument in self.given.items():
            axes = spans.get(name, [])
            flat = name in PER_SAMPLE and argument.ndim == 1 < len(axes)
            if flat and argument.shape[0] == lead.shape[axes[0]] > 1:
                # Binding asks which axis is meant, and its cure for the first drops the names.
                own, last = argument.names(0), lead.names(axes[-1])
                as_last = own is not None and last is not None and names.are_equal(own, last)
                axes = axes if as_last else axes[:1]
            for place in argument.held.names if argument.ndim <= len(axes) else ():
                if not (place == 1 and argument.shape[1:] == (1,)):  # One column pairs in one way.
                    by_axis[axes[place - argument.ndim]].append((argument, place))
        for axis in by_axis.keys() - {class_axis}:
            check_samples(by_axis[axis])

    def _match_classes(self, sides: list[Along], labels: Argument | None, stated: Any) -> None:
        (p, p_axis), (q, axis) = sides[0], sides[-1]
        count = q.shape[axis]
        if stated is not None:
            stated, theirs = name_columns(stated, sides[-1]), p.names(p_axis)
            unnamed = q.names(axis) is None or names.is_default(q.names(axis))
            # Beside labels, `classes` is there for those, and need not be what p calls its columns.
            related = not names.is_unnamed(theirs) and names.overlap(theirs, stated)
            if unnamed and (related or not labels):
                q.held.names[axis] = stated
        classes, contested = match_classes(sides)
        numbers = range(q.shape[axis])
        if stated is not None:  # Classes that only p has keep their own names.
            classes = [*stated, *names.listed(() if classes is None else classes)[len(stated) :]]
        readings = [numbers] if classes is None else [classes, numbers]
        if labels and not self._encode(labels, classes, stated is not None):
            readings.reverse()
            if contested is not None and stated is None:
                raise InputValueError(
                    "p and q order their classes differently, and the labels are column numbers",
                    [cures.column_numbers(count)],
                )
        if weights := self.given.get(self._loss.class_weights or ""):
            if weights.ndim == 1 and not names.is_unnamed(weights.names(0)):
                weights.replace(weights_by_class(weights, readings, bool(labels)))
            elif contested is not None:
                code = f"dict(zip({contested}, {{}}))"
                raise InputValueError(
                    "p and q order their classes differently, and class_weight has no names",
                    [cures.convert("class_weight", "if it is in q's order", code)]
                    * bool(contested),
                )

    def _encode(self, labels: Argument, classes: names.Names | None, stated: bool) -> bool:
        if classes is None:
            return False
        ignored = self._options["ignore_index"]
        if not (ignored is None or isinstance(ignored, str)):
            ignored = int(label("ignore_index", ignored))
        encoded = column_numbers(labels.held, classes, ignored, stated, self._batch)
        if encoded is None:
            return False
        self._labels = replace(labels.held)
        labels.replace(encoded)
        self._options["ignore_index"] = None if ignored is None else IGNORED
        self.translate.complaints[labels.name] = f"is not among the classes {names.show(classes)}"
        return True

    def _keep_counts(self, side: Argument) -> None:
        """Missing values have made floats of counts, which would then have to sum to 1."""
        values = side.held.values
        if not (side.held.whole and side.temperature is None and values.dtype.kind == "f"):
            return
        if not ((values < 0) | (values >= 2.0**63) | (values > np.floor(values))).any():
            side.replace(np.nan_to_num(values, nan=-1).astype(np.int64))
            self.translate.complaints[side.name] = "is nan: its count is missing"
