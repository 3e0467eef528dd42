"""torch's tensors, as NumPy arrays that share their memory."""

import sys
import traceback
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from . import cures
from .arrays import BFLOAT16, Array
from .errors import InputTypeError
from .logits import Logits
from .top_k import TopK


def is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def holds_arrays(items: Any) -> bool:
    """Whether NumPy must not be left to read the items, which may be tensors or have masks."""
    while isinstance(items, list | tuple) and items:
        items = items[0]
    return (
        type(items) not in (float, int, bool) and hasattr(items, "shape") and not np.isscalar(items)
    )


def is_compiling() -> bool:
    """Whether torch.compile is tracing this code."""
    return "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def outside_graphs[**P, Result](function: Callable[P, Result]) -> Callable[P, Result]:
    """torch.compile would trace what it calls, and put its own arithmetic in place of NumPy's.

    `is_compiling` cannot tell, since torch may pass over a frame and still trace those below it.
    """
    untraced = None

    @wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> Result:
        nonlocal untraced
        if "torch._dynamo" not in sys.modules:
            return function(*args, **kwargs)
        untraced = untraced or sys.modules["torch"].compiler.disable(function)
        return untraced(*args, **kwargs)

    return guarded


def is_recorded(value: Any) -> bool:
    """Whether an argument holds a tensor that autograd follows, in either of its modes."""
    if (torch := sys.modules.get("torch")) is None:
        return False
    if isinstance(value, Logits | TopK):
        value = value.values if isinstance(value, Logits) else value.log_probabilities
    if isinstance(value, list | tuple):
        # Nested lists that begin with a number are left to NumPy, which refuses such a tensor.
        kinds = set(map(type, value))
        wanted = (torch.Tensor, list, tuple) if holds_arrays(value) else torch.Tensor
        return any(issubclass(kind, wanted) for kind in kinds) and any(map(is_recorded, value))
    if not isinstance(value, torch.Tensor):
        return False
    if value.requires_grad and torch.is_grad_enabled():
        return True
    return torch.autograd.forward_ad.unpack_dual(value).tangent is not None


def is_checkpointed(value: Any) -> bool:
    """Whether it holds a tensor in the unrecorded pass of a reentrant checkpoint.

    Such a checkpoint takes any result that is no tensor for a constant.
    """
    if (torch := sys.modules.get("torch")) is None:
        return False
    # Unlike no_grad, the forward of an autograd.Function switches off the forward mode too.
    if torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled():
        return False
    callers = (frame.f_code.co_qualname for frame, _ in traceback.walk_stack(sys._getframe()))
    return _holds_tensor(value) and "CheckpointFunction.forward" in callers


def _holds_tensor(value: Any) -> bool:
    value = value.values if isinstance(value, Logits) else value
    return any(map(_holds_tensor, value)) if isinstance(value, list | tuple) else is_tensor(value)


def without_gradient(name: str, subject: str, code: str = "{}.detach()") -> InputTypeError:
    fact = f"{name} requires grad, but {subject} has no gradient by it"
    return InputTypeError(fact, [cures.convert(name, "to hold it constant", code)])


def _unreadable(name: str, tensor: Any, logits: bool) -> tuple[str, str, str] | None:
    """What it is, with the purpose and the code of a conversion."""
    torch = sys.modules["torch"]
    if not tensor.is_cpu:
        return f"on the device {tensor.device}", "to copy it to main memory", "{}.cpu()"
    if tensor.is_nested:
        if name in ("p", "q") and tensor.ndim == 2 and tensor.is_floating_point():
            code = f"{{}}.to_padded_tensor({'-np.inf' if logits else 0.0})"
            return "a nested tensor", "for rows that end in classes without mass", code
        return "a nested tensor", "to lay its parts end to end", "torch.cat({}.unbind())"
    if tensor.layout != torch.strided:
        return f"a tensor of {tensor.layout}", "for a dense tensor", "{}.to_dense()"
    if tensor.is_quantized:
        return "a quantised tensor", "for its values", "{}.dequantize()"
    return None


def view(name: str, tensor: Any, logits: bool = False) -> Array:
    torch = sys.modules["torch"]
    if found := _unreadable(name, tensor, logits):
        raise InputTypeError(f"{name} is {found[0]}", [cures.convert(name, *found[1:])])
    if tensor.is_floating_point() and tensor.element_size() == 1:
        tensor = tensor.float()
    try:
        if tensor.dtype == torch.bfloat16:
            return tensor.resolve_neg().view(torch.int16).numpy().view(BFLOAT16)
        return tensor.numpy(force=True)
    except (RuntimeError, TypeError) as error:
        kind = f"{type(tensor).__name__} of {tensor.dtype}"
        raise InputTypeError(f"{name} is a {kind}, which has no plain array: {error}") from None
