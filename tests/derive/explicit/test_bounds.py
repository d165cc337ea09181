from dataclasses import replace

import numpy as np
import pytest
from scipy.special import entr, expit, logsumexp

import symlimits as sl
from symlimits.families import Distribution
from symlimits.families.finite import BERNOULLI_LOGITS
from tests.sigmoid_nets import deep, entrywise, example, plain, tied
from tests.support import exported


def entropy(p):
    return np.sum(entr(p) + entr(1 - p))


def test_both_bounds_are_those_of_the_slides():
    net, p, data, _ = example(plain)
    rng, y = np.random.default_rng(1), data["y"][0]
    (a, B, c), phi, epsilon, s = (p[k] for k in "aBc"), rng.random(3), rng.random(5), 2 * y - 1
    lower = a @ phi - np.logaddexp(0, a).sum() + y @ (B @ phi + c) + entropy(phi)
    lower -= np.log1p(np.exp(c) * np.prod(1 - phi + phi * np.exp(B), 1)).sum()
    upper = (epsilon * s) @ c - entropy(epsilon)
    upper += np.log(1 - expit(a) + expit(a) * np.exp((epsilon * s) @ B)).sum()
    bounds, given = net.bounds(xi=0), {**p, "y": y, "phi_z": phi, "epsilon_y": epsilon}
    for function in (sl.to_numpy(bounds), sl.to_mpmath(bounds), exported(bounds, "numpy")):
        found = function(**given)
        assert [float(found["lower"]), float(found["upper"])] == pytest.approx([lower, upper])
    assert sl.to_numpy(net.bounds().lower)(**given, xi_y=np.zeros(5)) == pytest.approx(lower)


@pytest.mark.parametrize("make", [plain, tied, deep, entrywise])
@pytest.mark.parametrize("scale", [0.3, 40.0])
def test_they_hold_at_any_variational_parameters(make, scale):
    net, params, data, joint = example(make, scale, count=20)
    bounds, rng = sl.to_numpy(net.bounds()), np.random.default_rng(0)
    for n, exact in enumerate(logsumexp(joint(params, data), 0)):
        free = {
            f"{letter}_{name}": np.clip(rng.uniform(-0.5, 1.5, array[n].shape), 0, 1)
            for name, array in data.items()
            for letter in ("phi", "xi", "epsilon")
        }
        found = bounds(**params, **free, **{name: array[n] for name, array in data.items()})
        assert found["lower"] - 1e-10 <= exact <= found.get("upper", 0) + 1e-10


def test_they_follow_from_the_form_of_a_density_and_not_from_its_family():
    def network(family):
        z = sl.latent("z", sl.Bernoulli(0.3))
        return sl.Network(sl.observed("y", Distribution(family, sl.param("w") * z - 1)))

    own = replace(BERNOULLI_LOGITS, name="Unit")
    values = {"w": 2.0, "y": 1, "phi_z": 0.6, "xi_y": 0.4, "epsilon_y": 0.5}
    found, wanted = (sl.to_numpy(network(f).bounds())(**values) for f in (own, BERNOULLI_LOGITS))
    assert found == wanted
    steeper = replace(own, log_density=lambda x, eta: own.log_density(x, 2 * eta))
    with pytest.raises(sl.SymlimitsError, match="'y'"):
        network(steeper).bounds()


def test_they_are_displayed():
    bounds = plain()[0].bounds()
    assert "at least" in repr(bounds) and "at most" in bounds._repr_markdown_()
    assert r"\xi" in sl.latex(bounds.lower) and r"\epsilon" in sl.latex(bounds.upper)


def test_other_networks_are_refused_with_the_reason():
    z = sl.latent("z", sl.Bernoulli(0.5), shape=2)
    curved = sl.observed("y", sl.Bernoulli(logits=(sl.param("w", 2) @ z) ** 2))
    with pytest.raises(sl.SymlimitsError, match="'y' are not affine"):
        sl.Network(curved).bounds()
    with pytest.raises(sl.SymlimitsError, match="'y' is Normal"):
        sl.models.binary_sparse_coding().bounds()
    with pytest.raises(sl.SymlimitsError, match="one layer"):
        _ = deep()[0].bounds().upper
    with pytest.raises(sl.SymlimitsError, match="xi=2"):
        plain()[0].bounds(xi=2)
