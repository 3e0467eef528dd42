"""What users name as a FILE: a file, a glob or a folder, and perhaps a key."""

import glob
import os
import re
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

from .._inputs.arrays import BFLOAT16, Array, storage_of
from .._inputs.logits import Logits
from .._interop.blocks import Block
from . import llama, top
from .arrays import READERS, open_safetensors, refuse_key
from .refusal import RefusalError, needing, reading
from .shard import Shard, Stored

_LLAMA_SUFFIX = ".kld"  # It has no official one, so a folder's files are told by their bytes too.


def _naturally(path: Path) -> list[Any]:
    """A key by which part-2 comes before part-10."""
    pieces = re.split("([0-9]+)", str(path))
    return [[int(piece) if place % 2 else piece for place, piece in enumerate(pieces)], str(path)]


def _is_llama(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(llama.MAGIC)) == llama.MAGIC


def _matches(text: str) -> list[Path]:
    if os.path.isdir(text):
        files = [x for x in Path(text).iterdir() if not (x.name.startswith(".") or x.is_dir())]
        found = [x for x in files if x.suffix.lower() in (*READERS, _LLAMA_SUFFIX) or _is_llama(x)]
        if not found:
            raise RefusalError(f"the folder {text!r} holds no file of a supported kind")
    else:
        found = (
            [Path(text)] if os.path.lexists(text) else [*map(Path, glob.glob(text, recursive=True))]
        )
    if len(kinds := sorted({x.suffix.lower() for x in found} & READERS.keys())) > 1:
        raise RefusalError(
            f"{text!r} has both {kinds[0]} and {kinds[1]} files: pick the shards by a glob"
        )
    return sorted(found, key=_naturally)


def _resolved(text: str) -> tuple[list[Path], str | None]:
    """A name or a key may hold a colon itself."""
    if paths := _matches(text):
        return paths, None
    for colon in re.finditer(":", text):
        if paths := _matches(text[: colon.start()]):
            return paths, text[colon.end() :]
    raise FileNotFoundError(2, "No such file, and none matches it", text)


def _open(path: Path, key: str | None, read: Callable[..., Any]) -> list[Shard]:
    name, suffix = repr(str(path) + ("" if key is None else f":{key}")), path.suffix.lower()
    if _is_llama(path):
        refuse_key(path, key)
        with reading(name, "llama.cpp"):
            return [llama.open_llama(name, path)]
    if suffix not in READERS:
        raise RefusalError(
            f"{name} is of an unsupported kind: give .npy, .npz, .safetensors, .pt or a reference "
            "file of llama.cpp"
        )
    with reading(name, suffix):
        if suffix == ".safetensors" and key is None:
            with open_safetensors(path) as file:
                metadata = file.metadata() or {}
            if metadata.get("format") == top.FORMAT:
                return top.open_top(name, path, metadata)
        array = read(path, key)
    if not storage_of(array.dtype):
        cure = "; NumPy's formats lose the type bfloat16, so use .safetensors"
        fact = f"{name} holds {array.dtype}, not floats or integers of up to 64 bits"
        raise RefusalError(fact + cure * (array.dtype == "V2"))

    def from_whole(block: Block) -> Array:
        return read(path, key)[(*block, ...)]

    return [Shard(name, path, array.shape, array.map if isinstance(array, Stored) else from_whole)]


def open_source(text: str) -> list[Shard]:
    """Its shards in order. Of those that must be loaded whole, only the latest is kept."""
    paths, key = _resolved(text)
    read = lru_cache(1)(lambda path, key: READERS[path.suffix.lower()](path, key))
    shards = [shard for path in paths for shard in _open(path, key, read)]
    if odd := [shard for shard in shards if shard.kind != shards[0].kind]:
        raise RefusalError(f"{odd[0].name} is another kind of file than {shards[0].name}")
    return shards


def _public(found: Any) -> Any:
    """To NumPy, our stand-in for torch's bfloat16 would be its bits."""
    if getattr(found, "dtype", None) != BFLOAT16:
        return found
    with needing("torch", "an array of bfloat16"):
        from ml_dtypes import bfloat16

    return found.view(bfloat16)


def load(file: str | os.PathLike[str]) -> Any:
    """Open what the command opens, mapped where it can be. Write ``"FILE:KEY"`` to pick an array.

    It gives an array; for the file of ``fastloss top``, a `TopK`; and for llama.cpp's reference
    file, `Logits` that are decoded as they are used, and their labels. A glob, a folder or a file
    with several shards gives a list with one of these for each.
    """
    shards = open_source(text := os.fspath(file))
    found = [
        (Logits(shard.read(())), shard.labels.read(())) if shard.labels else _public(shard.read(()))
        for shard in shards
    ]
    named = {Path(text), *(Path(text[: colon.start()]) for colon in re.finditer(":", text))}
    return found[0] if len(found) == 1 and shards[0].path in named else found
