"""Times symlimits beside its peers, and prints a table with each row's goal."""

import argparse
import compileall
import importlib
import os
import pkgutil
import warnings
from pathlib import Path

# One thread for every library, set before any of them loads.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"
os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"


def main() -> None:
    from . import harness

    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help="modules or workloads: chains mixtures.diag")
    parser.add_argument("--list", action="store_true", help="name the workloads, and stop")
    parser.add_argument("--cpu", action="store_true", help="CPU time, for a busy machine")
    parser.add_argument("--turns", type=int, help="the most turns of each race")
    parser.add_argument("--no-goals", dest="goals", action="store_false", help="leave them out")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="sklearn")  # it is held to a number of iterations
    harness.CLOCK = "process_time" if options.cpu else "perf_counter"
    harness.MOST_TURNS = options.turns or harness.MOST_TURNS
    # An installed package has its bytecode, as sympy does. A checkout may not.
    compileall.compile_dir(Path(__file__).parent.parent / "symlimits", quiet=1)

    workloads = {
        f"{module.name}.{name}": workload
        for module in pkgutil.iter_modules([os.path.dirname(__file__)])
        if module.name not in ("__main__", "gallery", "harness")
        for name, workload in importlib.import_module(f"benchmarks.{module.name}").WORKLOADS.items()
    }
    chosen = []
    for wanted in options.names:
        if not (found := [name for name in workloads if wanted in (name, name.split(".")[0])]):
            parser.error(f"{wanted} is unknown. Choose from {', '.join(workloads)}.")
        chosen += found
    print("\n".join(chosen or workloads) if options.list else harness.header(options.goals))
    for name in () if options.list else chosen or workloads:
        rows = workloads[name]()
        for row in [rows] if isinstance(rows, harness.Row) else rows:
            print(row.markdown(options.goals), flush=True)


if __name__ == "__main__":
    main()
