"""The progress bar."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from .run import Run

_QUIET_SECONDS = 2.0


@contextmanager
def progress_bar(wanted: bool | None) -> Iterator[Callable[[str, Run], None]]:
    """A function to call after each iteration. By default a bar appears only on a long run."""
    start, bar, done = time.monotonic(), None, 0

    def tick(label: str, run: Run) -> None:
        nonlocal bar, done
        done += 1
        is_due = time.monotonic() - start > _QUIET_SECONDS if wanted is None else wanted
        if bar is None and is_due:
            from tqdm import tqdm

            bar = stack.enter_context(tqdm(initial=done - 1, leave=False, mininterval=0.5))
        if bar is not None:
            bar.set_description_str(label, refresh=False)
            bar.set_postfix_str(f"F = {run.estimate.free_energy:.8g}", refresh=False)
            bar.update()

    with ExitStack() as stack:
        yield tick
