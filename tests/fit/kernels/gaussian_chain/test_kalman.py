import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

from symlimits.errors import SymlimitsError
from symlimits.fit.kernels.gaussian_chain import kalman
from symlimits.fit.kernels.gaussian_chain.chain import GaussianChain
from symlimits.fit.kernels.gaussian_chain.covariance_smoother import smooth_by_covariance
from symlimits.fit.kernels.gaussian_chain.kalman import smooth

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

MATRICES = ("first_cov", "transition", "step_cov", "site_precision")
VECTORS = ("first_mean", "drift")


BY_STEP = ["steps"]


def random_chain(lengths, varying=(), size=3):
    rng = np.random.default_rng(0)
    lengths = np.array(lengths)

    def draw(name, *shape):
        count = len(lengths) if name.startswith("first") else lengths.sum()
        return rng.normal(size=(count,) * (name in varying) + shape)

    def gram(name, rank):
        root = draw(name, size, rank)
        return root @ root.mT

    chain = GaussianChain(
        first_mean=draw("first_mean", size),
        first_cov=gram("first_cov", size + 2),
        transition=0.4 * draw("transition", size, size),
        drift=draw("drift", size),
        step_cov=gram("step_cov", size + 2),
        site_precision=gram("site_precision", size - 1),
        site_shift=rng.normal(size=(lengths.sum(), size)),
        lengths=lengths,
    )
    for array in chain:
        array.flags.writeable = False
    return chain


def dense_posterior(chain):
    n_steps, size = chain.site_shift.shape
    steps = np.arange(n_steps)
    moves = np.zeros((n_steps, size, n_steps, size))
    moves[steps[1:], :, steps[:-1]] = chain.matrices(chain.transition, 0)[1:]
    spread = np.linalg.inv(np.eye(n_steps * size) - moves.reshape(n_steps * size, -1))
    prior_mean = spread @ chain.vectors(chain.drift, chain.first_mean).ravel()
    prior_cov = spread @ block_diag(*chain.matrices(chain.step_cov, chain.first_cov)) @ spread.T
    sites = block_diag(*np.broadcast_to(chain.site_precision, (n_steps, size, size)))
    widening = np.eye(len(sites)) + sites @ prior_cov
    residual = np.linalg.solve(widening, chain.site_shift.ravel() - sites @ prior_mean)
    cov = prior_cov @ np.linalg.inv(widening)
    blocks = cov.reshape(moves.shape)
    covs, cross = blocks[steps, :, steps], blocks[steps, :, steps - 1]
    cross[0] = 0
    spans = np.split(np.arange(len(cov)), size * chain.starts[1:])
    ratios = [
        residual[s] @ prior_cov[s] @ residual + np.linalg.slogdet(widening[np.ix_(s, s)])[1]
        for s in spans
    ]
    return {
        "means": (prior_mean + prior_cov @ residual).reshape(n_steps, size),
        "sums": [a.sum(0) for a in (covs[chain.starts], covs[chain.starts - 1], covs, cross)],
        "log_ratios": -0.5 * np.array(ratios),
        "steps": [covs, cross],
    }


def assert_same(actual, expected, skip=()):
    for name in expected.keys() - set(skip):
        assert_allclose(getattr(actual, name), expected[name], rtol=1e-8, atol=1e-9, err_msg=name)


@pytest.fixture
def fast_only(monkeypatch):
    monkeypatch.setattr(kalman, "smooth_by_covariance", lambda _: pytest.fail("fell back"))


@pytest.mark.parametrize("lengths", [[1], [2], [3], [12], [23], [1, 1], [6] * 3, [1, 5, 2, 1, 8]])
@pytest.mark.parametrize("varying", [(), VECTORS, *zip(MATRICES), MATRICES + VECTORS])
@pytest.mark.parametrize("size", [1, 3])
def test_every_form_matches_the_dense_gaussian(lengths, varying, size, fast_only):
    chain = random_chain(lengths, varying, size)
    expected = dense_posterior(chain)
    summed = smooth(chain)
    assert summed.steps is None
    assert_same(summed, expected, skip=BY_STEP)
    assert_same(smooth(chain, per_step=True), expected)
    assert_same(smooth_by_covariance(chain), expected)


