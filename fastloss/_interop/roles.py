"""What each argument of a loss is for, which decides how its names are matched."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from .._codegen.abi import SAMPLE_WEIGHT
from .._inputs.errors import Cure
from .._inputs.options import axis_number
from .._inputs.top_k import TOP_K_SERVES
from .._runtime.call import GROUPS, Loss, Request, Shape

# The arguments that have one value a sample, and broadcast to the samples.
PER_SAMPLE = SAMPLE_WEIGHT, GROUPS, "mask"


class Roles(Loss):
    labels: str | None = None  # May hold labels. It is the first side, or no side at all.
    class_weights: str | None = None
    grid: str | None = None  # The points that densities are sampled at.
    adapted: int | None = None  # The place of a small argument that `adapt` reads.
    implies_logits = False  # Whether its array is logits without the marker too.
    per_class = False  # Whether a row has a result for each class.
    compute: ClassVar[Callable[..., Any]]  # What every call goes through.

    @property
    def with_cotangent(self) -> Roles:
        raise NotImplementedError

    @property
    def identity(self) -> tuple[Any, ...]:
        raise NotImplementedError

    def adapt(self, arguments: Sequence[Any], values: tuple[Any, ...]) -> tuple[Any, Any]:
        """New arguments and values, from those of a call that has the `adapted` one."""
        raise NotImplementedError

    def from_top_k(
        self,
        arguments: Sequence[Any],
        values: tuple[Any, ...],
        out: Any,
        request: Request,
        centre: float | None,
    ) -> Any:
        """As `compute`, where the first argument is a TopK."""
        raise TypeError(f"{self.positional[0]} is a TopK, {TOP_K_SERVES}")

    def from_sparse(
        self,
        arguments: Sequence[Any],
        values: tuple[Any, ...],
        request: Request,
        centre: float | None,
    ) -> Any:
        """As `dispatch.run`, where some of the sides are `Sparse`."""
        raise NotImplementedError

    def offered(self, cure: Cure) -> Cure | None:
        """The cure as it serves this loss, if it does."""
        raise NotImplementedError


def are_labels(p: Shape, q: Shape, axis: object) -> bool:
    """Whether p has one value for each row of q."""
    if len(p) == len(q) and q:
        axis = axis_number(axis, len(q))
        return p[axis] == 1 != q[axis]
    return len(p) == len(q) - 1
