"""A loss inside torch.compile: two opaque operators, for its value and for its gradients.

An operator takes only tensors and plain data. So the rest of a call is kept here, under a key. Its
floats go in as tensors, so that a schedule of temperatures compiles nothing.
"""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from .._inputs import tensors
from .._inputs.logits import Logits
from .._inputs.options import axis_numbers
from .._inputs.top_k import TopK
from .._runtime.call import GROUPS, JUST_VALUE
from .autograd import refuse_second_derivative
from .roles import Roles
from .tensor_call import Tensor, TensorCall, arrays_of, refuse_lost_gradients

_NUMBER = "a number, which follows"
_CALL = "str key, Tensor[] given, Tensor[] numbers"
_calls: dict[str, TensorCall] = {}


def _is_literal(value: Any) -> bool:
    """torch.compile notices a change to these."""
    if isinstance(value, dict):
        return _is_literal(list(value.items()))
    if isinstance(value, list | tuple):
        return all(_is_literal(item) for item in value)
    return value is None or isinstance(value, int | float | str | range)


@torch.compiler.assume_constant_result
def _key(loss: Roles, *parts: Any) -> str:
    """It names the same call in every process, as torch's caches on disk need."""
    values, constants, temperatures, classes, places, tail = parts
    key = f"{loss.name} {hashlib.sha256(repr((loss.identity, parts)).encode()).hexdigest()[:24]}"
    top = tail and TopK(None, None, tail)
    _calls[key] = TensorCall(loss, values, classes, constants, places, temperatures, top)
    return key


def _call(key: str, numbers: Iterable[float]) -> TensorCall:
    call, following = _calls[key], iter(numbers)
    values, constants, temperatures = (
        tuple(next(following) if x is _NUMBER else x for x in part)
        for part in (call.values, call.constants, call.temperatures)
    )
    return call._replace(values=values, constants=constants, temperatures=temperatures)


@torch.library.custom_op(
    "fastloss::value",
    mutates_args=(),
    schema=f"({_CALL}, bool recorded) -> Tensor",
)
def _value(key: str, given: list[Tensor], numbers: list[Tensor], recorded: bool) -> Tensor:
    call = _call(key, map(float, numbers))
    value = call.value(given).contiguous()
    return value.to(call.dtype(given)) if recorded else value


@_value.register_fake
def _(key: str, given: list[Tensor], numbers: list[Tensor], recorded: bool) -> Tensor:
    """Binding gives the same shape, but cannot take symbolic lengths."""
    loss = (call := _call(key, [1.0] * len(numbers))).loss
    options = dict(zip(loss.keywords, call.values, strict=True))
    reduces = options["reduction"] != "none"
    dtype = torch.float64 if reduces and not recorded else call.dtype(given)
    place = loss.arguments.index(GROUPS)
    if place in call.places or call.constants[place] is not None:
        return torch.empty(torch.library.get_ctx().new_dynamic_size(), dtype=dtype)
    shape = torch.broadcast_shapes(*(x.shape for x in call.operands(given)))
    gone: Sequence[int] = range(len(shape))
    if loss.per_class or not (loss.sides or reduces):
        gone = ()
    elif options["axis"] is not None and not (loss.sides and reduces):
        gone = axis_numbers(options["axis"], len(shape))
    left = [1] * bool(options.get("keepdims"))
    lengths = [n for axis, length in enumerate(shape) for n in (left if axis in gone else [length])]
    return torch.empty(lengths, dtype=dtype)


@torch.library.custom_op(
    "fastloss::gradients",
    mutates_args=(),
    schema=f"({_CALL}, Tensor cotangent, int[] wanted) -> Tensor[]",
)
def _gradients(
    key: str, given: list[Tensor], numbers: list[Tensor], cotangent: Tensor, wanted: list[int]
) -> list[Tensor]:
    call = _call(key, map(float, numbers))
    return [x.contiguous() for x in call.gradients(given, cotangent, wanted)]


@_gradients.register_fake
def _(
    key: str, given: list[Tensor], numbers: list[Tensor], cotangent: Tensor, wanted: list[int]
) -> list[Tensor]:
    return [given[place].new_empty(given[place].shape) for place in wanted]


def _keep(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    ctx.key, given, numbers, _ = inputs
    ctx.count = len(given)
    ctx.wanted = [place for place, x in enumerate(given) if x.requires_grad]
    ctx.save_for_backward(*given, *numbers)


def _backward(context: Any, cotangent: Tensor) -> tuple[Any, ...]:
    saved, count, wanted = list(context.saved_tensors), context.count, context.wanted
    grads = _gradients(context.key, saved[:count], saved[count:], cotangent, wanted)
    found = dict(zip(wanted, grads, strict=True))
    return None, list(map(found.get, range(count))), [None] * (len(saved) - count), None


_value.register_autograd(_backward, setup_context=_keep)
_gradients.register_autograd(refuse_second_derivative)


@torch.compiler.disable(reason="fastloss puts only a loss of tensors and plain data into a graph")
def _untraced(loss: Roles, *call: Any, classes: Any) -> Any:
    return loss.compute(*call, JUST_VALUE, None, classes)


def _is_number(value: Any) -> bool:
    return isinstance(value, float | torch.Tensor | np.ndarray)


def _fixed(value: Any) -> Any:
    """Have torch compile anew for each of its numbers, which it would else make symbolic."""
    if isinstance(value, dict):
        return {key: _fixed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)([_fixed(item) for item in value])
    return guard_scalar(value) if isinstance(value, int | float) else value


def trace(
    loss: Roles, arguments: Sequence[Any], values: tuple[Any, ...], out: Any, classes: Any
) -> Any:
    arrays, top = arrays_of(arguments), arguments[0] if isinstance(arguments[0], TopK) else None
    places = tuple(n for n, x in enumerate(arrays) if isinstance(x, torch.Tensor | np.ndarray))
    constants = tuple(None if place in places else x for place, x in enumerate(arrays))
    temperatures = [x.temperature if isinstance(x, Logits) else None for x in arguments]
    plain = values, constants, temperatures
    marked = [tuple(_NUMBER if _is_number(x) else x for x in part) for part in plain]
    parts = *marked, classes, places, None if top is None else top.tail
    if out is not None or not _is_literal(parts) or any(map(tensors.is_recorded, values)):
        return _untraced(loss, arguments, values, out, classes=classes)
    recorded = any(map(tensors.is_recorded, arguments))
    if recorded:
        refuse_lost_gradients(loss, arguments, out)
    given = [torch.as_tensor(arrays[place]) for place in places]
    one = torch.ones((), dtype=torch.float64)
    numbers = [one * x for part in plain for x in part if _is_number(x)]
    value = _value(_key(loss, *_fixed(parts)), given, numbers, recorded)
    return value if recorded else value.numpy()
