import numpy as np
import pytest
from hypothesis import settings

import fastloss as fl

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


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
