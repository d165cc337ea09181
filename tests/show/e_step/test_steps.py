"""What the steps say. `tests/show/test_equations.py` evaluates their equations."""

import pickle

import pytest

import symlimits as sl

D, H = sl.dims("D H")


def test_the_steps_name_the_intermediates():
    nu = sl.param("nu", domain="positive")
    u = sl.latent("u", sl.Gamma(nu / 2, rate=nu / 2))
    z = sl.latent("z", sl.Normal(0, var=1 / u), shape=H)
    net = sl.Network(sl.observed("y", sl.Normal(sl.param("W", (D, H)) @ z, var=1 / u)))
    lines = [line.strip() for line in str(net.e_step()["z"]).splitlines()]
    assert set(lines) >= {
        "q(z_n | u_n) = 𝒩(m_{z,n}, 1/u_n c_z)",
        "c_z = P⁻¹_z",
        "P_z = WᵀW + I",
        "q(u_n) = Gamma(a_u, b_{u,n})",
        "a_u = (D + ν)/2",
    }
    sparse = sl.models.sparse_coding()
    assert "chosen for large H" in str(sparse.e_step())
    assert "large" not in str(sparse.e_step(dims={"H": 5}))


def test_our_letters_give_way_to_the_users():
    x = sl.latent("x", sl.Laplace(sl.param("m"), 1), shape=H)
    shown = str(sl.Network(sl.observed("g", sl.Normal(sl.param("L", (D, H)) @ x, var=1))).e_step())
    assert "g̃ for the gradient" in shown and "μ for the mean" in shown


def test_where_nothing_runs_the_steps_say_why(monkeypatch):
    u = sl.latent("u", sl.Gamma(2, rate=1))
    step = sl.Network(sl.observed("y", sl.Uniform(0, u))).e_step()
    assert "moves with the latent 'u'" in str(step["u"])
    assert step["u"].family is None
    monkeypatch.setattr("symlimits.show.e_step.STEPS", 1)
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
