"""The fixed lists of cases."""

from dataclasses import replace

from .cases import OF_LOGITS, Case
from .table import MEASURES, ROWS, Row

P, Z, LABELS, VALUES = "probabilities", "logits", "labels", "values"
LARGE, MEDIUM = 2**25, 10**5
HARD = "confident", "near", "masked", "finfo", "sparse", "subnormal"
GRADIENT = "mean", "gradient"
# Each public function, in the forms that it is most used in.
FUNCTIONS = [
    Case("entropy", (P,)),
    Case("entropy", (Z,)),
    Case("cross_entropy", (LABELS, Z)),
    Case("cross_entropy", (P, P)),
    Case("cross_entropy", (P, Z)),
    Case("kl_divergence", (P, P)),
    Case("kl_divergence", (Z, Z)),
    Case("js_divergence", (P, P)),
    Case("js_divergence", (Z, Z)),
    Case("perplexity", (LABELS, Z)),
    Case("compare", (Z, Z, LABELS)),
    Case("cross_entropy", (LABELS, Z), options=GRADIENT),
    Case("cross_entropy", (LABELS, Z), options=("mean", "accumulate")),
    Case("l1_loss", (VALUES, VALUES), options=("mean",)),
    Case("l2_loss", (VALUES, VALUES)),
    Case("l2_loss", (VALUES, VALUES), options=GRADIENT),
    Case("binary_cross_entropy", ("bits", "chances"), options=("mean",)),
    Case("binary_cross_entropy", ("bits", Z), options=("mean",)),
    Case("entr", (P,)),
    Case("rel_entr", (P, P)),
    Case("xlogy", (P, P)),
    Case("self_information", (P,)),
    Case("continuous_kl", ("densities", "densities", "grid")),
    Case("gaussian_kl", (VALUES, "deviations", VALUES, "deviations")),
    Case("penalty", (VALUES,)),
    Case("structural_risk", (VALUES, VALUES, VALUES)),
]


def _usual_cases(row: Row) -> list[Case]:
    if row.is_rowwise:
        return [Case(row.name, (form,) * len(row.operands)) for form in (P, Z)]
    return [Case(row.name, row.operands, options=("mean",))]


_LISTED = {case.function for case in FUNCTIONS}
FUNCTIONS += [Case(name, (P, Z)) for name in ("kl_divergence", "js_divergence")]
FUNCTIONS += [case for row in ROWS if row.name not in _LISTED for case in _usual_cases(row)]
FUNCTIONS += [Case(name, (Z,)) for name in OF_LOGITS]
FUNCTIONS += [
    Case("brier_score", (LABELS, Z)),
    Case("cross_entropy", (LABELS, Z), options=("focal",)),
    Case("binary_cross_entropy", ("bits", Z), options=("mean", "focal")),
    Case("binary_cross_entropy", ("bits", Z), options=("mean", "pos_weight")),
    Case("tweedie_deviance", ("amounts", VALUES), options=("mean", "log_link")),
    Case("top_k", (Z,)),
]
CORE = FUNCTIONS[:7]
ENTROPY, LOSS, KL, COMPARE = FUNCTIONS[0], FUNCTIONS[2], FUNCTIONS[6], FUNCTIONS[10]


