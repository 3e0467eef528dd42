"""Functions of a plain array of logits: logsumexp, softmax and log_softmax."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol, Unpack

from numpy.typing import ArrayLike

from .. import lang
from .._codegen.abi import SAMPLE_WEIGHT
from .._codegen.formula import Formula
from .._inputs import cures
from .._inputs.errors import InputValueError
from .._inputs.logits import Logits
from .._inputs.options import Axes, Errors, Reduction
from .._interop.compute import compute
from .._interop.merging import over_merged_axes
from .._runtime.call import GROUPS, Call, Input, Request, Settings, Shape
from .._runtime.dispatch import has_names
from ..lang import Distribution, Expr, shapes
from ..lang.decorators import typed
from ..lang.distributions.faults import RowFaults
from ..lang.distributions.forms import Forms
from ..lang.domains import WEIGHT
from ..lang.graph import lift, node
from ..lang.math import given, with_slopes
from ..lang.rows import Rowwise
from ..lang.signatures import Data, Floats, Named, Options
from .softmax_terms import LogSumExp, Softmax, WeightedLogSumExp


def _are_named(z: Any, b: Any) -> bool:
    return has_names(b) and has_names(z)


def _refuse_unclear_weights(shape: Shape, call: Call) -> None:
    """NumPy lays one dimension along the last axis, but weights often follow the classes."""
    after = len(call.shape) - 1 - (axis := call.class_axis or 0)
    if after and len(shape) == 1 and shape[0] == call.shape[axis] > 1:
        last = shape[0] == call.shape[-1]
        raise InputValueError(
            f"b has shape {shape}, which fits the class axis {axis} of {call.shape}, but would "
            "broadcast along the last",
            [cures.along("b", "class", ":" + ", None" * after)]
            + [cures.along("b", "last", "None")] * last,
        )


class _OfLogits(Rowwise):
    """Its array is logits with or without the marker, and `axis` may be several, or None."""

    implies_logits = True

    def compute(self, arguments: Sequence[Any], values: tuple[Any, ...], *rest: Any) -> Any:
        if not isinstance(arguments[0], Logits):
            arguments = Logits(arguments[0]), *arguments[1:]
        axis = values[0]
        if axis is None and getattr(arguments[0].values, "ndim", 0) == 1:
            axis, values = -1, (-1, *values[1:])
        elif isinstance(axis, tuple | list) and len(axis) == 1:
            axis, values = axis[0], (axis[0], *values[1:])
        single = type(axis) is int or not (axis is None or isinstance(axis, tuple | list))
        # Weights pair with the logits element by element, and so must their names.
        if single and not ("b" in self.arguments and _are_named(arguments[0], arguments[2])):
            try:
                return compute(self, arguments, values, *rest)
            except shapes.NoClasses:
                pass
        return over_merged_axes(self, arguments, values, *rest)


class _Softmax(_OfLogits):
    fixed = frozendict({"reduction": "none", "keepdims": False, SAMPLE_WEIGHT: None, GROUPS: None})
    works_in_place = True

    def handmade(self, forms: Forms, facts: frozenset[str]) -> Formula:
        return Softmax(forms["z"] == "tempered", logarithm=self.graph.root.op == "log_prob")


class _LogSumExp(_OfLogits):
    fixed = frozendict({"normalize": True})  # A sum of one term is that term, and hides nothing.
    keyword_arrays = SAMPLE_WEIGHT, "b"

    def handmade(self, forms: Forms, facts: frozenset[str]) -> Formula:
        return (WeightedLogSumExp if "b" in facts else LogSumExp)(forms["z"] == "tempered")

    def bind(self, inputs: Mapping[str, Input], settings: Settings, request: Request) -> Call:
        call, domains = super().bind(inputs, settings, request), {"z": lang.NUMBER}
        if "b" in inputs:
            if request.whole:
                _refuse_unclear_weights(inputs["b"].shape, call)
            call.bindings["b"] = shapes.weights_of_elements("b", inputs["b"], call.shape)
            domains["b"] = WEIGHT
        assert isinstance(call.explain, RowFaults)
        call.explain = replace(call.explain, domains=domains)
        return call


# fmt: off
class _Reducing(Named, Protocol):
    def __call__(
        self, z: Data, *, axis: Axes = -1, b: Data | None = None, keepdims: bool = False,
        reduction: Reduction = "none", groups: Data | None = None, out: ArrayLike | None = None,
        **options: Unpack[Options],
    ) -> Floats: ...


class _Mapping(Named, Protocol):
    def __call__(
        self, z: Data, *, axis: Axes = -1, normalize: bool | None = None, errors: Errors = "raise",
        out: ArrayLike | None = None,
    ) -> Floats: ...
# fmt: on


@typed(_Reducing)
@lang.rowwise.using(_LogSumExp)
def logsumexp(z: Distribution, *, b: Data | None = None) -> Expr:
    """``log Σ b·exp(z)`` along `axis`, which may be a tuple, or None for all.

    z is an array, or `Logits` with a temperature. The weights `b` broadcast to it, and are not
    negative. A row without terms gives -inf, and one that holds inf gives inf. `keepdims`,
    `reduction`, `sample_weight`, `errors` and `out` are those of `entropy`.

    >>> import fastloss as fl
    >>> fl.logsumexp([[0, -50], [1000, float("-inf")]])
    array([1.92874985e-22, 1.00000000e+03])
    """
    # This graph serves only for the Hessian, so it may drop what is constant.
    x, weights = node("operand", data="z"), lift(b)
    held = lang.where(weights > 0, x, -math.inf)
    terms = (held - with_slopes(lang.max(held))) * node("inverse temperature", data="z")
    terms += lang.log(weights)
    weighed = lang.log(lang.sum(lang.exp(terms - with_slopes(lang.max(terms)))))
    return lang.where(given(b), weighed, node("log-sum-exp", x, data="z"))


@typed(_Mapping)
@lang.rowwise.using(_Softmax)
def softmax(z: Distribution) -> Expr:
    """``exp(z) / Σ exp(z)`` along `axis`, which may be a tuple, or None for all.

    z is an array, or `Logits` with a temperature. -inf masks a class. `out` may be z itself. With
    ``errors="nan"``, a row that holds NaN or inf, or is all -inf, gives NaN. An axis of length 1
    raises, unless ``normalize=True`` says that there really is one class.

    >>> import fastloss as fl
    >>> fl.softmax([1000, 1000, float("-inf")])
    array([0.5, 0.5, 0. ])
    """
    return z.prob


@typed(_Mapping)
@lang.rowwise.using(_Softmax)
def log_softmax(z: Distribution) -> Expr:
    """The logarithm of `softmax`, with its options. A dominant class keeps its digits.

    >>> import fastloss as fl
    >>> fl.log_softmax([0, -50])
    array([-1.92874985e-22, -5.00000000e+01])
    """
    return z.log_prob
