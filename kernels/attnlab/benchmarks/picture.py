"""The prefill and decoding results on main memory's roofline."""

import io
from collections.abc import Collection
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from attnlab.errors import AttnlabError
from attnlab.files import atomic_write
from attnlab.plots.style import BLUE, GREEN, GREY, ORANGE
from attnlab.timing.harness import Row
from attnlab.timing.roofs import Roofs

_DRAWN = ("prefill", "decode")
_FORMATS = (".png", ".svg", ".pdf")
_LOOKS = {
    "attnlab": ("attnlab", "o", BLUE),
    "torch": ("torch", "s", ORANGE),
    "torch folded": ("torch, given a group\nas its queries", "D", GREY),
    "onnxruntime": ("ONNX Runtime", "^", GREEN),
}


def check_request(path: Path, parts: Collection[str]) -> None:
    """Before the minutes of timing, not after."""
    if path.suffix.lower() not in _FORMATS or not path.parent.is_dir() or path.is_dir():
        kinds = ", ".join(_FORMATS)
        raise AttnlabError(f"--picture {path} must be a file ({kinds}) in a folder that exists.")
    if not set(_DRAWN) & set(parts):
        raise AttnlabError("The picture shows prefill and decode. Add either of them to --only.")


def save(results: Row, path: Path) -> None:
    roofs = Roofs(**results["roofs"])
    figure = Figure((8.6, 4.6), dpi=110, layout="constrained")
    ax = figure.subplots()
    rows = [row for part in _DRAWN for row in results.get(part, [])]
    intensities = np.array([row["flops"] / row["bytes"] for row in rows])

    corners = sorted([0.3, roofs.ridge("memory"), 2 * max(*intensities, 20)])
    rates = f"{roofs.peak_flops / 1e9:.0f} GFLOP/s, {roofs.bandwidth['memory'] / 1e9:.0f} GB/s"
    heights = [roofs.bound(x, "memory") / 1e9 for x in corners]
    ax.plot(corners, heights, color="black", label=f"roofs for {roofs.threads} threads\n{rates}")
    for name, (label, marker, colour) in _LOOKS.items():
        points = [
            (x, row["flops"] / row["seconds"][name][1] / 1e9)
            for x, row in zip(intensities, rows, strict=True)
            if name in row["seconds"]
        ]
        if points:
            ax.plot(*np.transpose(points), marker, color=colour, mec="white", ms=8, label=label)
    for part, words in (("decode", "decoding"), ("prefill", "prefill")):
        if own := [row["flops"] / row["bytes"] for row in results.get(part, [])]:
            middle = np.sqrt(min(own) * max(own))
            ax.text(middle, 1.35 * heights[-1], words, ha="center", style="italic")

    ax.set(xscale="log", yscale="log", xlim=(corners[0], corners[-1]))
    ax.set_ylim(top=2 * heights[-1])
    ax.set_xlabel("arithmetic intensity (FLOPs per byte of the tensors)")
    ax.set_ylabel("speed (GFLOP/s)")
    ax.set_title(f"Each benchmark shape on {results['machine']['cpu']}", size=11)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.set_minor_formatter(NullFormatter())
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25)
    ax.legend(loc="lower right", frameon=False, fontsize=9, labelspacing=0.8)
    picture = io.BytesIO()
    figure.savefig(picture, format=path.suffix[1:].lower())
    atomic_write(path, picture.getvalue())
