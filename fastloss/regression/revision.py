"""A git revision as a tree of its own, which runs as the working tree does."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib import metadata
from pathlib import Path

from ..files.refusal import RefusalError
from .sides import Side


def _git(folder: Path, *arguments: str, **variables: str) -> str:
    # A hook's variables name the user's own index and repository.
    inherited = {k: v for k, v in os.environ.items() if k not in ("GIT_DIR", "GIT_INDEX_FILE")}
    done = subprocess.run(
        ["git", *arguments], cwd=folder, env=inherited | variables, capture_output=True
    )
    if done.returncode:
        raise RefusalError(os.fsdecode(done.stderr).strip())
    return os.fsdecode(done.stdout).removesuffix("\n")


def _listed(root: Path, *options: str, **variables: str) -> list[str]:
    return _git(root, "ls-files", "-z", *options, **variables).split("\0")[:-1]


def _export(root: Path, commit: str, tree: Path) -> None:
    """By an index of its own: `git archive` leaves out what is marked export-ignore."""
    tree.mkdir(exist_ok=True)
    index = {"GIT_INDEX_FILE": f"{tree}.fastloss-index"}
    whole = "-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false"
    _git(root, *whole, "read-tree", commit, **index)
    _git(root, *whole, "checkout-index", "--all", f"--prefix={tree}/", **index)
    for entry in _listed(root, "--stage", **index):
        facts, path = entry.split("\t", 1)
        if facts.startswith("160000") and (root / path / ".git").exists():  # A submodule.
            _export(root / path, facts.split()[1], tree / path)
    os.remove(index["GIT_INDEX_FILE"])


def _is_installed(path: Path) -> bool:
    """Whether it is part of a Python environment, which may lie inside the working tree."""
    return any(path.is_relative_to(Path(x).resolve()) for x in (sys.prefix, sys.base_prefix))


def _root_of(benchmarks: Path) -> Path:
    """That of the benchmarks, or of the project that has them as a submodule, or else ours."""
    for folder in benchmarks if benchmarks.is_dir() else benchmarks.parent, Path():
        try:
            root = Path(_git(folder, "rev-parse", "--show-toplevel"))
        except RefusalError as error:
            reason = error
            continue
        outer = _git(root, "rev-parse", "--show-superproject-working-tree")
        return _root_of(Path(outer)) if outer and not Path.cwd().is_relative_to(root) else root
    raise RefusalError(f"a revision needs a git repository, unlike --pythons: {reason}")


def _local_installs() -> Iterator[tuple[Path, list[Path]]]:
    """Each folder that a package was installed from, with the copies of its files."""
    for installed in metadata.distributions():
        origin = json.loads(installed.read_text("direct_url.json") or "{}")
        if "dir_info" in origin:
            copies = [] if origin["dir_info"].get("editable") else installed.files or []
            yield (
                Path.from_uri(origin["url"]).resolve(),
                [Path(x.locate()).resolve() for x in copies],
            )


def _module_of(file: Path) -> str:
    return file.parent.name if file.name == "__init__.py" else file.stem


class Revision:
    def __init__(self, name: str, benchmarks: Sequence[Path], tree: Path) -> None:
        self.root = _root_of(benchmarks[0])
        try:
            wanted = f"{name}^{{commit}}"
            self.commit = _git(self.root, "rev-parse", "--verify", "--end-of-options", wanted)
        except RefusalError:
            raise RefusalError(
                f"{self.root} has no revision {name!r}: commit it, or in a shallow clone fetch it"
            ) from None
        self._tree = tree
        _export(self.root, self.commit, tree)
        self._lend(benchmarks)

    def _own(self, path: Path) -> Path:
        return self._tree / path.relative_to(self.root) if path.is_relative_to(self.root) else path

    def _lend(self, benchmarks: Sequence[Path]) -> None:
        """Give it what it lacks of the benchmarks and their helpers, and of data outside git."""
        untracked = set(_listed(self.root, "--others", "--exclude-standard"))
        beside = {path.parent for path in benchmarks if path.is_file()}

        own = (file.relative_to(self._tree) for file in self._tree.rglob("*.py"))
        # A module that has moved would hide the revision's own.
        moved = {_module_of(file) for file in own if not (self.root / file).exists()} - {"conftest"}

        def is_wanted(name: str) -> bool:
            path = self.root / name
            if path.suffix == ".py" and _module_of(path) in moved and path not in benchmarks:
                return path.name.startswith("test_")
            if path.parent in beside or any(map(path.is_relative_to, benchmarks)):
                return True
            return path.name == "conftest.py" or (name in untracked and path.suffix != ".py")

        ignored = _listed(self.root, "--others", "--exclude-standard", "--ignored", "--directory")
        for name in [*filter(is_wanted, [*_listed(self.root), *untracked]), *ignored]:
            source, copy = self.root / name, self._tree / name
            if source.exists() and not os.path.lexists(copy) and "__pycache__" not in source.parts:
                copy.parent.mkdir(parents=True, exist_ok=True)
                (shutil.copy if source.suffix == ".py" else os.symlink)(source, copy)

    def _import_paths(self) -> Iterator[Path]:
        """Where the working tree's code is imported from, however it was installed."""
        yield from (Path(entry).resolve() for entry in sys.path)
        for project in Path.cwd(), self.root, *dict(_local_installs()):
            packaged = any((project / name).exists() for name in ("pyproject.toml", "setup.py"))
            if packaged and not (project / "src" / "__init__.py").exists():
                yield project / "src"
            yield project

    def sides(
        self, targets: Sequence[tuple[Path, str]], options: Sequence[str]
    ) -> tuple[Side, Side]:
        """The base and the head. A target is a path, and any `::name` after it."""
        paths = [x for x in dict.fromkeys(self._import_paths()) if self._is_source(x)]
        (folder := self._own(Path.cwd())).mkdir(parents=True, exist_ok=True)
        base = Side(
            "base",
            sys.executable,
            [*options, *(f"{self._own(path)}{rest}" for path, rest in targets)],
            folder,
            [str(self._own(path)) for path in paths],
            (str(self._tree), str(self.root)),
        )
        arguments = [*options, *(f"{path}{rest}" for path, rest in targets)]
        return base, Side("head", sys.executable, arguments, Path.cwd(), list(map(str, paths)))

    def _is_source(self, path: Path) -> bool:
        return path.is_relative_to(self.root) and not _is_installed(path)

    def check_imports(self, files: Iterable[str]) -> None:
        """A base that ran the working tree's code would agree with it, whatever had changed."""
        tracked = {self.root / name for name in _listed(self.root)}
        copies = {x for folder, own in _local_installs() if self._is_source(folder) for x in own}
        for path in (Path(file).resolve() for file in files if os.path.isabs(file)):
            if path in copies:
                raise RefusalError(
                    f"both sides import {path}, which is an installed copy: install the project "
                    "with pip install -e, or put the folder that holds its code in PYTHONPATH"
                )
            if self._is_source(path) and (path in tracked or path.suffix in (".so", ".pyd")):
                raise RefusalError(
                    f"the base imports {path}, which belongs to the working tree: install each "
                    "version into an environment of its own, and use --pythons"
                )
