"""A fit is a good guest in the process that it runs in."""

import signal
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import symlimits as sl
from symlimits.fit.parallel import threads


class FakeBlas:
    """Stands in for threadpoolctl's controller, with libraries that have these limits."""

    def __init__(self, *limits):
        self.limits = limits

    def info(self):
        return [{"num_threads": limit} for limit in self.limits]

    def limit(self, limits):
        return mock.patch.object(self, "limits", (limits,) * len(self.limits))


def with_blas(monkeypatch, *limits):
    monkeypatch.setattr(threads, "_blas", mock.Mock(return_value=FakeBlas(*limits)))
    return threads._blas()


def test_the_real_blas_is_found():
    from threadpoolctl import threadpool_info, threadpool_limits

    def limits():
        return {own["num_threads"] for own in threadpool_info() if own["user_api"] == "blas"}

    sl.models.gmm().fit([0.0, 1, 3], dims={"K": 1})  # loads scipy's BLAS
    with threadpool_limits(2):
        before = limits()
        with threads.computing():
            assert limits() <= {1}
        assert limits() == before


def test_the_last_fit_to_end_gives_blas_its_threads_back(monkeypatch):
    blas = with_blas(monkeypatch, 3, 4)
    first, second = threads._blas_on_one_thread(), threads._blas_on_one_thread()
    assert first.__enter__() == second.__enter__() == 3
    first.__exit__(None, None, None)
    assert blas.limits == (1, 1)
    second.__exit__(None, None, None)
    assert blas.limits == (3, 4)


@pytest.mark.parametrize(("setting", "count"), [("1", 1), ("5", 5), ("3,2", 3)])
def test_without_a_blas_the_environment_decides(monkeypatch, setting, count):
    with_blas(monkeypatch)
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    with threads._blas_on_one_thread() as allowed:
        assert allowed == count


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_an_interrupt_waits_for_no_chunk_and_starts_no_other(monkeypatch):
    blas = with_blas(monkeypatch, 2)
    both, release, started, ended = threading.Barrier(2), threading.Event(), [], []

    def work(item):
        started.append(threading.current_thread())
        if item < 2 and both.wait(30) == 0:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        ended.append(release.wait(30))

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), threads.computing():
            list(threads.in_order(work, range(100)))
        assert not ended and blas.limits == (2,)
    finally:
        release.set()
        signal.signal(signal.SIGINT, before)
    for thread in started:
        thread.join()
    assert len(started) == 2


def test_other_threads_keep_their_numpy_settings():
    with ThreadPoolExecutor(1) as other:
        before = other.submit(lambda: (np.geterr(), np.getbufsize())).result()
        with threads.computing():
            assert (np.geterr(), np.getbufsize()) != before
            assert other.submit(lambda: (np.geterr(), np.getbufsize())).result() == before


def test_a_fit_never_swaps_the_warning_filters(monkeypatch):
    net, data = sl.models.gmm(), np.array([[0, 1], [np.nan, 2], [3, 5], [1, 0]])
    net.fit(data, dims={"K": 1})  # imports may do as they like
    with monkeypatch.context() as patch:
        patch.delattr(warnings, "catch_warnings")
        assert net.fit(data, dims={"K": 1}).converged
