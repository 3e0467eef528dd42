"""What type checkers see of a loss. P stands for the formula's own keywords.

A sum or mean over all samples is a float, and any other result an array. Typing cannot put
keyword-only options before P, so they look positional here.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol, TypedDict, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._inputs.logits import Logits
from .._inputs.options import Axes, Axis, Errors, Reduction
from .._inputs.top_k import TopK


class SparseArray(Protocol):
    def tocsr(self) -> Any: ...


type Data = ArrayLike | Logits | TopK | SparseArray | Sequence[Any] | Mapping[Any, Any]
type Floats = NDArray[np.floating[Any]]
type Reduced = Literal["sum", "mean"]


class Options(TypedDict, total=False):
    """Those that leave a result's type as it is."""

    sample_weight: Data | None
    errors: Errors


class Named(Protocol):
    __name__: str


# fmt: off
class PairLoss[**P](Named, Protocol):
    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, target: Data, prediction: Data, reduction: Reduced, axis: None = None,
        sample_weight: Data | None = None, groups: None = None, errors: Errors = "raise",
        out: None = None, *args: P.args, **kwargs: P.kwargs,
    ) -> np.float64: ...
    @overload
    def __call__(
        self, target: Data, prediction: Data, reduction: Reduction = "none", axis: Axes = None,
        sample_weight: Data | None = None, groups: Data | None = None, errors: Errors = "raise",
        out: ArrayLike | None = None, *args: P.args, **kwargs: P.kwargs,
    ) -> Floats: ...


class Measure[**P](Named, Protocol):
    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, p: Data, reduction: Reduced, axis: Axis = -1, normalize: bool | None = None,
        sample_weight: Data | None = None, errors: Errors = "raise", groups: None = None,
        keepdims: Literal[False] = False, out: None = None, *args: P.args, **kwargs: P.kwargs,
    ) -> np.float64: ...
    @overload
    def __call__(
        self, p: Data, reduction: Reduction = "none", axis: Axis = -1,
        normalize: bool | None = None, sample_weight: Data | None = None, errors: Errors = "raise",
        groups: Data | None = None, keepdims: bool = False, out: ArrayLike | None = None,
        *args: P.args, **kwargs: P.kwargs,
    ) -> Floats: ...


class Divergence[**P](Named, Protocol):
    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, p: Data, q: Data, reduction: Reduced, axis: Axis = -1, normalize: bool | None = None,
        sample_weight: Data | None = None, errors: Errors = "raise", groups: None = None,
        keepdims: Literal[False] = False, out: None = None, *args: P.args, **kwargs: P.kwargs,
    ) -> np.float64: ...
    @overload
    def __call__(
        self, p: Data, q: Data, reduction: Reduction = "none", axis: Axis = -1,
        normalize: bool | None = None, sample_weight: Data | None = None, errors: Errors = "raise",
        groups: Data | None = None, keepdims: bool = False, out: ArrayLike | None = None,
        *args: P.args, **kwargs: P.kwargs,
    ) -> Floats: ...


class AnyLoss(Named, Protocol):
    """For operands with other names, whose keywords are not checked."""

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, *arrays: Data, reduction: Reduced, axis: None = None,
        keepdims: Literal[False] = False, groups: None = None, out: None = None, **keywords: object,
    ) -> np.float64: ...
    @overload
    def __call__(self, *arrays: Data, **keywords: object) -> Floats: ...
# fmt: on
