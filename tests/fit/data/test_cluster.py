import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import symlimits as sl

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

RNG = np.random.default_rng(0)
CLUSTERS = RNG.normal(size=(600, 4)) + 3 * RNG.normal(size=(3, 4))[RNG.integers(3, size=600)]
SPARSE = RNG.laplace(size=(150, 2)) @ RNG.normal(size=(2, 4)) + 0.3 * RNG.normal(size=(150, 4))
GMM, HMM, CODING = sl.models.gmm(), sl.models.hmm(), sl.models.sparse_coding()
STEPS = {"rng": 0, "max_iter": 4, "tol": 0}


def assert_same(fit, other):
    for name, value in other.params.items():
        np.testing.assert_allclose(fit.params[name], value, rtol=1e-9, atol=1e-11)
    for name, values in other.history.items():
        np.testing.assert_allclose(fit.history[name], values, rtol=1e-9)


@pytest.mark.parametrize("chunks", [(200, 4), ((1, 0, 449, 150), 4), (250, 3)])
def test_any_blocks_without_a_cluster(chunks):
    data = np.where(np.random.default_rng(1).random((600, 4)) < 0.05, np.nan, CLUSTERS)
    lazy = da.from_array(data, chunks)
    fit, local = (GMM.fit(d, dims={"K": 3}, **STEPS) for d in (lazy, data))
    assert_same(fit, local)
    np.testing.assert_allclose(fit.posterior(lazy)["z"].probs, local.posterior(data)["z"].probs)


@pytest.mark.parametrize(
    ("shape", "chunks"), [((30, 20, 4), (7, 20, 4)), ((30, 20, 4), (9, 6, 2)), ((600, 4), (99, 4))]
)
def test_sequences_are_never_cut(shape, chunks):
    data = CLUSTERS.reshape(shape)
    assert_same(*(HMM.fit(d, dims={"K": 2}, **STEPS) for d in (da.from_array(data, chunks), data)))


def test_a_dict_of_unlike_arrays():
    D, H = sl.dims("D H")
    mean = sl.param("W", (D, H)) @ sl.input("x", H) + sl.input("offset")
    net = sl.Network(sl.observed("y", sl.Normal(mean, var=sl.param("v", domain="positive"))))
    data = {"y": CLUSTERS[:, :2], "x": CLUSTERS[:, 2:], "offset": CLUSTERS[:, 0] / 2}
    lazy = {**data, "y": da.from_array(data["y"], 250), "x": da.from_array(data["x"], 70)}
    assert_same(net.fit(lazy, **STEPS), net.fit(data, **STEPS))


def test_bad_arrays_are_named():
    lazy = da.from_array(CLUSTERS, 200)
    for data, message in [
        (lazy[lazy[:, 0] > 0], "compute_chunk_sizes"),
        (lazy.astype(complex), "complex"),
        (da.where(lazy > 3, np.inf, lazy), "infinite"),
    ]:
        with pytest.raises(sl.SymlimitsError, match=message):
            GMM.fit(data, dims={"K": 2})


def test_dask_is_imported_only_for_a_dask_array():
    code = "import sys, symlimits as sl; sl.models.gmm().fit([0.0, 1, 3], dims={'K': 1})"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'dask' not in sys.modules"], check=True)


@pytest.fixture(scope="module")
def cluster():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "10s"}),  # the wait for a dead worker
        distributed.LocalCluster(n_workers=2, **options) as cluster,
    ):
        yield cluster


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as client:
        client.wait_for_workers(2, timeout=120)
        yield client


def test_fit_score_and_audit_on_processes(client):
    lazy = da.from_array(CLUSTERS, (170, 4))
    fit, local = (GMM.fit(data, dims={"K": 3}, **STEPS) for data in (lazy, CLUSTERS))
    assert_same(fit, local)
    assert fit.score(lazy) == pytest.approx(local.log_likelihood, rel=1e-9)
    weights = np.arange(600) % 3
    assert fit.score(lazy, weights=weights) == pytest.approx(fit.score(CLUSTERS.repeat(weights, 0)))
    q = {"z": sl.Categorical(local.posterior(CLUSTERS)["z"].probs)}
    assert GMM.audit(lazy, fit.params, posterior=q).free_energy == pytest.approx(fit.free_energy)
    with pytest.raises(sl.SymlimitsError, match="infinite"):
        GMM.fit(lazy * np.inf, dims={"K": 3})


def test_truncated_posteriors_on_processes(client):
    net, options = sl.models.binary_sparse_coding(), {"dims": {"H": 8}, "posterior": "truncated"}
    lazy = da.from_array(SPARSE, (50, 4))
    assert_same(*(net.fit(data, **options, **STEPS) for data in (lazy, SPARSE)))


def test_states_stay_on_the_workers_and_outlive_one(client, cluster, monkeypatch):
    from symlimits.fit.parallel import workers

    fold, histories, sizes = workers.Workers.fold, [], []

    def watched(self, *arguments):
        total, states = fold(self, *arguments)
        if states is not None:
            assert all(isinstance(state, distributed.Future) for state in states.current)
            histories.append(len(states.history))
            sizes.append(len(cluster.scheduler.tasks))
            if len(sizes) == 6:  # after a cut, so that Dask cannot recover by itself
                (holder, *_), *_ = client.who_has(states.current).values()
                (pid,) = client.run(os.getpid, workers=[holder]).values()
                os.kill(pid, getattr(signal, "SIGKILL", signal.SIGTERM))
        return total, states

    monkeypatch.setattr(workers, "LONGEST_HISTORY", 4)
    monkeypatch.setattr(workers.Workers, "fold", watched)
    options = {"dims": {"H": 2}, "posterior": "gaussian", **STEPS, "max_iter": 16}
    lazy = da.from_array(SPARSE, (50, 4))
    assert_same(CODING.fit(lazy, **options), CODING.fit(SPARSE, **options))
    assert max(histories) < 4
    assert max(sizes) < 4 * len(sizes)  # uncut, each fold would leave a task for each block and job
