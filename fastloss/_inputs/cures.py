"""Every cure that an error can suggest. tests/test_cures.py follows each one."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from .errors import Cure

OR_NAN = Cure("nan", "to get NaN for such a sample", {"errors": "nan"})
SKIP_ROW = Cure("skip", "to skip the row by a weight of 0", {"sample_weight": ...})
MASK_ROW = Cure("mask", "to skip the row", {"mask": ...})
AS_MASK = Cure("as mask", "to pick the rows that count", {"labels": None}, {"mask": "labels"})
SKIP_INSTEAD = Cure(
    "skip instead", "to skip rows by a weight of 0", {"sample_weight": ..., "ignore_index": None}
)
AS_THEY_ARE = Cure("raw", "to use the numbers as they are", {"normalize": False})
OF_CROSS_ENTROPY = Cure(
    "cross-entropy",
    "for the mean that it is the exponential of",
    arguments={"loss": "cross_entropy"},
)
OWN_CLASSES = Cure("own classes", "to go by its own names", {"classes": None})
OF_DENSITIES = Cure("densities", "for logarithms of densities", {"densities": True})
ONE_CLASS = Cure("one class", "if there really is one class", {"normalize": True})
RENUMBER = Cure(
    "renumber",
    "to number the groups in sorted order",
    arguments={"groups": "np.unique_inverse(groups).inverse_indices"},
)
MULTI_HOT = Cure("multi-hot", "to add up the losses of the marked classes", {"normalize": False})


def normalize(what: str = "weights of the classes") -> Cure:
    return Cure("normalize", f"for {what}, to be divided by their sum", {"normalize": True})


def other_axis(axis: Any = ...) -> Cure:
    return Cure("axis", "if the classes lie along another axis", {"axis": axis})


def logits(*names: str) -> Cure:
    arguments = {name: f"Logits({name})" for name in names}
    return Cure("logits", "for logits or log-probabilities", arguments=arguments)


def logarithms(*names: str) -> Cure:
    arguments = {name: f"np.log({name})" for name in names}
    return Cure("logarithms", "for probabilities", arguments=arguments)


def binary(p: str, q: str, of_logits: bool) -> Cure:
    call = f"binary_cross_entropy({p}, {f'Logits({q})' if of_logits else q})"
    return Cure("binary", "if each number is a yes-or-no prediction of its own", call=call)


def as_squared_error(cure: Cure) -> Cure:
    """`binary`, for the Brier score."""
    call = cure.call.replace("binary_cross_entropy", "l2_loss")
    sigmoid = r"1 / (1 + np.exp(np.negative(\1)))"
    return replace(cure, call=re.sub(r"Logits\((.*)\)(?=\))", sigmoid, call))


def signs(name: str) -> Cure:
    return Cure("signs", "for labels of 0 and 1", arguments={name: f"2.0 * np.asarray({name}) - 1"})


def histogram(*names: str) -> Cure:
    return Cure(
        "histogram",
        "for raw samples, which must be counted in bins, as fastloss.drift does",
        arguments={name: f"np.histogram({name}, edges)[0]" for name in names},
        let={"edges": f"np.histogram_bin_edges(np.r_[{', '.join(names)}])"},
    )


def one_against_many(name: str) -> Cure:
    purpose = f"if the array {name} is a distribution, to run against each row"
    return Cure("one against many", purpose, arguments={name: f"{name}[None]"})


def swap(of_logits: bool) -> Cure:
    arguments = {"p": "q", "q": "Logits(p)" if of_logits else "p"}
    return Cure("swap", "if q holds the labels", arguments=arguments)


def reshape(name: str, shape: tuple[int, ...]) -> Cure:
    code = f"np.reshape({name}, {shape})"
    return Cure("reshape", "to pair the samples one to one", arguments={name: code})


def batch_first(stackers: Mapping[str, str]) -> Cure:
    purpose = "for one array of scores a step, as text generation returns them"
    arguments = {name: f"{library}.stack({name}, axis=1)" for name, library in stackers.items()}
    return Cure("batch first", purpose, arguments=arguments)


def swap_rows(*names: str) -> Cure:
    arguments = {name: f"np.swapaxes({name}, 0, 1)" for name in names}
    return Cure("swap rows", "if the scores have the steps first", arguments=arguments)


def as_given(stackers: Mapping[str, str]) -> Cure:
    arguments = {name: f"list({name})" for name in stackers}
    return Cure("as given", "for one array a sequence", arguments=arguments)


def all_pairs(name: str, shape: tuple[int, ...]) -> Cure:
    code = f"np.broadcast_to({name}, {shape})"
    return Cure("all pairs", "to take each with each", arguments={name: code})


def along(name: str, axis: str, index: str) -> Cure:
    return Cure(
        f"along the {axis}",
        f"if it runs along the {axis} axis",
        arguments={name: f"w[{index}]"},
        let={"w": f"np.asarray({name})"},
    )


def ignore(label: int) -> Cure:
    return Cure("ignore", "to skip such rows", {"ignore_index": label})


def classes(labels: Any = ...) -> Cure:
    return Cure(
        "classes", "if the columns stand for other labels than 0, 1, 2, …", {"classes": labels}
    )


def column_numbers(count: int) -> Cure:
    return Cure("column numbers", "if the labels are column numbers", {"classes": range(count)})


def by_name(arguments: Mapping[str, str], shared: str = "") -> Cure:
    if shared:
        purpose = "to pair by name the samples that both have"
        return Cure("shared names", purpose, arguments=arguments, let={"shared": shared})
    return Cure("by name", "to pair them by name", arguments=arguments)


def by_position(name: str, code: str) -> Cure:
    return Cure("by position", "to pair them by position", arguments={name: code})


def density(name: str) -> Cure:
    return Cure("density", "for a density", call=f"-np.log({name})")


def shares(name: str) -> Cure:
    return Cure("shares", "for counts", arguments={name: f"np.divide({name}, np.sum({name}))"})


def convert(name: str, purpose: str, code: str) -> Cure:
    """`code` has {} for the argument."""
    return Cure(f"convert: {purpose}", purpose, arguments={name: code.replace("{}", name)})


def skip_masked(name: str, filled: str, kept: str) -> Cure:
    arguments = {name: name + filled, "sample_weight": kept.replace("{}", name)}
    return Cure("skip masked", "to skip the masked samples", arguments=arguments)


def both_classes(of_logits: Mapping[str, bool], axis: int) -> Cure:
    code = "np.concatenate([np.zeros_like({0}), {0}], {1})", "np.concatenate([1 - {0}, {0}], {1})"
    arguments = {name: code[not logits].format(name, axis) for name, logits in of_logits.items()}
    return Cure("both classes", "for yes-or-no predictions", arguments=arguments)
