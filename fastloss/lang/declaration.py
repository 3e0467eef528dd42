"""A declared loss: the function that users call, and what both kinds of loss share."""

import inspect
import math
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from .._codegen.abi import FACTOR, SAMPLE_WEIGHT
from .._inputs.errors import Cure
from .._inputs.tensors import is_compiling
from .._interop.compute import compute, traced
from .._interop.roles import Roles
from .._runtime.call import COTANGENT, GROUPS, JUST_VALUE, Input, Settings, temperature_of
from .domains import NUMBER, Domain
from .graph import Expr, Graph, TraceError, Value, lift, node, rewrite

IMMODERATE, ONE_TEMPERATURE = "a number too far from 1 for float32", "one temperature"
# Logits of up to 1e29 are taken in float32 (`is_sound`), and must fit it over a temperature too.
MODERATE_TEMPERATURE = 1e6
_RESERVED = {"argnums", "loss", "keepdims", "normalize", GROUPS, COTANGENT}
_built_in: dict[str, Declaration] = {}


class Signature(NamedTuple):
    name: str
    module: str
    doc: str | None
    operands: tuple[str, ...]
    defaults: tuple[tuple[str, Any], ...]  # Of the formula's own keywords.
    domains: tuple[tuple[str, Domain], ...]


class Declaration(Roles):
    """Instances are the public losses. A built-in one may have a subclass of its own."""

    __call__: Callable[..., Any]
    _plain: Declaration  # Of a twin.
    options: ClassVar[Mapping[str, Any]]  # With their defaults. Every loss of the kind has them,
    fixed: ClassVar[Mapping[str, Any]] = {}  # but these cannot be given.
    keyword_arrays: ClassVar[tuple[str, ...]] = (SAMPLE_WEIGHT,)
    compute: ClassVar[Callable[..., Any]] = compute

    def __init__(self, signature: Signature, graph: Graph) -> None:
        self.signature, self.graph, self.domains = signature, graph, dict(signature.domains)
        self.name, self.positional = signature.name, signature.operands
        self.arguments = (*self.positional, *self.keyword_arrays, GROUPS)
        shared = {**self.options, SAMPLE_WEIGHT: None, GROUPS: None, "out": None}
        self.defaults = {n: x for n, x in shared.items() if n not in self.fixed}
        self.defaults |= dict(signature.defaults)
        self.required = [n for n, x in signature.defaults if x is inspect.Parameter.empty]
        passed_apart = {*self.keyword_arrays, *["classes"] * bool(self.labels)}
        self._parameters = [n for n, _ in signature.defaults if n not in passed_apart]
        self.keywords, self.option_count = (*self.options, *self._parameters), len(self.options)
        self.__name__ = self.__qualname__ = self.name
        self.__module__, self.__doc__ = signature.module, signature.doc
        self.__annotations__ = {}  # Otherwise tools would show those of this class.
        # Each loss has a `__call__` of its own, so that Python itself binds its arguments. It is in
        # a class, since torch.compile looks for it there.
        self._kind = kind = type(self)
        self.__class__ = type(kind.__name__, (kind,), {"__call__": self._function()})
        self.__wrapped__ = self.__call__
        if signature.module.startswith("fastloss."):
            _built_in[self.name] = self

    @classmethod
    def of(cls, formula: Callable[..., Any], domains: Mapping[str, Domain]) -> Self:
        signature = cls._read(formula, domains)
        keywords = {
            name: node("operand" if name in cls.keyword_arrays else "parameter", data=name)
            for name, _ in signature.defaults
        }
        try:
            root = formula(*map(cls.stand_in, signature.operands), **keywords)
            if root is None:
                raise TraceError("a formula must return its value")
            graph = Graph.of(cls.checked(lift(root)))
        except TraceError as error:
            raise TraceError(f"{signature.name}{_place(error)}: {error}") from error
        loss = cls(signature, graph)
        for name in loss._parameters:
            if name not in loss.required:
                loss.domains.get(name, NUMBER).parameters(name, loss.defaults[name])
        return loss

    @classmethod
    def _read(cls, formula: Callable[..., Any], domains: Mapping[str, Domain]) -> Signature:
        name = getattr(formula, "__name__", "loss")
        operands, defaults = [], {}
        for key, given in inspect.signature(formula).parameters.items():
            if key in {*cls.options, *_RESERVED, SAMPLE_WEIGHT, "out"} or key.startswith("__"):
                raise TypeError(f"{name} cannot have its own {key!r}, which fastloss uses")
            if given.kind == given.KEYWORD_ONLY:
                defaults[key] = given.default
            elif given.kind > given.POSITIONAL_OR_KEYWORD or given.default is not given.empty:
                raise TypeError(
                    f"{name} has `{given}`, but a formula takes its arrays by name and without "
                    "defaults, then a *, then its parameters"
                )
            else:
                operands.append(key)
        if not operands:
            raise TypeError(f"{name} must take at least one array")
        for key, domain in domains.items():
            if key not in (*operands, *defaults):
                raise TypeError(f"{key!r} has a domain, but {name} has no such argument")
            if not isinstance(domain, Domain):
                raise TypeError(f"{key}={domain!r} is no domain, such as lang.interval(0, 1)")
        described = tuple(operands), tuple(defaults.items()), tuple(domains.items())
        return Signature(name, formula.__module__ or "", formula.__doc__, *described)

    @staticmethod
    def stand_in(name: str) -> Any:
        """What the formula gets for an operand."""
        raise NotImplementedError

    @staticmethod
    def checked(root: Expr) -> Expr:
        return root

    def _function(self) -> Callable[..., Any]:
        def listed(names: Iterable[str]) -> str:
            return "".join(f"{repr(self.fixed[n]) if n in self.fixed else n}, " for n in names)

        given = f"__loss, ({listed(self.arguments)}), ({listed(self.keywords)}), {listed(['out'])}"
        rest = "__request, None, classes" * bool(self.labels)
        source = (
            f"def function(__loss, /, {listed(self.positional)}*, {listed(self.defaults)}):\n"
            '    if "torch._dynamo" in __modules and __is_compiling():\n'
            f"        return __traced({given}{'classes' if self.labels else None})\n"
            f"    return __compute({given}{rest})"
        )
        scope = {
            "__name__": __name__,
            "__compute": type(self).compute,
            "__modules": sys.modules,
            "__is_compiling": is_compiling,
            "__traced": traced,
            "__request": JUST_VALUE,
        }
        # The names come from a Python signature, so they are identifiers.
        exec(compile(source, repr(self), "exec"), scope)
        function: Any = scope["function"]
        function.__kwdefaults__ = {n: x for n, x in self.defaults.items() if n not in self.required}
        function.__name__ = function.__qualname__ = self.name
        return function

    def settle(self, values: Sequence[Any], temperatures: Mapping[str, float]) -> Settings:
        parameters, facts, leeway = {FACTOR: 1.0}, [], {}
        for name, value in zip(self._parameters, values[self.option_count :], strict=True):
            domain = self.domains.get(name, NUMBER)
            parameters |= (found := domain.parameters(name, value))
            least, most = domain.moderate
            if any(0 < abs(x) < least or most < abs(x) < math.inf for x in found.values()):
                facts.append(IMMODERATE)
            elif found.keys() == {name}:
                leeway[name] = domain.leeway
        moderate = 1 / MODERATE_TEMPERATURE, MODERATE_TEMPERATURE
        for name, temperature in temperatures.items():
            if temperature != 1:
                parameters[temperature_of(name)] = temperature
            if moderate[0] <= temperature <= moderate[1]:
                leeway[temperature_of(name)] = moderate
            else:
                facts.append(IMMODERATE)
        if len(temperatures) > 1 and len(set(temperatures.values())) == 1:
            facts.append(ONE_TEMPERATURE)
        options = dict(zip(self.options, values, strict=False))
        return Settings(
            options,
            parameters,
            frozenset((*parameters, *facts)),
            {} if IMMODERATE in facts else leeway,
        )

    def specialised(self, facts: frozenset[str], **rules: Callable[[Expr], Value]) -> Graph:
        """The graph without the branches that these facts rule out."""
        return Graph.of(rewrite(self.graph.root, {"fact": lambda x: x.data in facts, **rules}))

    def offered(self, cure: Cure) -> Cure | None:
        if not {*cure.options, *cure.arguments} <= {*self.positional, *self.defaults}:
            return None
        return cure if cure.for_labels in (None, self.labels in cure.arguments) else None

    @property
    def identity(self) -> tuple[Any, ...]:
        """Equal for the same loss in another process."""
        return self._kind, self.signature._replace(module=""), self.graph

    @cached_property
    def with_cotangent(self) -> Self:
        """A twin with one more argument, which plain calls are spared."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), arguments=(*self.arguments, COTANGENT), _plain=self)
        vars(twin).update(with_cotangent=twin)
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        """A user's loss travels as its graph, so it may come from a notebook or a closure."""
        if COTANGENT in self.arguments:
            return getattr, (self._plain, "with_cotangent")
        if _built_in.get(self.name) is self:
            return _find_built_in, (self.name,)
        return _restore, (self._kind, self.signature, self.graph)

    def __get__(self, *_: Any) -> Self:
        """With this, help() and doctest take it for a function."""
        return self

    def __repr__(self) -> str:
        return f"<loss {self.name}>"


