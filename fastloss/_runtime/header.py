"""Turn a layout into what a kernel needs: the Spec of its code, and the header of its walk."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .._codegen import abi, flatten, transfer
from .._codegen.abi import Header, Operand, Slot, Spec
from .._codegen.args import ceil_quotient
from .._codegen.formula import Derivative
from .._codegen.simd.lanes import F32, F64
from .._codegen.simd.storage import Storage
from .._inputs.arrays import Array, storage_of
from .axes import largest_first, merge_axes
from .call import Binding, Call
from .layout import Layout
from .tasks import Pieces, Tasks
from .tiling import Tiling

_WITHOUT_GIL_FROM = 2**18  # For fewer elements, taking it back may cost more than the call.
_LARGE = 2**20  # Elements that outgrow the cache, and repay a kernel for their walk alone.
# Every kernel has these, so that their use needs no new compilation.
_OPTIONAL = {
    name: Binding("", (), False, written=name != abi.SAMPLE_WEIGHT)
    for name in (abi.SAMPLE_WEIGHT, abi.VALUE, abi.WEIGHT)
}


class Setup(NamedTuple):
    spec: Spec
    tasks: Tasks
    header: Array
    arguments: list[str]  # That each operand comes from. It is empty for one that is not given.


def set_up(layout: Layout, derivatives: Sequence[Derivative], in_place: bool) -> Setup:
    call, shape, runs = layout.call, layout.call.shape, layout.summed_runs()
    bindings = dict(sorted((_OPTIONAL | call.bindings).items()))
    operands = [Operand(name, b.per_class, b.written) for name, b in bindings.items()]
    spec = Spec(
        call.formula, call.single, tuple(operands), tuple(call.parameters), tuple(derivatives)
    )

    strides = [layout.strides(b) if b.argument else (0,) * len(shape) for b in bindings.values()]
    order = largest_first(shape, strides)
    places = [order.index(number) for number in range(len(operands))]
    batch = [axis for axis in call.axes if not any(axis in run for run in runs)]
    numbering = [math.prod(shape[b] for b in batch if b > a) * (a in batch) for a in call.axes]
    ordered = [*(strides[i] for i in order), numbering]
    summed = [axis for run in runs for axis in merge_axes(shape, ordered, run)]
    tile = partial(Tiling, summed, merge_axes(shape, ordered, batch), call.class_axis is None)
    tiling = tile(spec)
    if tiling.wants_broad_vectors() and (broad := replace(spec, broad=True)).width > spec.width:
        spec, tiling = broad, tile(broad)
    pieces: Pieces = "none" if in_place else "merged"
    if call.class_axis is None and call.reduced is None:
        pieces = "rows"
    tasks = Tasks(tiling, math.ceil(spec.effort), pieces)

    given = list(zip(bindings.values(), places, strict=True))
    for number, (binding, place) in enumerate(given):
        stored = _read_as_stored(layout, tiling, binding, place)
        operands[number] = operands[number]._replace(stored=stored)
    spec = replace(spec, operands=tuple(operands))
    arguments = [binding.argument for binding in bindings.values()]
    words, large = _first_words(call, tiling, tasks, arguments), math.prod(shape) >= _LARGE
    for operand, (binding, place) in zip(operands, given, strict=True):
        slot = dict.fromkeys(Slot, 0)
        if binding.argument:
            slot |= _slot(layout, spec, tiling, operand, binding, place)
            slot[Slot.PREFETCH_DISTANCE], slot[Slot.PREFETCH_STRIDE] = tiling.prefetch(
                place, tasks.segment, bool(slot[Slot.DIRECT])
            )
            # A short formula is over before its own prefetches have arrived.
            if large and operand.per_class and spec.formula.effort < 1:
                slot[Slot.TRANSFER_AHEAD] = slot[Slot.PREFETCH_DISTANCE]
        words += slot.values()
    if tiling.has_short_rows() and large:
        spec = replace(spec, known=_walk(words, len(operands)))
    for axis in tiling.outer:
        words += [axis.length, axis.strides[-1], *(axis.strides[place] for place in places)]
    return Setup(spec, tasks, np.array(words, np.int64), arguments)


def _walk(words: Sequence[int], operands: int) -> tuple[tuple[int, int], ...]:
    """The words that choose between a kernel's paths, and say nothing of lengths or addresses."""
    places = [int(word) for word in Header if word <= Header.GROUP]
    for number in range(operands):
        first = abi.slot_place(number, 0)  # TRANSFER is an address, or 0 for an absent operand.
        places += [first + Slot.DIRECT] if words[first + Slot.TRANSFER] else [first + Slot.TRANSFER]
    return tuple((place, int(words[place])) for place in places)


