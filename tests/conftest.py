import json

import numpy as np
import pytest
from hypothesis import settings

import fastloss as fl
from fastloss.cli import main

from . import matrix

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="run every case, not a sample")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("exhaustive", False):
        kept = matrix.sample(items)
        config.hook.pytest_deselected(items=list(set(items) - set(kept)))
        items[:] = kept
    # Each takes minutes, so at the end it would leave the other workers idle.
    items.sort(key=lambda item: not item.name.startswith("test_other_cpus_pass"))


@pytest.fixture
def rng():
    return np.random.default_rng(20270102)


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return np.dtype(request.param)


@pytest.fixture
def set_threads():
    before = fl.get_num_threads()
    yield fl.set_num_threads
    fl.set_num_threads(before)


@pytest.fixture
def run(capsys):
    """The status, stdout and stderr of `fastloss eval`."""

    def run(arguments):
        status = main(["eval", *(arguments.split() if isinstance(arguments, str) else arguments)])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def figures(run):
    def figures(arguments):
        status, output, errors = run(arguments + " --json")
        assert (status, errors) == (0, "")
        return json.loads(output, parse_constant=pytest.fail)

    return figures
