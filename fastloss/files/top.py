"""The file of `fastloss top`, as docs/command.md has it. Every later release must read it."""

import itertools
import json
import math
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .._inputs.top_k import TopK
from .._interop.blocks import Block
from .arrays import safetensor
from .refusal import RefusalError, needing
from .shard import Shard, Stored

FORMAT, _VERSION = "fastloss top", "1"
_INDICES, _LOGARITHMS = "indices", "log_probabilities"


def _fetch(tensors: Sequence[Stored], block: Block) -> TopK:
    return TopK(tensors[0].map(block), tensors[1].map(block))


def open_top(name: str, path: Path, metadata: Mapping[str, str]) -> list[Shard]:
    if (version := metadata["version"]) != _VERSION:
        raise RefusalError(
            f"{name} has version {version!r} of its format: it needs a later fastloss"
        )
    tensors = [safetensor(path, key) for key in (_INDICES, _LOGARITHMS)]
    (*stored, k), classes = tensors[0].shape, int(metadata["classes"])
    described = json.loads(metadata["shards"])
    sizes = [math.prod(shard["rows"]) for shard in described]
    lengths = [length for shard in described for length in shard["rows"]]
    whole = all(type(length) is int and length >= 0 for length in lengths)
    fits = tensors[1].shape == tensors[0].shape and sum(sizes) == math.prod(stored)
    if not (described and whole and fits):
        raise ValueError("its tensors do not have the shapes that its metadata gives")
    shards, starts = [], itertools.accumulate([0, *sizes])
    for number, (shard, first) in enumerate(zip(described, starts, strict=False)):
        own = [
            x._replace(offset=x.offset + first * k * x.dtype.itemsize, shape=(*shard["rows"], k))
            for x in tensors
        ]
        label = name if len(described) == 1 else f"{name}, shard {number},"
        shape = (*shard["rows"], classes)
        shards.append(
            Shard(label, path, shape, partial(_fetch, own), "top", None, shard.get("tokens"))
        )
    return shards


def write_top(
    path: Path, shards: Sequence[Shard], classes: int, k: int, blocks: Iterable[TopK]
) -> None:
    """The `blocks` hold the shards' rows in order. An error leaves any old file as it was."""
    with needing("safetensors", "writing .safetensors"):
        from safetensors.numpy import save_file

    described = [
        {"rows": x.shape[:-1]} | ({"tokens": x.tokens} if x.tokens else {}) for x in shards
    ]
    metadata = {"format": FORMAT, "version": _VERSION, "classes": str(classes)}
    rows: Any = (
        shards[0].shape[:-1] if len(shards) == 1 else [sum(math.prod(x.shape[:-1]) for x in shards)]
    )
    dtypes = {_INDICES: np.dtype(np.int32), _LOGARITHMS: np.dtype(np.float32)}
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".fastloss-") as name:
        folder = Path(name)
        # The library writes whole arrays, so they are gathered on disk, and not in memory.
        for top in blocks:
            for key, dtype in dtypes.items():
                with (folder / key).open("ab") as file:
                    file.write(getattr(top, key).astype(dtype).tobytes())
        tensors = {
            key: Stored(folder / key, 0, dtype, (*rows, k)).map(()) for key, dtype in dtypes.items()
        }
        save_file(tensors, folder / "whole", metadata | {"shards": json.dumps(described)})
        del tensors
        (folder / "whole").chmod((folder / _INDICES).stat().st_mode)  # The umask's, not a draft's.
        (folder / "whole").replace(path)
