import gc
import tracemalloc
from functools import partial

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import symlimits as sl

STEPS = {"rng": 0, "max_iter": 2, "tol": 0}
CASES = {
    "mixture": (sl.models.gmm(), {"K": 2}, ()),
    "factors": (sl.models.factor_analysis(), {"H": 2}, ()),
    "chain": (sl.models.hmm(), {"K": 2}, (500,)),
}


def draws(count, steps=()):
    rng = np.random.default_rng(0)
    data = rng.standard_normal((count, 8), np.float32) + (rng.random((count, 1)) < 0.5)
    return data.reshape(-1, *steps, 8)


@pytest.mark.parametrize("case", CASES)
def test_a_memmap_is_read_in_chunks_and_memory_stays_flat(case, tmp_path):
    (net, dims, steps), peaks = CASES[case], []
    net.fit(draws(1000, steps), dims=dims, **STEPS)
    for count in (262_000, 786_000):  # just under whole numbers of chunks, so that all are full
        np.save(tmp_path / f"{count}.npy", draws(count, steps))
        data = np.load(tmp_path / f"{count}.npy", mmap_mode="r")
        peaks.append(traced(lambda data=data: net.fit(data, dims=dims, **STEPS).score(data))[1])
    assert peaks[1] < 1.2 * peaks[0]
    assert peaks[1] < 8 * data.size  # what a copy in float64 would take


@pytest.mark.parametrize("case", CASES)
def test_the_number_of_threads_changes_no_bit(case):
    (net, dims, steps), fits = CASES[case], []
    for threads in (1, 3):
        with threadpool_limits(threads):
            fits.append(net.fit(draws(150_000, steps), dims=dims, **STEPS))
    np.testing.assert_equal(fits[0].params, fits[1].params)
    np.testing.assert_equal(fits[0].history, fits[1].history)


def test_a_variational_fit_holds_two_posteriors_at_most(monkeypatch):
    net, data, H = sl.models.sparse_coding(), draws(10_000), 8
    options = {"dims": {"H": H}, "rng": 0, "max_iter": 3, "tol": 0, "accelerate": False}
    net.fit(data[:50], **options)
    monkeypatch.setattr("symlimits.fit.engines.general.one_gaussian._CHUNK_ENTRIES", 2**14)
    _, peak = traced(lambda: net.fit(data, **options))
    assert peak < 2.6 * len(data) * 8 * (2 * H * H + H + 2)


def traced(run):
    """The memory that is left after it, and its peak."""
    with threadpool_limits(1):
        tracemalloc.start()
        try:
            run()
            return tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()


def test_the_rows_of_long_data_take_no_memory():
    mean = sl.param("m") + sl.latent("b", sl.Normal(0, var=sl.param("v", domain="positive")))
    net = sl.Network(sl.observed("y", sl.Normal(mean, var=1), repeat=sl.dims("M")))
    data, groups = draws(500_000).ravel(), np.repeat(np.arange(4000), 1000)
    net.fit(data[:5000], groups=groups[:5000], **STEPS)
    runs = (partial(net.fit, data[:n], groups=groups[:n], **STEPS) for n in (2_000_000, 4_000_000))
    (_, once), (_, twice) = map(traced, runs)
    assert twice < 1.2 * once


def test_a_fit_keeps_no_arrays_of_q_once_it_is_dropped():
    words = np.random.default_rng(0).integers(50, size=(20_000, 5))
    fixed = {"alpha": np.full(5, 0.1), "eta": np.full(50, 0.1)}
    fit = partial(sl.models.lda().fit, fixed=fixed, **STEPS)
    fit(words[:100])
    left, _ = traced(lambda: (fit(words).n_iter, gc.collect()))
    assert left < 20_000 * 5 * 8


def test_a_table_of_counts_costs_only_its_cells():
    table = np.kron(np.eye(2), np.full((5, 40), 10**5))  # 4e7 words, on two topics
    fit = partial(sl.models.lda().fit, sl.counts(table), dims={"K": 2}, **STEPS)
    topics = fit(weights=np.arange(10)).shared["topics"].mean
    np.testing.assert_allclose(np.sort(topics[:, :40].sum(1)), [0, 1], atol=0.02)
    assert traced(fit)[1] < table.sum()  # less than a byte for each


@pytest.mark.parametrize(
    ("net", "data", "dims", "message"),
    [
        (sl.models.gmm(), draws(9), {"K": 300}, "the states of 'z'"),
        (sl.models.ppca(), draws(9), {"H": 300}, r"statistic \w*z_z"),
        (sl.models.hmm(), np.zeros((1, 20_000, 1)), {"K": 5}, "'z' in the longest sequence"),
        (sl.models.lda(), [[0, 1], [2]], {"K": 10, "V": 30_000}, "'topics'.* 0.00894 GiB"),
    ],
)
def test_a_fit_too_large_for_the_memory_is_refused_by_name(net, data, dims, message, monkeypatch):
    monkeypatch.setattr("symlimits.fit.setup._memory", lambda: 2**21)
    with pytest.raises(sl.SymlimitsError, match=f"too large for the memory.*{message}"):
        net.fit(data, dims=dims, **STEPS)


def test_many_states_start_from_a_smaller_sample(monkeypatch):
    monkeypatch.setattr("symlimits.fit.initialise.parameters._MOST_GUESSED", 2**16)
    data, options = draws(10_000).reshape(-1, 1), {**STEPS, "max_iter": 0}
    sl.models.gmm().fit(data[:100], dims={"K": 50}, **options)
    _, peak = traced(lambda: sl.models.gmm().fit(data, dims={"K": 50}, **options))
    assert peak < 8 * len(data) * 50  # what the one-hot states of all points would take


def test_a_fit_leaves_numpy_as_it_found_it():
    before = np.geterr(), np.getbufsize()
    sl.models.gmm().fit(draws(100), dims={"K": 2}, **STEPS)
    assert (np.geterr(), np.getbufsize()) == before
