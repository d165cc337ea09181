"""The Kalman engine, against statsmodels, pykalman and one dense Gaussian over all steps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import least_squares
from scipy.stats import multivariate_normal

import symlimits as sl
from symlimits.fit.engines.fast.kalman.two_moments import TwoMoments
from tests.support import assert_monotone

LDS = sl.models.lds()
T, D, H, U = sl.dims("T D H U")


def unit_params(A, C):
    (D, H), eye = np.shape(C), np.eye
    offsets = {"r": np.zeros(H), "a": np.zeros(H), "c": np.zeros(D)}
    return {"A": A, "C": C, "V": eye(H), "Sigma": eye(H), "Lambda": eye(D), **offsets}


def random_params(rng, D=3, H=2):
    def spd(n):
        root = rng.standard_normal((n, n))
        return root @ root.T / n + 0.3 * np.eye(n)

    A = 0.9 * np.linalg.qr(rng.standard_normal((H, H)))[0]
    sizes = {"r": H, "a": H, "c": D, "C": (D, H)}
    params = {name: rng.standard_normal(size) for name, size in sizes.items()}
    return {**params, "A": A, "V": spd(H), "Sigma": spd(H), "Lambda": spd(D)}


def dense(simulate, noises, data):
    """Condition on the data, where `simulate` maps standard noise linearly to (latents, data)."""
    base, *columns = (
        np.concatenate([np.ravel(part) for part in simulate(noise)])
        for noise in np.vstack([np.zeros(noises), np.eye(noises)])
    )
    root, data = (np.array(columns) - base).T, np.ravel(data)
    hidden, cov = len(base) - len(data), root @ root.T
    seen, values = hidden + np.flatnonzero(~np.isnan(data)), data[~np.isnan(data)]
    gain = np.linalg.solve(cov[np.ix_(seen, seen)], cov[seen, :hidden]).T
    return (
        multivariate_normal(base[seen], cov[np.ix_(seen, seen)]).logpdf(values),
        base[:hidden] + gain @ (values - base[seen]),
        np.diag(cov[:hidden, :hidden] - gain @ cov[seen, :hidden]),
    )


def dense_lds(p, y, drifts=0.0, offsets=0.0):
    (steps, D), H, root = y.shape, len(p["A"]), np.linalg.cholesky
    drifts = np.broadcast_to(p["a"] + drifts, (steps, H))

    def simulate(noise):
        w, v = np.split(noise.reshape(steps, -1), [H], axis=1)
        z = [p["r"] + root(p["V"]) @ w[0]]
        for t in range(1, steps):
            z.append(p["A"] @ z[-1] + drifts[t] + root(p["Sigma"]) @ w[t])
        return z, z @ p["C"].T + p["c"] + offsets + v @ root(p["Lambda"]).T

    return dense(simulate, steps * (H + D), y)


def at(net, data, params):
    return net.fit(data, init=params, max_iter=0, tol=0)


def assert_no_slope(log_likelihood, params, rng, tolerance=1e-5):
    for name, value in params.items():
        step = 1e-5 * rng.standard_normal(np.shape(value))
        step = step + step.T if name in ("V", "Sigma", "Lambda") else step
        up, down = (log_likelihood({**params, name: value + s}) for s in (step, -step))
        assert abs(up - down) / 2e-5 < tolerance, name


def test_an_unstable_filter():
    params = unit_params([[1.2, 1], [-0.3, 1.1]], [[1, 0]])
    assert_allclose(LDS.audit(np.zeros(300), params).log_likelihood, -565.074331278, rtol=1e-11)


def test_a_partly_missing_step():
    audit = LDS.audit([[1, np.nan], [2, 3]], unit_params([[0.5]], [[1], [1]]))
    assert_allclose(audit.log_likelihood, -5.750408996, rtol=1e-9)


@pytest.mark.parametrize("missing", [0, 0.3])
@pytest.mark.parametrize("lengths", [[9], [6, 6, 6], [7, 1, 4], [1, 1]])
def test_every_layout_gives_the_dense_posterior(lengths, missing):
    rng = np.random.default_rng(0)
    params, parts = random_params(rng), [rng.standard_normal((n, 3)) for n in lengths]
    for part in parts:
        part[1:][rng.random(part[1:].shape) < missing] = np.nan
        part[3:4] *= np.nan if missing else 1
    data = parts[0] if len(parts) == 1 else np.array(parts) if len(set(lengths)) == 1 else parts
    likelihoods, means, variances = zip(*(dense_lds(params, y) for y in parts), strict=True)
    fit = at(LDS, data, params)
    scores = fit.log_likelihood, fit.score(data), LDS.audit(data, params).log_likelihood
    assert_allclose(scores, np.mean(likelihoods), rtol=1e-11)
    z = fit.posterior(data)["z"]
    assert type(z.mean) is type(data) and len(z.mean) == len(z.cov) == len(data)
    for ours, theirs in (z.mean, means), (z.var, variances):
        assert_allclose(np.concatenate(list(ours)).ravel(), np.concatenate(theirs), atol=1e-10)


def test_missing_entries_are_fitted_to_the_likelihood_of_the_seen_ones():
    rng = np.random.default_rng(1)
    truth = random_params(rng, D=3, H=1)
    data = LDS.sample(40, {**truth, "V": [[4.0]]}, dims={"T": 5}, rng=rng)["y"]
    data[rng.random(data.shape) < 0.2] = np.nan
    fit = LDS.fit(data, dims={"H": 1}, rng=0)
    assert_monotone(fit)
    assert fit.converged and abs(fit.Q - fit.Q_bar) < 1e-5
    assert_no_slope(lambda p: at(LDS, data, p).log_likelihood, fit.params, rng)


def test_a_column_that_is_never_seen_changes_no_figure():
    rng = np.random.default_rng(2)
    p, data = random_params(rng), rng.standard_normal((2, 8, 3))
    data[..., 2] = np.nan
    fewer = {**p, "C": p["C"][:2], "c": p["c"][:2], "Lambda": p["Lambda"][:2, :2]}
    ours, theirs = LDS.audit(data, p), LDS.audit(data[..., :2], fewer)
    for name in ("Q", "Q_bar", "log_likelihood"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-11)


@pytest.mark.filterwarnings("ignore")
def test_the_nile_local_level_is_that_of_statsmodels():
    api = pytest.importorskip("statsmodels.api")
    flow = api.datasets.nile.load_pandas().data["volume"].to_numpy()
    q, s = sl.param("q", domain="positive"), sl.param("s", domain="positive")
    level = sl.chain("level", sl.Normal(1000, var=10**6), lambda x: sl.Normal(x, var=q), T)
    net = sl.Network(sl.observed("flow", sl.Normal(level, var=s)))
    for data in flow, np.where(np.arange(100) % 40 < 30, flow, np.nan):
        fit = net.fit(data, rng=0)
        peer = api.tsa.UnobservedComponents(data, "llevel")
        peer.initialize_known([1000.0], [[1e6]])
        peer.loglikelihood_burn = 0
        ours = [fit.params["s"], fit.params["q"]]
        assert_allclose(fit.log_likelihood, peer.loglike(ours), rtol=1e-8)
        assert fit.converged and fit.log_likelihood >= peer.fit(disp=False).llf - 1e-7
        smoothed = peer.smooth(ours).smoothed_state[0]
        assert_allclose(fit.posterior(data)["level"].mean, smoothed, rtol=1e-7)


def test_audit_of_pykalman():
    pykalman = pytest.importorskip("pykalman")
    rng = np.random.default_rng(3)
    p = {**unit_params(np.array([[0.8]]), np.array([[2.0], [-1.5]])), "c": np.array([3.0, -2.0])}
    data = LDS.sample(1, p, dims={"T": 40}, rng=rng)["y"][0]
    learned = {"A": "transition_matrices", "Sigma": "transition_covariance"}
    learned["Lambda"] = "observation_covariance"
    fixed = [name for name in p if name not in learned]
    near = LDS.fit(data, init=p, fixed={name: p[name] for name in fixed}, tol=1e-4).params
    order = "A", "C", "Sigma", "Lambda", "a", "c", "r", "V"
    peer = pykalman.KalmanFilter(*(near[name] for name in order))
    peer.em(data, n_iter=40, em_vars=list(learned.values()))
    theirs = {**p, **{name: getattr(peer, field) for name, field in learned.items()}}
    audit = LDS.audit(data, theirs, fixed=fixed)
    assert audit.stationary
    assert_allclose(audit.log_likelihood, peer.loglikelihood(data), rtol=1e-8)
    for name in learned:
        assert not LDS.audit(data, {**theirs, name: 1.001 * theirs[name]}, fixed=fixed).stationary


def test_an_lds_with_inputs():
    u = sl.input("u", U, per_step=True)
    A, B, Sigma = sl.param("A", (H, H)), sl.param("B", (H, U)), sl.param("Sigma", (H, H), "spd")
    first = sl.MultivariateNormal(sl.param("r", H), sl.param("V", (H, H), "spd"))
    z = sl.chain("z", first, lambda x: sl.MultivariateNormal(A @ x + B @ u, Sigma), T)
    mean = sl.param("C", (D, H)) @ z + sl.param("F", (D, U)) @ u
    net = sl.Network(
        sl.observed("y", sl.MultivariateNormal(mean, sl.param("Lambda", (D, D), "spd")))
    )

    rng = np.random.default_rng(4)
    truth = {name: v for name, v in random_params(rng, H=1).items() if name in net.params}
    truth.update(B=rng.standard_normal((1, 2)), F=rng.standard_normal((3, 2)), V=[[4.0]])
    inputs = rng.standard_normal((12, 5, 2))
    data = {"y": net.sample(12, truth, inputs={"u": inputs}, rng=rng)["y"], "u": inputs}
    fit = net.fit(data, dims={"H": 1}, rng=0)

    def log_likelihood(p):
        p, pairs = {**p, "a": 0, "c": 0}, zip(data["y"], inputs, strict=True)
        return np.mean([dense_lds(p, y, u @ p["B"].T, u @ p["F"].T)[0] for y, u in pairs])

    assert fit.converged and abs(fit.Q - fit.Q_bar) < 1e-5
    assert_allclose(fit.log_likelihood, log_likelihood(fit.params), rtol=1e-11)
    assert_no_slope(log_likelihood, {**fit.params}, rng, 1e-4)


@pytest.mark.parametrize("missing", [False, True])
@pytest.mark.parametrize("timed", [False, True])
def test_linked_chains_with_a_latent_of_each_step(timed, missing):
    """`dt` scales the matrices, and is 0 at a first step, where only `v` may use it."""
    dt, g = sl.input("dt", per_step=True), sl.input("g")
    k, w = sl.param("k"), sl.param("w", 2)
    q, s = sl.param("q", domain="positive"), sl.param("s", 2, "positive")
    pace = dt if timed else 1
    v = sl.chain("v", sl.Normal(g, var=1), lambda x: sl.Normal(k * x + dt, var=q * pace), T)
    e = sl.latent("e", sl.Normal(v / 2, var=q))
    x = sl.chain("x", sl.Normal(e, var=2), lambda x: sl.Normal(x + pace * v, var=1), T)
    y = sl.observed("y", sl.Normal(w * x + e, var=s))
    net = sl.Network(sl.observed("o", sl.Normal(sl.sum(y) * k + v + g, var=1)))

    rng, steps = np.random.default_rng(5), 5
    p = {"k": 0.7, "q": 0.4, "w": np.array([1.0, -2.0]), "s": np.array([0.5, 1.5])}
    data = {"y": rng.normal(size=(2, steps, 2)), "o": rng.normal(size=(2, steps)), "g": [1, -2]}
    data["dt"] = rng.uniform(0.5, 2, (2, steps)) * (np.arange(steps) > 0)
    if missing:
        data["y"][0, 1, 0] = data["y"][1, 3] = data["o"][1, 2] = np.nan

    def one(p, n):
        def simulate(noise):
            noise, g, rows, v, x = noise.reshape(steps, 6), data["g"][n], [], 0, 0
            for t, (dt, own) in enumerate(zip(data["dt"][n], noise, strict=True)):
                pace = dt if timed else 1
                v = p["k"] * v + dt + np.sqrt(p["q"] * pace) * own[0] if t else g + own[0]
                e = v / 2 + np.sqrt(p["q"]) * own[1]
                x = x + pace * v + own[2] if t else e + np.sqrt(2) * own[2]
                y = p["w"] * x + e + np.sqrt(p["s"]) * own[3:5]
                rows.append([v, e, x, *y, y.sum() * p["k"] + v + g + own[5]])
            return np.split(np.array(rows), 2, axis=1)

        return dense(simulate, 6 * steps, np.column_stack([data["y"][n], data["o"][n]]))

    def log_likelihood(p):
        return (one(p, 0)[0] + one(p, 1)[0]) / 2

    fit = at(net, data, p)
    assert_allclose(fit.log_likelihood, log_likelihood(p), rtol=1e-11)
    q = fit.posterior(data)
    assert_allclose(np.column_stack([q[n].mean[1] for n in "vex"]).ravel(), one(p, 1)[1])
    assert_allclose(np.column_stack([q[n].var[1] for n in "vex"]).ravel(), one(p, 1)[2])
    fit = net.fit(data, init=p, fixed={"s": p["s"], "q": p["q"]})
    assert_no_slope(lambda m: log_likelihood({**p, **m}), {n: fit.params[n] for n in "kw"}, rng)


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"Sigma": 1e-12 * np.eye(2)},
        {"Lambda": 1e-8 * np.eye(3)},
        {"V": np.ones((2, 2)) + 1e-10 * np.eye(2)},
        {"c": np.full(3, 500.0)},
        {"c": np.full(3, 1e6)},
        {"r": np.full(2, 1e7), "A": np.zeros((2, 2))},
    ],
    ids=["plain", "no state noise", "sharp", "singular start", "offset", "far", "far start"],
)
def test_the_fast_forms_agree_with_the_safe_ones(change, monkeypatch):
    rng = np.random.default_rng(6)
    params = {**random_params(rng), **change}
    data = list(LDS.sample(3, params, dims={"T": 260}, rng=rng)["y"])
    data[0] = data[0][:201]
    fast = LDS.audit(data, params)

    def refuse(*_):
        raise np.linalg.LinAlgError

    monkeypatch.setattr(TwoMoments, "of", lambda *_: None)
    monkeypatch.setattr("symlimits.fit.kernels.gaussian_chain.kalman.smooth_by_precision", refuse)
    safe = LDS.audit(data, params)
    assert_allclose(fast.log_likelihood, safe.log_likelihood, rtol=1e-9)
    for name, value in safe.statistics.items():
        if name.startswith(("E_", "Cov_", "Var_")):
            assert_allclose(fast.statistics[name], value, rtol=1e-7, atol=1e-8, err_msg=name)


@pytest.mark.parametrize("missing", [False, True])
def test_a_nearly_singular_start_gives_the_dense_posterior(missing):
    rng = np.random.default_rng(7)
    params = {**random_params(rng), "V": np.ones((2, 2)) + 1e-8 * np.eye(2)}
    data = rng.standard_normal((2, 6, 3))
    data[1, :2, 0] *= np.nan if missing else 1
    fit, (_, mean, var) = at(LDS, data, params), dense_lds(params, data[1])
    assert_allclose(fit.log_likelihood, np.mean([dense_lds(params, y)[0] for y in data]), 1e-11)
    assert_allclose(fit.posterior(data)["z"].mean[1].ravel(), mean, atol=1e-10)
    assert_allclose(fit.posterior(data)["z"].var[1].ravel(), var, atol=1e-10)


@pytest.mark.parametrize("lengths", [[300], [150, 120]])
def test_few_sequences_put_the_first_covariance_at_its_floor(lengths):
    rng = np.random.default_rng(8)
    truth = {**random_params(rng, D=4), "Sigma": 0.3 * np.eye(2), "Lambda": np.eye(4)}
    data = [LDS.sample(1, truth, dims={"T": n}, rng=rng)["y"][0] for n in lengths]
    with pytest.warns(sl.ConvergenceWarning, match="^V .* floor") as caught:
        fit = LDS.fit(data, dims={"H": 2}, rng=0)
    assert len(caught) == 1 and fit.converged and fit.n_iter < 300
    assert_monotone(fit)
    assert abs(fit.Q - fit.Q_bar) < 1e-4
    # A tiny V stops EM's update of r wherever it is, so see that the likelihood agrees.
    assert_no_slope(
        lambda p: LDS.audit(data, {**fit.params, **p}).log_likelihood, {"r": fit.params["r"]}, rng
    )


def test_a_sine_far_from_the_origin_reaches_the_likelihood_of_least_squares():
    t = np.arange(60)
    y = np.sin(t / 2) + 0.2 * np.random.default_rng(0).standard_normal(60)
    wave = least_squares(
        lambda p: p[0] * np.exp(p[1] * t) * np.sin(p[2] * t + p[3]) + p[4] - y, [1, 0, 0.5, 0, 0]
    )
    for offset in (0, 1000):
        with pytest.warns(sl.ConvergenceWarning) as caught:
            fit = LDS.fit(y + offset, dims={"H": 2}, rng=0)
        assert {"V", "Sigma"} <= {str(warning.message).split()[0] for warning in caught}
        assert_monotone(fit)
        best = -30 * np.log(2 * np.pi * np.e * np.mean(wave.fun**2))
        # The maximum lies at an edge, so the last bits decide how near the fit gets: up to 3e-4.
        assert best - 2e-3 < fit.log_likelihood < best + 2e-5


def test_a_constant_column_is_named():
    data = LDS.sample(20, unit_params([[0.8]], [[2], [1], [1]]), dims={"T": 10}, rng=0)["y"]
    data[..., 2] = 5
    with pytest.warns(sl.ConvergenceWarning, match="Lambda .* floor"):
        assert np.isfinite(LDS.fit(data, dims={"H": 1}, rng=0).log_likelihood)


@pytest.mark.parametrize(
    ("step", "shared", "reason"),
    [
        (lambda x: sl.Normal(sl.tanh(x), var=1), False, "mean of 'z' is not linear"),
        (lambda x: sl.Normal(0, var=sl.exp(x)), False, "variance of 'z' depends"),
        (lambda x: sl.Laplace(x, 1), False, "'z' is Laplace"),
        (lambda x: sl.Normal(x, var=1), True, "'m' is shared by all steps"),
    ],
)
def test_it_says_why_it_cannot_serve(step, shared, reason):
    z = sl.chain("z", sl.Normal(0, var=1), step, T)
    m = sl.latent("m", sl.Normal(0, var=1)) if shared else sl.param("m")
    with pytest.raises(sl.SymlimitsError, match=reason):
        sl.Network(sl.observed("y", sl.Normal(z + m, var=1))).fit(np.ones(5), posterior="kalman")
