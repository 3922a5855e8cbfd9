"""The charts that every lesson uses."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter, NullLocator

from attnlab.backends.cpp.tracer.counts import Counts
from attnlab.plots.style import BLUE, COLOURS, GREY, MARKERS, RED

_MAX_ANNOTATED = 12


def matrix(
    values: Any,
    *,
    rows: str = "row",
    columns: str = "column",
    unit: str = "value",
    title: str = "",
    row_labels: Sequence[str] | None = None,
    column_labels: Sequence[str] | None = None,
    limits: tuple[float, float] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A heat map. A small one has its numbers written in; a large one, a colour bar in `unit`."""
    values = np.asarray(values, dtype=float)
    if values.ndim != 2:
        raise ValueError(f"values must have 2 axes, not shape {list(values.shape)}. Pick one head.")
    ax = ax or plt.subplots(figsize=(4.8, 4.0), layout="constrained")[1]
    low, high = limits or (None, None)
    image = ax.imshow(values, cmap="cividis", vmin=low, vmax=high, interpolation="nearest")
    if max(values.shape) <= _MAX_ANNOTATED:
        for (i, j), value in np.ndenumerate(values):
            is_dark = np.isfinite(value) and np.asarray(image.norm(value)) < 0.55
            if np.isnan(value):
                continue
            text = f"{value:.0f}" if value.is_integer() else f"{value:.2f}"
            ax.text(
                j, i, text, ha="center", va="center", color="white" if is_dark else "black", size=9
            )
    else:
        ax.figure.colorbar(image, ax=ax, label=unit, shrink=0.85)
    for axis, labels in ((ax.xaxis, column_labels), (ax.yaxis, row_labels)):
        if labels:
            axis.set_ticks(range(len(labels)), labels)
        else:
            axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    ax.set(xlabel=columns, ylabel=rows, title=title)
    return ax


def curves(
    x: Sequence[float],
    series: Mapping[str, Sequence[float]],
    *,
    xlabel: str,
    ylabel: str,
    title: str = "",
    log: str = "xy",
    ax: Axes | None = None,
) -> Axes:
    """A line for each series, told apart by marker as well as colour. `log` names the log axes."""
    ax = ax or plt.subplots(layout="constrained")[1]
    for (label, y), colour, marker in zip(series.items(), cycle(COLOURS), cycle(MARKERS)):
        ax.plot(x, y, marker=marker, color=colour, label=label)
    plain = FuncFormatter(lambda value, _: f"{value:,.10g}")
    if "x" in log:
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter(plain)
        if len(x) <= _MAX_ANNOTATED:
            ax.set_xticks(x)
            ax.xaxis.set_minor_locator(NullLocator())
    if "y" in log:
        ax.set_yscale("log")
        ax.yaxis.set_major_formatter(plain)
        low, high = ax.get_ylim()
        if high < 300 * low:
            ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high > 5 * low else "all"))
        ax.yaxis.set_minor_formatter(NullFormatter())
    else:
        ax.set_ylim(bottom=0)
    ax.set(xlabel=xlabel, ylabel=ylabel, title=title)
    ax.grid(alpha=0.25)
    if len(series) > 1:
        ax.legend()
    return ax


def accesses(counts: Counts, tensor: str, *, title: str = "", ax: Axes | None = None) -> Axes:
    """Where in one tensor each recorded access fell, in order, with the cache misses marked."""
    log = counts.accesses
    order = np.flatnonzero(log["tensor"] == tensor)
    if not order.size:
        known = ", ".join(counts.elements_read)
        advice = f"Call count(..., record=100_000), and name one of: {known}."
        raise ValueError(f"No access to {tensor!r} was recorded. {advice}")
    ax = ax or plt.subplots(layout="constrained")[1]
    offset, missed = log["offset"][order], log["miss"][order]
    size = 7 if order.size <= 300 else 3
    hits = {"color": BLUE if order.size <= 300 else GREY, "markeredgewidth": 0, "label": "hit"}
    ax.plot(order[~missed], offset[~missed], ".", markersize=size, **hits)  # type: ignore[arg-type]
    label = f"miss ({missed.sum():,})"
    ax.plot(order[missed], offset[missed], "x", color=RED, markersize=size, label=label)
    ax.set(
        xlabel="time (accesses to tensors so far)",
        ylabel=f"offset in {tensor} (elements)",
        title=title,
    )
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=2, markerscale=8 / size)
    return ax