@pytest.mark.parametrize("size", [1, 4, 11, 33])
@pytest.mark.parametrize("memory", [0.0, 1e-4, 0.5, 1.0])
def test_dense_blocks_at_every_length_and_coupling(size, memory, fast_only):
    rotation = np.linalg.qr(np.random.default_rng(1).normal(size=(size, size)))[0]
    for length in [*range(1, 52 // size + 12), 82, 100, 1200 // size]:
        chain = random_chain([length] * 2, VECTORS * (length % 2), size)
        chain = chain._replace(
            transition=memory * rotation, site_precision=chain.site_precision / 100
        )
        expected = smooth_by_covariance(chain)._asdict()
        assert_same(smooth(chain), expected, skip=BY_STEP)


@pytest.mark.parametrize("per_step", [False, True])
def test_sequences_grouped_by_length_return_to_their_places(per_step, fast_only):
    chain = random_chain([30, 1, 17] * 20, VECTORS)
    expected = smooth_by_covariance(chain)._asdict()
    actual = smooth(chain, per_step=per_step)
    assert_same(actual, expected, skip=() if per_step else BY_STEP)


@pytest.mark.parametrize("name", ["first_cov", "step_cov"])
@pytest.mark.parametrize("tiny", [1e-5, 1e-8, 1e-12, 1e-30, 0.0])
@pytest.mark.parametrize("rank", [0, 2])
def test_moments_under_a_nearly_singular_prior(name, tiny, rank):
    root = np.random.default_rng(1).normal(size=(3, rank))
    chain = random_chain([9, 9])._replace(**{name: root @ root.T + tiny * np.eye(3)})
    expected = dense_posterior(chain)
    assert_same(smooth(chain, per_step=True), expected)
    assert_same(smooth(chain), expected, skip=BY_STEP)


@pytest.mark.parametrize("varying", [(), MATRICES + VECTORS])
def test_a_start_learned_from_few_sequences_keeps_the_fast_form(varying, fast_only):
    """Two sequences give a first covariance of rank 1. The safe form is ten times as slow."""
    root = np.random.default_rng(1).normal(size=(3, 1))
    chain = random_chain([9, 9], varying)._replace(first_cov=root @ root.T + 1e-14 * np.eye(3))
    assert_same(smooth(chain, per_step=True), dense_posterior(chain))


def test_refuses_sites_that_leave_no_posterior():
    chain = random_chain([5])._replace(site_precision=-100 * np.eye(3))
    with pytest.raises(SymlimitsError, match="semidefinite"):
        smooth(chain)


def lds(**changes):
    model = {
        "first_mean": np.zeros(2),
        "first_cov": np.eye(2),
        "transition": np.array([[0.9, 0.3], [-0.2, 0.8]]),
        "drift": np.zeros(2),
        "step_cov": np.eye(2),
        "loading": np.array([[1.0, 0.5]]),
    }
    return model | {name: np.array(value, dtype=float) for name, value in changes.items()}


def log_likelihood(data, loading, **prior):
    """With unit observation noise; NaN is missing."""
    seen = ~np.isnan(data)
    precision = loading.T @ loading if seen.all() else (loading.T * seen[:, None]) @ loading
    shift = np.nan_to_num(data) @ loading
    posterior = smooth(
        GaussianChain(
            **prior, site_precision=precision, site_shift=shift, lengths=np.array([len(data)])
        )
    )
    residuals = (data - posterior.means @ loading.T)[seen]
    return posterior.log_ratios[0] - 0.5 * (residuals**2 + np.log(2 * np.pi)).sum()


def statsmodels_log_likelihood(data, loading, first_mean, first_cov, transition, drift, step_cov):
    module = pytest.importorskip("statsmodels.tsa.statespace.kalman_filter")
    peer = module.KalmanFilter(*loading.shape, tolerance=0)
    peer.bind(data.copy())
    peer["design"], peer["obs_cov"] = loading, np.eye(len(loading))
    peer["transition"], peer["state_intercept"] = transition, drift
    peer["selection"], peer["state_cov"] = np.eye(len(drift)), step_cov
    peer.initialize_known(first_mean, first_cov)
    return peer.loglike()


UNSTABLE = [[1.2, 1], [-0.3, 1.1]]
MODELS = {
    "plain": lds(drift=[0.3, -1]),
    "unstable": lds(transition=UNSTABLE),
    "unstable and unobserved": lds(transition=[[0.5, 0], [0.3, 1.1]], loading=[[1, 0]]),
    "unstable without noise": lds(transition=UNSTABLE, step_cov=np.zeros((2, 2))),
    "unstable with tiny noise": lds(transition=[[1.3, 1], [0, 0.5]], step_cov=1e-12 * np.eye(2)),
    "smooth trend": lds(transition=[[1, 1], [0, 1]], step_cov=np.diag([1e-14, 1e-4])),
    "autoregression": lds(transition=[[0.5, 0.3], [1, 0]], step_cov=np.diag([1, 0])),
    "nearly rank one noise": lds(step_cov=np.ones((2, 2)) + 1e-12 * np.eye(2)),
    "known start": lds(first_mean=[1, 2], first_cov=1e-20 * np.eye(2)),
    "diffuse start": lds(first_cov=1e7 * np.eye(2)),
    "sharp observations": lds(loading=[[1e4, 5e3]]),
    **{f"noise {tiny}": lds(step_cov=tiny * np.eye(2)) for tiny in (1e-4, 1e-6, 1e-12, 1e-300)},
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("missing", [0.0, 0.3])
def test_log_likelihood_matches_statsmodels(name, missing):
    rng = np.random.default_rng(2)
    data = rng.normal(size=(200, 1))
    data[rng.random(data.shape) < missing] = np.nan
    expected = statsmodels_log_likelihood(data, **MODELS[name])
    assert_allclose(log_likelihood(data, **MODELS[name]), expected, rtol=1e-9)


@pytest.mark.parametrize("missing", [0.0, 0.3])
def test_ten_thousand_steps(missing, fast_only):
    rng = np.random.default_rng(3)
    model, data = lds(loading=rng.normal(size=(3, 2))), rng.normal(size=(10_000, 3))
    data[rng.random(data.shape) < missing] = np.nan
    expected = statsmodels_log_likelihood(data, **model)
    assert_allclose(log_likelihood(data, **model), expected, rtol=1e-12)


def test_moments_match_pykalman():
    pykalman = pytest.importorskip("pykalman")
    model, data = lds(drift=[1, -1]), np.random.default_rng(4).normal(size=(40, 1))
    loading = model.pop("loading")
    peer = pykalman.KalmanFilter(model["transition"], loading, transition_offsets=model["drift"])
    means, covs = peer.smooth(data)
    sites = {"site_precision": loading.T @ loading, "site_shift": data @ loading}
    actual = smooth(GaussianChain(**model, **sites, lengths=np.array([40])), per_step=True)
    assert_same(actual, {"means": means})
    assert_allclose(actual.steps[0], covs, rtol=1e-8)


@pytest.mark.parametrize("noise", [1.0, 1e-3, 1e-5, 1e-12])
@pytest.mark.parametrize("missing", [False, True])
def test_an_offset_of_a_million_changes_nothing(noise, missing):
    model = lds(step_cov=noise * np.eye(2))
    data = np.random.default_rng(5).normal(size=(300, 1))
    data[: 10 * missing] = np.nan
    offset = np.array([1e6, -3e5])
    moved = model | {"first_mean": offset, "drift": offset - model["transition"] @ offset}
    actual = log_likelihood(data + model["loading"] @ offset, **moved)
    assert_allclose(actual, log_likelihood(data, **model), rtol=1e-9)


def test_an_unstable_filter():
    model = lds(transition=UNSTABLE, loading=[[1, 0]])
    assert_allclose(log_likelihood(np.zeros((300, 1)), **model), -565.074331278, rtol=1e-11)


def test_a_partly_missing_step():
    model = lds(
        first_mean=[0],
        first_cov=[[1]],
        transition=[[0.5]],
        drift=[0],
        step_cov=[[1]],
        loading=[[1], [1]],
    )
    assert_allclose(log_likelihood(np.array([[1, np.nan], [2, 3]]), **model), -5.750408996)
