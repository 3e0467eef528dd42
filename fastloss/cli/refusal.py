"""What the command turns down, with one line for the user."""

from collections.abc import Iterator
from contextlib import contextmanager


class RefusalError(Exception):
    pass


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
