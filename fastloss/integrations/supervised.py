"""A loss of a truth and a prediction, whose samples and weights another library supplies."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .._inputs.arrays import Array
from .._inputs.errors import InputError
from ..evaluate.calls import declared, unwrapped, with_defaults
from ..lang.faults import broken

_SUPPLIED = "axis", "errors", "groups", "keepdims", "out", "reduction", "sample_weight"


class Supervised:
    def __init__(self, maker: str, loss: Callable[..., Any], options: dict[str, Any]) -> None:
        loss, arrays, self.given = unwrapped(loss, (), options)
        self.loss = declared(loss)
        if arrays or len(self.loss.positional) != 2 or self.loss.per_class:
            raise ValueError(f"{maker} needs a loss of a truth and a prediction, not {loss!r}")
        for name in self.given.keys() & _SUPPLIED:
            raise ValueError(f"{maker} takes no {name}: the library gives the samples and weights")
        self.options = with_defaults(self.loss, self.given)
        self._maker, self.__name__ = maker, self.loss.name

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self.given.items())
        return f"{self._maker}({self.__name__}{options})"


@contextmanager
def without_cures() -> Iterator[None]:
    """They would change a call that the library makes, and not the user."""
    try:
        yield
    except InputError as error:
        error.cures = ()
        raise


def weights_of_rows(weights: Any, ndim: int) -> Array | None:
    """Those of samples that may have several outputs each."""
    return None if weights is None else np.asarray(weights).reshape(-1, *[1] * (ndim - 1))


def one_hot(labels: Array, like: Array) -> Array:
    """For a loss that takes no labels."""
    found = labels.reshape(-1, 1) == np.arange(count := like.shape[1])
    if not (known := found.any(1)).all():
        rule = f"a label must be a whole number from 0 to {count - 1}"
        raise broken("labels", labels.ravel(), [int(known.argmin())], rule)
    return found.astype(like.dtype)
