"""Decide how to walk the operands' memory.

The lengths of the class axis and of the run count only by their number of bits, here and in
`tasks`, so that an elastic plan walks a shape just as that shape's own would.
"""

import math

from .._codegen.abi import Spec
from .._codegen.args import ceil_quotient
from .._codegen.flatten import TRANSPOSED
from .axes import Axis, best_axis

TILE_ROWS = 256  # Of a task whose groups share cache lines: a kilobyte or more of each class.
_ALONG_FROM = 256  # Classes from which a contiguous row fills vectors better than many rows do.
_PACKED_FROM = 64  # Classes that repay combining each row's lanes at the end.
_BROAD_FROM = 2**18  # Elements that repay a kernel of their own.
_BLOCK = 2048  # Elements that are read in order. Two operands' stay in the first-level cache.
_PREFETCH_BYTES = 8192  # What one core takes in about 400 ns, which outlasts a trip to memory.
_ACROSS_AHEAD = 2048  # Classes up to which a whole group can be fetched ahead.
_NEAR = 1024  # Bytes from one class to the next, up to which the CPU fetches ahead by itself.
_FAR_AHEAD = 8  # Steps, where they lie farther apart. A block of such lines would evict itself.
_FEW_CLASSES = 8  # Streams of memory that the CPU follows at any distance.


def roughly(length: int) -> int:
    """The greatest length with as many bits."""
    return 2 ** length.bit_length() - 1


class Tiling:
    """What a vector and a block hold, for a class axis and a list of batch axes. See `Header`."""

    def __init__(self, summed: list[Axis], batch: list[Axis], pointwise: bool, spec: Spec) -> None:
        """Of two `summed` axes, the first is flattened into the second."""
        self.width = width = spec.width
        self.element, self.classes = summed[0], summed[-1]
        # Beside a short formula, transposing the rows costs more than folding each one's lanes.
        self._along_from = 8 * width if spec.formula.effort < 1 else _ALONG_FROM
        self._along_from = min(self._along_from, _ALONG_FROM)
        self._reads_once, flattened = pointwise, len(summed) > 1
        self._choose_walk(batch, flattened)
        self.bundled = flattened or self.packed
        self.outer = [axis for axis in batch if axis is not self.run]
        self.runs = math.prod(axis.length for axis in self.outer)
        vectors = min(64, _BLOCK // width)
        if self.along:
            self.bundle, self.pitch = self.element.length if flattened else 1, width
            self.block = max(1, vectors * width // self.bundle)
            pairs = zip(self.classes.strides[:-1], self.element.strides[:-1], strict=True)
            crossed = flattened and any(0 < abs(step) < abs(lane) for step, lane in pairs)
            whole = ceil_quotient(self.block, TRANSPOSED) * TRANSPOSED
            if crossed and whole * self.bundle <= spec.block * width:
                self.block = whole
        else:
            self.bundle = self.run.length if self.packed else width
            self.pitch = width // self.bundle * self.bundle
            self.block = vectors * self.pitch // self.bundle if self.packed else spec.block

    def _choose_walk(self, batch: list[Axis], flattened: bool) -> None:
        width, classes, first = self.width, self.classes, batch[0]
        length, rows_lead = roughly(classes.length), first.pace < self.element.pace
        self.packed = rows_lead and first.length <= width and length >= _PACKED_FROM
        self.packed &= not flattened
        paces = zip(first.strides[:-1], classes.strides[:-1], strict=True)
        rows_closer = [abs(row) < abs(step) for row, step in paces if row and step]
        self._all_rows_closer = bool(rows_closer) and all(rows_closer)
        # Along a row, such an operand would cost a cache line for each element.
        crossed = any(rows_closer) and roughly(first.length) >= width
        self.shares_lines = rows_lead or crossed
        long_rows = length >= self._along_from and not self.shares_lines
        self.run = first if self.packed or flattened or long_rows else best_axis(batch, width // 2)
        rows = roughly(self.run.length)
        if flattened or self.packed:
            self.along = flattened
        elif classes.pace <= self.run.pace:
            self.along = long_rows or (length > 4 * rows and not crossed)
        else:
            self.along = rows < 4 <= length

    def wants_broad_vectors(self) -> bool:
        """They take more of each stretch of memory at once, but crowd the registers."""
        across = not (self.along or self.bundled) and self._all_rows_closer
        length, rows = self.classes.length, self.run.length
        large = length > _FEW_CLASSES and length * rows * self.runs >= _BROAD_FROM
        return across and large and (self._reads_once or rows < TILE_ROWS // 2)

    def has_short_rows(self) -> bool:
        """Then much of the time goes to what surrounds the loop over the classes."""
        return not (self.along or self.bundled) and self.classes.length < _ALONG_FROM

    def lies_in_vectors(self, operand: int, size: int) -> bool:
        """Whether whole vectors can be read where they are."""
        lane_stride = (self.element if self.along else self.run).strides[operand]
        class_stride = self.classes.strides[operand]
        if self.along or self.bundled:
            return (lane_stride, class_stride) == (size, size * self.bundle)
        # Many lines that lie far apart arrive faster in a plain copy, and evict each other.
        near = class_stride < _NEAR or self.classes.length <= _FEW_CLASSES
        near |= self._reads_once and self._all_rows_closer
        return near and lane_stride == size and class_stride >= size * self.width

    def prefetch(self, operand: int, segment: int, direct: bool) -> tuple[int, int]:
        """How far ahead of a block to prefetch, and how far to move on with each vector."""
        length, width = self.classes.length, self.width
        class_stride, row_stride = self.classes.strides[operand], self.run.strides[operand]
        step = class_stride * self.pitch // self.bundle
        far = not self.along and abs(class_stride) >= _NEAR and length > 8 * _FAR_AHEAD
        if far and direct and self._reads_once:
            return _FAR_AHEAD * step, step
        if not (self.along or (abs(class_stride) < _NEAR and abs(row_stride) < abs(class_stride))):
            length = min(length, segment)
        if self.bundled or length > (self.block if self.along else _ACROSS_AHEAD):
            return self.block * class_stride * (1 + (self.along or self.bundled)), step
        if self.along:
            rows = ceil_quotient(_PREFETCH_BYTES, abs(length * class_stride) or 1)
            return rows * row_stride, step
        tile = abs(width * length * min(row_stride, class_stride, key=abs))
        if abs(step) < abs(row_stride):
            # Short rows lie one after another, so the lines of a later group are taken in order.
            step = ceil_quotient(width * row_stride, length)
        return max(2, ceil_quotient(_PREFETCH_BYTES, tile or 1)) * width * row_stride, step
