"""A loss's call as a function of its tensors alone, which is what torch's machinery takes."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from .._codegen.formula import Derivative
from .._inputs import tensors
from .._inputs.arrays import BFLOAT16, result_dtype
from .._inputs.containers import is_lazy, view
from .._inputs.frames import hold
from .._inputs.logits import Logits
from .._inputs.sparse import is_sparse
from .._inputs.top_k import TopK
from .._runtime.call import COTANGENT, Request
from .roles import Roles, are_labels

type Tensor = Any
_VALUE = Request("value")  # Not JUST_VALUE, which would be recorded again.


def arrays_of(arguments: Sequence[Any]) -> list[Any]:
    """One for each argument. The log-probabilities of a TopK follow them all."""
    arrays = [x.values if isinstance(x, Logits) else x for x in arguments]
    if isinstance(top := arguments[0], TopK):
        return [top.indices, *arrays[1:], top.log_probabilities]
    return arrays


def refuse_lost_gradients(loss: Roles, arguments: Sequence[Any], out: Any) -> None:
    """What autograd follows must not become a constant."""
    if out is not None:
        raise TypeError("out cannot receive a result that autograd records: detach the inputs")
    for name, value in zip(loss.arguments, arguments, strict=True):
        array = value.values if isinstance(value, Logits) else value
        if is_lazy(array):
            raise TypeError(
                f"{name} is a Dask array, beside a tensor that requires grad: compute it"
            )
        if not tensors.is_recorded(value):
            continue
        if isinstance(value, TopK):
            code = "TopK({}.indices, {}.log_probabilities.detach(), {}.tail)"
            raise tensors.without_gradient(name, "a measure from a TopK", code)
        if name not in loss.positional or name == loss.grid:
            raise tensors.without_gradient(name, loss.name)


def _as_tensor(array: Any) -> Tensor:
    if (array := np.asarray(array)).dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.uint16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _argument(name: str, array: Any, temperature: float | None) -> Any:
    """A plain array takes the short way through a call."""
    if isinstance(array, torch.Tensor):
        array = view(name, array, temperature is not None)
    return array if temperature is None else Logits(array, temperature)


class TensorCall(NamedTuple):
    """It holds no tensor. Its methods are `given` those, in the order of their `places`."""

    loss: Roles
    values: tuple[Any, ...]
    classes: Any
    constants: Sequence[Any]  # The `arrays_of` the call, with None for each tensor.
    places: Sequence[int]
    temperatures: Sequence[float | None]  # Of each argument that is Logits.
    top: TopK | None  # Without its arrays.

    def _arrays(self, given: Sequence[Tensor]) -> list[Any]:
        found = dict(zip(self.places, given, strict=True))
        return [found.get(place, own) for place, own in enumerate(self.constants)]

    def _arguments(self, given: Sequence[Tensor]) -> list[Any]:
        arrays = self._arrays(given)
        names, temperatures = self.loss.arguments, self.temperatures
        arguments = list(map(_argument, names, arrays, temperatures, strict=False))
        if self.top is not None:
            arguments[0] = top = copy.copy(self.top)
            top.indices, top.log_probabilities = arrays[0], arrays[-1]
        return arguments

    def value(self, given: Sequence[Tensor]) -> Tensor:
        """As NumPy has it, so a sum or a mean is float64."""
        rest = self.values, None, _VALUE, None, self.classes
        return _as_tensor(self.loss.compute(self._arguments(given), *rest))

    def gradients(
        self, given: Sequence[Tensor], cotangent: Tensor, wanted: Sequence[int]
    ) -> list[Tensor]:
        """By the `wanted` ones of the given, each in its own dtype. The sums are taken anew."""
        derivatives = tuple(Derivative(self.loss.arguments[self.places[n]]) for n in wanted)
        request = Request("derivatives", derivatives, with_value=False, dtype="operand's")
        arguments = [*self._arguments(given), _argument(COTANGENT, cotangent, None)]
        _, *grads = self.loss.with_cotangent.compute(
            arguments, self.values, None, request, None, self.classes
        )
        # 8-bit floats were read as float32.
        return [_as_tensor(x).to(given[n].dtype) for x, n in zip(grads, wanted, strict=True)]

    def operands(self, given: Sequence[Tensor]) -> list[Any]:
        """The arrays that decide the result's shape and type: no labels, grid or Python number."""
        loss, arrays = self.loss, self._arrays(given)
        found = {
            name: x if isinstance(x, torch.Tensor) or is_sparse(x) else hold(name, x).values
            for name, x in zip(loss.positional, arrays, strict=False)
            if name != loss.grid and type(x) not in (int, float, bool)
        }
        if loss.labels in found and self.temperatures[0] is None:
            axis = self.values[loss.keywords.index("axis")]
            if are_labels(found["p"].shape, found["q"].shape, axis):
                del found["p"]
        if self.top is not None:
            found.pop("p", None)
        return list(found.values())

    def dtype(self, given: Sequence[Tensor]) -> Any:
        """Of the per-sample results."""
        arrays = self.operands(given)
        if self.top is not None:
            arrays.append(x if tensors.is_tensor(x := self._arrays(given)[-1]) else np.asarray(x))
        dtypes = [_like(x.dtype) if isinstance(x, torch.Tensor) else x.dtype for x in arrays]
        return torch.float32 if result_dtype(*dtypes) == np.float32 else torch.float64


def _like(dtype: Any) -> np.dtype[Any]:
    """One that gives results of the same type."""
    return np.dtype(f"f{max(4, dtype.itemsize)}" if dtype.is_floating_point else int)


def shell_of(first: Any) -> TopK | None:
    if not isinstance(first, TopK):
        return None
    shell = copy.copy(first)
    shell.indices = shell.log_probabilities = None
    return shell
