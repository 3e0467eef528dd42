"""The contenders. Each gets its inputs in its own format before it is timed."""

import math
import operator
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

import fastloss as fl

from .cases import IGNORED, POINTWISE, SMOOTHING, TEMPERATURE, UFUNCS, Case, Inputs
from .formulas import Formulas
from .table import TABLE

Timed = Callable[[], Any]


def _numpy_gradient(case: Case, formulas: Formulas) -> Callable[..., Any]:
    """By hand, as NumPy has no other way. Cross-entropy is of labels and logits."""
    value = formulas.function()

    def both(weights: Any, target: Any, prediction: Any) -> Any:
        t, y = formulas.prepare(0, target), formulas.prepare(1, prediction)
        scale = 1 / formulas.divisor(weights, [t])
        scale = np.asarray(scale / TEMPERATURE if "temperature" in case.options else scale, y.dtype)
        if case.function == "l2_loss":
            return value(weights, target, prediction), (y - t) * (2 * scale)
        peak, labels = y.max(case.axis, keepdims=True), np.expand_dims(t, case.axis)
        slopes = np.exp(y - peak)
        total, chosen = (
            slopes.sum(case.axis, keepdims=True),
            np.take_along_axis(y, labels, case.axis),
        )
        slopes *= scale / total
        np.put_along_axis(
            slopes, labels, np.take_along_axis(slopes, labels, case.axis) - scale, case.axis
        )
        return (np.log(total) + peak - chosen).mean(), slopes

    return both


def numpy(case: Case, inputs: Inputs) -> Timed:
    formulas = Formulas(case, np)
    function = (
        _numpy_gradient(case, formulas) if "gradient" in case.options else formulas.function()
    )
    return partial(function, inputs.weights, *inputs.arrays)


def scipy(case: Case, inputs: Inputs) -> Timed:
    from scipy import special

    class WithSciPy(Formulas):
        entr, rel_entr, xlogy = map(staticmethod, (special.entr, special.rel_entr, special.xlogy))

        def log_softmax(self, z: Any) -> Any:
            return special.log_softmax(z, self.axis)

        def logsumexp(self, z: Any) -> Any:
            return special.logsumexp(z, self.axis)

        def softmax(self, z: Any) -> Any:
            return special.softmax(z, self.axis)

        def entropy(self, p: Any) -> Any:
            return super().entropy(p) if "logits" in case.forms else special.entr(p).sum(self.axis)

        def kl_divergence(self, p: Any, q: Any) -> Any:
            if "logits" in case.forms:
                return super().kl_divergence(p, q)
            return special.rel_entr(p, q).sum(self.axis)

    return partial(WithSciPy(case, np).function(), inputs.weights, *inputs.arrays)


_METRICS = {
    "l1_loss": ("mean_absolute_error", {}),
    "l2_loss": ("mean_squared_error", {}),
    "hinge_loss": ("hinge_loss", {}),
    "pinball_loss": ("mean_pinball_loss", {"alpha": TABLE["pinball_loss"].parameters["quantile"]}),
    "tweedie_deviance": ("mean_tweedie_deviance", TABLE["tweedie_deviance"].parameters),
}


def sklearn(case: Case, inputs: Inputs) -> Timed:
    from sklearn import metrics

    name, options = _METRICS[case.function]
    return partial(getattr(metrics, name), *map(np.ravel, inputs.arrays), **options)


def serves(name: str, case: Case) -> bool:
    """SciPy runs only where it differs from NumPy. scikit-learn has the means of a few losses."""
    if name == "scipy":
        has_own = case.function in (*UFUNCS, "entropy", "kl_divergence")
        of_logits = "logits" in case.forms and case.function not in POINTWISE
        return (has_own or of_logits) and "gradient" not in case.options
    plain = case.notes == ["mean"] and "16" not in case.dtype and case.size > 100
    return name != "sklearn" or (plain and case.function in _METRICS)


