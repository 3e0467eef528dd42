"""`pointwise` and `rowwise`, which make a loss of a formula."""

from collections.abc import Callable
from typing import Any, Protocol, Self, overload

from .declaration import Declaration
from .distributions.nodes import Distribution
from .domains import Domain
from .elements import Pointwise
from .graph import Expr, Value
from .rows import Rowwise
from .signatures import AnyLoss, Divergence, Measure, PairLoss


class _OfPair[**P](Protocol):
    def __call__(
        self, target: Expr, prediction: Expr, *args: P.args, **kwargs: P.kwargs
    ) -> Value: ...


class _OfOne[**P](Protocol):
    def __call__(self, p: Distribution, *args: P.args, **kwargs: P.kwargs) -> Value: ...


class _OfTwo[**P](Protocol):
    def __call__(
        self, p: Distribution, q: Distribution, *args: P.args, **kwargs: P.kwargs
    ) -> Value: ...


class _Decorator:
    def __init__(self, kind: type[Declaration], /, **domains: Domain) -> None:
        self._kind, self._domains = kind, domains

    def using(self, kind: type[Declaration], /, **domains: Domain) -> Self:
        """For a built-in loss with a subclass of its own."""
        return type(self)(kind, **domains)

    def _apply(self, formula: Callable[..., Any] | None, domains: dict[str, Domain]) -> Any:
        if formula is None:
            return self.using(self._kind, **self._domains | domains)
        return self._kind.of(formula, self._domains | domains)


class _Pointwise(_Decorator):
    """Make a loss of the formula for one element. It gets the options of `l1_loss`.

    The formula takes its arrays, then a ``*``, then any numbers as keywords. To give some of them a
    domain, name them here: ``@lang.pointwise(prediction=lang.POSITIVE)``.
    """

    @overload
    def __call__[**P](self, formula: _OfPair[P], /) -> PairLoss[P]: ...
    @overload
    def __call__(self, formula: Callable[..., Value], /) -> AnyLoss: ...
    @overload
    def __call__(self, /, **domains: Domain) -> Self: ...
    def __call__(self, formula: Any = None, /, **domains: Domain) -> Any:
        return self._apply(formula, domains)


class _Rowwise(_Decorator):
    """Make a loss of the formula for one row. It gets the options of `entropy`.

    The formula takes a `Distribution` for each array, then a ``*``, then any numbers as keywords.
    To give those a domain, name them here: ``@lang.rowwise(alpha=lang.POSITIVE)``.
    """

    @overload
    def __call__[**P](self, formula: _OfTwo[P], /) -> Divergence[P]: ...
    @overload
    def __call__[**P](self, formula: _OfOne[P], /) -> Measure[P]: ...
    @overload
    def __call__(self, formula: Callable[..., Value], /) -> AnyLoss: ...
    @overload
    def __call__(self, /, **domains: Domain) -> Self: ...
    def __call__(self, formula: Any = None, /, **domains: Domain) -> Any:
        return self._apply(formula, domains)


def typed[Typed](signature: Callable[..., Typed]) -> Callable[[Any], Typed]:
    """Show type checkers this protocol, for a built-in loss that none of `signatures` fits."""
    return lambda loss: loss


pointwise, rowwise = _Pointwise(Pointwise), _Rowwise(Rowwise)
