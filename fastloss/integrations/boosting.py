"""A loss as a custom objective of LightGBM and XGBoost."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._codegen.formula import Derivative
from .._inputs.arrays import Array
from .._inputs.logits import Logits
from .._runtime.call import Request
from ..evaluate.calls import compute_by_name
from ..lang.domains import NUMBER
from ..lang.signatures import Floats
from ..losses.cross_entropy import cross_entropy
from ..losses.distances import l2_loss
from ..losses.hinge import hinge_loss
from ..losses.tweedie import tweedie_deviance
from .supervised import Supervised, one_hot, weights_of_rows, without_cures

# LightGBM takes Poisson's Hessian at a score that is this much higher, by default.
_POISSON_STEP = 0.7


class Objective(Supervised):
    """What `boosting_objective` returns."""

    def __init__(self, loss: Callable[..., Any], options: dict[str, Any]) -> None:
        super().__init__("boosting_objective", loss, options)
        if self.loss is tweedie_deviance and "log_link" not in self.given:
            self.options["log_link"] = self.options["power"] != 0

    # Both scikit-learn interfaces read this signature. With its four names, LightGBM passes weights
    # and query groups by position. XGBoost passes only weights, by keyword.
    def __call__(
        self, first: Any, second: Any, *further: Any, sample_weight: Any = None
    ) -> tuple[Floats, Floats]:
        """Native interfaces pass scores and a data set, and the others labels and scores."""
        if hasattr(second, "get_label"):
            labels, scores, weights = second.get_label(), first, second.get_weight()
            is_lightgbm = not hasattr(second, "num_row")
        else:
            labels, scores, weights = first, second, further[0] if further else sample_weight
            is_lightgbm = bool(further)
        labels, scores = np.asarray(labels), np.asarray(scores)
        if self.loss.sides:
            arrays, samples = self._of_classes(labels, scores), scores[:, 0]
        else:
            arrays, samples = self._of_elements(labels, scores), scores
        rule = (self._lightgbm_hessian if is_lightgbm else self._xgboost_hessian)(labels, scores)
        # A deviance is twice the negative log-likelihood that the libraries minimise.
        scale = 0.5 if self.loss in (l2_loss, tweedie_deviance) else None
        weights = weights_of_rows(weights, samples.ndim) if np.size(weights) else None
        named = self.options | {"sample_weight": weights}
        wanted = tuple(Derivative(self.loss.positional[1], order) for order in (1, 2))
        request = Request("derivatives", wanted, with_value=False, dtype="float32", **rule)
        with without_cures():
            return compute_by_name(self.loss, arrays, named, None, request, cotangent=scale)[1:]

    @property
    def _power(self) -> float:
        """That of a Tweedie deviance with a log link, or else NaN."""
        linked = self.loss is tweedie_deviance and self.options["log_link"]
        return self.options["power"] if linked else math.nan

    def _lightgbm_hessian(self, labels: Array, scores: Array) -> dict[str, Any]:
        if self.loss.sides:
            return {"damping": scores.shape[1] / (scores.shape[1] - 1)}
        return {"damping": math.exp(_POISSON_STEP) if self._power == 1 else 1.0}

    def _xgboost_hessian(self, labels: Array, scores: Array) -> dict[str, Any]:
        if not self.loss.sides:
            tilt = (2 * self._power - 3) / 3 if 1 <= self._power <= 2 else 0.0
            return {"damping": 1.0, "tilt": tilt}
        # Its softmax takes |p − y|, which is at least the true Hessian only if y is 0 or 1.
        hard = self.loss is cross_entropy and labels.size != scores.size
        if hard and not (self.options["gamma"] or self.options["label_smoothing"]):
            return {"damping": 0.0, "tilt": 1.0}
        return {"damping": 2.0}

    def _of_classes(self, labels: Array, scores: Array) -> tuple[Any, Logits]:
        if scores.ndim != 2 or scores.shape[1] < 2:
            raise ValueError(
                f"{self.loss.name} needs a score for each class, but the booster has one a sample: "
                "set its num_class, or for two classes use binary_cross_entropy"
            )
        if labels.size == scores.size:  # XGBoost flattens soft labels.
            return labels.reshape(scores.shape), Logits(scores)
        return labels if self.loss.labels else one_hot(labels, scores), Logits(scores)

    def _of_elements(self, labels: Array, scores: Array) -> tuple[Array, Any]:
        if labels.size != scores.size:
            raise ValueError(
                f"{self.loss.name} needs a label for each score, but there are {labels.size} for "
                f"scores of shape {scores.shape}: for several classes use cross_entropy"
            )
        labels = labels.reshape(scores.shape)
        if self.loss is hinge_loss:  # Classifiers give 0 and 1.
            labels = labels - (labels == 0).astype(np.int8)
        takes_logits = self.loss.domains.get(self.loss.positional[1], NUMBER).of_logits
        return labels, Logits(scores) if takes_logits else scores


def boosting_objective(loss: Callable[..., Any], **options: object) -> Objective:
    """A custom objective for LightGBM and XGBoost, through either interface, with their weights.

    Raw scores are logits for the cross-entropies and every loss of distributions, and the mean's
    logarithm for `tweedie_deviance`. The Hessian is positive, and scaled as the library's own is.

    >>> import fastloss as fl
    >>> fl.boosting_objective(fl.binary_cross_entropy)([1], [0.0])
    (array([-0.5], dtype=float32), array([0.25], dtype=float32))
    """
    return Objective(loss, options)
