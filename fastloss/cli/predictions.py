"""A file's rows as a distribution, and an error about them in the file's own terms."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._inputs.arrays import as_float64, is_float
from .._inputs.errors import InvalidValueError
from .._inputs.logits import Logits
from .._inputs.top_k import TopK
from .._interop.blocks import DECODED_VALUES, Block, cut
from .._runtime.call import Shape
from ..files.refusal import RefusalError
from ..files.shard import Shard, own_axes
from ..lang.shapes import squeezed

_BLOCK_VALUES, _BLOCK_ROWS = 2**25, 2**18
# The cures that the command has an option for, by name.
_FLAGS = {"ignore": "--ignore-index {ignore_index}", "logits": "--logits", "mask": "--mask"}
# Free numbers, all within 0 to 1 and in rows that sum to 1, which logits are not by chance.
_EVIDENCE = 24
_PROBED_VALUES, _MOST_PROBES = 2**16, 256


def rows_of(shard: Shard) -> Shape:
    return shard.shape[:-1] or (1,)


def sizes(block: Block) -> list[int]:
    return [part.stop - part.start for part in block]


def block_rows(shards: Sequence[Shard]) -> int:
    """How many rows of these distributions to take at a time."""
    decodes = any(shard.kind == "encoded" for shard in shards)
    return min(_BLOCK_ROWS, (DECODED_VALUES if decodes else _BLOCK_VALUES) // shards[0].shape[-1])


def check_rows(shard: Shard, own: Shape, lead: Shard, what: str) -> None:
    if squeezed(own) != squeezed(rows_of(lead)):
        raise RefusalError(
            f"{shard.name} has shape {shard.shape}, but {lead.name}, of shape {lead.shape}, needs "
            f"{what} of {(*rows_of(lead), *lead.shape[-1:] * (own != shard.shape))}"
        )


def per_row(shard: Shard, rows: Shape, block: Block) -> Any:
    """Of a file that has one number for each of these rows."""
    return shard.read((*own_axes(shard.shape, rows, block, slice(0, 1)),)).reshape(sizes(block))


def mask_of(shard: Shard, rows: Shape, block: Block) -> Any:
    values = as_float64(per_row(shard, rows, block))
    if len(odd := np.argwhere((values != 0) & (values != 1))):
        complaint = f"is {values[tuple(odd[0])]:g}, but a mask must hold only 0 and 1"
        raise refusal(shard, rows, block, InvalidValueError("mask", odd[0].tolist(), complaint))
    return values == 1


def refusal(shard: Shard, rows: Shape, block: Block, error: InvalidValueError) -> RefusalError:
    """An error about a block, with the file's own name and index, and with options as the cure."""
    row, last = error.index[: len(rows)], error.index[len(rows) :]
    moved = [(i or 0) + part.start for i, part in zip(row, block, strict=True)]
    own = own_axes(shard.shape[: len(shard.shape) - len(last)], rows, moved, 0)
    own[:1] = [i + shard.first for i in own[:1]]
    if shard.kind == "encoded":  # Any row that decodes is valid.
        return RefusalError(f"{shard.name} is damaged: its row {own} is no distribution")
    cures = [
        f"{cure.purpose}, pass {_FLAGS[cure.name].format(**cure.options)}"
        for cure in error.cures
        if cure.name in _FLAGS
    ]
    fact = InvalidValueError(shard.name, [*own, *last], error.complaint).fact
    return RefusalError("; ".join([fact, *cures]))


@dataclass(frozen=True)
class Form:
    """What the options say of the files of distributions."""

    logits: bool | None  # None if neither form was named.
    classes: int | None

    def check(self, shard: Shard, lead: Shard) -> None:
        """`lead` is the file whose classes all must have."""
        name, shape = shard.name, shard.shape
        if not shape or shape[-1] < 2:
            raise RefusalError(
                f"{name} has shape {shape}, but its last axis needs 2 or more classes"
            )
        if shard.kind == "array" and self.logits is None:
            raise RefusalError(f"say what {name} holds: pass --logits or --probabilities")
        wanted = self.classes or lead.shape[-1]
        if shape[-1] == wanted or (self.classes and shape[-1] > wanted and shard.kind != "top"):
            return
        other = f"--classes is {wanted}" if self.classes else f"{lead.name} has {wanted}"
        cure = f"; if the others are padding, pass --classes {min(wanted, shape[-1])}"
        if shard.kind == "top" and shape[-1] > wanted:
            cure += " to fastloss top"
        raise RefusalError(f"{name} has {shape[-1]} classes, but {other}{cure}")

    def read(self, shard: Shard, rows: Shape, block: Block) -> Any:
        found = shard.read((*own_axes(shard.shape[:-1], rows, block, slice(0, 1)),))
        if isinstance(found, TopK):
            shape = (*sizes(block), found.indices.shape[-1])
            return TopK(found.indices.reshape(shape), found.log_probabilities.reshape(shape))
        array = np.asarray(found).reshape(*sizes(block), shard.shape[-1])[..., : self.classes]
        return Logits(array) if self.logits or shard.kind == "encoded" else array

    def refuse_probabilities(self, shard: Shard) -> None:
        """Read as logits, they would give believable figures. Real logits end this at once."""
        if not self.logits or shard.kind != "array":
            return
        if self.classes:  # The classes that are cut off may hold some of the mass.
            Form(True, None).refuse_probabilities(shard)
        rows, classes, evidence = rows_of(shard), self.classes or shard.shape[-1], 0
        for block in itertools.islice(cut(rows, _PROBED_VALUES // classes), _MOST_PROBES):
            values = self.read(shard, rows, block).values
            if not is_float(values.dtype):
                return
            with np.errstate(all="ignore"):
                values = as_float64(values)
                sums = values.sum(-1)
                fits = (abs(sums - 1) <= 0.01) & (values >= 0).all(-1)
                padding = np.isnan(sums) | (values == values[..., :1]).all(-1)
            if not (fits | padding).all():
                return
            if (evidence := evidence + int(fits.sum()) * (classes - 1)) >= _PROBED_VALUES:
                break
        if evidence >= _EVIDENCE:
            raise RefusalError(
                f"{shard.name} holds probabilities, not logits: its rows are not negative, and "
                "sum to 1; pass --probabilities, with every array in that form"
            )
