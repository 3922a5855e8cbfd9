import pytest

import attnlab
from attnlab.backends.cpp.assembly import parse_loops
from attnlab.building.source import Source
from attnlab.timing.roofs import vector_width

TILE = """void tile(const float* a, const float* b, float* c, int64_t depth) {
  Vec sum[4][2] = {};
#pragma GCC unroll 1
  for (int64_t n = 0; n < depth; ++n, a += 4, b += 2 * vec::width) {
    const Vec b0 = vec::held(vec::load(b)), b1 = vec::held(vec::load(b + vec::width));
    for (int r = 0; r < 4; ++r) {
      sum[r][0] = vec::fma(vec::broadcast(a[r]), b0, sum[r][0]);
      sum[r][1] = vec::fma(vec::broadcast(a[r]), b1, sum[r][1]);
    }
  }
  for (int r = 0; r < 4; ++r) vec::store(c + 16 * r, sum[r][0] * sum[r][1]);
}"""
ARM = """
\t.file 3 "/somewhere/cells/tile"
.L2:
\tldr\tq1, [x1], 16
.L3:
\t.loc 3 4 1
\tldr\tq2, [x0, x3]
\tfmla\tv0.4s, v1.4s, v2.4s // a comment [
\tfadd\ts3, s3, s4
\tstr\tq0, [x2]
\tbl\texpf
\tcbnz\tx3, .L3
\tbne\t.L2
"""


def test_a_register_tile_is_counted_and_traced_to_its_line():
    loops = attnlab.Kernel("tile", TILE).assembly()
    assert loops[0].arithmetic == {("FMA", vector_width()): 8}
    assert loops[0].stores == 0 < loops[0].loads <= 6
    assert 4 <= loops[0].place.line <= 8
    assert repr(loops[:1]).startswith("[0] tile, line")


def test_arm_is_read_too_and_only_the_innermost_loop_counts():
    (loop,) = parse_loops(ARM, Source("tile", TILE))
    assert loop.place.line == 4
    assert loop.summary().endswith(
        "1 FMA on 4 lanes, 1 other operation on 1 lane, 1 load, 1 store, 1 call"
    )


def test_an_unknown_cell_is_named():
    with pytest.raises(ValueError, match=r"no cell called 'other'\. It has: tile"):
        attnlab.Kernel("tile", TILE).assembly("other")
