"""How far one model's predictions are from another's."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from .._codegen.float_mode import in_standard_mode
from .._codegen.formula import Formula
from .._inputs import cures
from .._inputs.arrays import Array, as_float64
from .._inputs.errors import Cure, InputError, InputValueError
from .._inputs.logits import Logits
from .._inputs.options import Axis, Errors, choice, integer
from .._inputs.tensors import outside_graphs
from .._inputs.top_k import TopK
from .._interop.blocks import map_rows
from .._interop.compute import compute
from .._runtime.call import GROUPS, Binding, Call, Input, Request, Settings, Shape
from ..lang import shapes
from ..lang.declaration import ONE_TEMPERATURE, Signature, refuse_logits
from ..lang.distributions.faults import RowFaults
from ..lang.distributions.forms import LABELS, Forms
from ..lang.distributions.labels import IGNORED, LABEL
from ..lang.domains import NO_LEEWAY, Domain
from ..lang.faults import broken, element, own_index
from ..lang.graph import Graph, lift
from ..lang.rows import Rowwise
from ..lang.signatures import Data
from ..losses.coarse import by_rows
from ..losses.kl import KL, kl_divergence
from ..losses.listed import arrays_of, check_names
from .comparison_terms import MASK, TOP, TOP_K, Comparison, Scores
from .figures import checked_percentiles
from .report import Report


def are_a_mask(labels: np.dtype[Any], classes: int) -> bool:
    return labels.kind == "b" and classes > 2


class _Count(Domain):
    leeway = NO_LEEWAY  # Any range would hold fractions.

    def parameters(self, name: str, value: Any) -> dict[str, float]:
        return super().parameters(name, integer(name, value))


class _Columns(Rowwise):
    """Of one model, or of a reference and a model. It has no graph of its own."""

    keyword_arrays, labels = ("labels", MASK, TOP), "labels"
    fixed = frozendict({"sample_weight": None})

    def __init__(self, name: str, *sides: str) -> None:
        defaults = dict.fromkeys([*self.keyword_arrays, IGNORED, "classes", TOP_K])
        domains = (IGNORED, LABEL), (TOP_K, _Count(1, math.inf, "1 or more"))
        signature = Signature(name, __name__, None, sides, tuple(defaults.items()), domains)
        super().__init__(signature, Graph.of(lift(0)))

    def handmade(self, forms: Forms, facts: frozenset[str]) -> Formula:
        given = LABELS in facts, MASK in facts
        if "p" not in forms:
            return Scores(*given, forms["q"], TOP in facts)
        return Comparison(*given, KL(forms["p"], forms["q"], ONE_TEMPERATURE in facts))

    def bind(self, inputs: Mapping[str, Input], settings: Settings, request: Request) -> Call:
        refuse_logits(inputs, self.sides)
        call = super().bind({n: x for n, x in inputs.items() if n != GROUPS}, settings, request)
        for name in inputs.keys() & {MASK, TOP, GROUPS}:
            axes = shapes.sample_axes(
                name, inputs[name], call.sample_axes, call.shape, request.whole
            )
            if name == GROUPS:
                call.groups = axes
            else:
                call.bindings[name] = Binding(name, axes, per_class=False)
        classes = call.shape[call.class_axis or 0]
        if "labels" in inputs and are_a_mask(inputs["labels"].dtype, classes):
            fact = f"labels holds booleans, but there are {classes} classes"
            raise InputValueError(
                fact,
                [
                    cures.AS_MASK,
                    cures.convert("labels", "for classes 0 and 1", "np.asarray({}, int)"),
                ],
            )
        call.bindings["q"] = call.bindings["q"]._replace(picked=True)
        if MASK in inputs:
            assert isinstance(call.explain, RowFaults)
            call.explain = partial(_explain, call.explain)
        both = "p" in inputs
        figures = ("entropy", "loss") if "labels" in inputs else ("entropy",)
        floats = ["kl", "reverse_kl"] * both + [
            f"{x}_{side}" for x in figures for side in self.sides
        ]
        flags = ["same_top", "in_top_k"] * (both or TOP in inputs) + ["counted"]
        call.columns = dict.fromkeys(floats, call.dtype) | dict.fromkeys(flags, np.dtype(bool))
        return call

    def offered(self, cure: Cure) -> Cure | None:
        if cure == cures.SKIP_ROW:
            return cures.MASK_ROW
        return None if cure.options.get("normalize") is False else super().offered(cure)


def _explain(
    faults: RowFaults, arrays: Mapping[str, Array], parameters: Mapping[str, float], row: Shape
) -> ValueError:
    index = own_index(arrays[MASK], faults.bindings[MASK].axes, row)
    if element(arrays[MASK], index) != 1:
        return broken(
            MASK,
            arrays[MASK],
            index,
            "a mask must be True or 1 for a row that counts, and else False or 0",
        )
    return faults(arrays, parameters, row)


_COMPARE, _SCORES = _Columns("compare", "p", "q"), _Columns("scores", "q")


def _top_class(indices: Array, logarithms: Array) -> Array:
    """The first of the likeliest. It is meaningless for an invalid row."""
    logarithms = np.where(indices >= 0, as_float64(logarithms), -np.inf)
    best = logarithms == logarithms.max(-1, keepdims=True)
    return np.where(best, indices, np.inf).min(-1, keepdims=True)


@in_standard_mode
def _from_top_k(
    top: TopK, arguments: list[Any], values: tuple[Any, ...], request: Request, classes: Any
) -> dict[str, Any]:
    """The model's own figures come from its whole rows, and the KL from the coarse ones."""
    q, labels, mask, _, groups = arguments
    axis, normalize, _, errors, *_ = values
    model, number = by_rows("q", q, axis)
    check_names(top, q, number, model.ndim, {"labels": labels, MASK: mask, GROUPS: groups})
    rows = model.shape[:-1]
    best = np.broadcast_to(map_rows(_top_class, 1, float, *arrays_of(top, rows))[..., 0], rows)
    found = compute(_SCORES, (q, labels, mask, best, groups), values, None, request, None, classes)
    options = {"normalize": normalize, "errors": errors}
    model = Logits(model, q.temperature) if isinstance(q, Logits) else model
    try:
        kl = kl_divergence(top, model, sample_weight=found["counted"], **options)
    except InputError as error:
        error.keep(_COMPARE.offered)
        raise
    found["kl"] = kl
    if errors == "raise":
        return found
    invalid = np.isnan(kl) | np.isnan(found["entropy_q"])
    for name in found.keys() - {GROUPS}:
        found[name] = np.where(invalid, False if found[name].dtype == bool else np.nan, found[name])
    return found


