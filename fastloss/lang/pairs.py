"""A rowwise loss on chosen pairs of rows, which may be sparse, by its own formula."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .._codegen.jobs.pairs import Pairs, Side
from .._inputs.arrays import Array, as_floats, result_dtype, storage_of
from .._inputs.logits import Logits
from .._inputs.sparse import Sparse
from .._interop.blocks import DECODED_VALUES, like
from .._runtime import dispatch, jobs
from .._runtime.call import Call, Input, Request
from .rows import Rowwise
from .tables import recipe, table

_PAIR = 100  # The effort of a pair, beyond that of its elements.
_VALUE = Request("value", whole=False)
_PLAIN = frozendict({"axis": -1, "reduction": "none", "errors": "nan", "keepdims": False})


class _Lookup(NamedTuple):
    """A `table` of dense rows, in which the classes of sparse ones are looked up."""

    table: Array
    dtype: np.dtype[Any]  # That it counts as.


class _Operand(NamedTuple):
    side: Side
    described: Input
    tables: tuple[Array, Array, Array]
    longest: int
    length: float  # On average.


def _operand(name: str, rows: Any) -> _Operand:
    longest, length, others = 0, 0.0, (jobs.UNUSED, jobs.UNUSED)
    layout: Any = "sparse" if isinstance(rows, Sparse) else "dense"
    if logits := isinstance(rows, Logits):
        rows = rows.values
    if isinstance(rows, _Lookup):
        layout, (data, dtype) = "table", rows
    elif isinstance(rows, Sparse):
        data, dtype, others = rows.data, rows.dtype, (rows.indices, rows.starts)
        longest, length = int(rows.lengths.max(initial=0)), rows.mean_length
    else:
        data, dtype, length = as_floats(rows), rows.dtype, rows.shape[1]
    storage = storage_of(data.dtype)
    assert storage
    side = Side(name, layout, storage, 8 * others[0].itemsize)
    return _Operand(side, Input((2,), dtype, logits), (data, *others), longest, length)


def can_lump(loss: Rowwise, normalize: Any) -> bool:
    return loss.lumps and normalize in (None, True)


def _picked(rows: Any, numbers: Array) -> Any:
    if isinstance(rows, Logits):
        return like(rows, _picked(rows.values, numbers))
    numbers = np.minimum(numbers, rows.shape[0] - 1)
    return rows.dense(numbers) if isinstance(rows, Sparse) else rows[numbers]


class Paired:
    """A loss with its options, for rows whose classes come last. An invalid pair gives NaN."""

    def __init__(self, loss: Rowwise, options: Mapping[str, Any], sides: Mapping[str, Any]) -> None:
        """Of the `sides`, only the temperatures count."""
        self.loss, self.options = loss, {**options, **_PLAIN}
        self._values = tuple(map(self.options.get, loss.keywords))
        temperatures = {name: x.temperature for name, x in sides.items() if isinstance(x, Logits)}
        self.settings = loss.settle(self._values, temperatures)

    def bind(self, inputs: dict[str, Input], whole: bool = False) -> Call:
        return dispatch.bind(self.loss, inputs, self.settings, Request("value", whole=whole))

    def broadcast(
        self, sides: Mapping[str, Any], out: Array | None = None, raises: bool = False
    ) -> Any:
        """By the loss's usual kernel."""
        loss = self.loss
        named = {**self.options, **sides, **({"errors": "raise"} if raises else {})}
        values = tuple(map(named.get, loss.keywords))
        return loss.compute([*map(named.get, loss.arguments)], values, out, _VALUE)

    def fill(
        self, sides: Mapping[str, Any], classes: int, out: Array, doubts: Array | None = None
    ) -> bool:
        """A vector row by row, or the entries of a matrix that are in doubt. Is any NaN?

        Beside sparse rows, the classes that only a dense one has are lumped into one.
        """
        dense = [name for name, rows in sides.items() if not isinstance(rows, Sparse)]
        if len(dense) in (0, len(sides)):
            return self._run(sides, classes, out, doubts)
        own = getattr(rows := sides[dense[0]], "values", rows)
        how = recipe(own.dtype, getattr(rows, "temperature", None), self.options["normalize"])
        found = table(own, how, np.empty(len(own), bool))
        lookup = _Lookup(found, result_dtype(own.dtype, np.dtype("f4")))
        if not self._run({**sides, dense[0]: lookup}, classes, out, doubts):
            return False
        left, size = np.nonzero(np.isnan(out)), DECODED_VALUES // classes + 1
        for first in range(0, len(left[0]), size):
            index = tuple(numbers[first : first + size] for numbers in left)
            pairs = zip(sides.items(), (index[0], index[-1]), strict=True)
            out[index] = self.broadcast({name: _picked(rows, n) for (name, rows), n in pairs})
        return bool(np.isnan(out).any())

    def _run(
        self, sides: Mapping[str, Any], classes: int, out: Array, doubts: Array | None
    ) -> bool:
        operands = {name: _operand(name, rows) for name, rows in sides.items()}
        call = self.bind({name: x.described for name, x in operands.items()})
        found = [*operands.values()]
        own = tuple(operand.side for operand in found)
        matrix = 0 if doubts is None else out.itemsize
        job = Pairs(call.formula, call.single, own, tuple(call.parameters), matrix)
        half = 8 * (sum(operand.longest for operand in found) + 4) * (len(found) - 1)
        effort = _PAIR + sum(operand.length for operand in found) * job.formula.effort
        if doubts is not None:
            effort = effort * int(np.bitwise_count(doubts).sum()) / len(out) + doubts.shape[1]
        return jobs.run(
            job,
            len(out),
            effort,
            out,
            jobs.UNUSED if doubts is None else doubts,
            *found[0].tables,
            *found[-1].tables,
            parameters=[
                min(classes, 2**62),
                half,
                *(call.parameters | self.settings.parameters).values(),
            ],
            scratch_bytes=2 * half,
        )
