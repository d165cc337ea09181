"""A cap on the work that a sympy search may do."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class _Spent(BaseException):
    """Not an Exception, so that sympy's own handlers let it through."""


def within_budget(search: Callable[[], T], calls: int = 400_000) -> T | None:
    """Run `search`, or give None once it has made that many function calls.

    Counting calls needs no signal and no second thread, and does not depend on the machine's load.
    """
    left = calls

    def count(frame: Any, event: str, arg: Any) -> None:
        nonlocal left
        if event == "call":
            left -= 1
            # A generator being closed would swallow the exception, and with it this hook.
            if left < 0 and not frame.f_code.co_flags & 0x20:
                raise _Spent

    outer = sys.gettrace()
    sys.settrace(count)
    try:
        return search()
    except (_Spent, RecursionError):
        return None
    finally:
        sys.settrace(outer)
