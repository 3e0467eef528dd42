"""Classes that span several axes, or none, as one last axis: a view, if the strides allow."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from .._codegen.float_mode import in_standard_mode
from .._inputs.containers import is_lazy
from .._inputs.errors import InputError, InvalidValueError
from .._inputs.logits import Logits
from .._inputs.options import axis_numbers
from .._runtime import dispatch
from .._runtime.call import COTANGENT, JUST_VALUE, Request, Shape
from .._runtime.gradients import check_cotangent
from .alignment import AlignedCall, Translator
from .blocks import converted
from .compute import by_position, fill, recorded
from .roles import PER_SAMPLE, Roles


class _Elements(Roles):
    """Has the arrays of the first one's shape aligned as those of a pointwise loss are."""

    def __init__(self, names: Sequence[str]) -> None:
        self.arguments, self.positional, self.keywords = tuple(names), (names[0],), ("axis",)


class _Merger:
    def __init__(self, array: Any, axis: Any) -> None:
        self.shape: Shape = array.shape
        self.axes = tuple(range(array.ndim)) if axis is None else axis_numbers(axis, array.ndim)
        self._inner = list(self.axes)
        if not is_lazy(array):
            self._inner.sort(key=lambda a: -abs(array.strides[a]))
        self._order = [a for a in range(array.ndim) if a not in self.axes] + self._inner
        self._lengths = [self.shape[a] for a in self._inner]
        self._rows = [n for a, n in enumerate(self.shape) if a not in self.axes]

    def spread(self, name: str, array: Any) -> Any:
        try:
            return np.broadcast_to(array, self.shape)
        except ValueError:
            fact = f"{name} has shape {array.shape}, which does not broadcast to {self.shape}"
            raise ValueError(fact) from None

    def merged(self, array: Any, filler: float) -> Any:
        """Rows without classes get one, which holds the `filler`."""
        if not (classes := math.prod(self._lengths)):
            dtype = np.float32 if array.dtype.itemsize <= 4 and array.dtype.kind in "fV" else float
            return np.full_like(array, filler, dtype, shape=(*self._rows, 1))
        return array.transpose(self._order).reshape(*self._rows, classes)

    def restored(self, array: Any) -> Any:
        array = array[..., : math.prod(self._lengths)].reshape([*self._rows, *self._lengths])
        return array.transpose(np.argsort(self._order).tolist())

    def translate(
        self, further: Translator, shapes: Mapping[str, Shape], error: InvalidValueError
    ) -> InvalidValueError:
        """Into the terms of the arrays, which had these `shapes` before they were merged."""
        if (own := shapes.get(error.argument)) is None:
            return error
        *rows, last = error.index
        inner = [None] * len(self._inner) if last is None else np.unravel_index(last, self._lengths)
        found: dict[int, Any] = dict(zip(self._order, [*rows, *inner], strict=True))
        places = enumerate(own, len(self.shape) - len(own))
        return further(error.at([found[a] and min(int(found[a]), n - 1) for a, n in places]))


@in_standard_mode
def over_merged_axes(
    loss: Roles,
    arguments: Sequence[Any],
    values: tuple[Any, ...],
    out: Any = None,
    request: Request = JUST_VALUE,
    centre: float | None = None,
    _classes: None = None,
) -> Any:
    """As `compute`, for a loss whose first argument is Logits, and whose first option is `axis`."""
    if dispatch.is_recorded(request, *arguments):
        return recorded(loss, arguments, values, out, None)
    given = {n: converted(x, np.asarray) for n, x in zip(loss.arguments, arguments, strict=True)}
    options = dict(zip(loss.keywords, values, strict=True))
    apart = *PER_SAMPLE, COTANGENT
    first, *others = names = [n for n in given if n not in apart and given[n] is not None]
    for name in PER_SAMPLE:
        if dispatch.has_names(given.get(name)) and dispatch.has_names(given[first]):
            raise ValueError(
                f"the names of {name} cannot be matched beside several axes or a named b: to "
                f"pair by position, pass np.asarray({name})"
            )
    call = AlignedCall(_Elements(names), [given[n] for n in names], values[:1], None, False)
    arrays = {n: dispatch.read(n, x)[0] for n, x in zip(names, call.arguments, strict=True)}
    merger = _Merger(arrays[first], call.values[0])
    for name in others:
        if isinstance(given[name], Logits):
            raise ValueError(f"{name} cannot be Logits")
        given[name] = merger.merged(merger.spread(name, arrays[name]), 0)
    given[first] = Logits(merger.merged(arrays[first], -math.inf), given[first].temperature)
    reduced = range(len(merger.shape)) if options["reduction"] != "none" else merger.axes
    kept = tuple(1 if a in reduced else n for a, n in enumerate(merger.shape))
    if given.get(COTANGENT) is not None and (loss.per_class or options["keepdims"]):
        seed = dispatch.read(COTANGENT, given[COTANGENT])[0]
        check_cotangent(seed.shape, merger.shape if loss.per_class else kept)
        if seed.ndim and loss.per_class:
            given[COTANGENT] = merger.merged(seed, 0)
        elif seed.ndim:
            rows = [n for a, n in enumerate(kept) if a not in merger.axes]
            given[COTANGENT] = seed.reshape(*rows, 1)
    options["axis"] = -1
    if math.prod(merger.shape[a] for a in merger.axes) != 1 or len(merger.axes) != 1:
        options["normalize"] = True  # A single class is then the filler, or was asked for.
    if loss.works_in_place and 0 in merger.shape and options["errors"] == "raise":
        options["errors"] = "nan"  # The filler makes invalid rows, of which nothing is returned.
    translate = partial(merger.translate, call.translate, {n: x.shape for n, x in arrays.items()})
    try:
        merged = [*given.values()], (*options.values(),)
        found = by_position(loss, *merged, None, request, centre, translate)
    except InputError as error:
        error.keep(loss.offered)
        raise (translate(error) if isinstance(error, InvalidValueError) else error) from None
    if request.kind == "moments":
        return found
    value, *grads = found if request.derivatives else [found]
    if request.with_value and (loss.per_class or options["keepdims"]):
        value = merger.restored(value) if loss.per_class else value.reshape(kept)
    if not grads:
        return value if out is None else fill(out, value, "result")
    grads = [call.given[first].placement.restored(merger.restored(grad)) for grad in grads]
    return (value, *grads) if out is None else (value, fill(out, grads[0], "gradient"))
