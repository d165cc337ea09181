"""Importing and deriving, each in a fresh process, against the time of `import sympy`."""

from collections.abc import Iterator

from . import harness
from .gallery import DECLARATIONS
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
    "bayesian_gmm()",
    "lda()",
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


def _table() -> Iterator[Row]:
    yield _against_sympy("`import symlimits`", "", IMPORT, 1.5)
    limits = "; ".join(f"sl.models.{model}.limit()" for model in TABLE_1)
    yield _against_sympy("all of Table 1", IMPORT, limits, 5)


def _reports() -> Iterator[Row]:
    built_in = {model: f"sl.models.{model}" for model in TABLE_1 + OTHERS}
    gallery = {name: code + name for name, code in DECLARATIONS.items()}
    for where, programs in ("the gallery", gallery), ("`sl.models`", built_in):
        title = f"first report, the slowest in {where}"
        rows = [
            _against_sympy(f"{title}: `{name}`", IMPORT, f"{code}.report().to_latex()", 3)
            for name, code in programs.items()
        ]
        yield max(rows, key=lambda row: row.ours_ms / row.peer_ms)


def _ladder() -> Iterator[Row]:
    ladders = ((IMPORT, LADDER.format(nodes)) for nodes in (200, 20))
    large, small, sympy = _best(*ladders, ("", "import sympy"))
    yield Row("200 nodes: limit, M-step and proof", "`import sympy`", large, sympy, 1 / 10)
    yield Row("the same", "itself with 20 nodes, times 12", large, 12 * small, 1)


def _against_sympy(workload: str, setup: str, code: str, times: float) -> Row:
    ours, theirs = _best((setup, code), ("", "import sympy"))
    return Row(workload, "`import sympy`", ours, theirs, 1 / times)


def _best(*programs: tuple[str, str]) -> list[float]:
    count = min(3, harness.MOST_TURNS)
    turns = [[harness.program_ms(*program) for program in programs] for _ in range(count)]
    return list(map(min, zip(*turns, strict=True)))


WORKLOADS = {"table": _table, "reports": _reports, "ladder": _ladder}
