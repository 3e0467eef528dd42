"""A distribution of which only the likeliest classes are known."""

from typing import Any, Literal

from .options import choice

TOP_K_SERVES = "which serves only as p of cross_entropy, kl_divergence, js_divergence and compare"


class TopK:
    """Some classes of each row, along the last axis, with their log-probabilities.

    An index of -1 pads a row. All the other classes are one bucket, so a divergence from it is a
    lower bound on the true one. With ``tail="drop"``, both sides are renormalised on the listed
    classes instead. It serves as p of `cross_entropy`, `kl_divergence`, `js_divergence` and
    `compare`, which check it. Indexing it indexes both arrays.

    >>> import fastloss as fl
    >>> print(fl.kl_divergence(fl.TopK([2], [0.0]), fl.Logits([5, 5, 5, 5]), base=2).round(9))
    2.0
    """

    __slots__ = ("indices", "log_probabilities", "names", "tail")

    def __init__(
        self, indices: Any, log_probabilities: Any, tail: Literal["bucket", "drop"] = "bucket"
    ) -> None:
        self.indices, self.log_probabilities = indices, log_probabilities
        self.tail = choice("tail", tail, "bucket", "drop")
        self.names: Any = None  # Of all the classes, if `top_k` took it from a frame.

    def __getitem__(self, index: Any) -> TopK:
        part = TopK(self.indices[index], self.log_probabilities[index], self.tail)
        part.names = self.names
        return part

    __iter__ = None  # Or `indices, values = top` would unpack two rows.

    def __repr__(self) -> str:
        return f"TopK({self.indices!r}, {self.log_probabilities!r}, tail={self.tail!r})"
