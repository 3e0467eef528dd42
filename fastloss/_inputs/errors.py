"""Errors that carry their cures as data."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self


@dataclass(frozen=True)
class Cure:
    """A change to a call that asks for one reading of it.

    Expressions are Python. In them, an argument's name stands for its array, without any `Logits`
    around it, beside `np`, `Logits` and the functions of fastloss.
    """

    name: str
    purpose: str  # The reading, in words.
    options: Mapping[str, Any] = field(default_factory=dict)  # `...` if only the caller knows it.
    arguments: Mapping[str, str] = field(default_factory=dict)  # What to pass in their place.
    call: str = ""  # Another call to make instead.
    let: Mapping[str, str] = field(default_factory=dict)  # Names that the expressions use.
    for_labels: bool | None = None  # Whether the function must take labels, if that matters.

    def __str__(self) -> str:
        changes = [
            code if name in ("p", "q", "target", "prediction") else f"{name}={code}"
            for name, code in self.arguments.items()
        ]
        changes += [f"{k}={'' if v is ... else repr(v)}" for k, v in self.options.items()]
        action = f"use {self.call}" if self.call else f"pass {' and '.join(changes)}"
        let = "".join(f", with {name} = {code}" for name, code in self.let.items())
        return f"{self.purpose}, {action}{let}"


class InputError(Exception):
    """What is wrong, and the `cures`."""

    def __init__(self, fact: str, cures: Iterable[Cure] = ()) -> None:
        super().__init__(fact)
        self.cures = tuple(cures)

    @property
    def fact(self) -> str:
        return self.args[0]

    def __str__(self) -> str:
        return "; ".join([self.fact, *map(str, self.cures)])

    def keep(self, offered: Callable[[Cure], Cure | None]) -> None:
        self.cures = tuple(filter(None, map(offered, self.cures)))


class InputValueError(InputError, ValueError):
    pass


class InputTypeError(InputError, TypeError):
    pass


class InvalidValueError(InputValueError):
    """A bad element or row. It keeps its index, for a caller who has rearranged the array."""

    def __init__(
        self, argument: str, index: Sequence[int | None], complaint: str, cures: Iterable[Cure] = ()
    ) -> None:
        place = ", ".join(":" if i is None else str(i) for i in index)
        subject = f"{argument}[{place}]" if index else argument
        super().__init__(f"{subject} {complaint}", cures)
        self.argument, self.index, self.complaint = argument, tuple(index), complaint

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.argument, self.index, self.complaint, self.cures)

    def at(self, index: Sequence[int | None]) -> Self:
        return type(self)(self.argument, index, self.complaint, self.cures)

    def moved(self, origins: Mapping[str, Sequence[int]]) -> Self:
        pairs = zip(self.index, origins[self.argument], strict=True)
        return self.at([i if i is None else i + origin for i, origin in pairs])
