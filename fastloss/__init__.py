"""Entropy, cross-entropy, KL and related losses over large arrays, at memory speed on a CPU."""

from typing import Any

from . import _launch, elementwise  # noqa: F401  _launch must come first.
from ._engine.threads import get_num_threads, set_num_threads
from ._inputs.logits import Logits
from ._kernels.store import code_digest
from .accumulator import Accumulator
from .comparison import Report, compare
from .continuous import continuous_kl, gaussian_kl
from .elementwise import self_information
from .measures import cross_entropy, entropy, js_divergence, kl_divergence, perplexity
from .objectives import penalty, structural_risk, value_and_grad
from .pointwise import binary_cross_entropy, l1_loss, l2_loss

code_digest()  # Now, while the files still hold the code that was imported.
del code_digest

__version__ = "0.2.0"
__all__ = [
    "Accumulator",
    "Logits",
    "Report",
    "binary_cross_entropy",
    "compare",
    "continuous_kl",
    "cross_entropy",
    "entr",
    "entropy",
    "gaussian_kl",
    "get_num_threads",
    "js_divergence",
    "kl_divergence",
    "l1_loss",
    "l2_loss",
    "penalty",
    "perplexity",
    "rel_entr",
    "self_information",
    "set_num_threads",
    "structural_risk",
    "value_and_grad",
    "xlogy",
]


def __getattr__(name: str) -> Any:
    if name not in elementwise.UFUNCS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    function = globals()[name] = getattr(elementwise, name)
    return function


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
