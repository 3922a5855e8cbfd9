"""Pictures for lesson 15."""

from collections.abc import Mapping, Sequence
from itertools import cycle

import matplotlib.pyplot as plt
import numpy as np

from attnlab.plots.diagrams.canvas import EMPTY, Canvas, Colour, tint
from attnlab.plots.style import BLUE, GREEN, ORANGE, RED

_TILE, _LENGTH, _WIDTH = 2, 8, 2


def graph() -> None:
    """The forward pass from left to right, and beneath it the gradients on their way back."""
    sheet = Canvas(24, 8.6, inches=9.5)
    columns = {"Q, K": 2.0, "S": 8.7, "P": 15.3, "O": 22.0}

    def box(x: float, y: float, name: str, colour: Colour) -> None:
        sheet.outline(x - 1.2, y - 0.6, 2.4, 1.2, fill=True, facecolor=colour, linewidth=1)
        sheet.text(x, y, name, weight="bold")

    for name, x in columns.items():
        box(x, 3.0, name, tint(BLUE))
        box(x, 5.6, ", ".join(f"d{letter}" for letter in name.split(", ")), tint(ORANGE))
    forward = r"$\mathrm{scale} \cdot Q K^\top$", "softmax", "$P\\,V$"
    backward = (
        "$\\mathrm{scale} \\cdot dS\\,K$\n$\\mathrm{scale} \\cdot dS^\\top Q$",
        r"$P \circ (dP - \Delta)$",
        r"$dO\,V^\top$",
    )
    xs = list(columns.values())
    for left, right, there, back in zip(xs, xs[1:], forward, backward, strict=False):
        sheet.arrow((left + 1.2, 3.0), (right - 1.2, 3.0))
        sheet.text((left + right) / 2, 2.8, there, va="bottom")
        sheet.arrow((right - 1.2, 5.6), (left + 1.2, 5.6), linestyle="--")
        sheet.text((left + right) / 2, 5.4, back, va="bottom")
    box(18.6, 0.8, "V", tint(BLUE))
    sheet.arrow((19.8, 0.8), (22.0, 2.4))
    box(18.6, 7.8, "dV", tint(ORANGE))
    sheet.arrow((22.0, 6.2), (19.8, 7.8), linestyle="--")
    sheet.text(21.4, 7.4, r"$P^\top dO$", ha="left")
    sheet.show()


def owners() -> None:
    """What two tasks write, if they own tiles of keys, and if they own tiles of queries."""
    sheet = Canvas(31, 15, inches=9.5)
    tasks: dict[int, tuple[str, Colour]] = {0: ("A", tint(BLUE)), 2: ("B", tint(GREEN))}
    both = "AB", tint(RED, 0.6)

    def draw(x: float, by_keys: bool) -> None:
        def pair(i: int, j: int) -> tuple[str, Colour]:
            return tasks.get((j if by_keys else i) // _TILE, ("", EMPTY))

        for (left, top), shape, name, what in (
            ((x, 2.2), (_LENGTH, _LENGTH), "P and dS", pair),
            ((x + 9, 2.2), (_LENGTH, _WIDTH), "dQ", (lambda i, j: both) if by_keys else pair),
            ((x, 12.2), (_WIDTH, _LENGTH), "", pair if by_keys else (lambda i, j: both)),
        ):
            sheet.matrix(
                left,
                top,
                shape,
                name=name,
                fill=lambda i, j, what=what: what(i, j)[1],  # type: ignore[misc]
                label=lambda i, j, what=what: what(i, j)[0],  # type: ignore[misc]
            )
        sheet.text(x - 0.3, 6.2, "queries i", rotation=90, ha="right", size=9)
        sheet.text(x + 4, 10.4, "keys j", va="top", size=9)
        sheet.text(
            x + 4, 12.0, "dK and dV, a column for each key", va="bottom", weight="bold", size=9
        )
        side = "keys" if by_keys else "queries"
        sheet.text(x + 5.5, 0.5, f"A task for each tile of {side}", size=11)

    draw(2, by_keys=True)
    draw(18, by_keys=False)
    sheet.show()


def losses(runs: Mapping[str, Sequence[float]]) -> None:
    """Each run's loss, and how far it lies from that of the first."""
    _, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    (first_name, first), *_ = runs.items()
    looks = cycle([(ORANGE, "-", 4.0), (BLUE, "-", 1.0), (RED, "--", 1.0)])
    for (name, own), (colour, dashes, width) in zip(runs.items(), looks, strict=False):
        left.plot(own, dashes, color=colour, linewidth=width, label=name)
        if name != first_name:
            gap = np.maximum(abs(np.subtract(own, first)), 1e-7)
            right.semilogy(gap, dashes, color=colour, linewidth=width, label=name)
    left.set(xlabel="step", ylabel="loss (nats a character)")
    right.set(xlabel="step", ylabel=f"distance from {first_name}'s loss (nats)", ylim=(5e-8, 5))
    left.legend()
    plt.show()
