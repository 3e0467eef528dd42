"""`fastloss top`: a small reference from a large one."""

import argparse
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._inputs.errors import InvalidValueError
from .._inputs.logits import Logits
from .._inputs.top_k import TopK
from .._interop.blocks import Block, cut
from ..files.refusal import RefusalError, check_destination
from ..files.shard import Shard
from ..files.sources import open_source
from ..files.top import write_top
from ..losses.top_k import top_k
from .evaluation import lined_up
from .predictions import Form, block_rows, check_rows, mask_of, refusal, rows_of
from .progress import progress

_LISTED_VALUES = 2**20  # Of a block. Each takes 60 bytes on the way.


def _of_block(form: Form, k: int, block: Block, shard: Shard, mask: Shard | None = None) -> TopK:
    rows = rows_of(shard)
    given: Any = form.read(shard, rows, block)
    top = top_k(given, k, errors="nan")
    kept = np.ones(top.indices.shape[:-1], bool) if mask is None else mask_of(mask, rows, block)
    if len(bad := np.argwhere(kept & np.isnan(top.log_probabilities[..., 0]))):
        row = tuple(slice(i, i + 1) for i in bad[0].tolist())
        try:
            top_k(Logits(given.values[row]) if isinstance(given, Logits) else given[row], k)
        except InvalidValueError as error:
            raise refusal(shard, rows, block, error.moved({"p": [*bad[0].tolist(), 0]})) from None
    top.indices[~kept], top.log_probabilities[~kept] = -1, -np.inf
    return top


def keep_top(given: argparse.Namespace) -> int:
    form, path = Form(given.logits, given.classes), given.output
    sources = [open_source(text) for text in (given.file, given.mask) if text is not None]
    for shard in sources[0]:
        form.check(shard, sources[0][0])
    for number, (first, *_) in enumerate(sources):
        if first.kind == "top" or (number and first.kind != "array"):
            raise RefusalError(f"{first.name} is no array")
    steps = list(zip(*lined_up(sources), strict=True))
    for shard, mask in steps if given.mask else ():
        check_rows(mask, mask.shape, shard, "a mask")
    if given.k > (classes := given.classes or steps[0][0].shape[-1]):
        raise RefusalError(f"-k is {given.k}, but {steps[0][0].name} has only {classes} classes")
    check_destination("-o", path, ".safetensors")
    if path.exists() and any(path.samefile(shard.path) for step in steps for shard in step):
        raise RefusalError(f"-o would replace {str(path)!r}, which is an input")

    def blocks(bar: Any) -> Iterator[TopK]:
        for shard, *mask in steps:
            form.refuse_probabilities(shard)
            for block in cut(rows_of(shard), min(block_rows([shard]), _LISTED_VALUES // given.k)):
                yield (top := _of_block(form, given.k, block, shard, *mask))
                bar.update(top.indices.size // given.k)

    shards = [step[0] for step in steps]
    with progress(sum(math.prod(rows_of(shard)) for shard in shards)) as bar:
        write_top(path, shards, classes, given.k, blocks(bar))
    return 0
