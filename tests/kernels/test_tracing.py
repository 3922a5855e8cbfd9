from collections import OrderedDict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from attnlab import Kernel, KernelError
from attnlab.errors import RefusedError


def floats(*shape):
    return np.ones(shape, np.float32)


def lines_of(finding):
    return [place.line for place in finding.locations]


@pytest.fixture(scope="module")
def walk():
    code = """float walk(const float* x, int64_t digits, int64_t base, int laps) {
      float sum = 0;
      for (int lap = 0; lap < laps; ++lap)
        for (int64_t rest = digits; rest; rest /= base) sum += x[rest % base * 16];
      return sum;
    }"""
    return Kernel("walk", code)


@settings(max_examples=40)
@given(
    st.lists(st.integers(1, 15), min_size=1, max_size=15),
    st.sampled_from([(4, None), (8, 2), (6, 1), (12, 4)]),
)
def test_the_cache_agrees_with_a_model_in_python(walk, lines, geometry):
    capacity, ways = geometry
    digits = sum(line * 16**place for place, line in enumerate(lines))
    counts = walk.count(floats(256), digits, 16, 3, cache_bytes=64 * capacity, ways=ways, record=99)
    sets = [OrderedDict() for _ in range(capacity // (ways or capacity))]
    missed = []
    for line in lines * 3:
        held = sets[line % len(sets)]
        missed.append(held.pop(line, None) is None)
        held[line] = True
        if len(held) > (ways or capacity):
            held.popitem(last=False)
    assert counts.accesses["miss"].tolist() == missed
    assert counts.accesses["offset"].tolist() == [16 * line for line in lines * 3]
    assert counts.traffic_by_tensor["x"] == 64 * sum(missed)
    assert counts.elements_read["x"] == len(set(lines))


SCRATCH = """\
#include <alloca.h>
static float global[1 << 18];
float scratch(int kind, View1<const float> x) {
  const int64_t n = x.shape[0];
  std::vector<float> owned(kind == 0 ? n : 0);
  static thread_local float own[1 << 18];
  float* choices[] = {owned.data(), kind == 1 ? new float[n] : nullptr,
                      kind == 2 ? (float*)malloc(4 * n) : nullptr,
                      (float*)alloca(kind == 3 ? 4 * n : 4), global, own};
  std::copy(x.data, x.data + n, choices[kind]);
  return choices[kind][n - 1];
}"""


@pytest.mark.parametrize(
    "kind", range(6), ids=["vector", "new", "malloc", "stack", "static", "thread_local"]
)
def test_scratch_is_counted_wherever_it_lives(kind):
    counts = Kernel("scratch", SCRATCH).count(kind, floats(2**18))
    assert counts.scratch_bytes == pytest.approx(2**20, abs=8192)
    assert counts.elements_read["x"] == 2**18  # std::copy is a memmove, and is seen


BAD_ACCESSES = """\
float bad(int kind, View2<const float> x, View1<float> y, int n) {
  std::vector<float> heap(4);
  float local[4] = {};
  if (kind == 0) return x(0, n);
  if (kind == 1) return x.data[n * n];
  if (kind == 2) return x.data[-n];
  if (kind == 3) y.data[1] = 1;
  if (kind == 4) heap[n] = 1;
  if (kind == 5) std::fill(heap.data(), heap.data() + n + 1, 1.0f);
  if (kind == 6) local[n] = 1;
  if (kind == 7) const_cast<float&>(x(0, 0)) = 1;
  float* freed = new float[4]();
  delete[] freed;
  if (kind == 8) return freed[0];
  if (kind == 9) delete[] freed;
  return *std::max_element(&x(0, 0), &x(0, n)) + x(1, 0) + local[0];
}"""


@pytest.mark.parametrize(
    "kind, line, words",
    [
        (0, 4, "Read of x at (0, 4), but its shape is [2, 4]"),
        (1, 5, "past its last element"),
        (2, 6, "before its first element"),
        (3, 7, "in a gap"),
        (4, 8, "Write at byte 16 (float 4) of a heap buffer of 16 bytes"),
        (5, 9, "heap buffer"),
        (6, 10, "Index 4 is outside a local array"),
        (7, 11, "which is an input"),
        (8, 14, "after it was freed"),
        (9, 15, "freed twice"),
    ],
)
def test_bad_accesses_are_named_with_their_line(kind, line, words):
    with pytest.raises(KernelError) as caught:
        Kernel("bad", BAD_ACCESSES).count(kind, floats(2, 4), floats(4)[::2], 4)
    assert words in str(caught.value)
    assert lines_of(caught.value.finding) == [line]


def test_the_address_one_past_a_row_is_no_error():
    assert Kernel("bad", BAD_ACCESSES).count(10, floats(2, 4), floats(2), 4).findings == ()


def parallel(body):
    code = f"""#include <atomic>
void f(View1<float> x) {{ const int64_t n = x.shape[0]; float total = 0;
{body}
x(0) = total; }}"""
    x = floats(64)
    return Kernel("f", code).count(x, threads=4), x


FOR = "for (int64_t i = 0; i < n; ++i)"
CORRECT = {
    "reduction": f"""\
        #pragma omp parallel for reduction(+ : total)
        {FOR} total += x(i);""",
    "atomic": f"""\
        #pragma omp parallel for schedule(static, 3)
        {FOR}
          #pragma omp atomic
          total += x(i);""",
    "critical": f"""\
        #pragma omp parallel for schedule(dynamic, 5)
        {FOR}
          #pragma omp critical
          total += x(i);""",
    "barrier": f"""\
        #pragma omp parallel
        {{
          #pragma omp for
          {FOR} x(i) = 1;
          #pragma omp single
          {FOR} total += x(i);
        }}""",
    "bytes": f"""\
        std::vector<char> seen(n);
        #pragma omp parallel for schedule(static, 1)
        {FOR} seen[i] = 1;
        {FOR} total += seen[i];""",
    "reused heap": f"""\
        #pragma omp parallel for
        {FOR} x(i) = std::vector<float>(9, 1.0f)[8];
        {FOR} total += x(i);""",
    "nested": """\
        #pragma omp parallel for reduction(+ : total)
        for (int a = 0; a < 8; ++a)
          #pragma omp parallel for reduction(+ : total)
          for (int b = 8; b > 0; --b) total += 1;""",
    "downwards": """\
        #pragma omp parallel for schedule(dynamic) reduction(+ : total) num_threads(7)
        for (int i = 127; i >= 0; i -= 2) total += 1;""",
    "std::atomic": """\
        std::atomic<int> next{0};
        #pragma omp parallel reduction(+ : total)
        while (next++ < n) total += 1;""",
}
# The lines of each race are marked in the order in which it is reported.
RACY = {
    "shared sum": f"""\
        #pragma omp parallel for
        {FOR} total += x(i);  // first""",
    "neighbour": f"""\
        #pragma omp parallel for
        {FOR} x(i) = x((i + 1) % n);  // first""",
    "nowait": f"""\
        #pragma omp parallel
        {{
          #pragma omp for nowait
          {FOR} x(i) = 1;  // second
          #pragma omp master
          total = x(n - 1);  // first
        }}""",
    "inside std::fill": """\
        std::vector<float> row(n);
        #pragma omp parallel
        std::fill(row.begin(), row.end(), 1.0f);  // first""",
    "two locks": """\
        #pragma omp parallel
        if (omp_get_thread_num()) {
          #pragma omp critical(a)
          total += 1;  // second
        } else {
          #pragma omp critical(b)
          total += 2;  // first
        }""",
}


@pytest.mark.parametrize("name", CORRECT)
def test_correct_openmp_gives_the_right_result_and_no_race(name):
    counts, x = parallel(CORRECT[name])
    assert (counts.findings, x[0]) == ((), 64)


@pytest.mark.parametrize("name", RACY)
def test_races_are_found_with_their_lines(name):
    race = parallel(RACY[name])[0].finding("race")
    marks = [place.text.partition("// ")[2] for place in race.locations]
    assert marks == ["first", "second"][: RACY[name].count("//")]


def test_a_race_on_a_buffer_says_where_it_was_allocated():
    counts, _ = parallel(RACY["inside std::fill"])
    assert "allocated in f, line 3" in counts.finding("race").message


def test_the_spread_of_work_is_the_same_on_every_run():
    kernel = Kernel(
        "f",
        """void f(View1<float> x, bool locked) {
        #pragma omp parallel for schedule(dynamic)
          for (int i = 0; i < 4000; ++i) {
            if (!locked) for (int n = 0; n < 50; ++n) x(i) += 1;
        #pragma omp critical
            if (locked) for (int n = 0; n < 50; ++n) x(i) += 1;
          }
        }""",
    )
    first, second, locked = (kernel.count(floats(4000), lock, threads=4) for lock in (0, 0, 1))
    assert first.work_by_thread == second.work_by_thread
    assert first.busiest_share == pytest.approx(0.25, abs=0.15)
    assert locked.busiest_share > 0.9


@pytest.mark.parametrize(
    "code, words",
    [
        ("#include <immintrin.h>\nvoid f() {}", "immintrin.h"),
        ('void f() { asm("nop"); }', "asm"),
        ("#include <thread>\nvoid f() { std::thread([] {}).join(); }", "std::thread"),
        ('void f() { fopen("answers", "r"); }', "fopen"),
        ('void f() {\n#pragma omp task\n puts(""); }', "OpenMP feature"),
        ('#line 1 "elsewhere"\nvoid f() {}', "#line"),
        ('#include "../../answers/flash_attention.cpp"\nvoid f() {}', "standard headers"),
    ],
)
def test_what_cannot_be_counted_is_refused_by_name(code, words):
    with pytest.raises(RefusedError, match=words):
        Kernel("f", code).count()


def test_refused_words_are_fine_in_comments_and_strings():
    code = '// no asm here\nvoid f(View1<float> x) { x(0) = sizeof "no_sanitize"; }'
    assert Kernel("f", code).count(floats(1)).elements_written == {"x": 1}
