"""Turn a layout into what a kernel needs: the Spec of its code, and the header of its walk."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .._codegen import abi, flatten, transfer
from .._codegen.abi import Header, Operand, Slot, Spec
from .._codegen.formula import Derivative
from .._codegen.simd.lanes import size_of
from .._codegen.simd.storage import Storage
from .._inputs.arrays import Array, storage_of
from .axes import extent, merge_axes
from .call import Binding
from .layout import Layout
from .tiling import Pieces, Tiling

_WITHOUT_GIL_FROM = 2**18  # For fewer elements, taking it back may cost more than the call.
# Every kernel has these, so that their use needs no new compilation.
_OPTIONAL = {
    name: Binding("", (), False, written=name != abi.SAMPLE_WEIGHT)
    for name in (abi.SAMPLE_WEIGHT, abi.VALUE, abi.WEIGHT)
}


class Walk(NamedTuple):
    spec: Spec
    tiling: Tiling
    header: Array
    arguments: list[str]  # That each operand comes from. It is empty for one that is not given.


def walk(layout: Layout, derivatives: Sequence[Derivative], in_place: bool) -> Walk:
    call, shape, runs = layout.call, layout.call.shape, layout.summed_runs()
    bindings = dict(sorted((_OPTIONAL | call.bindings).items()))
    operands = tuple(Operand(name, b.per_class, b.written) for name, b in bindings.items())
    spec = Spec(call.formula, call.single, operands, tuple(call.parameters), tuple(derivatives))

    # The operands with the most distinct elements decide the order of the walk.
    strides = [layout.strides(b) if b.argument else (0,) * len(shape) for b in bindings.values()]
    order = sorted(range(len(operands)), key=lambda i: -extent(shape, strides[i]))
    places = [order.index(number) for number in range(len(operands))]
    batch = [axis for axis in call.axes if not any(axis in run for run in runs)]
    numbering = [math.prod(shape[b] for b in batch if b > a) * (a in batch) for a in call.axes]
    ordered = [*(strides[i] for i in order), numbering]
    streams = sum(operand.per_class for operand in operands)
    effort = math.ceil(streams * call.formula.effort * size_of(spec.real) / 4)
    pieces: Pieces = "none" if in_place else "merged"
    tile = partial(
        Tiling,
        [axis for run in runs for axis in merge_axes(shape, ordered, run)],
        merge_axes(shape, ordered, batch),
        effort,
        "rows" if call.class_axis is None and call.reduced is None else pieces,
        call.class_axis is None,
    )
    tiling = tile(spec)
    if tiling.wants_broad_vectors() and (broad := replace(spec, broad=True)).width > spec.width:
        spec, tiling = broad, tile(broad)

    given = list(zip(bindings.values(), places, strict=True))
    stored = [_read_as_stored(layout, tiling, binding, place) for binding, place in given]
    spec = replace(
        spec, operands=tuple(x._replace(stored=s) for x, s in zip(operands, stored, strict=True))
    )
    arguments = [binding.argument for binding in bindings.values()]
    found = tiling.words | {
        Header.SIZED_BY: 3 + arguments.index(call.sizer) if call.sizer else 0,
        Header.BATCH_AXES: 0 if call.class_axis is None else call.class_axis,
        Header.RELEASES_GIL: math.prod(shape) >= _WITHOUT_GIL_FROM,
    }
    words = [found[word] for word in Header]
    for operand, (binding, place) in zip(spec.operands, given, strict=True):
        slot = _slot(layout, spec, tiling, operand, binding, place) if binding.argument else {}
        if call.sizer and operand.per_class and slot:
            slot[Slot.ROW_STRIDE] //= tiling.classes.length
        words += [slot.get(word, 0) for word in Slot]
    for axis in tiling.outer:
        words += [axis.length, axis.strides[-1], *(axis.strides[place] for place in places)]
    return Walk(spec, tiling, np.array(words, np.int64), arguments)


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
    # Across rows, lanes that idle or that belong to finished rows must not be written.
    allowed = storage == held and (tiling.along or not operand.written)
    distance, stride = tiling.prefetch(place)
    return {
        Slot.TRANSFER: mover,
        Slot.GATHER: transfer.gather(storage, spec.real, width) if binding.picked else 0,
        Slot.DIRECT: allowed and tiling.lies_in_vectors(place, held.size),
        Slot.ELEMENT_STRIDE: tiling.element.strides[place],
        Slot.CLASS_STRIDE: tiling.classes.strides[place],
        Slot.ROW_STRIDE: tiling.run.strides[place],
        Slot.PREFETCH_DISTANCE: distance,
        Slot.PREFETCH_STRIDE: stride,
    }
