"""The marker that tells logits from probabilities."""

from typing import Any

from .options import positive


class Logits:
    """Logits or log-probabilities: they stand for ``softmax(values / temperature)``.

    The softmax is never materialised, and ``-inf`` masks a class. In `binary_cross_entropy` they
    stand for ``sigmoid(values / temperature)``.

    >>> import fastloss as fl
    >>> print(fl.entropy(fl.Logits([7.0, 7.0, float("-inf")]), base=2))
    1.0
    """

    __slots__ = ("temperature", "values")

    def __init__(self, values: Any, temperature: float = 1.0) -> None:
        self.values = values
        usual = type(temperature) is float and temperature == 1
        self.temperature = temperature if usual else positive("temperature", temperature)

    def __repr__(self) -> str:
        return f"Logits({self.values!r}, temperature={self.temperature})"
