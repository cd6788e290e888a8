import os

import pytest
import torch
from hypothesis import settings

from rnd.util.console import warn_once

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)  # the networks are tiny, and a second thread would mostly wait
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or hundreds of children each compile our source again
pytest.register_assert_rewrite("tests.runs")


def pytest_itemcollected(item):
    if item.path.parent.name in ("system", "learning", "devices"):
        item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """Default run folders and relative paths land in the test's own folder."""
    monkeypatch.chdir(tmp_path)
    warn_once.cache_clear()


@pytest.fixture(autouse=True)
def _own_float_mode():
    """Making a Device has the thread flush denormals, which Hypothesis's floats refuse."""
    yield
    torch.set_flush_denormal(False)
