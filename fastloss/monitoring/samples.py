"""Two raw samples, taken apart into pairs of columns."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from .._inputs import names
from .._inputs.frames import COUNTS, Held
from .columns import Taken, held_column


class Sample(NamedTuple):
    columns: list[Any]
    titles: names.Names | None  # None for a single column.
    dims: Any = None


def _counted(name: str, otherwise: str) -> ValueError:
    return ValueError(
        f"{name} looks like counts, and not raw samples: jeffreys_divergence gives their PSI. If "
        f"they are samples, {otherwise}"
    )


def _split(name: str, value: Any) -> Sample:
    if hasattr(value, "__dask_graph__"):
        value = value.compute()
    if hasattr(value, "get_columns"):  # polars
        return Sample(value.get_columns(), value.columns)
    if hasattr(value, "column_names"):  # Arrow
        return Sample(value.columns, value.column_names)
    if isinstance(value, Mapping) or (hasattr(value, "items") and value.ndim == 2):
        titles = getattr(value, "columns", list(value))
        unnamed = type(titles).__name__ == "RangeIndex" and names.is_default(titles)
        return Sample([x for _, x in value.items()], range(len(titles)) if unnamed else titles)
    if titles := getattr(getattr(value, "dtype", None), "names", None):
        return Sample([value[title] for title in titles], list(titles))
    held = held_column(name, value)
    if len(held.shape) not in (1, 2):
        raise ValueError(f"{name} has shape {held.shape}, but must be a column, or rows of columns")
    if held.tallied:
        raise _counted(name, "pass its to_numpy()")
    if len(held.shape) == 1:
        return Sample([Taken(held, value)], None)
    if held.shape[0] == 1 < held.shape[1] and not held.names:
        raise ValueError(
            f"{name} is a single row, but samples lie along the first axis: transpose it"
        )
    columns = [Taken(Held(column), column) for column in held.decoded().T]
    return Sample(columns, held.names.get(1, range(len(columns))), held.dims)


def matched(reference: Any, current: Any) -> tuple[list[Any] | None, list[tuple[Any, Any]]]:
    """The columns' titles, unless there is just one, and their pairs in the reference's order."""
    a, b = _split("reference", reference), _split("current", current)
    if a.titles is not None and len(a.titles) == 2 and a.titles[1] in COUNTS:
        raise _counted("reference", f"rename the column {a.titles[1]!r}")
    if a.dims and b.dims and a.dims != b.dims:
        raise ValueError(f"reference has the dimensions {a.dims}, but current has {b.dims}")
    if not (names.is_unnamed(a.titles) or names.is_unnamed(b.titles)):
        ours, theirs = _places("reference", a.titles), _places("current", b.titles)
        for name, own, other in ("current", theirs, ours), ("reference", ours, theirs):
            if lacking := [title for title in other if title not in own]:
                raise ValueError(
                    f"{name} lacks the columns {names.show(lacking)}: give both the same"
                )
        b = b._replace(columns=[b.columns[theirs[title]] for title in ours])
    elif not (names.is_unnamed(a.titles) and names.is_unnamed(b.titles)):
        named = b.titles if names.is_unnamed(a.titles) else a.titles
        if names.reorders_default(named) and not names.is_default(named):
            raise ValueError(f"the columns {names.show(named)} could pair by number or by position")
    if len(a.columns) != len(b.columns) or not a.columns:
        raise ValueError(
            f"reference has {len(a.columns)} columns, and current has {len(b.columns)}: each needs "
            "the same, with a row for each sample"
        )
    titles = b.titles if names.is_unnamed(a.titles) and b.titles is not None else a.titles
    pairs = list(zip(a.columns, b.columns, strict=True))
    return None if titles is None else names.listed(titles), pairs


def _places(name: str, titles: names.Names) -> dict[Any, int]:
    if len(found := names.positions(titles)) < len(titles):
        raise ValueError(f"{name} names a column twice, among {names.show(titles)}")
    return found
