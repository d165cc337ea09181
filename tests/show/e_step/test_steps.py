"""What the steps say, and that a reader who implements them gets the posterior."""

import pickle

import numpy as np
import pytest
from scipy import stats

import symlimits as sl
from symlimits.printing import AtStep, Equation

K, D, H, T = sl.dims("K D H T")
RNG = np.random.default_rng(0)


def right_sides(q):
    """By the LaTeX of their left sides."""
    equations = (step for step in q.steps if isinstance(step, Equation))
    named = (e for e in equations if hasattr(e.left, "latex"))
    return {
        e.left.latex: e.right.args[0] if isinstance(e.right, AtStep) else e.right for e in named
    }


def test_the_recursions_of_a_gaussian_chain_give_the_smoother():
    net, y = sl.models.lds(), RNG.normal(size=(4, 3))
    sizes, sides = {"H": 2, "D": 3}, right_sides(net.e_step()["z"])
    params = {name: RNG.normal(size=shape) for name, shape in [("r", 2), ("a", 2), ("c", 3)]}
    params |= {"A": RNG.normal(size=(2, 2)), "C": RNG.normal(size=(3, 2))}
    params |= {
        n: stats.wishart.rvs(5, np.eye(d), random_state=RNG)
        for n, d in [("V", 2), ("Sigma", 2), ("Lambda", 3)]
    }

    def at(name, t):
        return sl.to_numpy(sides[name])(y=y[t], **params, **sizes)

    assert [sl.latex(sides[name]) for name in ("G_t", "R_t", "f_t", "m_{t-1}", "S_{t-1}")] == [
        "(R_{t-1} + U_t)^{-1}",
        r"J_t - O_t G_t O_t^\top",
        "b_t - O_t G_t (f_{t-1} + g_t)",
        r"G_t (f_{t-1} + g_t - O_t^\top m_t)",
        r"G_t + G_t O_t^\top S_t O_t G_t",
    ]
    assert sl.latex(sides["S_{t,t-1}"]) == "-S_t O_t G_t"
    J, U, between, g = (at(name, 1) for name in ("J_t", "U_t", "O_t", "g_t"))
    R, f, G = [at("J_1", 0)], [at("b_1", 0)], [None]
    for t in range(1, 4):
        G.append(np.linalg.inv(R[-1] + U))
        R.append(J - between @ G[t] @ between.T)
        f.append(at("b_t", t) - between @ G[t] @ (f[-1] + g))
    # The joint Gaussian of all steps, conditioned on the data.
    effect = np.linalg.inv(np.eye(8) - np.kron(np.eye(4, k=-1), params["A"]))
    noise = np.kron(np.eye(4), params["Sigma"])
    noise[:2, :2] = params["V"]
    mean, cov = effect @ np.r_[params["r"], np.tile(params["a"], 3)], effect @ noise @ effect.T
    C = np.kron(np.eye(4), params["C"])
    gain = cov @ C.T @ np.linalg.inv(C @ cov @ C.T + np.kron(np.eye(4), params["Lambda"]))
    mean = (mean + gain @ ((y - params["c"]).ravel() - C @ mean)).reshape(4, 2)
    cov = (cov - gain @ C @ cov).reshape(4, 2, 4, 2)
    S = np.linalg.inv(R[-1])
    m = S @ f[-1]
    for t in (3, 2, 1):
        assert -S @ between @ G[t] == pytest.approx(cov[t, :, t - 1])
        m, S = G[t] @ (f[t - 1] + g - between.T @ m), G[t] + G[t] @ between.T @ S @ between @ G[t]
        assert m == pytest.approx(mean[t - 1])
        assert pytest.approx(cov[t - 1, :, t - 1]) == S


