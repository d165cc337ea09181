import inspect
import subprocess
import sys
from functools import partial

import mpmath
import numpy as np
import pytest
import sympy as sp

import symlimits as sl
from symlimits.expressions import gradient
from symlimits.families.domains import random_point
from symlimits.graph import sized
from tests.support import MODELS, exported, statistics_of

BACKENDS = ["numpy", "jax", "torch"]


def values_for(net):
    rng = np.random.default_rng(1)
    dims = {name: {"D": 4, "T": 5}.get(name, 3) for name in net.dims}
    params = {n: random_point(rng, p.domain, sized(p.shape, dims)) for n, p in net.params.items()}
    samples = net.sample(200, params, dims=dims, rng=rng)
    return {**params, **dims, **statistics_of(net, samples, params, dims)}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("model", ["factor_analysis", "student_t", "bsc", "lds", "gmm_full", "hmm"])
def test_every_backend_agrees_with_mpmath(model, backend):
    library = pytest.importorskip(backend)
    net = MODELS[model]()
    values = values_for(net)
    for result in (
        net.limit(expected=True),
        net.gap(),
        net.m_step(fixed=["nu"] * (model == "student_t")),
    ):
        run = partial(exported(result, backend), **values)
        if backend == "jax":  # one rough compilation is far cheaper than one for each operation
            run = library.jit(run, compiler_options={"xla_backend_optimization_level": 0})
        found, exact = run(), sl.to_mpmath(result)(**values)
        pairs = (
            [(found[k], exact[k]) for k in exact] if isinstance(exact, dict) else [(found, exact)]
        )
        for ours, theirs in pairs:
            np.testing.assert_allclose(ours, np.array(theirs, float), rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize(("model", "name"), [("student_t", "nu"), ("lds", "Sigma"), ("bsc", "lam")])
def test_jit_and_autograd_work(model, name):
    jax, torch = pytest.importorskip("jax"), pytest.importorskip("torch")
    net = MODELS[model]()
    values, limit = values_for(net), net.limit()
    wanted = sl.to_numpy(limit.diff(net.params[name]))(**values)
    in_jax = exported(limit, "jax")
    slope = jax.jit(jax.grad(lambda x, rest: in_jax(**{**rest, name: x})))(values[name], values)
    np.testing.assert_allclose(slope, wanted, rtol=1e-9)
    leaf = torch.tensor(values[name], requires_grad=True)
    exported(limit, "torch")(**{**values, name: leaf}).backward()
    np.testing.assert_allclose(leaf.grad, wanted, rtol=1e-9)


def test_a_whole_m_step_runs_under_jit():
    jax = pytest.importorskip("jax")
    net = sl.models.lds()
    values = values_for(net)
    found = jax.jit(exported(net.m_step(), "jax"))(**values)
    for name, wanted in sl.to_numpy(net.m_step())(**values).items():
        np.testing.assert_allclose(found[name], wanted, rtol=1e-9)


def test_a_module_stands_alone(tmp_path):
    (tmp_path / "derived.py").write_text(sl.to_source(sl.models.sparse_coding().limit()), "utf-8")
    code = (
        "import sys, derived; print(derived.evaluate(D=2, H=1, sigma2=1, gamma=0.5));"
        "assert not {'symlimits', 'sympy'} & set(sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, check=True
    )
    assert float(done.stdout) == pytest.approx(-np.log(2 * np.pi * np.e) - 1)


def test_functions_have_signatures_and_name_what_is_wrong():
    limit = sl.to_numpy(sl.models.factor_analysis().limit())
    assert list(inspect.signature(limit).parameters)[:-1] == ["H", "sigma2"]
    assert limit(H=1, sigma2=[1, 1], unused="ignored") == pytest.approx(
        -1.5 * np.log(2 * np.pi * np.e)
    )
    with pytest.raises(sl.SymlimitsError, match="Missing argument: H, sigma2"):
        limit(D=3)
    with pytest.raises(sl.SymlimitsError, match="H is the text"):
        limit(H="two", sigma2=[1])
    with pytest.raises(sl.SymlimitsError, match=r"sigma2 has shape \(2,\).*D = 3"):
        limit(D=3, H=1, sigma2=[1, 1])


@pytest.mark.parametrize("export", [sl.to_numpy, sl.to_mpmath])
def test_scalars_broadcast_and_edges_are_right(export):
    limit = export(sl.models.binary_sparse_coding().limit())
    found = limit(D=2, H=3, sigma2=np.array([[1.0], [2.0]]), lam=np.array([0, 0.5, 1]))
    wanted = -np.log(2 * np.pi * np.e * np.array([[1], [2]])) - 3 * np.array([0, np.log(2), 0])
    np.testing.assert_allclose(np.array(found, float), wanted)
    big = export(sl.models.lds().limit())(
        T=2, V=np.eye(1), Sigma=np.eye(1), Lambda=np.eye(400) / 100
    )
    assert float(big) == pytest.approx(-401 * np.log(2 * np.pi * np.e) + 400 * np.log(100))


def test_mpmath_keeps_the_working_precision():
    limit = sl.to_mpmath(sl.models.sparse_coding(prior="cauchy").limit())
    with mpmath.workdps(50):
        wanted = -mpmath.log(2 * mpmath.pi * mpmath.e) / 2 - mpmath.log(4 * mpmath.pi / 3)
        assert abs(limit(D=1, H=1, sigma2=1, gamma=mpmath.mpf(1) / 3) - wanted) < 1e-48


@pytest.mark.parametrize(
    "name",
    [
        "pi",
        "e",
        "gamma",
        "lambda",
        "np",
        "math",
        "xlogy",
        "asarray",
        "evaluate",
        "others",
        "t1",
        "x_1_2",
        "σ",
    ],
)
def test_any_identifier_is_a_name(name):
    weight, s = sl.param(name, domain="unit"), sl.param("s", domain="positive")
    expr = sl.log(weight) - sl.log(2 * sp.pi * s) / 2 + s * sl.log(weight) - sl.log(weight)
    for function in (sl.to_numpy(expr), sl.to_mpmath(expr), exported(expr, "numpy")):
        assert float(function(**{name: 0.25, "s": 1})) == pytest.approx(-2.305232894)


def test_a_keyword_gains_an_underscore():
    twice = sl.to_numpy(2 * sl.param("lambda"))
    assert "lambda_" in inspect.signature(twice).parameters
    assert twice(lambda_=2) == twice(**{"lambda": 2}) == 4


def test_exported_updates_stay_accurate_far_from_the_origin():
    net = sl.models.gmm()
    fit = net.fit(1e9 + np.array([-1.0, 0, 1]), dims={"K": 1})
    update = sl.to_numpy(net.m_step()["sigma2"])(**fit.params, **fit.dims, **fit.statistics)
    assert update == pytest.approx(2 / 3)
    assert set(fit.statistics) == {"P_z", "E_y_given_z", "Var_y_given_z", "entropy_q"}


def test_what_cannot_be_lowered_fails_at_export():
    with pytest.raises(sl.SymlimitsError, match="zeta"):
        sl.to_numpy(sp.zeta(sl.param("s")))
    with pytest.raises(sl.SymlimitsError, match="'nu' has no closed form"):
        sl.to_source(MODELS["student_t"]().m_step())
    with pytest.raises(sl.SymlimitsError, match="never a string"):
        sl.to_numpy("1 + 1")


def test_a_gradient_may_be_larger_than_any_declaration():
    weights, x = sl.param("A", (2, 2)), sl.input("x", 2)
    value = x
    for _ in range(5):
        value = value + sl.tanh(weights @ value)
    total, at = sl.sum(value), {"A": np.array([[0.1, 0.3], [-0.2, 0.4]]), "x": [1.0, -0.5]}
    function, way = sl.to_numpy(total), np.array([[1, 2], [3, -1]])
    above, below = (function(**at | {"A": at["A"] + t * way}) for t in (1e-6, -1e-6))
    found = sl.to_numpy(gradient(total, weights))(**at)
    assert np.sum(found * way) == pytest.approx((above - below) / 2e-6)


@pytest.mark.parametrize("export", [sl.to_numpy, sl.to_mpmath])
def test_only_a_whole_result_may_be_infinite(export):
    assert export(-sp.oo)() == -np.inf
    with pytest.raises(sl.SymlimitsError, match="no finite real number"):
        export(sl.param("a") + sp.oo * sl.param("b"))
