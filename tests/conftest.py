import os
import re
import shutil
import subprocess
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
        if {item.nodeid, item.nodeid.split("[")[0]} & slow:
            item.add_marker(pytest.mark.slow)


@pytest.fixture
def compile_latex(tmp_path):
    """Runs TeX. An error, a lost character or a line too wide fails."""

    def run(source, engine="pdflatex"):
        if shutil.which(engine) is None or subprocess.call(["kpsewhich", "tikz.sty"]):
            pytest.skip(f"{engine} or TikZ is not installed")
        (tmp_path / "report.tex").write_text(source, encoding="ascii")
        command = [engine, "-interaction=nonstopmode", "-halt-on-error", "report.tex"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120)
        log = (tmp_path / "report.log").read_text(errors="replace")
        assert done.returncode == 0, log[-1500:]
        assert not re.findall(r"Overfull \\[hv]box.*|Missing character.*", log)

    return run
