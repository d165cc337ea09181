"""Importing and deriving, each in a fresh process, against the time of `import sympy`."""

import compileall
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from .harness import Row

TABLE_1 = [
    "ppca()",
    "factor_analysis()",
    *(f"sparse_coding(prior={prior!r})" for prior in ("cauchy", "laplace", "student_t")),
    "binary_sparse_coding()",
    "mca()",
    "lds()",
]
OTHERS = [
    *(f"gmm(covariance={kind!r})" for kind in ("diag", "spherical", "full", "tied")),
    "hmm()",
    "sigmoid_belief_net()",
]
IMPORT = "import symlimits as sl"
LADDER = """
node = sl.latent("z0", sl.Normal(0, var=1), shape=sl.dims("H"))
for n in range(1, {}):
    mean = sl.param(f"W{{n}}", node.shape * 2) @ node
    node = sl.latent(f"z{{n}}", sl.Normal(mean, var=sl.param(f"s{{n}}", domain="positive")))
net = sl.Network(node)
net.limit(), net.m_step(), net.gap().total.vanishes
"""


def rows() -> Iterator[Row]:
    # An installed package has its bytecode, as sympy does. A checkout may not.
    compileall.compile_dir(Path(__file__).parent.parent / "symlimits", quiet=1)
    yield _against_sympy("`import symlimits`", "", IMPORT, 1.5)
    limits = "; ".join(f"sl.models.{model}.limit()" for model in TABLE_1)
    yield _against_sympy("all of Table 1", IMPORT, limits, 5)
    reports = [
        _against_sympy(
            f"first report, slowest model: `{m}`", IMPORT, f"sl.models.{m}.report().to_latex()", 5
        )
        for m in TABLE_1 + OTHERS
    ]
    yield max(reports, key=lambda row: row.ours_ms / row.peer_ms)
    large, small = _best((IMPORT, LADDER.format(200)), (IMPORT, LADDER.format(20)))
    yield Row(
        "200 nodes: limit, M-step and proof", "itself with 20 nodes, times 12", large, 12 * small, 1
    )


def _against_sympy(workload: str, setup: str, code: str, times: float) -> Row:
    ours, theirs = _best((setup, code), ("", "import sympy"))
    return Row(workload, "`import sympy`", ours, theirs, 1 / times)


def _best(*programs: tuple[str, str]) -> list[float]:
    turns = [[_milliseconds(*program) for program in programs] for _ in range(3)]
    return list(map(min, zip(*turns, strict=True)))


def _milliseconds(setup: str, code: str) -> float:
    script = f"from time import perf_counter as now\n{setup}\nt = now()\n{code}\nprint(now() - t)"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, check=True, timeout=300
    )
    return 1000 * float(done.stdout)
