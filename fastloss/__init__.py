"""Entropy, cross-entropy, KL and related losses over large arrays, at memory speed on a CPU."""

from typing import TYPE_CHECKING, Any

from . import _launch, lang  # noqa: F401  _launch must come first.
from ._codegen.store import code_digest
from ._inputs.logits import Logits
from ._inputs.top_k import TopK
from ._runtime.threads import get_num_threads, set_num_threads
from .evaluate.accumulator import Accumulator
from .evaluate.comparison import compare
from .evaluate.objectives import grad_and_hessian, structural_risk, value_and_grad
from .evaluate.report import Report
from .files.sources import load
from .integrations import njit as _njit  # noqa: F401  It registers with Numba.
from .integrations.boosting import boosting_objective
from .integrations.scoring import scorer
from .losses import ufuncs as _ufuncs
from .losses.binary import binary_cross_entropy
from .losses.brier import brier_score
from .losses.continuous import continuous_kl
from .losses.cross_entropy import cross_entropy, perplexity
from .losses.distances import l1_loss, l2_loss
from .losses.entropy import entropy
from .losses.gaussian import gaussian_kl
from .losses.hellinger import hellinger_distance
from .losses.hinge import hinge_loss
from .losses.huber import huber_loss
from .losses.information import self_information
from .losses.jeffreys import jeffreys_divergence
from .losses.js import js_divergence
from .losses.kl import kl_divergence
from .losses.log_cosh import log_cosh_loss
from .losses.penalty import penalty
from .losses.pinball import pinball_loss
from .losses.renyi import renyi_divergence, renyi_entropy
from .losses.sampled_kl import sampled_kl
from .losses.softmax import log_softmax, logsumexp, softmax
from .losses.top_k import top_k
from .losses.total_variation import total_variation
from .losses.tweedie import tweedie_deviance
from .monitoring.drift import Drift, drift
from .pairs.nearest import nearest
from .pairs.pairwise import pairwise

code_digest()  # Now, while the files still hold the code that was imported.
del code_digest

__version__ = "0.2.0"
__all__ = [
    "Accumulator",
    "Drift",
    "Logits",
    "Report",
    "TopK",
    "binary_cross_entropy",
    "boosting_objective",
    "brier_score",
    "compare",
    "continuous_kl",
    "cross_entropy",
    "drift",
    "entr",
    "entropy",
    "gaussian_kl",
    "get_num_threads",
    "grad_and_hessian",
    "hellinger_distance",
    "hinge_loss",
    "huber_loss",
    "jeffreys_divergence",
    "js_divergence",
    "kl_divergence",
    "l1_loss",
    "l2_loss",
    "lang",
    "load",
    "log_cosh_loss",
    "log_softmax",
    "logsumexp",
    "nearest",
    "pairwise",
    "penalty",
    "perplexity",
    "pinball_loss",
    "rel_entr",
    "renyi_divergence",
    "renyi_entropy",
    "sampled_kl",
    "scorer",
    "self_information",
    "set_num_threads",
    "softmax",
    "structural_risk",
    "top_k",
    "total_variation",
    "tweedie_deviance",
    "value_and_grad",
    "xlogy",
]

if TYPE_CHECKING:  # A checker that saw `__getattr__` would take any misspelt name.
    entr: _ufuncs.Unary
    rel_entr: _ufuncs.Binary
    xlogy: _ufuncs.Binary
else:

    def __getattr__(name: str) -> Any:
        if name not in _ufuncs.UFUNCS:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        function = globals()[name] = getattr(_ufuncs, name)
        return function


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
