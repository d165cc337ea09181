"""The figures of a fit over its iterations, as in Fig. 2 of Lücke & Henniges (2012)."""

import textwrap
from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.ticker import MaxNLocator

from ...errors import SymlimitsError


def plot_history(history: Mapping[str, np.ndarray], caveat: str | None, ax: Any) -> Any:
    """Draws the history on `ax`, or on new axes, with any `caveat` as the title."""
    if ax is None:
        _, ax = plt.subplots(figsize=(6.4, 4), layout="constrained")
    if not hasattr(ax, "plot"):
        raise SymlimitsError(f"ax= takes one matplotlib Axes, not a {type(ax).__name__}.")
    marker = "o" if len(history["Q"]) < 3 else None
    at = np.flatnonzero(~np.isnan(history["Q"]))  # a costly Q is not taken at each iteration
    Q_bar, limit = history["Q_bar"][at], history.get("Q_stationary", history["Q_bar"])[at]
    (line,) = ax.plot(at, history["Q"][at], marker=marker, label="$Q$")
    style = {"marker": marker, "color": line.get_color()}
    ax.plot(at, Q_bar, "--", **style, label=r"$\bar{Q}$")
    if not np.allclose(limit, Q_bar, 1e-12, 0):
        ax.plot(at, limit, "-.", **style, label=r"$Q_\mathrm{stationary}$")
    ax.plot(history["free_energy"], ":", marker=marker, color="0.3", label="$F$")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="iteration", ylabel="nats per data point")
    if caveat is not None:
        ax.set_title(textwrap.fill(caveat, 85).replace("Q̄", r"$\bar{Q}$"), fontsize="small")
    ax.legend()
    return ax
