"""Line up the files' shards, and score them block by block."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .._inputs.errors import InvalidValueError
from .._interop.blocks import Block, cut
from .._runtime.call import Shape
from ..evaluate.comparison import are_a_mask, columns, scores
from ..files.refusal import RefusalError
from ..files.shard import Shard
from ..lang.shapes import squeezed
from .predictions import Form, block_rows, check_rows, mask_of, per_row, refusal, rows_of

type Source = Sequence[Shard]
type Columns = dict[str, Any]
_PER_ROW = {"labels": "labels", "mask": "a mask", "groups": "groups"}


def _described(source: Source) -> str:
    if len(source) == 1:
        return f"{source[0].name}, of shape {source[0].shape},"
    return f"the {len(source)} shards that end with {source[-1].name}"


def _steps(source: Source) -> list[int] | None:
    """How the number in the files' names rises from each to the next, if just one varies."""
    numbers = [re.findall("[0-9]+", str(shard.path)) for shard in source]
    varying = [column for column in zip(*numbers, strict=False) if len(set(column)) > 1]
    return (
        [int(b) - int(a) for a, b in itertools.pairwise(varying[0])] if len(varying) == 1 else None
    )


def _refuse_gaps(sources: Sequence[Source]) -> None:
    """Two that lack different shards would pair the wrong ones."""
    numbered = [(source, steps) for source in sources if (steps := _steps(source))]
    for (first, own), (second, theirs) in itertools.pairwise(numbered):
        for place, (a, b) in enumerate(zip(own, theirs, strict=True), 1):
            if a != b:
                raise RefusalError(
                    f"{second[place].name} would meet {first[place].name}, but their numbers are "
                    "out of step: a shard is missing, or else they must be numbered alike"
                )


def lined_up(sources: Sequence[Source]) -> list[Source]:
    """With as many shards each. One file beside shards is cut along its first axis."""
    lead = max(sources, key=len)
    lengths = [math.prod(shard.shape[:1]) for shard in lead]
    starts = list(itertools.accumulate([0, *lengths[:-1]]))

    def fitted(source: Source) -> Source:
        if len(source) == len(lead):
            return source
        # The digest of a file's tokens could not be checked against those of its parts.
        whole, checked = source[0], any(len(x) > 1 and x[0].tokens for x in sources)
        if len(source) > 1 or whole.shape[:1] != (sum(lengths),) or (whole.tokens and checked):
            raise RefusalError(f"{_described(source)} cannot line up with {_described(lead)}")
        return list(map(whole.stretch, starts, lengths, strict=True))

    _refuse_gaps(found := list(map(fitted, sources)))
    return found


@dataclass(frozen=True)
class Options:
    form: Form
    shift: int
    ignore_index: int | None
    top_k: int


