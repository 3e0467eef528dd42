"""Let a call borrow the plan of an earlier one that differs only in its lengths or its numbers.

Checks of shapes ask only which lengths are equal, 0 or 1, and a tiling only how many bits they
have. Calls that agree in that, and in their types and options, form a *family*.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._inputs.arrays import Array
from .._inputs.logits import Logits
from .call import Call, Loss, Request, Settings, temperature_of


def traits(
    loss: Loss,
    arguments: Sequence[Any],
    arrays: list[Any],
    values: tuple[Any, ...],
    request: Request,
) -> tuple[tuple[Any, ...], tuple[float, ...], tuple[Any, ...]]:
    """The family; its lengths; and the keywords' values, then the temperatures."""
    family: list[Any] = [loss, request, values[: loss.option_count]]
    for value in values:
        family.append(type(value))
    lengths: tuple[float, ...] = ()
    temperatures: tuple[float, ...] = ()
    for place, array in enumerate(arrays):
        if array is None:
            family.append(None)
            continue
        if (given := arguments[place]) is not array:
            if isinstance(given, Logits):
                temperatures += (given.temperature,)
                family.append(Logits)
                given = given.values
            family.append(type(given))
        lengths += array.shape
        family += array.dtype, array.ndim, array.flags.c_contiguous or array.strides
    if (last := arrays[len(loss.positional) - 1]) is not None and (size := last.size):
        family.append(size.bit_length())
        if last.ndim > 1:
            lengths += (rows := size // (classes := last.shape[-1]),)
            family += rows.bit_length(), classes.bit_length()
    compared = lengths + temperatures  # Those too may be equal, or 1.
    for value in compared:  # Where it first stands, or a negative mark for 0 and 1.
        family.append(compared.index(value) if value != 1 and value else value - 2)
    return tuple(family), lengths, values + temperatures


class Lender:
    """Which calls of its family a plan serves, and with what parameters."""

    def __init__(
        self,
        loss: Loss,
        arguments: Sequence[Any],
        call: Call,
        settings: Settings,
        lengths: Sequence[float],
        numbers: Sequence[Any],
    ) -> None:
        tempered = zip(loss.arguments, arguments, strict=True)
        names = [*loss.keywords, *(temperature_of(n) for n, x in tempered if isinstance(x, Logits))]
        slots = {name: slot for slot, name in enumerate(call.parameters)}
        self.loans, self.sizer = 0, loss.arguments.index(call.sizer) if call.sizer else None
        self._lengths = None if call.sizer else lengths
        self._numbers: list[Any] = []
        for place, (name, number) in enumerate(zip(names, numbers, strict=True)):
            if place >= loss.option_count and number is not None:
                ends: Any = settings.leeway.get(name, (number, number))
                # Beside a narrow NumPy number, a Python float would be rounded to its type.
                ends = map(np.float64, ends) if isinstance(number, np.generic) else ends
                self._numbers.append((place, number, slots.get(name), *ends))

    def parameters(
        self, own: Array, lengths: Sequence[float], numbers: Sequence[Any]
    ) -> Array | None:
        """The plan's `own` parameters, with these numbers; or None if it does not serve."""
        if self._lengths and self._lengths != lengths:
            return None
        found = own
        for place, usual, slot, low, high in self._numbers:
            if (number := numbers[place]) != usual:
                if not low <= number <= high:
                    return None
                found = own.copy() if found is own else found
                found[slot] = number
        return found
