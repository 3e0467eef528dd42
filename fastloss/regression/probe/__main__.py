"""Run pytest for the check, which sends orders on stdin and reads events from stdout."""

import json
import os
import sys

import pytest

from .plugin import Plugin


def main() -> int:
    orders, events = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w", 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def pause(event: dict[str, object]) -> None:
        print(json.dumps(event), file=events)
        if not orders.readline() and "imported" not in event:  # The check has ended before us.
            raise KeyboardInterrupt

    sys.path.append(os.getcwd())
    return pytest.main(sys.argv[1:], [Plugin(pause, **json.loads(orders.readline()))])


if __name__ == "__main__":
    sys.exit(main())
