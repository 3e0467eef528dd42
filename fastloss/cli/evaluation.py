"""Line up the files' arrays, and score them block by block."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._inputs.arrays import as_float64, is_float
from .._inputs.errors import InvalidValueError
from .._inputs.logits import Logits
from .._runtime.call import Shape
from ..evaluate.comparison import compare, scores
from ..lang.shapes import squeezed
from .files import Source
from .refusal import RefusalError

_BLOCK_VALUES, _BLOCK_ROWS = 2**25, 2**18
# The cures that the command has an option for, by name.
_FLAGS = {"ignore": "--ignore-index {ignore_index}", "logits": "--logits"}
# Free numbers, all within 0 to 1 and in rows that sum to 1, which logits are not by chance.
_EVIDENCE = 24
_PROBED_VALUES, _MOST_PROBES = 2**16, 256


class Evaluation:
    """`sources` holds q, the predictions, and may hold p, their reference, and labels."""

    def __init__(
        self, sources: dict[str, Source], logits: bool, shift: bool, ignore_index: int | None
    ) -> None:
        self._sources, self._logits, self._ignore_index = sources, logits, ignore_index
        name, shape = sources["q"].name, sources["q"].shape
        if not shape or shape[-1] < 2:
            raise RefusalError(
                f"{name} has shape {shape}, but its last axis needs 2 or more classes"
            )
        if shift and (len(shape) < 2 or shape[-2] < 2):
            wanted = "2 or more positions along the axis before the classes"
            raise RefusalError(f"--shift needs {wanted}, but {name} has shape {shape}")
        whole = shape if len(shape) > 1 else (1, *shape)
        self._shapes = {"q": whole, "p": whole, "labels": whole[:-1]}
        for role, source in sources.items():
            if squeezed(source.shape) != squeezed(self._shapes[role]):
                raise RefusalError(
                    f"{source.name} has shape {source.shape}, but {name}, of shape {shape}, needs "
                    f"{'labels' if role == 'labels' else 'a reference'} of {self._shapes[role]}"
                )
        self._shift = int(shift)
        self.rows = (*whole[:-2], whole[-2] - self._shift)

    def blocks(self) -> Iterator[dict[str, Any]]:
        """The columns of a Report for each block of rows, in C order. There is at least one."""
        if self._logits:
            for role in self._sources.keys() - {"labels"}:
                self._refuse_probabilities(role)
        for corner, size in self._cut(self.rows, _BLOCK_VALUES):
            yield self._score(corner, size)

    def _cut(self, rows: Shape, values: int) -> Iterator[tuple[list[int], Shape]]:
        """The first row and the shape of each block of about so many values."""
        if 0 in rows:
            yield [0] * len(rows), rows
            return
        most = max(1, min(_BLOCK_ROWS, values // self._shapes["q"][-1]))
        axis = next(a for a in range(len(rows)) if math.prod(rows[a + 1 :]) <= most)
        inner = rows[axis + 1 :]
        step = most // math.prod(inner)
        for outer in np.ndindex(rows[:axis]):
            for start in range(0, rows[axis], step):
                size = (*[1] * axis, min(step, rows[axis] - start), *inner)
                yield [*outer, start, *[0] * len(inner)], size

    def _refuse_probabilities(self, role: str) -> None:
        """Read as logits, they would give believable figures. Real logits end this at once."""
        source, shape, evidence = self._sources[role], self._shapes[role], 0
        for corner, size in itertools.islice(self._cut(shape[:-1], _PROBED_VALUES), _MOST_PROBES):
            block = source.read(shape, [*corner, 0], (*size, shape[-1]))
            if not is_float(block.dtype):
                return
            with np.errstate(all="ignore"):
                block = as_float64(block)
                sums = block.sum(-1)
                fits = (abs(sums - 1) <= 0.01) & (block >= 0).all(-1)
                padding = np.isnan(sums) | (block == block[..., :1]).all(-1)
            if not (fits | padding).all():
                return
            if (evidence := evidence + int(fits.sum()) * (shape[-1] - 1)) >= _PROBED_VALUES:
                break
        if evidence >= _EVIDENCE:
            raise RefusalError(
                f"{source.name} holds probabilities, not logits: its rows are not negative, and "
                "sum to 1; pass --probabilities"
                + ", with both files in that form"
                * ("p" in self._sources)
            )

    def _score(self, corner: list[int], size: Shape) -> dict[str, Any]:
        origins = {"q": [*corner, 0], "p": [*corner, 0]}
        origins["labels"] = [*corner[:-1], corner[-1] + self._shift]
        given: dict[str, Any] = {}
        for role, source in self._sources.items():
            shape = self._shapes[role]
            block = source.read(shape, origins[role], size + shape[len(size) :])
            given[role] = Logits(block) if self._logits and role != "labels" else block
        try:
            if "p" in given:
                return compare(**given, ignore_index=self._ignore_index).columns()
            return scores(**given, ignore_index=self._ignore_index)
        except InvalidValueError as error:
            raise self._refusal(error.moved(origins)) from None

    def _refusal(self, error: InvalidValueError) -> RefusalError:
        """The error with the file's own name and index, and with options as the cure."""
        source, shape = self._sources[error.argument], self._shapes[error.argument]
        long = (i for i, length in zip(error.index, shape, strict=True) if length != 1)
        own = [next(long) if length != 1 else 0 for length in source.shape]
        cures = [
            f"{cure.purpose}, pass {_FLAGS[cure.name].format(**cure.options)}"
            for cure in error.cures
            if cure.name in _FLAGS
        ]
        fact = InvalidValueError(source.name, own, error.complaint).fact
        return RefusalError("; ".join([fact, *cures]))
