"""Move short runs of elements between an array and a buffer, in which they lie without gaps."""

from collections.abc import Callable
from functools import partial
from typing import Any

from .cache import c_function
from .simd.control import Variable, block, loop, when
from .simd.lanes import I64, Kind, Lanes, constant, maximum, minimum, size_of, where
from .simd.memory import Address
from .simd.storage import Storage
from .transfer import ARGUMENTS, join, prefetch, transpose_quads

_CHUNK, _LONG_CHUNK = 8, 32  # Elements that are moved at a time.
_AHEAD = 256  # Bytes.
TRANSPOSED = _CHUNK  # Runs that are read together, of an operand in the other order.


def flatten(storage: Storage, real: Kind, width: int, writes: bool) -> int:
    """A function that moves `bundles` runs of `length` elements, in place of a transfer.

    A reader pads the end with one vector. A writer skips the elements whose `lanes` are not set.
    """
    trace = partial(_trace, storage, real, width, writes)
    name = f"flatten {storage} {real} {width} {writes}"
    return c_function(name, trace, *ARGUMENTS)


def _trace(storage: Storage, real: Kind, width: int, writes: bool, *arguments: Lanes) -> Lanes:
    start, into, stride, bundle_stride, bundles, lanes, length, padding, ahead = arguments
    memory, buffer, size = Address.at(start), Address.at(into), size_of(real)
    whole = lanes.equals(2**width - 1) if writes else length > 0
    joined = whole & bundle_stride.equals(stride * length)
    bundles, length = where(joined, 1, bundles), where(joined, bundles * length, length)
    done = Variable.of(constant(0, I64))

    def copy(count: int, bundle: Lanes, element: Lanes, repeats: bool = False) -> None:
        source = memory + (bundle * bundle_stride + element * stride)
        place = buffer + (bundle * length + element) * size
        if writes:
            source.store(storage.encode(place.load(real, count)))
        else:
            if count > 1 and not repeats:
                prefetch([source], ahead, count * storage.size)
            stored = source.load(storage.kind, 1 if repeats else count)
            place.store(storage.decode(stored, real).spread(count))

    def in_chunks(count: int, repeats: bool) -> None:
        """The last chunk overlaps the one before, so that none passes the end."""
        with loop(0, bundles) as bundle:
            with loop(0, length - count, count) as element:
                copy(count, bundle, element, repeats)
            copy(count, bundle, length - count, repeats)
        done.set(bundles)

    def overshooting(count: int, repeats: bool) -> None:
        """One chunk a bundle. The next overwrites the excess, and the last few are left."""
        done.set(bundles if repeats else maximum(bundles - count, 0))
        with loop(0, done.get(), optimise=True) as bundle:
            copy(count, bundle, constant(0, I64), repeats)

    def transposing() -> None:
        """Four elements of several bundles at a time. Short ones overshoot, as above."""
        done.set(bundles // _CHUNK * _CHUNK)
        with loop(0, done.get(), _CHUNK) as first, loop(0, length, 4) as begun:
            element = maximum(minimum(begun, length - 4), 0)
            lines = (minimum(element + n, length - 1) * stride for n in range(4))
            places = [memory + (first * storage.size + x) for x in lines]
            for place in places:  # The CPU does not follow so many streams by itself.
                (place + _AHEAD).prefetch()
            quads = [buffer + ((first + n) * length + element) * size for n in range(_CHUNK)]
            if writes:
                held = [join([quad.load(real, 4) for quad in quads[n::4]]) for n in range(4)]
                # Backwards, so that a line which a short bundle repeats ends with its own values.
                for place, vector in reversed([*zip(places, transpose_quads(held), strict=True)]):
                    place.store(storage.encode(vector))
            else:
                held = [storage.decode(place.load(storage.kind, _CHUNK), real) for place in places]
                vectors = transpose_quads(held)
                for n, quad in enumerate(quads):
                    quad.store(vectors[n % 4].shuffle(range(n // 4 * 4, n // 4 * 4 + 4)))

    with block() as end:

        def path(condition: Lanes, move: Callable[..., None], *how: Any) -> None:
            with when(condition):
                move(*how)
                end.leave()

        for repeats in (False,) if writes else (False, True):
            with when(whole & stride.equals(0 if repeats else storage.size)):
                for count in () if writes else (_CHUNK // 2, _CHUNK):
                    inside = (bundle_stride >= storage.size) | repeats
                    path((length <= count) & inside, overshooting, count, repeats)
                for count in _LONG_CHUNK, _CHUNK, 2:
                    path(length >= count, in_chunks, count, repeats)
        path(whole & bundle_stride.equals(storage.size), transposing)

    # One element at a time, with the longer loop inside.
    with block() as end:
        with when(whole & (length > bundles)):
            with loop(done.get(), bundles) as bundle, loop(0, length, optimise=True) as element:
                copy(1, bundle, element)
            end.leave()
        with loop(0, where(done.get() < bundles, length, 0)) as element:
            wanted = whole | (lanes >> minimum(element, width - 1) & 1).equals(1)
            with when(wanted), loop(done.get(), bundles, optimise=True) as bundle:
                copy(1, bundle, element)
    if not writes:
        (buffer + bundles * length * size).store(padding.to(real).spread(width))
    return constant(0, I64)
