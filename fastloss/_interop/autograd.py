"""A loss as a node of torch's autograd. Only its inputs are kept for the backward pass."""

import copy
import inspect
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import torch

from .._inputs.encoded import Encoded
from .._inputs.logits import Logits
from .._inputs.options import refuse_recorded
from .._inputs.tensors import is_recorded
from .._runtime.call import JUST_VALUE
from .roles import Roles
from .tensor_call import Tensor, TensorCall, arrays_of, refuse_lost_gradients, shell_of


def refuse_second_derivative(*_: Any) -> NoReturn:
    raise NotImplementedError(
        "autograd cannot differentiate a fastloss gradient again: grad_and_hessian gives the "
        "diagonal of the Hessian"
    )


class _Gradients(torch.autograd.Function):
    """`once_differentiable` would let a gradient pass for a constant of the inputs."""

    @staticmethod
    def forward(call: TensorCall, wanted: list[int], cotangent: Tensor, *given: Tensor) -> Any:
        return tuple(call.gradients(given, cotangent, wanted))

    @staticmethod
    def setup_context(*_: Any) -> None:
        """torch.func needs it."""

    backward = staticmethod(refuse_second_derivative)


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(call: TensorCall, *given: Tensor) -> Tensor:
        return call.value(given).to(call.dtype(given))

    @staticmethod
    def setup_context(context: Any, inputs: Sequence[Any], _: Tensor) -> None:
        context.call = inputs[0]
        context.save_for_backward(*inputs[1:])

    @staticmethod
    def backward(context: Any, cotangent: Tensor) -> tuple[Tensor, ...]:
        given, call = context.saved_tensors, context.call
        wanted = [place for place, needed in enumerate(context.needs_input_grad[1:]) if needed]
        if torch.is_grad_enabled():
            grads = _Gradients.apply(call, wanted, cotangent, *given)
        else:
            grads = call.gradients(given, cotangent, wanted)
        found = dict(zip(wanted, grads, strict=True))
        return None, *map(found.get, range(len(given)))

    @staticmethod
    def jvp(*_: Any) -> NoReturn:
        raise NotImplementedError("fastloss has only the reverse mode of autograd")


# `apply` would work this out anew for every call.
_Loss.forward.__signature__ = inspect.signature(_Loss.forward)  # type: ignore[attr-defined]


def _kept(array: Any) -> Any:
    """Autograd cannot see a write to what is no tensor, so that is copied."""
    if array is None or isinstance(array, torch.Tensor):
        return None
    fixed = isinstance(array, Encoded) or (
        isinstance(array, np.ndarray) and not array.flags.writeable
    )
    return array if fixed else copy.deepcopy(array)


def _savable(array: Any) -> Any:
    """As one tensor that autograd can keep, if it is made of tensors."""
    if isinstance(array, list | tuple) and is_recorded(array):
        return torch.stack([torch.as_tensor(_savable(item)) for item in array])
    return array.clone() if isinstance(array, torch.Tensor) and array.is_inference() else array


def record(
    loss: Roles, arguments: Sequence[Any], values: tuple[Any, ...], out: Any, classes: Any
) -> Tensor:
    refuse_lost_gradients(loss, arguments, out)
    arrays = arrays_of(arguments)
    if any(type(array) is tuple and is_recorded(array) for array in arrays):
        with torch.no_grad():  # Binding must see that it was a tuple, which may have two readings.
            loss.compute(arguments, values, None, JUST_VALUE, None, classes)
    arrays = list(map(_savable, arrays))
    temperatures = [x.temperature if isinstance(x, Logits) else None for x in arguments]
    for name, value in zip(loss.keywords, values, strict=True):
        refuse_recorded(name, value)
    # A parameter may be a tensor too, which a schedule changes in place.
    values = tuple(x.clone() if isinstance(x, torch.Tensor) else x for x in values)
    places = [place for place, x in enumerate(arrays) if isinstance(x, torch.Tensor)]
    constants, top = list(map(_kept, arrays)), shell_of(arguments[0])
    call = TensorCall(loss, values, classes, constants, places, temperatures, top)
    return _Loss.apply(call, *(arrays[place] for place in places))
