import tracemalloc

import pytest

from tvmicro import frontends
from tvmicro.errors import ModelError


def assert_refused_cheaply(path):
    """For a limit, before Python and NumPy have taken much memory."""
    tracemalloc.start()
    try:
        with pytest.raises(ModelError, match="past the limit of"):
            frontends.load(path)
        assert tracemalloc.get_traced_memory()[1] < 512 << 20
    finally:
        tracemalloc.stop()
