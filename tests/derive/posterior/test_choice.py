"""With a fit's sizes, the steps, the report and the exported algorithm have that fit's q."""

import os
from contextlib import suppress

import numpy as np
import pytest

import symlimits as sl
from symlimits.derive.posterior.description import describe
from tests.show.e_step.test_against_twins import drawn
from tests.twins import SIZES, network

pytestmark = pytest.mark.filterwarnings("ignore::symlimits.ConvergenceWarning")

# SYMLIMITS_NETWORKS=100 runs that many.
SEEDS = range(int(os.environ.get("SYMLIMITS_NETWORKS", 0))) or (7, 8, 9, 14, 18, 22, 26)
D, H = sl.dims("D H")
Z = sl.latent("z", sl.Gamma(2, rate=1), shape=H)
GAMMA_POISSON = sl.Network(sl.observed("y", sl.Poisson(sl.param("W", (D, H), "positive") @ Z)))


def assert_one_q(net, sizes, count, posterior="auto", seed=0):
    """Gives the fit, or None if no q serves."""
    params, dims, samples = drawn(net, sizes, count, seed)
    data = {name: samples[name] for name, node in net.nodes.items() if node.observed}
    options = {"posterior": posterior, "dims": {**dims, "N": count}}
    step = net.e_step(**options)
    if "No E-step" in (opening := str(step.steps).splitlines()[0]):
        with pytest.raises(sl.SymlimitsError, match="No E-step serves"):
            net.fit(data, posterior=posterior, dims=dims)
        return None
    fit = net.fit(data, posterior=posterior, dims=dims, init=params, max_iter=0, tol=0)
    assert step._plan.name == fit.engine
    assert ("q is the exact" in opening) == (fit.log_likelihood is not None)
    if fit.engine in ("elimination", "quadrature", "structured"):
        assert describe(step._plan) in " ".join(str(fit).split())
    assert net.report(**options)._e_step._plan is step._plan
    if fit.engine not in ("truncated", "mean_field"):  # there the export is "structured"
        with suppress(sl.SymlimitsError):
            source = sl.to_source(net.algorithm(fixed=list(params), **options))
            assert describe(step._plan) in " ".join(source.split())
            if fit.log_likelihood is not None:
                exec(source, module := {})
                (found,) = module["fit"](data, params, n_iter=0, dims=dims)[1]
                assert found == pytest.approx(fit.free_energy, 1e-7)
    return fit


@pytest.mark.parametrize(
    ("model", "options", "size", "posterior", "engine"),
    [
        ("ppca", {}, 2, "auto", "linear_gaussian"),
        ("gmm", {}, 2, "auto", "enumeration"),
        ("hmm", {}, 2, "hidden_markov", "hidden_markov"),
        ("lda", {}, 2, "auto", "structured"),
        ("sparse_coding", {}, 2, "auto", "gaussian"),
        ("sparse_coding", {"prior": "student_t"}, 1, "auto", "quadrature"),
        ("binary_sparse_coding", {}, 16, "auto", "binary_quadratic"),
        ("binary_sparse_coding", {}, 17, "auto", "truncated"),
        ("binary_sparse_coding", {}, 3, "mean_field", "structured"),
        ("mca", {}, 15, "auto", "truncated"),
        ("mca", {}, 21, "exact", None),
        ("sigmoid_belief_net", {}, 15, "auto", "mean_field"),
    ],
)
def test_a_model_shows_and_exports_the_q_of_its_fit(model, options, size, posterior, engine):
    sizes = {"H": size, "K": 2, "D": 2, "T": 3, "M": 3, "V": 3}
    fit = assert_one_q(getattr(sl.models, model)(**options), sizes, 5, posterior)
    assert (fit and fit.engine) == engine


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_network_shows_and_exports_the_q_of_its_fit(seed):
    """On 200 points, some of them can no longer afford a quadrature."""
    assert_one_q(network(seed).net, SIZES, 200 if seed % 2 else 6, seed=seed)


@pytest.mark.parametrize(("count", "engine"), [(69, "quadrature"), (70, "structured")])
def test_the_number_of_points_decides_on_a_quadrature(count, engine):
    assert assert_one_q(GAMMA_POISSON, {"H": 2, "D": 10}, count).engine == engine


def test_only_without_the_number_of_points_is_a_quadrature_in_doubt():
    assert "few enough" in str(GAMMA_POISSON.e_step(dims={"H": 2, "D": 3}))
    assert "few enough" not in str(GAMMA_POISSON.e_step(dims={"H": 2, "D": 3, "N": 5}))


def test_the_number_of_points_gives_way_to_a_symbol_of_that_name():
    rate = sl.param("N", (D, H), "positive") @ Z
    net, sizes = sl.Network(sl.observed("y", sl.Poisson(rate))), {"H": 2, "D": 10}
    assert "approximation" in str(net.e_step(dims={**sizes, "N_": 1000}))
    with pytest.raises(sl.SymlimitsError, match="'N'"):
        net.e_step(dims={**sizes, "N": 1000})


@pytest.mark.parametrize("count", [0, np.inf, "many"])
def test_a_bad_number_of_points_is_refused(count):
    with pytest.raises(sl.SymlimitsError, match="number of points"):
        GAMMA_POISSON.e_step(dims={"N": count})
