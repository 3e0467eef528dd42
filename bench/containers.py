"""Time frames, Dask arrays and the command, against SciPy and NumPy on the same containers."""

import contextlib
import io
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.special

import fastloss as fl
from fastloss import cli

from .contests import Contest, main

LIBRARIES = "pandas", "polars", "xarray"


def _logits(rows: int, classes: int, dtype: str) -> Any:
    return np.random.default_rng(0).standard_normal((2, rows, classes), dtype) * 2


def frames(library: str, rows: int, classes: int, dtype: str) -> Contest:
    """The peer matches no names."""
    import pandas
    import polars
    import xarray

    names = [f"class {number}" for number in range(classes)]
    make = {
        "pandas": lambda x: pandas.DataFrame(x, columns=names),
        "polars": lambda x: polars.DataFrame(x, names, orient="row"),
        "xarray": lambda x: xarray.DataArray(x, {"class": names}, ("row", "class")),
    }[library]
    p, q = map(make, fl.softmax(_logits(rows, classes, dtype)))

    def theirs() -> Any:
        a, b = p.to_numpy(), q.to_numpy()
        return (a * np.log(a / b)).sum(1)

    text = f"KL of {library}, {rows}×{classes} {dtype}"
    return Contest(text, "NumPy", 2, lambda: fl.kl_divergence(p, q), theirs, tolerance=1e-5)


def lazy(rows: int, classes: int, dtype: str, blocks: int) -> Contest:
    import dask.array as da

    z = da.from_array(_logits(rows, classes, dtype)[0], (-(-rows // blocks), -1)).persist()

    def theirs() -> Any:
        masses = da.exp(below := z - z.max(1, keepdims=True))
        return (da.log(totals := masses.sum(1)) - (masses * below).sum(1) / totals).mean().compute()

    return Contest(
        f"Mean entropy of Dask logits, {rows}×{classes} {dtype} in {z.npartitions} blocks",
        "dask.array",
        2,
        lambda: fl.entropy(fl.Logits(z), reduction="mean").compute(),
        theirs,
    )


def command(rows: int, classes: int, dtype: str) -> Contest:
    """In this process, so without the time to start one."""
    folder = tempfile.TemporaryDirectory()  # It lasts as long as the contest.
    np.save(Path(folder.name, "z"), _logits(rows, classes, dtype)[0])
    np.save(Path(folder.name, "y"), np.arange(rows) % classes)

    def ours() -> Any:
        z, y = (f"{folder.name}/{name}.npy" for name in "zy")
        with contextlib.redirect_stdout(io.StringIO()) as report:
            cli.main(["eval", z, "--logits", "--labels", y, "--json"])
        return [*map(json.loads(report.getvalue()).get, ("entropy", "cross_entropy"))]

    def theirs() -> Any:
        z, y = (np.load(f"{folder.name}/{name}.npy", "r") for name in "zy")
        logs = scipy.special.log_softmax(z, 1)
        return [-(np.exp(logs) * logs).sum(1).mean(), -logs[np.arange(rows), y].mean()]

    return Contest(f"`fastloss eval`, {rows}×{classes} {dtype}", "SciPy", 2, ours, theirs)


def _frames(shrink: int) -> Iterator[Contest]:
    for library in LIBRARIES:
        for rows, classes in (1_000_000 // shrink, 10), (10_000 // shrink, 1000), (1000, 10):
            yield frames(library, rows, classes, "float32")


def _lazy(shrink: int) -> Iterator[Contest]:
    return (lazy(rows, 1000, "float32", 8) for rows in (30_000 // shrink, 100))


def _command(shrink: int) -> Iterator[Contest]:
    return (command(rows, 1000, "float32") for rows in (30_000 // shrink, 100))


if __name__ == "__main__":
    main(__doc__, {"frames": _frames, "dask": _lazy, "command": _command})
