"""Losses in which a small array weighs each class."""

from collections.abc import Mapping, Sequence
from typing import Any

from .._runtime.call import Call, Input, Request, Settings
from ..lang.rows import Rowwise

# Masses are lifted by up to 2^96 (8e28) in float32, which leaves a factor of about this.
_HEAVIEST = 1e10
_MODERATE = "moderate_weights"


class WeighsClasses(Rowwise):
    options = frozendict({_MODERATE: True, **Rowwise.options})
    fixed = frozendict({_MODERATE: True})

    def weights(self, given: Any, axis: Any) -> tuple[Any, float, float]:
        """Check the `adapted` argument. Return the weights, the least above 0, and the largest."""
        raise NotImplementedError

    def adapt(self, arguments: Sequence[Any], values: tuple[Any, ...]) -> tuple[Any, Any]:
        assert self.adapted is not None
        arguments = list(arguments)
        arguments[self.adapted], least, most = self.weights(arguments[self.adapted], values[1])
        return arguments, (bool(least > 1 / _HEAVIEST and most < _HEAVIEST), *values[1:])

    def bind(self, inputs: Mapping[str, Input], settings: Settings, request: Request) -> Call:
        call = super().bind(inputs, settings, request)
        call.single &= settings.options[_MODERATE]
        return call
