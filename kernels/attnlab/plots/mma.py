"""One mma, as the emulator recorded it: which lane held which element, or with what value."""

from attnlab.backends.cuda.emulator.fragments import Product, WarpMatrix
from attnlab.backends.cuda.emulator.profile import WARP
from attnlab.plots.diagrams.canvas import Canvas, Colour, tint
from attnlab.plots.style import BLUE, ORANGE


def draw_warp_matrix(
    canvas: Canvas, x: float, y: float, matrix: WarpMatrix, lane: int, values: bool, **names: str
) -> None:
    """The lane's own elements are orange, and those of the rest of its quad blue."""

    def fill(i: int, j: int) -> Colour | None:
        if matrix.lanes[i, j] // 4 != lane // 4:
            return None
        return tint(ORANGE, 0.8) if matrix.lanes[i, j] == lane else tint(BLUE, 0.3)

    rows, columns = matrix.values.shape
    canvas.matrix(x, y, (rows, columns), fill=fill, label=None, **names)
    for i in range(rows):
        for j in range(columns):
            text = f"{matrix.values[i, j]:.3g}" if values else str(matrix.lanes[i, j])
            canvas.text(x + j + 0.5, y + i + 0.55, text, size=min(8, 22 / len(text)))
    for top in range(0, rows, 8):
        for left in range(0, columns, 8):
            canvas.outline(x + left, y + top, 8, 8, linewidth=1)


def fragments(product: Product, *, lane: int = 0, values: bool = False) -> None:
    """Draws a, b and the result of one of `profile.products`, with one lane picked out.

    Each cell shows the lane that holds it or, with `values`, the number itself.
    """
    if not isinstance(product, Product):
        raise TypeError(f"fragments takes one of profile.products, not {type(product).__name__}")
    if lane not in range(WARP):
        raise ValueError(f"lane must be from 0 to {WARP - 1}, not {lane!r}")
    canvas = Canvas(40, 18.8, inches=10.0)
    for x, matrix, name, rows, columns in [
        (1.2, product.a, "A", "row i", "column k"),
        (20.4, product.b, "B", "row k", "column j"),
        (31.6, product.d, "the result", "row i", "column j"),
    ]:
        draw_warp_matrix(
            canvas, x, 1.4, matrix, lane, values, name=name, rows=rows, columns=columns
        )
    canvas.text(18.3, 9.4, "\N{MULTIPLICATION SIGN}", size=16)
    canvas.text(29.5, 9.4, "→", size=16)
    canvas.show()
