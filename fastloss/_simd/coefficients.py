"""Minimax polynomials, highest power first. Made by ci/fit_coefficients.py: do not edit."""

from typing import NamedTuple


class Fit(NamedTuple):
    error: float  # The largest relative error that the rounded coefficients cause.
    coefficients: tuple[float, ...]


Polynomial = dict[int, Fit]  # By the bits of the float type.

# exp(r) = 1 + r + r²·P(r) for |r| ≤ 0.35. The error is that of exp.
EXP_TAIL: Polynomial = {
    32: Fit(
        1.2e-07,
        (
            0.008312075398862362,
            0.04189447686076164,
            0.16667133569717407,
            0.4999920129776001,
        ),
    ),
    64: Fit(
        1.2e-17,
        (
            2.499922382193637e-08,
            2.7631674256500037e-07,
            2.7557596400824566e-06,
            2.480148938495912e-05,
            0.0001984126948708829,
            0.0013888888946893085,
            0.008333333333507222,
            0.041666666666519234,
            0.16666666666666388,
            0.5000000000000012,
        ),
    ),
}

# The same, where the error is that of exp(r) - 1 - r.
EXP_REMAINDER: Polynomial = {
    32: Fit(
        1.5e-07,
        (
            0.001390149467624724,
            0.008363733068108559,
            0.04166686162352562,
            0.16666573286056519,
            0.5,
        ),
    ),
    64: Fit(
        2.4e-16,
        (
            2.506846195476863e-08,
            2.762128079168804e-07,
            2.7557357010442807e-06,
            2.480151877875541e-05,
            0.00019841269781205076,
            0.0013888888918837405,
            0.00833333333335807,
            0.04166666666662088,
            0.1666666666666664,
            0.5000000000000001,
        ),
    ),
}

# log((1 + s) / (1 - s)) = 2s + s³·P(s²) for |s| ≤ 0.2. The error is relative to 2s².
ATANH_TAIL: Polynomial = {
    32: Fit(
        2.7e-08,
        (
            0.3019706606864929,
            0.3996696472167969,
            0.6666683554649353,
        ),
    ),
    64: Fit(
        1.5e-16,
        (
            0.15252221910699962,
            0.15266234860279373,
            0.18185487742678,
            0.22222161623334358,
            0.2857142908386227,
            0.39999999998091784,
            0.6666666666666872,
        ),
    ),
}
