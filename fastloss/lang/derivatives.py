"""Derive the graph of a derivative from that of a value.

The mode is forward, by an element's own operand, so a branch that `where` drops is never multiplied
by 0. A row's value gets a tangent for each element, which is its gradient. Differentiating that
again gives the diagonal of the Hessian.
"""

from functools import reduce
from operator import add

from . import math
from .graph import OPS, Expr, Level, lift, node, postorder, rewrite

Tangents = dict[Expr, Expr]  # A node that is missing has a tangent of 0.
# At a kink a slope is the mean of both sides', whose own slope would make abs(x)**2 flat at 0.
_ONE_SIDED = {
    "abs": lambda y: math.where(y.args[0] >= 0, y.args[0], -y.args[0]),
    "maximum": lambda y: math.where(y.args[0] >= y.args[1], *y.args),
    "minimum": lambda y: math.where(y.args[0] < y.args[1], *y.args),
}


def seed() -> Expr:
    return node("seed")


def derivative(value: Expr, operand: str, order: int) -> Expr:
    """Times the `seed`. That enters first, so a mean's 1/n acts before a huge slope overflows."""
    if not order:
        return value * seed()
    value = rewrite(value, _ONE_SIDED) if order > 1 else value
    for scale in [*[lift(1)] * (order - 1), seed()]:
        value = _total(value, node("operand", data=operand), scale)
    return value


def _total(root: Expr, operand: Expr, scale: Expr) -> Expr:
    tangents = {operand: scale}
    for step in postorder(root):
        if gradient := OPS[step.op].gradient:
            found = gradient(scale, step) if step.args[0] is operand else None
        elif step.op in ("sum", "max"):
            found = _through_row(step, operand, tangents)
        else:
            found = _chain(step, tangents)
        if found is not None:
            tangents[step] = found
    return tangents.get(root, lift(0))


def _chain(step: Expr, tangents: Tangents) -> Expr | None:
    if step.op == "where":
        test, *branches = step.args
        if not any(branch in tangents for branch in branches):
            return None
        return math.where(test, *(tangents.get(branch, 0) for branch in branches))
    pairs = zip(OPS[step.op].partials, step.args, strict=False)
    terms = [rule(tangents[x], step, *step.args) for rule, x in pairs if rule and x in tangents]
    return reduce(add, terms) if terms else None


class _OfRows:
    def __contains__(self, step: object) -> bool:
        return isinstance(step, Expr) and step.level < Level.ELEMENT


def _partial(term: Expr, by: Expr, scale: Expr) -> Expr | None:
    """With every other quantity of the row held still."""
    tangents = {by: scale}
    for step in postorder(term, leaves=_OfRows()):
        if (found := _chain(step, tangents)) is not None:
            tangents[step] = found
    return tangents.get(term)


def _through_row(reduction: Expr, operand: Expr, tangents: Tangents) -> Expr | None:
    """An element moves its own term, and every term through the row's earlier quantities."""
    (term,) = reduction.args

    def counted(partial: Expr) -> Expr:
        if reduction.op == "sum":
            return partial
        return math.where(term == reduction, partial, 0)

    inner = postorder(term, leaves=_OfRows())
    earlier = dict.fromkeys([term, *(arg for step in inner for arg in step.args)])
    own = _partial(term, operand, tangents[operand])
    terms = [] if own is None else [counted(own)]
    for quantity in earlier:
        if quantity.level == Level.ROW and quantity in tangents:
            partial = _partial(term, quantity, lift(1))
            if partial is not None:
                terms.append(math.times(math.sum(counted(partial)), tangents[quantity]))
    if not terms:
        return None
    total = reduce(add, terms)
    return total if reduction.op == "sum" else total / math.sum(term == reduction)
