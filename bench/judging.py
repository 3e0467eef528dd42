"""What each part of judging a model costs, over the plain call that is its yardstick."""

from dataclasses import replace
from functools import partial

import numpy as np

import fastloss as fl

from .cases import make_inputs
from .catalogue import COMPARE, LARGE, sized
from .race import ratio


def costs(dtype: str = "float32", classes: int = 50257) -> list[tuple[str, float, float]]:
    """Each has its words, its ratio and the most that is allowed."""
    case = replace(sized(COMPARE, LARGE, classes), dtype=dtype, data="trained")
    reference, model, labels = make_inputs(case).arrays
    p, q, documents = fl.Logits(reference), fl.Logits(model), np.arange(case.rows) // 50
    loss = partial(fl.cross_entropy, labels, q, reduction="mean")
    report, top = partial(fl.compare, p, q, labels), fl.top_k(p, 64)
    stream = fl.Accumulator(fl.compare).update
    pairs = {
        "A mean by `groups`, over a plain mean": (partial(loss, groups=documents), loss, 1.1),
        "An `Accumulator` of `compare` by `groups`, over `compare`": (
            partial(stream, p, q, labels, groups=documents),
            report,
            1.1,
        ),
        **{
            f"`{measure.__name__}` from a `TopK` of 64, over cross-entropy with labels": (
                partial(measure, top, q, reduction="mean"),
                loss,
                1.25,
            )
            for measure in (fl.kl_divergence, fl.js_divergence)
        },
    }
    return [(text, ratio(call, plain, 15), most) for text, (call, plain, most) in pairs.items()]


if __name__ == "__main__":
    for text, cost, most in costs():
        print(f"{cost:.2f} (at most {most:g}): {text}")
