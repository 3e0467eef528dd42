"""Where other libraries give NaN, inf, 0 or a negative divergence. Values from mpmath."""

import math

import numpy as np
import pytest
from numpy import float32 as f32
from numpy import inf

import fastloss as fl
from fastloss import Logits as L

pytestmark = pytest.mark.quick
P, Q = [0.4, 0.6, 0.4, 0.7], [0.5, 0.4, 0.3, 0.6]
BITS, MEAN = {"base": 2, "normalize": False}, {"reduction": "mean"}
SMOOTHED = {"ignore_index": -100, "class_weight": [1, 2, 4], "label_smoothing": 0.25, **MEAN}
WEIGHED = {"class_weight": [1, 3], **MEAN}
DOUBLE, SHORT, SINGLE = 1e-11, 1e-8, 1e-6  # By the digits given, or the type.

CASES = [
    (fl.entropy, [P], BITS, 1.85992305339, DOUBLE),
    (fl.cross_entropy, [P, Q], BITS, 2.40381901052, DOUBLE),
    (fl.kl_divergence, [P, Q], BITS, 0.543895957125, DOUBLE),
    (fl.entropy, [P], {"base": 2, "normalize": True}, 1.95606697236, DOUBLE),
    (fl.cross_entropy, [[0.25, 0, 0.75], L([1, -inf, 3])], {}, 0.626928011043, DOUBLE),
    (fl.cross_entropy, [2, L([1, -inf, 3])], {}, 0.126928011043, DOUBLE),
    (fl.entropy, [L(f32([2, -inf, 0]))], {}, 0.365333855087, SINGLE),
    (fl.kl_divergence, [[0.25, 0.75, 0], [0.5, 0.5, 0]], {}, 0.130812035941, DOUBLE),
    (fl.kl_divergence, [[0.5, 0.5], [1, 2**-1060]], {}, 366.674858516, DOUBLE),
    (
        fl.kl_divergence,
        [L(f32([0, 1, 2])), L(f32([0, 1, 2 + 2**-12]))],
        {},
        6.63666238901e-9,
        SINGLE,
    ),
    (fl.cross_entropy, [0, L([45.0, 0, 1])], {}, 1.06436508217e-19, DOUBLE),
    (fl.entropy, [f32([1, 2**-30, 2**-32])], {}, 2.56948106269e-8, SINGLE),
    (fl.entropy, [[10**9, 1]], {}, 2.17232658157e-8, DOUBLE),
    (fl.entropy, [L(f32([2**30] * 3))], {}, math.log(3), SINGLE),
    (
        fl.cross_entropy,
        [np.zeros(40000, int), L(np.zeros((40000, 8), "f2"))],
        MEAN,
        math.log(8),
        SINGLE,
    ),
    (fl.perplexity, [[0], L(f32([[0, 100]]))], {}, 2.68811714e43, SHORT),
    (fl.cross_entropy, [[1, -100], L([[0.0, 1, 2], [5, 0, 0]])], SMOOTHED, 1.34125621, SHORT),
    (fl.cross_entropy, [[0, 1], L([[0.0, 1], [2, 0]])], WEIGHED, 1.92351143, SHORT),
    (fl.cross_entropy, [np.eye(2), L([[0.0, 1], [2, 0]])], WEIGHED, 1.92351143, SHORT),
    (fl.js_divergence, [[0.5, 0.5, 2**-1074], [0.25, 0.75, 0]], {}, 0.0338220755686, DOUBLE),
    (
        fl.js_divergence,
        [f32([1, 2]), f32([1, 2 + 2**-15])],
        {"normalize": True},
        6.46740274669e-12,
        SINGLE,
    ),
    (fl.js_divergence, [[0.5, 0.5, 0], [1.0, 0, 0]], {}, 0.215761554339, DOUBLE),
    (fl.binary_cross_entropy, [[1, 0, 1], L([inf, -inf, 1])], MEAN, 0.104420563, SHORT),
    (fl.binary_cross_entropy, [1, 2.0**-200], {}, 138.629436, SHORT),
    (fl.l2_loss, [np.uint8([3, 200]), np.uint8([35, 10])], MEAN, 18562, 0),
    (fl.gaussian_kl, [0, 1, 0, 1 + 2**-20], {}, 9.09493256172e-13, DOUBLE),
]


@pytest.mark.parametrize(("function", "arguments", "options", "expected", "tolerance"), CASES)
def test_value(function, arguments, options, expected, tolerance):
    assert float(function(*arguments, **options)) == pytest.approx(expected, rel=tolerance, abs=0)


@pytest.mark.parametrize(
    ("function", "arguments", "options", "message"),
    [
        (fl.entropy, [P], {}, r"sums to 2\.1.*normalize=True.*normalize=False"),
        (fl.cross_entropy, [-1, L([0.0, 1, 2])], {}, r"p is -1, .*ignore_index=-1"),
        (fl.cross_entropy, [3, L([0.0, 1, 2])], {}, r"p is 3, .* from 0 to 2"),
        (fl.entropy, [[-1.0, -1.0]], {"normalize": True}, r"p\[0\] is -1\.0.*Logits"),
        (fl.entropy, [[0, 0]], {}, "sums to 0"),
        (fl.l2_loss, [np.ones(3), np.ones((3, 1))], {}, r"\(3,\).*\(3, 1\).*must be equal"),
    ],
)
def test_refusal(function, arguments, options, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments, **options)
