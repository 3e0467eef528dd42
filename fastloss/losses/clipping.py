"""The keyword `clip` of both cross-entropies: the least that a probability counts as."""

import math
from typing import Any

from .._runtime.call import Input, Settings
from ..lang.domains import Optional


class _Clip(Optional):
    moderate = 1e-30, 1e3  # Far above the probabilities that float32 flushes, at 1e-38.

    def parameters(self, name: str, value: Any) -> dict[str, float]:
        found = super().parameters(name, value)
        return found and found | {"clipped loss": -math.log(found[name])}


CLIP = _Clip(0, 0.5, "between 0 and 0.5")


def refuse_clipped_logits(prediction: Input, settings: Settings) -> None:
    if prediction.logits and "clip" in settings.facts:
        raise ValueError(
            "clip is for probabilities: Logits need none, since they do not round to 0"
        )