class _Step:
    """A shard of each model, and of each other file by its role: p, labels, mask or groups."""

    def __init__(self, models: Source, others: Mapping[str, Shard], options: Options) -> None:
        self._models, self._others, self._options = models, others, options
        lead, reference = models[0], [others["p"]] if "p" in others else []
        self.name, self.distributions = lead.name, [*models, *reference]
        self._whole = whole = rows_of(lead)
        if options.shift and whole[-1] < 2:
            wanted = "2 or more positions along the axis before the classes"
            raise RefusalError(f"--shift needs {wanted}, but {lead.name} has shape {lead.shape}")
        self.rows = (*whole[:-1], whole[-1] - options.shift)
        self._shapes = dict.fromkeys(others, whole)
        if "groups" in others and squeezed(others["groups"].shape) == squeezed(whole[:-1]):
            self._shapes["groups"] = (*whole[:-1], 1)  # One for each sequence.
        for role in others.keys() & _PER_ROW:
            if self._shapes[role] == whole:
                check_rows(others[role], others[role].shape, lead, _PER_ROW[role])
        for shard in self.distributions:
            what = "a reference" if shard in reference else "a model"
            check_rows(shard, shard.shape[:-1], lead, what)
        known = [shard for shard in self.distributions if shard.tokens]
        if odd := [shard for shard in known if shard.tokens != known[0].tokens]:
            raise RefusalError(f"{odd[0].name} was made from other tokens than {known[0].name}")

    def blocks(self) -> Iterator[tuple[Block, list[Columns]]]:
        for shard in self.distributions:
            self._options.form.refuse_probabilities(shard)
        for block in cut(self.rows, block_rows(self.distributions)):
            given, places = self._shared(block)
            yield block, [self._score(model, block, given, places) for model in self._models]

    def _shared(self, block: Block) -> tuple[Columns, dict[str, Block]]:
        """What all models are scored against, which is read once; and where each part lies."""
        others, whole, shift = self._others, self._whole, self._options.shift
        later = (*block[:-1], slice(block[-1].start + shift, block[-1].stop + shift))
        places, given = {"p": block, "labels": later, "groups": later}, dict[str, Any]()
        if "p" in others:
            given["p"] = self._options.form.read(others["p"], whole, block)
        if "labels" in others:
            given["labels"] = per_row(others["labels"], whole, later)
            if are_a_mask(
                given["labels"].dtype, self._options.form.classes or self._models[0].shape[-1]
            ):
                raise RefusalError(f"{others['labels'].name} holds booleans: pass it as --mask")
        if mask := others.get("mask"):
            # A shifted row has its logits at one position, and its label at the next.
            given["mask"] = mask_of(mask, whole, block) & mask_of(mask, whole, later)
        if groups := others.get("groups"):
            if (shape := self._shapes["groups"]) != whole:
                block = places["groups"] = (*block[:-1], slice(0, 1))
            given["groups"] = own = per_row(groups, shape, places["groups"])
            if shift:  # The end of one document does not predict the start of the next.
                earlier = per_row(groups, shape, block)
                crosses = (earlier < own) | (earlier > own)  # Unlike !=, this lets NaN be found.
                given["mask"] = given.get("mask", True) & ~crosses
        return given, places

    def _score(
        self, model: Shard, block: Block, given: Columns, places: Mapping[str, Block]
    ) -> Columns:
        options = self._options
        q = options.form.read(model, self._whole, block)
        try:
            if "p" in given:
                return columns(q=q, **given, ignore_index=options.ignore_index, top_k=options.top_k)
            return scores(q, **given, ignore_index=options.ignore_index)
        except InvalidValueError as error:
            role = error.argument.partition(".")[0]
            shard, rows = self._others.get(role, model), self._shapes.get(role, self._whole)
            raise refusal(shard, rows, places.get(role, block), error) from None


class Evaluation:
    """All shapes are checked before any value is read."""

    def __init__(
        self, models: Sequence[Source], others: Mapping[str, Source], options: Options
    ) -> None:
        for source in [*models, *([others["p"]] if "p" in others else [])]:
            for shard in source:
                options.form.check(shard, models[0][0])
        for source in [*models, *(others[role] for role in others.keys() & _PER_ROW)]:
            if source[0].kind == "top" or (source not in models and source[0].kind != "array"):
                raise RefusalError(f"{source[0].name} can serve only as a --reference")
        count = len(models)
        self._steps = [
            _Step(shards[:count], dict(zip(others, shards[count:], strict=True)), options)
            for shards in zip(*lined_up([*models, *others.values()]), strict=True)
        ]
        self.names = [step.name for step in self._steps]
        self.size = sum(math.prod(step.rows) for step in self._steps)

    def blocks(self) -> Iterator[tuple[Shape, list[Columns]]]:
        """The index of each block's first row, and each model's columns. There is at least one."""
        for number, step in enumerate(self._steps):
            for block, found in step.blocks():
                yield (*[number] * (len(self._steps) > 1), *(part.start for part in block)), found
