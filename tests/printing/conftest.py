import re
import shutil
import subprocess

import pytest


@pytest.fixture
def compile_latex(tmp_path):
    """Runs pdflatex, and fails on an error, a lost character or anything outside the margins."""
    if shutil.which("pdflatex") is None:
        pytest.skip("pdflatex is not installed")

    def run(source):
        (tmp_path / "report.tex").write_text(source, encoding="utf-8")
        command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "report.tex"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=60)
        log = (tmp_path / "report.log").read_text(errors="replace")
        assert done.returncode == 0, log[-1500:]
        assert not re.findall(r"Overfull \\[hv]box.*|Missing character.*", log)

    return run
