"""Read a sparse matrix without trusting it: SciPy's own routines may crash on a malformed one."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._codegen.jobs.indices import CheckIndices
from .._inputs.arrays import Array, as_plain
from .._inputs.containers import as_array
from .._inputs.errors import Cure
from .._inputs.options import integer
from .._inputs.sparse import Sparse, is_sparse
from .._runtime import jobs
from .._runtime.call import Shape
from .argument import Argument
from .roles import Roles

_ROWS = 256  # In a task.


def _malformed(name: str, fault: str) -> ValueError:
    return ValueError(f"{name} is a malformed sparse matrix: {fault}")


def _integers(name: str, part: str, array: Any) -> Array:
    if (array := np.asarray(array)).ndim != 1 or array.dtype.kind not in "iu":
        raise _malformed(name, f"its {part} must be integers in one dimension")
    return np.ascontiguousarray(array, array.dtype if array.dtype == np.int32 else np.int64)


def _check_range(name: str, indices: Array, length: int) -> None:
    for index in (indices.min(), indices.max()) if indices.size else ():
        if not 0 <= index < length:
            raise _malformed(name, f"it has the index {index}, along an axis of length {length}")


def _compressed(
    name: str, matrix: Any, data: Array, shape: Shape
) -> tuple[tuple[Array, Array, Array], bool]:
    """Its data, indices and starts, and whether each row's indices rise."""
    indices = _integers(name, "indices", matrix.indices)
    starts = _integers(name, "indptr", matrix.indptr).astype(np.int64, copy=False)
    if len(starts) != shape[0] + 1:
        raise _malformed(name, f"its indptr has {len(starts)} entries, and not {shape[0] + 1}")
    if starts[0] != 0 or (starts[1:] < starts[:-1]).any():
        raise _malformed(name, "its indptr must begin at 0, and never fall")
    if not (count := starts[-1]) <= len(indices) == len(data):
        fault = f"its indptr ends at {count}, with {len(indices)} indices and {len(data)} values"
        raise _malformed(name, fault)
    tasks, job = -(-shape[0] // _ROWS), CheckIndices(8 * indices.itemsize)
    tables, effort = (indices, starts, np.array([shape[1]])), count / max(1, tasks) + _ROWS
    if unsorted := jobs.run(job, tasks, effort, *tables, parameters=[_ROWS]):
        _check_range(name, indices[:count], shape[1])
    return (data[:count], indices[:count], starts), not unsorted


def read_sparse(name: str, matrix: Any, class_axis: int) -> Sparse:
    """`class_axis` is -1 or -2. Rows that are compressed and in order are not copied."""
    scipy, shape = sys.modules["scipy.sparse"], (1, *matrix.shape)[-2:]
    if matrix.format == "bsr":
        rows, columns = np.floor_divide(shape, matrix.blocksize).tolist()
        _compressed(name, matrix, matrix.data, (rows, columns))
    if matrix.format not in ("csr", "csc", "coo"):
        matrix = matrix.tocoo()
    if (data := as_array(name, matrix.data)).ndim != 1:
        raise _malformed(name, "its data must have one dimension")
    dtype, data = data.dtype, as_plain(data)
    rows, classes = shape[::-1] if class_axis == -2 else shape
    along = (matrix.format == "csr") == (class_axis == -1)
    if matrix.format != "coo":
        stored = shape if matrix.format == "csr" else shape[::-1]
        parts, canonical = _compressed(name, matrix, data, stored)
        if canonical and along:
            return Sparse(*parts, classes, dtype, matrix.ndim, class_axis)
        data = parts[0]
    if dtype.kind != "f":  # Duplicates must not wrap around.
        data = data.astype(float)
    if matrix.format == "coo":
        places = [_integers(name, "coordinates", own) for own in matrix.coords]
        for own, length in zip(places, matrix.shape, strict=True):
            if len(own) != len(data):
                raise _malformed(name, f"it has {len(own)} coordinates and {len(data)} values")
            _check_range(name, own, length)
        places = [np.zeros_like(places[0]), *places][-2:][:: 1 if class_axis == -1 else -1]
        own = scipy.coo_array((data, places), (rows, classes)).tocsr()
    else:
        kind = scipy.csr_array if along else scipy.csc_array
        own = kind((data, *parts[1:]), (rows, classes)).tocsr(copy=True)
    own.sum_duplicates()
    data = np.minimum(own.data, 1) if dtype.kind == "b" else own.data
    dtype = np.dtype(np.int64) if dtype.kind in "iu" and dtype.itemsize < 8 else dtype
    parts = data, own.indices, own.indptr.astype(np.int64)
    return Sparse(*parts, classes, dtype, matrix.ndim, class_axis)


def with_sparse_sides(loss: Roles, arguments: Sequence[Any], axis: Any) -> list[Any]:
    given = dict(zip(loss.arguments, arguments, strict=True))
    number = -1 if isinstance(axis, str) else integer("axis", axis)
    if number >= 0:
        sides = [given[name] for name in loss.sides]
        number -= max(x.ndim if is_sparse(x) else Argument("q", x).ndim for x in sides)
    for name in loss.sides:
        if is_sparse(x := given[name]):  # Binding refuses any other axis.
            given[name] = read_sparse(name, x, -2 if number == -2 == -x.ndim else -1)
    return list(given.values())


def without_dense_cures(sparse: Sequence[str], cure: Cure) -> Cure | None:
    return None if cure.call or cure.arguments.keys() & sparse else cure
