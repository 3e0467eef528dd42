"""A rowwise loss of sparse rows, in time that follows their stored entries."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._codegen.abi import SAMPLE_WEIGHT
from .._inputs.arrays import as_float64
from .._inputs.errors import InvalidValueError
from .._inputs.sparse import Sparse
from .._interop import blocks
from .._runtime import dispatch
from .._runtime.call import GROUPS, Call, Request, Settings
from .decorators import pointwise
from .distributions.forms import LABELS
from .distributions.labels import IGNORED
from .graph import Expr
from .pairs import Paired, can_lump
from .rows import Rowwise

# A single sparse row beside many is looked up too, if it is so much longer than they.
_LONGER = 4


@pointwise
def _sample(value: Expr) -> Expr:
    """Gives the rows' values their weights, groups, sums and moments."""
    return value


def reads_stored_entries(loss: Rowwise, call: Call) -> bool:
    """Not with a number for each class, such as a class weight or a grid."""
    plain = call.bindings.keys() <= {*loss.sides, LABELS, SAMPLE_WEIGHT} and not call.each_element
    return plain and len(loss.sides) <= 2 and len(call.shape) <= 2


def run(
    loss: Rowwise,
    arguments: Sequence[Any],
    values: tuple[Any, ...],
    request: Request,
    centre: float | None,
) -> Any:
    """As `dispatch.run`. Where the work is as large as dense rows, it is left to `blocks`."""
    given, arrays, settings, call = blocks.bound(loss, arguments, values, request)
    if call.ambiguity:
        call.ambiguity.check(call.ambiguity.flags_of(arrays))
    options, sides = dict(zip(loss.keywords, values, strict=True)), None
    if request.kind in ("value", "moments") and reads_stored_entries(loss, call):
        sides = _sides(loss, call, given, arrays, options["normalize"])
    if sides is None:
        return blocks.run(loss, arguments, values, request._replace(whole=False), centre)
    weights, found = arrays.get(SAMPLE_WEIGHT), np.empty([call.shape[a] for a in call.sample_axes])
    if IGNORED in settings.facts:
        kept = as_float64(arrays["p"]).reshape(-1) != settings.parameters[IGNORED]
        weights = np.where(kept, 1 if weights is None else as_float64(weights), 0)
        weights, options[IGNORED] = weights.reshape(weights.shape[: found.ndim]), None
    classes = call.shape[call.class_axis or 0]
    spoilt = Paired(loss, options, sides).fill(sides, classes, found.reshape(-1))
    if spoilt or weights is not None or call.reduction != "none" or request.kind != "value":
        sample: Any = _sample
        own = call.reduction, None, options["errors"]
        try:
            samples = found, weights, arrays.get(GROUPS)
            found = dispatch.run(sample, samples, own, None, request, centre)
        except InvalidValueError as error:
            if error.argument != "value":
                raise
            raise _explained(call, arrays, settings, error.index) from None
    if request.kind == "moments" or call.groups is not None:
        return found
    with np.errstate(over="ignore"):
        dtype = call.dtype if call.reduction == "none" else float
        return np.asarray(found, dtype).reshape(call.result_shape)[()]


def _sides(
    loss: Rowwise, call: Call, given: Mapping[str, Any], arrays: Mapping[str, Any], normalize: Any
) -> dict[str, Any] | None:
    """Each as sparse rows, or one as a single dense row, if they can be had so."""
    classes = call.shape[call.class_axis or 0]
    sides: dict[str, Any] = {
        name: x.by_rows() for name in loss.sides if isinstance(x := arrays[name], Sparse)
    }
    if LABELS in call.bindings:
        return None if "p" in sides else {"p": _one_hot(arrays["p"], classes), **sides}
    for name, other in itertools.permutations(loss.sides if can_lump(loss, normalize) else (), 2):
        if other not in sides or math.prod(arrays[name].shape) != classes:
            continue
        many = sides[other]
        if name not in sides or (
            sides[name].mean_length > _LONGER * many.mean_length
            and classes < sides[name].mean_length * many.shape[0]
        ):
            sides[name] = blocks.like(given[name], np.asarray(arrays[name]).reshape(1, classes))
            return {side: sides[side] for side in loss.sides}
    return sides if len(sides) == len(loss.sides) else None


def _one_hot(labels: Any, classes: int) -> Sparse:
    """An invalid label gives an empty row."""
    labels = np.ravel(labels if labels.dtype.kind in "iu" else as_float64(labels))
    valid = (labels >= 0) & (labels < classes) & (np.floor(labels) == labels)
    indices, starts = labels[valid].astype(np.int64), np.append(0, valid.cumsum())
    return Sparse(np.ones(len(indices), np.float32), indices, starts, classes, np.dtype("f4"))


def _explained(
    call: Call, arrays: Mapping[str, Any], settings: Settings, sample: Sequence[Any]
) -> ValueError:
    """Each sparse array is stood in for by the invalid row's stored entries, and a 0."""
    shown, stored, number = dict(arrays), {}, sum(sample)
    for name, array in arrays.items():
        if isinstance(array, Sparse):
            rows = array.by_rows()
            own = rows[(first := min(number, rows.shape[0] - 1)) : first + 1]
            stored[name], row = own.indices[own.stored], np.append(own.data[own.stored], False)
            row = np.broadcast_to(row.astype(array.dtype), (rows.shape[0], len(row)))
            shown[name] = row[0] if array.ndim == 1 else row.T if array.class_axis == -2 else row
    place = tuple(0 if axis == call.class_axis else number for axis in call.axes)
    error = call.explain(shown, call.parameters | settings.parameters, place)
    if isinstance(error, InvalidValueError) and error.argument in stored:
        index, axis = list(error.index), arrays[error.argument].class_axis
        if index[axis] is not None:
            index[axis] = int(stored[error.argument][index[axis]])
        return error.at(index)
    return error
