"""`python -m benchmarks [NAME ...]` prints the table of docs/performance.md."""

import importlib
import os
import pkgutil
import sys

# One thread for every library, set before any of them loads.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"
os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"


def main(wanted: list[str]) -> None:
    from .harness import HEADER

    modules = pkgutil.iter_modules([os.path.dirname(__file__)])
    names = [module.name for module in modules if module.name not in ("__main__", "harness")]
    if unknown := set(wanted) - set(names):
        sys.exit(f"Unknown benchmark {', '.join(unknown)}. Choose from {', '.join(names)}.")
    print(HEADER)
    for name in wanted or names:
        for row in importlib.import_module(f"benchmarks.{name}").rows():
            print(row.markdown(), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
