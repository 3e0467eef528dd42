"""The likeliest classes of each row."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._codegen.float_mode import in_standard_mode
from .._codegen.scans.rankings import MOST_COUNTED
from .._codegen.scans.selection import Selection
from .._inputs import cures, tensors
from .._inputs.arrays import Array, fits_float32, result_dtype
from .._inputs.errors import InputError, InvalidValueError
from .._inputs.logits import Logits
from .._inputs.options import Axis, Errors, choice, integer
from .._inputs.top_k import TopK
from .._interop.blocks import map_rows
from .._interop.row_names import row_axes
from .._runtime.scans import scan
from ..lang.signatures import Data
from .coarse import by_rows, class_names, moved_back
from .cross_entropy import cross_entropy
from .entropy import entropy


@dataclass(frozen=True)
class _Finder:
    k: int
    temperature: float | None  # Of logits.
    normalize: bool | None
    raises: bool

    def arrays(self, array: Array) -> tuple[Array, Array]:
        """The selection gives each class relative to the first, and cross-entropy gives that."""
        k, temperature, shape = self.k, self.temperature, (*array.shape[:-1], self.k)
        given: Any = array if temperature is None else Logits(array, temperature)
        if array.shape[-1] == 1:
            self._check(given)
        indices, gaps = np.empty(shape, np.int64), np.empty(shape)
        routine = Selection(fits_float32(array.dtype), temperature is not None, k > MOST_COUNTED)
        scan(routine, array, [indices, gaps], k, [1 / (temperature or 1)])
        normalize = True if array.shape[-1] == 1 else self.normalize
        loss = cross_entropy(indices[..., 0], given, normalize=normalize, errors="nan")
        if self.raises and np.isnan(loss).any():
            self._check(given)
        with np.errstate(all="ignore"):
            return indices, np.subtract(gaps, loss[..., None], out=np.empty(shape, loss.dtype))

    def in_blocks(self, array: Any) -> TopK:
        k, found = self.k, map_rows(self._packed, 2 * self.k, float, array)
        return TopK(
            found[..., :k].astype(np.int64), found[..., k:].astype(result_dtype(array.dtype))
        )

    def _packed(self, array: Array) -> Array:
        return np.concatenate(self.arrays(array), -1, dtype=float)

    def _check(self, given: Any) -> None:
        """Entropy has the same rules, and calls its argument p too."""
        try:
            entropy(given, normalize=self.normalize, errors="raise" if self.raises else "nan")
        except InputError as error:
            error.keep(lambda cure: None if cure in (cures.AS_THEY_ARE, cures.SKIP_ROW) else cure)
            raise


@tensors.outside_graphs
@in_standard_mode
def top_k(
    p: Data, k: int, *, axis: Axis = -1, normalize: bool | None = None, errors: Errors = "raise"
) -> TopK:
    """The k likeliest classes of each row, the likeliest first, with their log-probabilities.

    They lie along the last axis of the result. A tie goes to the first class, and a row with fewer
    than k classes that have mass is padded. The options are those of `entropy`.

    >>> import fastloss as fl
    >>> top = fl.top_k([[1, 5, 2], [0, 0, 4]], 2)
    >>> top.indices.tolist(), top.log_probabilities.round(2).tolist()
    ([[1, 2], [2, -1]], [[-0.47, -1.39], [0.0, -inf]])
    """
    if tensors.is_recorded(p):
        raise tensors.without_gradient("p", "top_k")
    array, axis = by_rows("p", p, axis)
    if not 1 <= (k := integer("k", k)) <= (classes := array.shape[-1]):
        raise ValueError(f"k must be from 1 to {classes}, the number of classes, not {k}")
    finder = _Finder(
        k,
        p.temperature if isinstance(p, Logits) else None,
        choice("normalize", normalize, None, True),
        choice("errors", errors, "raise", "nan") == "raise",
    )
    try:
        top = TopK(*finder.arrays(array)) if type(array) is np.ndarray else finder.in_blocks(array)
    except InvalidValueError as error:
        raise moved_back(error, axis) from None
    top.names, top.rows = class_names("p", p, axis), row_axes("p", p, axis)
    return top
