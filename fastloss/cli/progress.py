"""A bar on stderr, if that is a terminal."""

import sys
from typing import Any

from tqdm import tqdm


def progress(rows: int) -> Any:
    hidden = not (sys.stderr and sys.stderr.isatty())
    return tqdm(total=rows, unit=" rows", unit_scale=True, leave=False, disable=hidden)