def columns(
    p: Any,
    q: Any,
    labels: Any = None,
    mask: Any = None,
    groups: Any = None,
    *,
    is_batch: bool = False,
    ignore_index: int | str | None = None,
    top_k: int = 5,
    axis: Axis = -1,
    normalize: bool | None = None,
    errors: Errors = "raise",
    classes: Data | None = None,
) -> dict[str, Any]:
    """Those of a Report."""
    values = (
        axis,
        choice("normalize", normalize, None, True),
        "none",
        errors,
        False,
        ignore_index,
        top_k,
    )
    arguments, request = [q, labels, mask, None, groups], Request("columns", is_batch=is_batch)
    if isinstance(p, TopK):
        return _from_top_k(p, arguments, values, request, classes)
    return compute(_COMPARE, (p, *arguments), values, None, request, None, classes)


def scores(
    q: Any, labels: Any = None, mask: Any = None, groups: Any = None, *, ignore_index: int | None
) -> dict[str, Any]:
    """The columns that need no reference."""
    values = -1, None, "none", "raise", False, ignore_index, 1
    return compute(_SCORES, (q, labels, mask, None, groups), values, None, Request("columns"))


def is_lower_bound(p: Any) -> bool:
    """Whether a KL from this reference is."""
    return isinstance(p, TopK) and p.tail == "bucket"


@outside_graphs
def compare(
    p: Data,
    q: Data,
    labels: Data | None = None,
    *,
    mask: Data | None = None,
    groups: Data | None = None,
    ignore_index: int | str | None = None,
    top_k: int = 5,
    percentiles: Sequence[float] = (),
    axis: Axis = -1,
    normalize: bool | None = None,
    errors: Errors = "raise",
    classes: Data | None = None,
) -> Report:
    """Compare a model q with its reference p, which may be a `TopK`.

    Each row gets the KL both ways, both entropies, whether the top class agrees and, with `labels`,
    both losses. Print the `Report` for a table, or take its ``summary()``.

    Args:
        mask: True for the rows that count. The others may hold anything.
        groups: Each row's group, such as its document, which keeps its number in every batch.
            Standard errors are clustered by it.
        top_k: How many of q's likeliest classes p's top class is looked for among.
        percentiles: Further ones for the summary, from 0 to 100.

    The other options are those of `cross_entropy`.

    >>> import fastloss as fl
    >>> report = fl.compare(fl.Logits([[2, 0], [0, 1]]), fl.Logits([[1, 0], [1, 0]]))
    >>> report.same_top, report.summary()["worst_rows"]
    (array([ True, False]), [1, 0])
    """
    wanted = checked_percentiles(percentiles)
    found = columns(
        p,
        q,
        labels,
        mask,
        groups,
        ignore_index=ignore_index,
        top_k=top_k,
        axis=axis,
        normalize=normalize,
        errors=errors,
        classes=classes,
    )
    return Report(**found, kl_is_lower_bound=is_lower_bound(p), percentiles=wanted)
