"""Measures this machine and the reference kernels, and draws docs/roofline.png."""

from pathlib import Path

import matplotlib.pyplot as plt
import torch

import attnlab
from attnlab.host import cpu_description
from attnlab.library.forward import IMPLEMENTATIONS
from attnlab.library.native import native_source

LENGTH, HEAD_SIZE = 1024, 64


def main() -> None:
    threads = torch.get_num_threads()
    q, k, v, out = torch.randn(4, 1, 1, LENGTH, HEAD_SIZE)
    probs = torch.empty(1, 1, LENGTH, LENGTH)
    runs = {
        "naive": (1, [probs, out]),
        "blocked": (1, [probs, out]),
        "fused": (threads, [out]),
        "flash": (threads, [out]),
        "simd": (threads, [out]),
    }
    points = []
    for label, (team, outputs) in runs.items():
        name = f"{label}_attention"
        code = native_source(name, IMPLEMENTATIONS[label]).flattened()
        kernel = attnlab.Kernel(name, code)
        points.append(attnlab.place(kernel, q, k, v, *outputs, label=label, threads=team))
    points.append(attnlab.place_torch(q, k, v, threads=threads))
    print(*points, sep="\n")
    attnlab.plots.use_style()
    title = f"One head, L = {LENGTH}, D = {HEAD_SIZE}, float32; {cpu_description()[0]}"
    attnlab.plots.roofline(points, title=title)
    plt.savefig(Path(__file__).parents[1] / "docs" / "roofline.png", dpi=110)


if __name__ == "__main__":
    main()
