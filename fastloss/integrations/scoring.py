"""A loss as a scorer of scikit-learn."""

import numbers
import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from .._inputs import names
from .._inputs.arrays import Array, result_dtype
from .._inputs.frames import hold
from .._interop.labels import IGNORED, encoded
from ..evaluate.calls import unwrapped
from ..lang.declaration import Declaration
from ..lang.domains import NUMBER
from ..losses.brier import brier_score
from ..losses.cross_entropy import cross_entropy, exponential, perplexity
from ..losses.hinge import hinge_loss
from .supervised import Supervised, one_hot, weights_of_rows, without_cures

_SHOWN = 100  # Rows that show raw scores. The loss itself checks them all.


def _kind(label: Any) -> type:
    return float if isinstance(label, numbers.Real) else type(label)


def _columns(y: Any, classes: Any, ignored: Any = None) -> tuple[Array, list[Any]]:
    """Each label's column; and the labels that training never met, whose columns follow."""
    held, columns = hold("y", y), names.positions(classes)
    known, kinds = len(columns), set(map(_kind, columns))

    def place(label: Any) -> int:
        if ignored is not None and label == ignored:
            return IGNORED
        if label not in columns and (_kind(label) not in kinds or _is_fraction(label)):
            raise ValueError(f"y holds {label!r}, but the classes are {names.show(classes)}")
        return columns.setdefault(label, len(columns))

    return encoded(held, place, classes).reshape(-1), list(columns)[known:]


def _is_fraction(label: Any) -> bool:
    return isinstance(label, float) and not label.is_integer()


def _check_unseen(columns: Array, unseen: list[Any], classes: Any, every: Any) -> None:
    """Labels in another coding, and marks such as -1, must not pass for classes of their own."""
    known = names.listed(classes)
    if every is not None:
        for label in {*known, *unseen} - set(every):
            raise ValueError(f"{label!r} is a label, but classes is {names.show(every)}")
    elif unseen:
        fact = f"y holds {names.show(unseen)}, but the classes are {names.show(classes)}"
        marks = _kind(known[0]) is float and any(x < 0 <= min(known) or x == 255 for x in unseen)
        if marks or not np.isin(range(len(known)), columns).all():
            raise ValueError(
                f"{fact}: code y as in training, or give the scorer an ignore_index; if training "
                "lacked these classes, give it classes= with every label"
            )
        warnings.warn(f"{fact}: the others have probability 0", stacklevel=4)


def _in_order(weights: dict[Any, Any], classes: list[Any], stated: Any) -> list[Any]:
    for label in weights.keys() - (stated or classes):
        raise ValueError(f"class_weight has {label!r}, but the classes are {names.show(classes)}")
    return [weights.get(label, 1) for label in classes]


def _is_matrix(y: Any) -> bool:
    return len(shape := np.shape(y)) == 2 and shape[1] > 1


def _by_class(y: Any, classes: Any) -> Array:
    """A matrix whose columns may have names."""
    own, wanted = hold("y", y).names.get(1), names.positions(classes)
    if names.is_unnamed(own) or (
        names.is_default(names.listed(classes)) and not names.overlap(own, classes)
    ):
        return np.asarray(y)
    if (columns := names.positions(own)).keys() != wanted.keys():
        raise ValueError(f"y has {names.show(own)}, but the classes are {names.show(classes)}")
    return np.asarray(y)[:, [columns[label] for label in wanted]]


def _response(estimator: Any, method: str, X: Any, loss: Declaration) -> Array:
    if not hasattr(estimator, method):
        raise TypeError(
            f"{loss.name} scores {method}, which {type(estimator).__name__} does not have"
        )
    if isinstance(found := getattr(estimator, method)(X), list):  # One for each of several outputs.
        if loss.sides or {np.shape(x)[1] for x in found} != {2}:
            raise ValueError(f"{loss.name} cannot score several outputs with classes of their own")
        return np.stack([x[:, 1] for x in found], 1)
    found = np.asarray(found)
    if method == "predict_proba" and (found.ndim != 2 or found[:_SHOWN].min(initial=0) < 0):
        raise ValueError(
            "predict_proba gave raw scores, as LightGBM's does with a custom objective"
        )
    return found


def _takes_probabilities(loss: Declaration) -> bool:
    domain = loss.domains.get(loss.positional[1], NUMBER)
    return (domain.low, domain.high) == (0, 1)


