"""Update a sum or a minimum in some lanes. Without mask registers, logic beats a blend."""

from . import target
from .lanes import Lanes, fma, minimum, where


def add(total: Lanes, a: Lanes, b: Lanes | None, only: Lanes | None) -> Lanes:
    """Add a, or a·b."""
    if only is not None and b is None and not target.has_mask_registers():
        return total + where(only, a, 0)
    new = total + a if b is None else fma(a, b, total)
    return new if only is None else where(only, new, total)


def least(old: Lanes, value: Lanes, only: Lanes | None) -> Lanes:
    if only is None:
        return minimum(value, old)
    if target.has_mask_registers():
        return where(only, minimum(value, old), old)
    # With all bits set it is NaN, which is passed over.
    return minimum(where(only, value.bits(), -1).view(value.kind), old)