def _first_words(call: Call, tiling: Tiling, tasks: Tasks, arguments: list[str]) -> list[int]:
    words = {
        Header.ALONG: tiling.along,
        Header.BUNDLED: tiling.bundled,
        Header.BUNDLE: tiling.bundle,
        Header.PITCH: tiling.pitch,
        Header.INVERSE_PITCH: ceil_quotient(2**32, tiling.pitch),
        Header.CLASSES: tiling.classes.length,
        Header.BLOCK_CLASSES: tiling.block,
        Header.SEGMENT_CLASSES: tasks.segment,
        Header.SPLIT: tasks.split,
        Header.RUN: tiling.run.length,
        Header.RUNS: tiling.runs,
        Header.GROUP: tasks.group,
        Header.GROUPS_PER_TASK: tasks.groups_each,
        Header.OUTER_AXES: len(tiling.outer),
        Header.ROW_NUMBER_STRIDE: tiling.run.strides[-1],
        Header.SIZED_BY: abi.FIRST_OPERAND + arguments.index(call.sizer) if call.sizer else 0,
        Header.BATCH_AXES: call.class_axis or 0,
        Header.TALLIES: tasks.tallies,
        Header.RELEASES_GIL: math.prod(call.shape) >= _WITHOUT_GIL_FROM,
    }
    return [words[word] for word in Header]


def _storage(layout: Layout, binding: Binding) -> Storage:
    storage = storage_of(layout.arrays[binding.argument].dtype)
    assert storage
    return replace(storage, residue=binding.residue)


def _read_as_stored(layout: Layout, tiling: Tiling, binding: Binding, place: int) -> Storage | None:
    if not (binding.argument and binding.per_class and layout.call.single) or binding.written:
        return None
    if binding.wide:
        return Storage("float", 8)
    storage = _storage(layout, binding)
    half = storage in (Storage("float", 2), Storage("bfloat", 2))
    # Each such type needs a kernel of its own, which only long rows repay.
    long = tiling.along and not tiling.bundled and tiling.classes.length >= tiling.block
    return storage if half and long and tiling.lies_in_vectors(place, storage.size) else None


def _slot(
    layout: Layout, spec: Spec, tiling: Tiling, operand: Operand, binding: Binding, place: int
) -> dict[Slot, int]:
    storage, held, width = _storage(layout, binding), spec.held(operand), spec.width
    if tiling.bundled and operand.per_class:
        mover = flatten.flatten(storage, held.kind, width, operand.written)
    else:
        mover = transfer.transfer(storage, held, width, operand.written, operand.per_class)
    if operand.per_class:
        # Across rows, lanes that idle or that belong to finished rows must not be written.
        direct = storage == held and (tiling.along or not operand.written)
        direct &= tiling.lies_in_vectors(place, held.size)
    else:
        direct = storage.kind in (F32, F64) and tiling.run.strides[place] == storage.size
    per_row = tiling.classes.length if layout.call.sizer and operand.per_class else 1
    return {
        Slot.TRANSFER: mover,
        Slot.GATHER: transfer.gather(storage, spec.real, width) if binding.picked else 0,
        Slot.DIRECT: direct * storage.size,
        Slot.ELEMENT_STRIDE: tiling.element.strides[place],
        Slot.CLASS_STRIDE: tiling.classes.strides[place],
        Slot.ROW_STRIDE: tiling.run.strides[place] // per_row,
    }
