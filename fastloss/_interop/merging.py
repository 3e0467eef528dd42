"""Classes that span several axes, or none, as one last axis: a view, if the strides allow."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._codegen.abi import SAMPLE_WEIGHT
from .._codegen.float_mode import in_standard_mode
from .._inputs.containers import is_lazy
from .._inputs.errors import InvalidValueError
from .._inputs.logits import Logits
from .._inputs.options import axis_numbers
from .._runtime import dispatch
from .._runtime.call import JUST_VALUE, Request, Shape
from .alignment import AlignedCall
from .compute import compute, fill
from .roles import Roles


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

    def merged(self, array: Any, filler: float) -> Any:
        """Rows without classes get one, which holds the `filler`."""
        if not (classes := math.prod(self._lengths)):
            dtype = np.float32 if array.dtype.itemsize <= 4 and array.dtype.kind in "fV" else float
            return np.full_like(array, filler, dtype, shape=(*self._rows, 1))
        whole = np.broadcast_to(array, self.shape)
        return whole.transpose(self._order).reshape(*self._rows, classes)

    def restored(self, array: Any) -> Any:
        array = array[..., : math.prod(self._lengths)].reshape([*self._rows, *self._lengths])
        return array.transpose(np.argsort(self._order).tolist())

    def index(self, index: Sequence[int | None], own: Shape) -> list[int | None]:
        """In an array of the shape `own`, which broadcasts."""
        *rows, last = index
        inner = [None] * len(self._inner) if last is None else np.unravel_index(last, self._lengths)
        found: dict[int, Any] = dict(zip(self._order, [*rows, *inner], strict=True))
        places = enumerate(own, len(self.shape) - len(own))
        return [None if found[a] is None else min(int(found[a]), n - 1) for a, n in places]


@in_standard_mode
def over_merged_axes(
    loss: Roles,
    arguments: Sequence[Any],
    values: tuple[Any, ...],
    out: Any = None,
    request: Request = JUST_VALUE,
    *rest: Any,
) -> Any:
    """As `compute`, for a loss whose first argument is Logits, and whose first option is `axis`."""
    given = dict(zip(loss.arguments, arguments, strict=True))
    options = dict(zip(loss.keywords, values, strict=True))
    first, *others = names = [n for n in given if n != SAMPLE_WEIGHT and given[n] is not None]
    call = AlignedCall(_Elements(names), [given[n] for n in names], values[:1], None, False)
    arrays = {n: dispatch.read(n, x)[0] for n, x in zip(names, call.arguments, strict=True)}
    merger, empty = _Merger(arrays[first], call.values[0]), 0 in arrays[first].shape
    for name in others:
        if np.broadcast_shapes(own := arrays[name].shape, merger.shape) != merger.shape:
            raise ValueError(f"{name} has shape {own}, which would enlarge {first}, {merger.shape}")
        given[name] = merger.merged(arrays[name], 0)
    given[first] = Logits(merger.merged(arrays[first], -math.inf), given[first].temperature)
    options |= {"axis": -1} | ({"errors": "nan"} if empty and loss.works_in_place else {})
    try:
        found = compute(loss, [*given.values()], (*options.values(),), None, request, *rest)
    except InvalidValueError as error:
        if error.argument not in arrays:
            raise
        index = merger.index(error.index, arrays[error.argument].shape)
        raise call.translate(error.at(index)) from None
    if request.kind == "moments":
        return found
    value, *grads = found if request.derivatives else [found]
    if loss.works_in_place:
        value = merger.restored(value)
    elif options["keepdims"]:
        reduced = range(len(merger.shape)) if options["reduction"] != "none" else merger.axes
        value = value.reshape([1 if a in reduced else n for a, n in enumerate(merger.shape)])
    if not grads:
        return value if out is None else fill(out, value, "result")
    grads = [call.given[first].placement.restored(merger.restored(grad)) for grad in grads]
    return (value, *grads) if out is None else (value, fill(out, grads[0], "gradient"))