class Scorer(Supervised):
    """What `scorer` returns."""

    def __init__(self, loss: Callable[..., Any], options: dict[str, Any]) -> None:
        loss, arrays, options = unwrapped(loss, (), options)
        self._exponential = loss is perplexity and not arrays
        for name in options.keys() & ["base", "gamma"] * self._exponential:
            raise ValueError(f"a scorer of {loss.__name__} takes no {name}")
        every = options.pop("classes", None)
        self._every = None if every is None else names.listed(every)
        super().__init__("scorer", cross_entropy if self._exponential else loss, options)
        self.__name__ = loss.__name__
        self._alias: bool | str | None = None

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        loss, options, factor = self.loss, dict(self.given), 1.0
        if loss.sides:
            found = _response(estimator, "predict_proba", X, loss)
            y, found = self._of_classes(y, found, estimator.classes_, options)
            # scikit-learn's Brier score of two classes is that of one.
            factor = 0.5 if loss is brier_score and found.shape[1] == 2 else 1.0
        elif loss is hinge_loss or (_takes_probabilities(loss) and hasattr(estimator, "classes_")):
            y, found = self._of_two_classes(estimator, X, y)
        else:
            y, found = np.asarray(y), _response(estimator, "predict", X, loss)
            if y.shape in ((*found.shape, 1), found.shape[:-1]) and y.size == found.size:
                y = y.reshape(found.shape)
        if len(y) != len(found):
            raise ValueError(f"y has {len(y)} samples, but there are {len(found)} predictions")
        if "clip" in self.options:
            options.setdefault("clip", float(np.finfo(result_dtype(found.dtype)).eps))
        weights = weights_of_rows(sample_weight, found.ndim - bool(loss.sides))
        with without_cures():
            mean = loss(y, found, reduction="mean", sample_weight=weights, **options)
        return -float(exponential(mean) if self._exponential else mean * factor)

    def _of_classes(
        self, y: Any, found: Array, classes: Any, options: dict[str, Any]
    ) -> tuple[Array, Array]:
        if _is_matrix(y):
            return _by_class(y, classes), found
        columns, unseen = _columns(y, classes, ignored := options.get("ignore_index"))
        _check_unseen(columns, unseen, classes, self._every)
        every = [*names.listed(classes), *unseen]
        options |= {} if ignored is None else {"ignore_index": IGNORED}
        if hasattr(weights := options.get("class_weight"), "keys"):
            options["class_weight"] = _in_order(dict(options["class_weight"]), every, self._every)
        elif weights is not None and (unseen or self._every not in (None, every)):
            raise ValueError("the classes vary, so class_weight must be a dict by label")
        if unseen:
            found = np.pad(found, ((0, 0), (0, len(unseen))))
        options.setdefault("normalize", True if found.shape[1] == 1 else None)
        return columns if self.loss.labels else one_hot(columns, found), found

    def _of_two_classes(self, estimator: Any, X: Any, y: Any) -> tuple[Array, Array]:
        """The second is the positive one."""
        signed = self.loss is hinge_loss
        method = "decision_function" if signed else "predict_proba"
        found = _response(estimator, method, X, self.loss)
        if _is_matrix(y):  # Several labels, each 0 or 1.
            y = np.asarray(y)
        else:
            y, unseen = _columns(y, classes := estimator.classes_)
            if len(classes) != 2 or unseen:
                others = f", and y also {names.show(unseen)}" * bool(unseen)
                raise ValueError(
                    f"{self.loss.name} needs two classes, but the estimator has "
                    f"{names.show(classes)}{others}: use cross_entropy"
                )
            found = found if signed else found[:, 1]
        return 2 * y.astype(np.float32) - 1 if signed else y, found

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Say whether metadata routing passes weights, or under which name, as for any scorer."""
        self._alias = sample_weight
        return self

    def get_metadata_routing(self) -> Any:
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=self)
        request.score.add_request(param="sample_weight", alias=self._alias)
        return request

    def _accept_sample_weight(self) -> bool:
        """A search with several scorers asks each, where there is no routing."""
        return True


def scorer(loss: Callable[..., Any], **options: object) -> Scorer:
    """A scikit-learn scorer: minus the mean loss, so that greater is better.

    A loss of distributions and `binary_cross_entropy` score ``predict_proba`` by the estimator's
    ``classes_``, `hinge_loss` scores ``decision_function``, and any other ``predict``. Unless
    `clip` is given, the cross-entropies clip as ``neg_log_loss`` does. `classes` lists every label,
    in any order, for folds whose training lacks some: those have probability 0.

    >>> import fastloss as fl
    >>> fl.scorer(fl.huber_loss, delta=2)
    scorer(huber_loss, delta=2)
    """
    return Scorer(loss, options)
