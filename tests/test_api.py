"""The public names and signatures. Released programs rely on each line of `public_api.txt`.

Lines may be added, and a signature may gain an option. Nothing else may change.
"""

import inspect
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np

import symlimits as sl

ROOT = Path(__file__).parent.parent


def described(label, value):
    if not inspect.isroutine(value):
        return label
    signature = inspect.signature(value)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return f"{label}{signature.replace(parameters=bare, return_annotation=signature.empty)}"


def public_api():
    for module in (sl, sl.models):
        yield from (described(f"{module.__name__}.{n}", getattr(module, n)) for n in module.__all__)
    net, data = sl.models.sigmoid_belief_net(), np.eye(3)
    fit = net.fit(data, dims={"H": 1}, max_iter=1, tol=0, rng=0)
    objects = {
        "net": net,
        "verdict": net.check()["y"],
        "witness": net.check()["y"].witness,
        "update": net.m_step()["a"],
        "gap": net.gap().total,
        "e_step": net.e_step(),
        "bounds": net.bounds(),
        "report": sl.models.ppca().report(),
        "fit": fit,
        "posterior": fit.posterior(data)["z"],
        "audit": net.audit(data, fit.params, fixed=net.params),
    }
    for label, owner in objects.items():
        for name in (name for name in dir(owner) if not name.startswith("_")):
            method = inspect.isfunction(inspect.getattr_static(owner, name))
            yield described(f"{label}.{name}", getattr(owner, name) if method else None)


def test_the_public_api_is_as_released():
    assert list(public_api()) == (ROOT / "tests" / "public_api.txt").read_text("utf-8").splitlines()


def test_the_manual_lists_every_public_name():
    page = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert [name for name in sl.__all__ if f"`{name}" not in page] == []


def test_deriving_imports_nothing_heavy():
    code = (
        "import sys, symlimits as sl; sl.models.lds().report().to_latex();"
        "print({'scipy', 'matplotlib', 'tqdm', 'dask', 'pandas'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout == "set()\n"


def test_the_version_is_that_of_the_project():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert sl.__version__ == project["version"]
