"""A file or an option that is turned down, with one line for the user."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class RefusalError(ValueError):
    pass


def check_destination(option: str, path: Path, *suffixes: str) -> None:
    if path.suffix.lower() not in suffixes or path.is_dir():
        kinds = " or ".join(filter(None, (", ".join(suffixes[:-1]), suffixes[-1])))
        raise RefusalError(f"{option} needs a {kinds} file, not {str(path)!r}")
    if not path.parent.is_dir():
        raise RefusalError(f"{option} cannot write into {str(path.parent)!r}: no such folder")


@contextmanager
def needing(extra: str, purpose: str) -> Iterator[None]:
    """Surrounds the imports of an optional extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise RefusalError(
            f"{purpose} needs {error.name}: in fastloss's source folder, "
            f'run pip install ".[{extra}]"'
        ) from None


@contextmanager
def reading(name: str, kind: str) -> Iterator[None]:
    """Each library has its own set of errors for a damaged file."""
    try:
        yield
    except RefusalError, ImportError:
        raise
    except Exception as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
            raise RefusalError(
                f"{name} needs more memory than this process may use: raise its limit, or store "
                "the array as .npy in C order, which is read a block at a time"
            ) from None
        if isinstance(error, OSError):
            raise RefusalError(f"cannot read {name}: {error.strerror or error}") from None
        raise RefusalError(f"{name} is truncated, or no {kind} file of numbers: {error}") from None
