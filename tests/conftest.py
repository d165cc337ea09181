import os
from pathlib import Path

import pytest

# The tests run in parallel processes, which would otherwise fight over the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")


def pytest_collection_modifyitems(items):
    """The tests in `slow.txt` run with `pytest -m slow`, so that the rest stay quick."""
    slow = set(Path(__file__).with_name("slow.txt").read_text("utf-8").split())
    for item in items:
        if item.nodeid.split("[")[0] in slow:
            item.add_marker(pytest.mark.slow)
