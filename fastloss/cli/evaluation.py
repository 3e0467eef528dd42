"""Line up the files' shards, and score them block by block."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .._inputs.errors import InvalidValueError
from .._interop.blocks import Block, cut
from .._runtime.call import Shape
from ..evaluate.comparison import columns, scores
from ..files.refusal import RefusalError
from ..files.shard import Shard
from ..lang.shapes import squeezed
from .predictions import Form, block_rows, check_rows, mask_of, per_row, refusal, rows_of

type Source = Sequence[Shard]
type Columns = dict[str, Any]
_PER_ROW = {"labels": "labels", "mask": "a mask", "groups": "groups"}


def lined_up(sources: Sequence[Source]) -> list[Source]:
    """With as many shards each. One file beside shards is cut along its first axis."""
    lead = max(sources, key=len)
    lengths = [math.prod(shard.shape[:1]) for shard in lead]

    def fitted(source: Source) -> Source:
        if len(source) == len(lead):
            return source
        if len(source) == 1 and source[0].shape[:1] == (sum(lengths),):
            return [
                *map(
                    source[0].stretch,
                    itertools.accumulate([0, *lengths[:-1]]),
                    lengths,
                    strict=True,
                )
            ]
        own = (
            f"{source[0].name}, of shape {source[0].shape},"
            if len(source) == 1
            else f"the {len(source)} shards that end with {source[-1].name}"
        )
        raise RefusalError(
            f"{own} cannot line up with the {len(lead)} shards that end with {lead[-1].name}"
        )

    return [*map(fitted, sources)]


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
            check_rows(
                shard, shard.shape[:-1], lead, "a reference" if shard in reference else "a model"
            )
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
        if (
            "mask" in others
        ):  # A shifted row has its logits at one position and its label at the next.
            given["mask"] = mask_of(others["mask"], whole, block) & mask_of(
                others["mask"], whole, later
            )
        if "groups" in others:
            if (shape := self._shapes["groups"]) != whole:
                block = places["groups"] = (*block[:-1], slice(0, 1))
            given["groups"] = per_row(others["groups"], shape, places["groups"])
            if shift:  # The end of one document does not predict the start of the next.
                earlier = per_row(others["groups"], shape, block)
                given["mask"] = given.get("mask", True) & ~(
                    (earlier < given["groups"]) | (earlier > given["groups"])
                )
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
