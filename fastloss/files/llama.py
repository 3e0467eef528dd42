"""The file that llama.cpp's `llama-perplexity --kl-divergence-base` writes.

All is in native byte order. After MAGIC come three int32 (the context's length, the number of
classes and of chunks), the int32 tokens of each chunk, and a row for each position from the middle
of a chunk to its last but one. A row is a float32 scale, a float32 least log-probability, and a
uint16 code for each class, padded to an even number.
"""

import hashlib
from pathlib import Path

import numpy as np

from .._codegen.float_mode import in_standard_mode
from .._codegen.scans.dequantising import Dequantise
from .._inputs.arrays import Array, as_float64
from .._inputs.encoded import Encoded
from .._interop.blocks import Block
from .._runtime.scans import scan
from .shard import Shard, Stored

MAGIC = b"_logits_"
_HEADER, _NUMBERS = len(MAGIC) + 12, 4  # In bytes; and the uint16 that a row's two floats take.


@in_standard_mode
def _decode(codes: Array, numbers: Array, labels: Array) -> Array:
    logarithms = np.empty(codes.shape, np.float32)
    numbers = np.ascontiguousarray(as_float64(numbers))
    scan(Dequantise(single=True), codes, [numbers], target=logarithms)
    # llama.cpp's perplexity takes a label on the floor at its word, which adds next to no mass.
    place = labels[..., None]
    own = np.maximum(np.take_along_axis(logarithms, place, -1), numbers[..., 1:])
    np.put_along_axis(logarithms, place, own, -1)
    return logarithms


def open_llama(name: str, path: Path) -> Shard:
    Stored(path, 0, np.dtype(np.uint8), (_HEADER,)).check_end()
    context, classes, chunks = np.fromfile(path, np.int32, 3, offset=len(MAGIC)).tolist()
    if context < 3 or classes < 2 or chunks < 1:
        raise ValueError(
            f"its header gives {chunks} chunks of {context} tokens and {classes} classes"
        )
    rows = chunks, context - 1 - context // 2
    width = _NUMBERS + classes + classes % 2
    stored = Stored(path, _HEADER + 4 * chunks * context, np.dtype(np.uint16), (*rows, width))
    stored.check_end(exact=True)
    text = Stored(path, _HEADER, np.dtype(np.int32), (chunks, context))
    if not 0 <= (tokens := text.map(())).min() <= tokens.max() < classes:
        raise ValueError(f"it has tokens that are not among its {classes} classes")

    def labels(block: Block) -> Array:
        return text.map(())[:, context // 2 + 1 :][block]

    def logits(block: Block) -> Encoded:
        found = stored.map(block[:2])
        codes, numbers = found[..., _NUMBERS : _NUMBERS + classes], found[..., :_NUMBERS]
        return Encoded(_decode, codes, numbers.view(np.float32), labels(block[:2]))

    own = Shard(f"the labels of {name}", path, rows, labels)
    digest = hashlib.sha256(tokens.astype("<i4")).hexdigest()
    return Shard(name, path, (*rows, classes), logits, "encoded", own, digest)
