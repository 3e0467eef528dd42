"""A measure with its options, for blocks of rows. It holds none of their data."""

from dataclasses import replace
from typing import Any, NamedTuple

from .._codegen.abi import SAMPLE_WEIGHT
from .._inputs.containers import is_lazy
from .._inputs.errors import Cure, InputError, InvalidValueError
from .._inputs.logits import Logits
from .._inputs.sparse import Sparse
from .._interop.argument import Placement
from .._interop.sparse import without_dense_cures
from .._runtime import dispatch
from .._runtime.call import GROUPS, Input
from ..lang.pairs import Paired
from ..lang.rows import Rowwise
from ..lang.sparse import reads_stored_entries

UNOFFERED = {SAMPLE_WEIGHT, GROUPS, "reduction", "keepdims", "ignore_index", "classes", "out"}


class Origin(NamedTuple):
    """How the caller gave a side."""

    name: str
    ndim: int
    class_axis: int
    placement: Placement
    temperature: float | None


class Measure(Paired):
    def __init__(
        self,
        loss: Rowwise,
        options: dict[str, Any],
        origins: tuple[Origin, Origin],
        p: Any,
        q: Any,
        raises: bool,
    ) -> None:
        self.loss, self.origins, self.raises = loss, origins, raises
        super().__init__(loss, options, self.sides(p, q))
        self.shape, self.classes = (p.shape[0], q.shape[0]), p.shape[1]
        self._sparse = [o.name for o, x in zip(origins, (p, q), strict=True) if type(x) is Sparse]
        self.fullness = [x.mean_length / self.classes if type(x) is Sparse else 1 for x in (p, q)]
        inputs = {
            name: Input((2, self.classes), x.dtype, origin.temperature is not None)
            for name, origin, x in zip(loss.sides, origins, (p, q), strict=True)
        }
        for name in loss.keyword_arrays:
            if options.get(name) is not None:
                inputs[name] = dispatch.read(name, options[name])[1]
        call = self.bind(inputs, whole=True)
        self.dtype, self.is_plain = call.dtype, reads_stored_entries(loss, call)
        self.is_symmetric = origins[0] is origins[1] and loss.is_symmetric(self.settings.parameters)
        usual = self.is_plain and options["normalize"] in (None, True)
        single = self.dtype.itemsize == 4
        self.shortcut = loss.shortcut(single, self.settings.parameters) if usual else None
        self._ambiguity = call.ambiguity

    def refuse_unclear(self, p: Any) -> None:
        if self._ambiguity and not is_lazy(p):
            try:
                self._ambiguity.check(self._ambiguity.flags_of({"p": p}))
            except InputError as error:
                error.keep(self._offered)
                raise

    def given(self, side: int, rows: Any) -> Any:
        temperature = self.origins[side].temperature
        return rows if temperature is None else Logits(rows, temperature)

    def sides(self, p: Any, q: Any) -> dict[str, Any]:
        return dict(zip(self.loss.sides, (self.given(0, p), self.given(1, q)), strict=True))

    def _offered(self, cure: Cure) -> Cure | None:
        if cure.options.keys() & UNOFFERED or not cure.arguments.keys() <= {"p", "q"}:
            return None
        if self.origins[0] is self.origins[1] and "p" in cure.arguments:
            cure = replace(cure, arguments={"p": cure.arguments["p"]})
        return without_dense_cures(self._sparse, cure)

    def check(self, p: Any, q: Any, numbers: tuple[int, int]) -> None:
        """Raise what is wrong with two rows, which have these numbers."""
        try:
            self.broadcast(self.sides(p, q), raises=True)
        except InvalidValueError as error:
            origin = self.origins[side := self.loss.sides.index(error.argument)]
            index = [numbers[side], error.index[1]][:: 1 if origin.class_axis else -1]
            index = origin.placement.index(index[: origin.ndim])
            found = InvalidValueError(origin.name, index, error.complaint, error.cures)
            found.keep(self._offered)
            raise found from None
