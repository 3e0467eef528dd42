"""One file's array, or a stretch of its first axis, which is read a block at a time."""

import math
import mmap
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from .._inputs.arrays import Array
from .._interop.blocks import Block
from .._runtime.call import Shape
from .refusal import reading


class Stored(NamedTuple):
    """Where an array lies in a file."""

    path: Path
    offset: int
    dtype: np.dtype[Any]
    shape: Shape
    fortran: bool = False

    def check_end(self, exact: bool = False) -> None:
        size = self.offset + math.prod(self.shape) * self.dtype.itemsize
        if (lacking := size - self.path.stat().st_size) > 0:
            raise ValueError(f"it lacks {lacking:,} bytes")
        if exact and lacking:
            raise ValueError(f"it has {-lacking:,} bytes more than its header says")

    def map(self, block: Block) -> Array:
        """Only the bytes of one block, so that a limit on address space does not stop a file."""
        shape, block = self.shape, (*block, *(slice(0, n) for n in self.shape[len(block) :]))
        if 0 in (size := [part.stop - part.start for part in block]):
            return np.empty(size, self.dtype)
        inner = [shape[:a] if self.fortran else shape[a + 1 :] for a in range(len(shape))]
        strides = [math.prod(lengths) * self.dtype.itemsize for lengths in inner]
        start = self.offset + sum(
            x.start * stride for x, stride in zip(block, strides, strict=True)
        )
        last = sum((n - 1) * stride for n, stride in zip(size, strides, strict=True))
        mapped: Any = np.memmap(self.path, np.uint8, "r", start, last + self.dtype.itemsize)
        # Mapping small pages takes longer than scoring them. Not every system takes this hint.
        with suppress(AttributeError, OSError):
            mapped.base.madvise(mmap.MADV_HUGEPAGE)
        return np.ndarray(size, self.dtype, mapped, strides=strides)


@dataclass(frozen=True)
class Shard:
    name: str  # As it appears in messages.
    path: Path
    shape: Shape  # For a TopK, it ends in the number of all classes.
    # From slices of the first axes: an array, an encoded array of logits, or a TopK.
    fetch: Callable[[Block], Any]
    kind: Literal["array", "encoded", "top"] = "array"
    labels: Shard | None = None  # If the file brings its own.
    tokens: str | None = None  # A digest of the text that it was made from, if that is known.
    first: int = 0  # Where it begins along the file's first axis.

    def stretch(self, first: int, length: int) -> Shard:
        return replace(self, shape=(length, *self.shape[1:]), first=first, tokens=None)

    def read(self, block: Block) -> Any:
        if block:
            block = slice(block[0].start + self.first, block[0].stop + self.first), *block[1:]
        with reading(self.name, self.path.suffix):
            return self.fetch(block)


def own_axes[T](own: Shape, shape: Shape, parts: Sequence[T], filler: T) -> list[T]:
    """Something for each axis of `shape`, for a shape that differs by axes of length 1."""
    long = (part for part, length in zip(parts, shape, strict=True) if length != 1)
    return [next(long) if length != 1 else filler for length in own]
