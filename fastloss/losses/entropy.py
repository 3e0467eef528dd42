"""Entropy."""

from dataclasses import dataclass

from .. import lang
from .._codegen.formula import Derivative, Formula, Outcome, Rows, Step
from .._codegen.simd.lanes import Lanes, where
from ..lang import Distribution, Expr
from ..lang.distributions.forms import FormName, Forms, Logits, Raw, make_form, reads
from ..lang.distributions.mass import Mass
from ..lang.rows import Rowwise
from .surprise import Surprise


@dataclass(frozen=True)
class Entropy(Formula):
    p: FormName

    def __call__(self, rows: Rows) -> Outcome:
        mass = Mass(make_form(rows, "p", self.p), split=True)
        surprise = Surprise(mass, mass)
        sums = rows.sweep(mass, surprise)
        p = mass.result(sums)
        value, good = surprise.result(sums, p, p)

        def grad(at: Step, scale: Lanes) -> Lanes:
            form, x = p.form, at["p"]
            excess = -p.log_probability(x) - (1 if isinstance(form, Raw) else value)
            if isinstance(form, Logits):
                probability = p.probability(at)
                return where(
                    probability > 0, form.over_temperature(probability * excess) * scale, 0
                )
            return p.per_total(at, excess * scale)

        return Outcome(value, good, grads={Derivative("p"): grad}, reads=reads(p.form))


class _Entropy(Rowwise):
    def handmade(self, forms: Forms, facts: frozenset[str]) -> Formula:
        return Entropy(forms["p"])


@lang.rowwise.using(_Entropy, base=lang.BASE)
def entropy(p: Distribution, *, base: float | None = None) -> Expr:
    """Entropy, ``H(p) = -Σ p·log p``, of each distribution along `axis`. ``0·log 0`` is 0.

    Args:
        p: Probabilities (floats), counts (integers or booleans) or `Logits`.
        axis: The class axis, or an xarray dimension. The other axes hold the samples.
        base: Of the logarithm. The default gives nats, and 2 gives bits.
        normalize: None divides each row by its sum, which for floats must be within 1% of 1.
            True accepts any positive sum. False uses the numbers as they are.
        reduction: "none" for a value a sample, or their "sum" or "mean" as a float64.
        sample_weight: Multiplies each sample's value. The mean divides by the sum of the weights.
            A sample of weight 0 may hold anything.
        errors: "raise" a ValueError for an invalid sample, or make its value "nan".
        keepdims: Keep the axes that are summed over, with length 1.
        out: A float array of the result's shape, to receive it.

    >>> import fastloss as fl
    >>> fl.entropy([[0.5, 0.5], [1.0, 0.0]], base=2)
    array([1., 0.])
    """
    return -lang.sum(lang.times(p.prob, p.log_prob))
