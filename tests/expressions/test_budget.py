import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sympy as sp

from symlimits.expressions.budget import spend, within_budget, within_steps


def test_a_search_past_its_budget_gives_none_even_on_a_thread():
    x = sp.Symbol("x")

    def endless():
        return sp.integrate(sp.exp(-(x**3)) * sp.log(1 + x**7), (x, 0, sp.oo))

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(within_budget, endless, 50_000).result() is None
    assert within_budget(lambda: sp.expand((x + 1) ** 2)) == x**2 + 2 * x + 1


def spin():
    """It makes no call, and swallows what it may."""
    while True:
        try:
            while True:
                pass
        except Exception:
            pass


def test_an_outer_budget_ends_an_inner_search():
    assert within_budget(lambda: [within_budget(spin, 10**12)], 1_000) is None
    assert within_budget(lambda: [within_budget(spin, 1_000)], 10**12) == [None]


def test_the_time_of_other_threads_does_not_count(monkeypatch):
    """macOS and Windows cannot read the clock of another thread."""
    monkeypatch.delattr(time, "pthread_getcpuclockid", raising=False)

    finished = threading.Event()

    def busy():
        while not finished.is_set():
            pass

    def waits():
        """It takes no lock, which an interrupt could leave held."""
        return [time.sleep(0.01) for _ in range(30)]

    with ThreadPoolExecutor(1) as pool:
        pool.submit(busy)
        try:
            assert within_budget(waits, 50_000) == [None] * 30
        finally:
            finished.set()


@pytest.mark.parametrize("within", [within_budget, within_steps])
def test_debuggers_and_profilers_stay_in_place(within):
    def hook(*event):
        return None

    before = sys.gettrace(), sys.getprofile()
    sys.settrace(hook), sys.setprofile(hook)
    try:
        inside = within(lambda: (sys.gettrace(), sys.getprofile()), 10**6)
    finally:
        sys.settrace(before[0]), sys.setprofile(before[1])
    assert inside == (hook, hook)


def test_steps_are_exact_and_nested_and_bind_one_thread():
    def work(steps):
        spend(steps)
        return "done"

    assert [within_steps(lambda n=n: work(n), 10) for n in (10, 11)] == ["done", None]
    assert within_steps(lambda: [within_steps(lambda: work(6), 5), work(4)], 10) == [None, "done"]
    assert within_steps(lambda: [within_steps(lambda: work(6), 99), work(5)], 10) is None
    assert within_steps(lambda: [within_steps(lambda: work(11), 99)], 10) is None
    with ThreadPoolExecutor(1) as pool:
        assert within_steps(lambda: pool.submit(work, 99).result(), 10) == "done"
