"""A fit is a good guest in the process that it runs in."""

import signal
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import symlimits as sl
from symlimits.fit.parallel import blas, threads


def library(path, limit):
    made = SimpleNamespace(filepath=path, num_threads=limit)
    made.set_num_threads = lambda count: setattr(made, "num_threads", count)
    return made


@pytest.fixture
def loaded(monkeypatch):
    """The BLAS libraries that the package finds."""
    found = []
    monkeypatch.setattr(blas, "loaded_libraries", lambda: list(found))
    monkeypatch.setattr(threads, "_blas", blas.Blas())
    return found


def test_the_real_blas_is_found():
    from threadpoolctl import threadpool_info, threadpool_limits

    def limits():
        return {own["num_threads"] for own in threadpool_info() if own["user_api"] == "blas"}

    with threadpool_limits(2):
        before = limits()
        with threads.computing():
            assert limits() <= {1}
        assert limits() == before


def test_a_library_that_loads_during_a_fit_is_held_and_given_back(loaded, monkeypatch):
    loaded.append(library("numpy", 3))
    with threads.computing():
        with threads.computing():
            loaded.append(library("scipy", 4))
            monkeypatch.setitem(sys.modules, "imported later", sys)
            seen = threads.in_order(lambda _: [own.num_threads for own in loaded], range(2))
            assert list(seen) == [[1, 1], [1, 1]]
        assert [own.num_threads for own in loaded] == [1, 1]
    assert [own.num_threads for own in loaded] == [3, 4]


@pytest.mark.parametrize(("setting", "count"), [("1", 1), ("5", 5), ("3,2", 3)])
def test_without_a_blas_the_environment_decides(loaded, monkeypatch, setting, count):
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    with blas.Blas().held() as allowed:
        assert allowed == count


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_an_interrupt_waits_for_no_chunk_and_starts_no_other(loaded):
    loaded.append(library("numpy", 2))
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
        assert not ended and loaded[0].num_threads == 2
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