def test_the_potentials_of_a_markov_chain_give_its_posterior():
    q, y = sl.models.hmm().e_step()["z"], RNG.normal(size=(3, 1))
    params = {"lam": [0.3, 0.7], "A": np.array([[0.9, 0.1], [0.4, 0.6]])}
    params |= {"mu": np.array([[0.0], [1.0]]), "sigma2": np.array([[1.0], [2.0]])}
    sides, states = right_sides(q), np.eye(2)
    assert "α_t(k) = ∑_{k'} α_{t-1}(k') ω_t(k', k)" in str(q)
    assert "β_{t-1}(k') = ∑_k ω_t(k', k) β_t(k)" in str(q)
    first, later = (sl.to_numpy(sides[rf"\log \omega_{step}"]) for step in "1t")
    start = np.exp([first(z=s, y=y[0], **params) for s in states])
    second, third = (
        np.exp([[later(z_prev=r, z=s, y=own, **params) for s in states] for r in states])
        for own in y[1:]
    )
    alpha, beta = start @ second, third @ np.ones(2)
    seen = stats.norm.pdf(y, [0, 1], [1, 2**0.5])
    joint = np.einsum(
        "i,i,ij,j,jk,k->j", params["lam"], seen[0], params["A"], seen[1], params["A"], seen[2]
    )
    assert alpha * beta / (alpha @ beta) == pytest.approx(joint / joint.sum())
    assert (q.family, q.arguments) == ("Categorical", {})


def test_a_switching_system_runs_each_chain_on_the_others_means():
    A, B = sl.param("A", (K, H, H)), sl.param("B", (K, K), "simplex")
    s = sl.chain("s", sl.Categorical(B[0]), lambda last: sl.Categorical(B[last]), T)
    x = sl.chain("x", sl.Normal(0, var=1), lambda last: sl.Normal(A[s] @ last, var=1), T, shape=H)
    step = sl.Network(sl.observed("y", sl.Normal(x, var=1))).e_step()
    assert "⟨‖x_t - A_{s_t} x_{t-1}‖²⟩" in sl.printing.text(
        right_sides(step["s"])[r"\log \omega_t"]
    )
    maps, p = RNG.normal(size=(2, 3, 3)), np.array([0.2, 0.8])
    found = sl.to_numpy(right_sides(step["x"])["U_t"])(A=maps, P_s=p)
    assert found == pytest.approx(np.einsum("k,kij,kil->jl", p, maps, maps))


def test_the_steps_name_the_intermediates_and_the_moments():
    nu = sl.param("nu", domain="positive")
    u = sl.latent("u", sl.Gamma(nu / 2, rate=nu / 2))
    z = sl.latent("z", sl.Normal(0, var=1 / u), shape=H)
    net = sl.Network(sl.observed("y", sl.Normal(sl.param("W", (D, H)) @ z, var=1 / u)))
    lines = [line.strip() for line in str(net.e_step()["z"]).splitlines()]
    assert set(lines) >= {
        "q(z | u) = 𝒩(m_z, 1/u P⁻¹_z)",
        "P_z = WᵀW + I",
        "q(u) = Gamma(a_u, b_u)",
        "a_u = (D + ν)/2",
        "⟨u⟩ = a_u/b_u",
        "⟨log(u)⟩ = ψ(a_u) - log(b_u)",
        "⟨uzzᵀ⟩ = P⁻¹_z + a_u/b_u m_z mᵀ_z",
    }
    assert "large H" in lines[0]
    assert "large" not in str(net.e_step(dims={"H": 2}))


def test_our_letters_give_way_to_the_users():
    x = sl.latent("x", sl.Laplace(sl.param("m"), 1), shape=H)
    shown = str(sl.Network(sl.observed("g", sl.Normal(sl.param("L", (D, H)) @ x, var=1))).e_step())
    assert "x̃ = m̃ + L̃ϵ" in shown and "E_q[g̃] = 0" in shown


def test_where_nothing_runs_the_steps_say_why(monkeypatch):
    u = sl.latent("u", sl.Gamma(2, rate=1))
    step = sl.Network(sl.observed("y", sl.Uniform(0, u))).e_step()
    assert "moves with the latent 'u'" in str(step["u"])
    assert step["u"].family is None
    for module in ("symlimits.show.e_step", "symlimits.show.e_step.derivation"):
        monkeypatch.setattr(f"{module}.STEPS", 1)
    assert "too long" in str(sl.models.lda().e_step())


def test_bad_keys_and_sizes_are_named():
    net = sl.models.gmm()
    with pytest.raises(KeyError, match="latents are z"):
        net.e_step()["y"]
    with pytest.raises(sl.SymlimitsError, match="'J'"):
        net.e_step(dims={"J": 2})
    with pytest.raises(sl.SymlimitsError, match="positive int"):
        net.e_step(dims={"K": 0})
    assert list(pickle.loads(pickle.dumps(net.e_step()))) == ["z"]