def _find_built_in(name: str) -> Declaration:
    return _built_in[name]


@lru_cache(128)  # A worker gets the same loss with each task, and keeps its plans.
def _restore(kind: type[Declaration], signature: Signature, graph: Graph) -> Declaration:
    return kind(signature, graph)


def _place(error: TraceError) -> str:
    """The last line outside fastloss and NumPy on the way to an error."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("fastloss", "numpy"):
            (found,) = traceback.StackSummary.extract(iter([(frame, line)]))
            return f", at {found.filename}:{line}" + f", `{found.line}`" * bool(found.line)
    return ""


def fits_float32(graph: Graph, facts: frozenset[str]) -> bool:
    """Whether float32 can hold a formula's own numbers."""
    info, sizes = np.finfo(np.float32), [abs(float(x)) for x in graph.data_of("constant")]
    beyond = any(0 < x < float(info.tiny) or float(info.max) < x < math.inf for x in sizes)
    return IMMODERATE not in facts and not beyond


def refuse_logits(inputs: Mapping[str, Input], allowed: Sequence[str] = ()) -> None:
    for name, given in inputs.items():
        if given.logits and name not in allowed:
            hint = f"; only {' and '.join(allowed)} can be, and the truth comes first"
            raise ValueError(f"{name} cannot be Logits here{hint * bool(allowed)}")
