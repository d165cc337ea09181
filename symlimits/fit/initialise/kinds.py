"""The kinds of start. No one kind finds the best optimum of every model, so they take turns."""

from typing import NamedTuple


class StartKind(NamedTuple):
    """How the latents are guessed.

    A guess on `whitened` data sees structure that lies across its main directions. A `loose` one
    takes exemplars for clusters and adds more noise. A `blind` one is drawn without the data.
    """

    whitened: bool = False
    loose: bool = False
    blind: bool = False


_KINDS = (
    StartKind(),
    StartKind(whitened=True),
    StartKind(loose=True, blind=True),
    StartKind(loose=True),
    StartKind(whitened=True),
    StartKind(whitened=True, loose=True),
    StartKind(loose=True, blind=True),
    StartKind(whitened=True),
)


def kind_of_start(attempt: int) -> StartKind:
    return _KINDS[attempt % len(_KINDS)]
