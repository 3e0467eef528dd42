"""A loss as a node of torch's autograd. Only its inputs are kept for the backward pass."""

import copy
import inspect
import mmap
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import torch

from .._inputs.encoded import Encoded
from .._inputs.logits import Logits
from .._inputs.options import refuse_recorded
from .._inputs.tensors import is_checkpointed, is_recorded
from .._runtime.call import Request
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


def _is_fixed(array: Any) -> bool:
    """A read-only view may still be of memory that can be written."""
    if isinstance(array, np.ndarray):
        return not array.flags.writeable and (array.base is None or _is_fixed(array.base))
    return isinstance(array, Encoded | mmap.mmap | bytes)


def _kept(array: Any) -> Any:
    """Autograd cannot see a write to what is no tensor, so that is copied."""
    if array is None or isinstance(array, torch.Tensor):
        return None
    return array if _is_fixed(array) else copy.deepcopy(array)


def _stacked(items: Any) -> Tensor:
    if isinstance(items, list | tuple):
        return torch.stack(list(map(_stacked, items)))
    return items if isinstance(items, torch.Tensor) else torch.from_numpy(np.array(items))


def _is_list_to_stack(array: Any) -> bool:
    return isinstance(array, list | tuple) and (is_recorded(array) or is_checkpointed(array))


def _savable(array: Any) -> Any:
    return array.clone() if isinstance(array, torch.Tensor) and array.is_inference() else array


def record(
    loss: Roles, arguments: Sequence[Any], values: tuple[Any, ...], out: Any, classes: Any
) -> Tensor:
    refuse_lost_gradients(loss, arguments, out)
    arrays = arrays_of(arguments)
    if lists := [n for n, x in enumerate(arrays) if _is_list_to_stack(x)]:
        with torch.no_grad():  # For its errors: the items may be ragged, or have two readings.
            loss.compute(arguments, values, None, Request("value"), None, classes)
    arrays = [_stacked(x) if n in lists else _savable(x) for n, x in enumerate(arrays)]
    temperatures = [x.temperature if isinstance(x, Logits) else None for x in arguments]
    for name, value in zip(loss.keywords, values, strict=True):
        refuse_recorded(name, value)
    # A parameter may be a tensor too, which a schedule changes in place.
    values = tuple(x.clone() if isinstance(x, torch.Tensor) else x for x in values)
    places = [place for place, x in enumerate(arrays) if isinstance(x, torch.Tensor)]
    constants, top = list(map(_kept, arrays)), shell_of(arguments[0])
    call = TensorCall(loss, values, classes, constants, places, temperatures, top)
    return _Loss.apply(call, *(arrays[place] for place in places))