def sized(case: Case, values: int, classes: int = 1000, **changes: object) -> Case:
    return replace(case, rows=max(1, values // classes), classes=classes, **changes)


def every_function(values: int, classes: int = 1000) -> list[Case]:
    return [sized(case, values, classes) for case in FUNCTIONS]


def pipeline(values: int) -> list[Case]:
    """Short and huge rows, other layouts, and half types."""
    return [
        *(sized(case, values, n) for case in (ENTROPY, LOSS, KL) for n in (2, 10, 128, values)),
        *(sized(case, values, 19, layout="NCHW") for case in (ENTROPY, LOSS)),
        sized(ENTROPY, values, layout="F"),
        sized(LOSS, values, 32000, layout="sliced"),
        sized(KL, values, layout="shared"),
        *(
            sized(case, values, 32000, dtype=t)
            for case in (LOSS, KL)
            for t in ("float16", "bfloat16")
        ),
    ]


def awkward(values: int) -> list[Case]:
    """Ordinary inputs that a plain loop over long rows would be slow on."""
    l2, mean = Case("l2_loss", (VALUES, VALUES)), ("mean",)
    binary = Case("binary_cross_entropy", ("bits", "chances"))
    tall = [(ENTROPY, 2), (ENTROPY, 5), (ENTROPY, 16), (KL, 3), (KL, 21)]
    return [
        *(sized(l2, values, n, options=(*mean, "row_weights")) for n in (3, 20, 100)),
        *(sized(l2, values, n, layout="columns", options=mean) for n in (3, 70)),
        *(sized(l2, values, n, options=(*mean, f"axis{a}")) for a in (0, 1) for n in (3, 40)),
        sized(l2, values, options=(*mean, "axis0")),
        sized(l2, values, 3, layout="columns"),
        *(sized(case, values, values // rows, layout="F") for case, rows in tall),
        sized(ENTROPY, values, 3, layout="columns"),
        *(sized(l2, values, n, layout="mixed", options=mean) for n in (5, 3000)),
        sized(KL, values, 3000, layout="mixed"),
        *(sized(case, values, n, layout="NCHW") for case in (ENTROPY, LOSS) for n in (2, 4, 8)),
        *(sized(case, values, n) for case in (ENTROPY, LOSS, KL) for n in (64, 192)),
        *(sized(case, values, 32000, data="finfo") for case in (KL, COMPARE, FUNCTIONS[8])),
        *(
            sized(Case(name, (P, Z)), values, 32000, data="near")
            for name in ("kl_divergence", "js_divergence")
        ),
        *(sized(case, values, options=(*mean, "accumulate")) for case in (l2, binary)),
        *(sized(case, values, options=(*mean, "float64_weights")) for case in (l2, binary)),
        sized(FUNCTIONS[5], values, layout="shared"),
    ]


def every_path(values: int) -> list[Case]:
    return every_function(values) + pipeline(values)


def _core() -> list[Case]:
    """128 MB an operand."""
    return [
        sized(case, LARGE * 4 // size, classes, dtype=f"float{8 * size}")
        for case in CORE
        for size in (4, 8)
        for classes in (500, 50257, 150_000)
    ]


def _is_short(case: Case) -> bool:
    """Whether short rows of it are timed: the lesser measures, of logits."""
    rowwise = case.function in (*MEASURES, *OF_LOGITS) and case.function not in _LISTED
    return rowwise and case.forms[-1] == Z and case.forms[0] != LABELS


SUITES = {
    "core": _core(),
    "pipeline": pipeline(LARGE),
    "awkward": awkward(LARGE),
    "family": [sized(case, LARGE) for case in FUNCTIONS[len(CORE) :]],
    "judging": [
        sized(case, LARGE, classes, dtype=dtype, data="trained")
        for case in (COMPARE, FUNCTIONS[-1])
        for classes, dtype in ((32000, "float32"), (50257, "float32"), (150_000, "bfloat16"))
    ],
    "short": [sized(case, LARGE, 10) for case in FUNCTIONS[len(CORE) :] if _is_short(case)],
    "user": [
        *(
            sized(Case(name, (VALUES,) * 2, options=("mean",)), LARGE)
            for name in ("tukey", "poisson", "cauchy")
        ),
        *(
            sized(Case("chi_square", (form,) * 2), LARGE, n)
            for form in (P, Z)
            for n in (1000, 50257)
        ),
    ],
    "hard": [
        sized(case, LARGE, 32000, data=data)
        for case in (ENTROPY, LOSS, FUNCTIONS[5], KL)
        for data in HARD
    ],
    "medium": every_function(MEDIUM),
    "row": every_function(10, 10),
}
