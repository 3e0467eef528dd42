"""Line up the files' arrays, and score them block by block."""

import math
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from .._engine.compute import compute
from .._engine.distributions import OPTIONS, pose
from .._engine.faults import InvalidValueError
from .._engine.logits import Logits
from .._engine.problem import Loss, Shape
from ..comparison import compare
from .files import Source
from .refusal import RefusalError

_SCORES = Loss("scores", ("q",), ("labels",), (*OPTIONS, "ignore_index"), partial(pose, "scores"))
_BLOCK_VALUES, _BLOCK_ROWS = 2**25, 2**18


def _without_ones(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)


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
            if _without_ones(source.shape) != _without_ones(self._shapes[role]):
                raise RefusalError(
                    f"{source.name} has shape {source.shape}, but {name}, of shape {shape}, needs "
                    f"{'labels' if role == 'labels' else 'a reference'} of {self._shapes[role]}"
                )
        self._shift = int(shift)
        self.rows = (*whole[:-2], whole[-2] - self._shift)

    def blocks(self) -> Iterator[dict[str, Any]]:
        """The columns of a Report for each block of rows, in C order. There is at least one."""
        rows = self.rows
        if 0 in rows:
            yield self._score([0] * len(rows), rows)
            return
        most = max(1, min(_BLOCK_ROWS, _BLOCK_VALUES // self._shapes["q"][-1]))
        axis = next(a for a in range(len(rows)) if math.prod(rows[a + 1 :]) <= most)
        inner = rows[axis + 1 :]
        step = most // math.prod(inner)
        for outer in np.ndindex(rows[:axis]):
            for start in range(0, rows[axis], step):
                size = (*[1] * axis, min(step, rows[axis] - start), *inner)
                yield self._score([*outer, start, *[0] * len(inner)], size)

    def _score(self, corner: list[int], size: Shape) -> dict[str, Any]:
        origins = {"q": [*corner, 0], "p": [*corner, 0]}
        origins["labels"] = [*corner[:-1], corner[-1] + self._shift]
        given: dict[str, Any] = {}
        for role, source in self._sources.items():
            part = tuple(slice(o, o + n) for o, n in zip(origins[role], size, strict=False))
            block = source.open().reshape(self._shapes[role])[part]
            given[role] = Logits(block) if self._logits and role != "labels" else block
        try:
            if "p" in given:
                return compare(**given, ignore_index=self._ignore_index).columns()
            options = -1, None, None, "none", "raise", False, self._ignore_index
            return compute(_SCORES, (given["q"], given.get("labels")), options, goal="columns")
        except InvalidValueError as error:
            raise self._refusal(*error.moved(origins).args) from None

    def _refusal(self, role: str, index: tuple[int | None, ...], complaint: str) -> RefusalError:
        """The error with the file's own name and index, and with options as the cure."""
        source, (fact, _, cures) = self._sources[role], complaint.partition("; ")
        long = (i for i, length in zip(index, self._shapes[role], strict=True) if length != 1)
        own = [next(long) if length != 1 else 0 for length in source.shape]
        if label := re.search(r"ignore_index=(-?\d+)", cures):
            fact += f"; to skip such rows, pass --ignore-index {label[1]}"
        elif "Logits(" in cures:
            fact += "; for logits or log-probabilities, pass --logits"
        return RefusalError(str(InvalidValueError(source.name, own, fact)))
