"""The command line: a demonstration, and the report of the networks in a file."""

import argparse
import contextlib
import io
import runpy
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from . import models
from .errors import SymlimitsError
from .network import Network
from .printing import Heading, Paragraph, Steps, Table, as_article, blocks_of, text


def demonstrate() -> None:
    """Derive Table 1 of Lücke & Henniges (2012), and check its first row by a fit."""
    rows = {
        "p-PCA": models.ppca(),
        "factor analysis": models.factor_analysis(),
        "sparse coding, Cauchy": models.sparse_coding(prior="cauchy"),
        "sparse coding, Laplace": models.sparse_coding(prior="laplace"),
        "sparse coding, Student-t": models.sparse_coding(prior="student_t"),
        "binary sparse coding": models.binary_sparse_coding(),
        "MCA": models.mca(),
        "LDS": models.lds(),
    }
    print(Paragraph("Table 1 of Lücke & Henniges (2012), derived from the declarations:\n"))
    print(Table([("model", "Q̄"), *((name, text(net.limit())) for name, net in rows.items())]))
    rng, net = np.random.default_rng(0), rows["p-PCA"]
    truth = {"W": rng.normal(size=(5, 2)), "mu": np.zeros(5), "sigma2": 0.25}
    fit = net.fit(net.sample(1000, truth, rng=rng)["y"], dims={"H": 2}, rng=rng)
    print(Paragraph(f"\np-PCA on 1000 points with σ² = 0.25, after {fit.n_iter} EM iterations:\n"))
    figures = {"σ²": fit.params["sigma2"], "Q": fit.Q, "Q̄": fit.Q_bar}
    print(Table((name, f"= {value:.6f}") for name, value in figures.items()))


def networks_in(path: Path) -> dict[str, Network]:
    """Run a file as an import would, and collect the networks that it names."""
    if not path.is_file():
        raise SymlimitsError(f"There is no file {path}.")
    sys.path.insert(0, folder := str(path.resolve().parent))
    try:
        with contextlib.redirect_stdout(sys.stderr):  # stdout is for the report
            variables = runpy.run_path(str(path))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        where = f"{path}{lines[-1] if lines else ''}"
        raise SymlimitsError(f"{where}: {type(error).__name__}: {error}") from None
    finally:
        sys.path.remove(folder)
    found = {id(v): (k, v) for k, v in reversed(variables.items()) if isinstance(v, Network)}
    if not found:
        raise SymlimitsError(
            f"{path} has no network. Assign one at the top level: net = sl.Network(y)."
        )
    return dict(reversed(found.values()))


def derive(path: Path, output: Path | None) -> None:
    if output is not None and output.suffix not in (".tex", ".md"):
        raise SymlimitsError(f"The output {output} must end in .tex or .md.")
    networks = networks_in(path)
    parts = []
    for name, net in networks.items():
        title, *body = blocks_of(net.report())
        parts.append([Heading(f"Network {name}", 1) if len(networks) > 1 else title, *body])
    if output is None:
        print(*map(Steps, parts), sep="\n\n")
        return
    markdown = (Steps(part)._repr_markdown_() + "\n" for part in parts)
    written = as_article(*parts) if output.suffix == ".tex" else "\n".join(markdown)
    try:
        output.write_text(written, encoding="utf-8")
    except OSError as error:
        raise SymlimitsError(f"Cannot write {output}: {error.strerror}.") from None


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    parser = argparse.ArgumentParser(
        "python -m symlimits", description="With no command: derive Table 1 and run a short fit."
    )
    command = parser.add_subparsers(dest="command").add_parser(
        "derive", help="the report of each network in a Python file"
    )
    command.add_argument("file", type=Path, help="a Python file, which is run")
    command.add_argument("-o", "--output", type=Path, help="a .tex or .md file; default: print")
    options = parser.parse_args(arguments)
    try:
        derive(options.file, options.output) if options.command else demonstrate()
    except SymlimitsError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
