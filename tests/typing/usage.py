"""What a type checker must see. ci/lint runs `mypy --strict` on it, where a needless `type: ignore`
is an error too. It is never run.
"""

from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import fastloss as fl
from fastloss import lang

Floats = NDArray[np.floating[Any]]
x, z = np.zeros((2, 3)), fl.Logits(np.zeros((2, 3), np.float32))

assert_type(fl.entropy(z, base=2), Floats)
assert_type(fl.entropy([[0.5, 0.5]], reduction="mean"), np.float64)
assert_type(fl.entropy(z, reduction="mean", keepdims=True), Floats)
assert_type(fl.kl_divergence(p=z, q=x, axis=0, reduction="sum"), np.float64)
assert_type(fl.cross_entropy(["a", "b"], z, classes=["a", "b", "c"], class_weight={"a": 2}), Floats)
assert_type(fl.cross_entropy([0, 1], z, ignore_index=-100, reduction="mean"), np.float64)
assert_type(fl.perplexity([0, 1], z), np.float64)
assert_type(fl.l2_loss(x, 0), Floats)
assert_type(fl.l2_loss(x, x, reduction="mean", sample_weight=x), np.float64)
assert_type(fl.l2_loss(x, x, reduction="mean", axis=(0,)), Floats)
assert_type(fl.binary_cross_entropy(x, x, clip=1e-7), Floats)
assert_type(fl.gaussian_kl(0, 1, x, 1, reduction="sum"), np.float64)
assert_type(fl.continuous_kl(x, x, [0, 1, 2]), Floats)
assert_type(fl.self_information(x, base=2), Floats)
assert_type(fl.penalty(x, l2=1), np.float64)
assert_type(fl.structural_risk(fl.l1_loss, x, x, x, l1=1), np.float64)
assert_type(fl.value_and_grad(fl.entropy, z, reduction="mean"), tuple[np.float64, Floats])
assert_type(fl.value_and_grad(fl.entropy, z), tuple[Floats, Floats])
assert_type(fl.grad_and_hessian(fl.l2_loss, x, x), tuple[Floats, Floats])
assert_type(fl.value_and_grad(fl.l2_loss, x, x, argnums=(0, 1), cotangent=x)[1], tuple[Floats, ...])
assert_type(fl.boosting_objective(fl.l2_loss)(x, x), tuple[Floats, Floats])
assert_type(fl.scorer(fl.cross_entropy)(None, x, x), float)
assert_type(fl.Accumulator(fl.entropy).update(z).mean, float)
assert_type(fl.entr(x), Floats)
assert_type(fl.xlogy(x, 2.0, out=x, where=x > 0), Floats)
assert_type(fl.rel_entr(1.0, 2), np.floating[Any])

report = fl.compare(z, z, [0, 1])
assert_type(report.kl, Floats)
assert_type(report.same_top, NDArray[np.bool])
assert_type(report.loss_q, Floats | None)
assert_type(report.summary()["kl_p99.9"], float)


@lang.pointwise(c=lang.POSITIVE)
def cauchy(target: lang.Expr, prediction: lang.Expr, *, c: float = 1.0) -> lang.Expr:
    return lang.log1p(((prediction - target) / c) ** 2)


@lang.rowwise
def overlap(a: lang.Distribution, b: lang.Distribution) -> lang.Expr:
    return lang.sum(lang.where(a.prob < b.prob, a.prob, b.prob))


assert_type(cauchy(x, x, c=2.0, reduction="mean"), np.float64)
assert_type(overlap(z, z), Floats)
assert_type(overlap(z, z, reduction="sum"), np.float64)
assert_type(fl.softmax(x, axis=(0, 1)), Floats)
assert_type(fl.logsumexp(x, b=x, keepdims=True), Floats)
assert_type(fl.renyi_divergence(z, z, alpha=2, reduction="mean"), np.float64)
assert_type(fl.tweedie_deviance(x, x, power=1.5, log_link=True), Floats)
assert_type(fl.sampled_kl(x, x, reduction="mean"), np.float64)
assert_type(fl.pairwise(fl.js_divergence, z, base=2), Floats)
assert_type(fl.nearest(fl.kl_divergence, x, z, k=3).values, Floats)
assert_type(fl.drift(x, x, bins=5)["age"], fl.Drift)

fl.softmax(x, reduction="sum")  # type: ignore[call-arg]
fl.renyi_entropy(z)  # type: ignore[call-overload]
fl.entropi(z)  # type: ignore[attr-defined]
fl.entropy(z, reducton="mean")  # type: ignore[call-overload]
fl.entropy(z, reduction="average")  # type: ignore[call-overload]
fl.kl_divergence(z)  # type: ignore[call-overload]
fl.l1_loss(x, x, base=2)  # type: ignore[call-overload]
fl.penalty(x, l3=1)  # type: ignore[call-arg]
fl.xlogy(x)  # type: ignore[call-overload]
cauchy(x, x, k=2.0)  # type: ignore[call-overload]
cauchy(x, x, c="2")  # type: ignore[call-overload]
print(report.kl_mean)  # type: ignore[attr-defined]
print(report.summary()["kl_men"])  # type: ignore[typeddict-item]