def torch(case: Case, inputs: Inputs, compiled: bool = False) -> Timed:
    import torch
    from torch.nn import functional

    class WithTorch(Formulas):
        def widen(self, x: Any) -> Any:
            return x.float()

        def take(self, x: Any, labels: Any) -> Any:
            if case.layout == "shared":
                x, labels = x.expand(case.rows, -1), labels.expand(case.rows)
            return x.gather(self.axis, labels.unsqueeze(self.axis)).squeeze(self.axis)

        def log_softmax(self, z: Any) -> Any:
            return z.log_softmax(self.axis)

        def softmax(self, z: Any) -> Any:
            return z.softmax(self.axis)

        def logsumexp(self, z: Any) -> Any:
            return z.logsumexp(self.axis)

        def largest(self, z: Any) -> Any:
            return z.topk(case.k)

        def cross_entropy(self, p: Any, q: Any) -> Any:
            if case.forms != ("labels", "logits") or "focal" in case.options:
                return super().cross_entropy(p, q)
            rows = (q, p) if case.layout == "NCHW" else (q.reshape(-1, case.classes), p.reshape(-1))
            smoothing = SMOOTHING * ("smoothing" in case.options)
            options = {"ignore_index": IGNORED, "label_smoothing": smoothing}
            return functional.cross_entropy(*rows, reduction="none", **options).reshape(p.shape)

        perplexity = cross_entropy

        def binary_cross_entropy(self, t: Any, y: Any) -> Any:
            if case.forms[1] == "logits" and not {"focal", "pos_weight"} & set(case.options):
                return functional.binary_cross_entropy_with_logits(y, t, reduction="none")
            return super().binary_cross_entropy(t, y)

    def tensor(array: np.ndarray) -> Any:
        if array.dtype.name == "bfloat16":
            return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(array)

    torch.set_num_threads(fl.get_num_threads())
    function = WithTorch(case, torch).function()
    if compiled:
        torch.compiler.reset()
        function = torch.compile(function, dynamic=False, fullgraph=True)
    tensors = [tensor(array) for array in inputs.arrays]
    call = partial(function, None if inputs.weights is None else tensor(inputs.weights), *tensors)
    if "gradient" not in case.options:
        return call
    tensors[-1].requires_grad_()
    return lambda: ((value := call()).detach(), *torch.autograd.grad(value, tensors[-1]))


def _as_stored(array: Any) -> tuple[Any, Callable[[Any], Any]]:
    """JAX has no strides, and would tidy a view before it is timed. So it makes the view itself."""
    if array is None or array.flags.c_contiguous:
        return array, lambda x: x
    if array.flags.f_contiguous:
        return array.T, lambda x: x.T
    return array.base, lambda x: x[tuple(map(slice, array.shape))]


def jax(case: Case, inputs: Inputs) -> Timed:
    import jax

    class WithJax(Formulas):
        softplus = staticmethod(jax.nn.softplus)

        def log_softmax(self, z: Any) -> Any:
            return jax.nn.log_softmax(z, self.axis)

        def largest(self, z: Any) -> Any:
            return jax.lax.top_k(z, case.k)

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    function = WithJax(case, jax.numpy).function()
    if "gradient" in case.options:
        function = jax.value_and_grad(function, len(inputs.arrays))
    stored, views = zip(*map(_as_stored, [inputs.weights, *inputs.arrays]), strict=True)
    compiled = jax.jit(lambda *given: function(*map(operator.call, views, given, strict=True)))
    arrays = jax.device_put(stored)
    return lambda: jax.block_until_ready(compiled(*arrays))


PEERS: dict[str, Callable[[Case, Inputs], Timed]] = {
    "numpy": numpy,
    "scipy": scipy,
    "sklearn": sklearn,
    "torch": torch,
    "torch.compile": partial(torch, compiled=True),
    "jax": jax,
}


def installed() -> list[str]:
    return [name for name in PEERS if find_spec(name.split(".")[0])]


def leaves(result: Any) -> list[np.ndarray]:
    """Any contender's result, as a list of NumPy arrays."""
    if isinstance(result, fl.Report):
        result = tuple(column for name, column in result.columns().items() if name != "counted")
    if isinstance(result, fl.TopK):
        result = result.log_probabilities, result.indices
    parts = result if isinstance(result, tuple) else (result,)
    return [
        np.asarray(p.float() if str(getattr(p, "dtype", "")) == "torch.bfloat16" else p)
        for p in parts
    ]


def tolerance(case: Case) -> float:
    """Half-precision probabilities are far enough from a sum of 1 for renormalising to show."""
    return 0.03 if "16" in case.dtype else 1e-3


def relative_error(case: Case, result: Any, expected: Any) -> float:
    """A result's summed distance from ours over the size of ours, in the part that is worst."""
    pairs, worst = list(zip(leaves(result), leaves(expected), strict=True)), 0.0
    for theirs, mine in pairs[:1] if case.function == "top_k" else pairs:  # Ties may go either way.
        theirs = np.broadcast_to(theirs, mine.shape)  # A shared reference has one entropy.
        theirs, mine = (x.flat[:: max(1, x.size // 10**4)].astype(float) for x in (theirs, mine))
        differ = theirs != mine
        if not np.isfinite([theirs[differ], mine[differ]]).all():
            return math.inf
        distance, size = (
            abs(theirs[differ] - mine[differ]).sum(),
            abs(mine[np.isfinite(mine)]).sum(),
        )
        worst = max(worst, distance and (distance / size if size else math.inf))
    return float(worst)
