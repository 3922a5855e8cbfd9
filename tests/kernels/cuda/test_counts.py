"""The emulator's counters against values worked out on paper."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

from attnlab import CudaKernel, plots
from attnlab.gpu.cards import Card
from attnlab.gpu.points import CudaPoint
from attnlab.running.shared_memory import poisoned

CODE = Path(__file__).with_name("patterns.cu").read_text()
NUMBERS = {name: int(n) for n, name in re.findall(r"which == (\d+)\) (\S+?)<<<", CODE)}


@pytest.fixture(scope="module")
def count():
    kernel = CudaKernel("pattern", CODE)

    def run(name, stride=1, start=0):
        profile = kernel.count(*np.zeros((2, 2048), np.float32), NUMBERS[name], stride, start)
        assert profile.findings == ()
        return profile

    yield run
    kernel.close()


@pytest.mark.parametrize(
    "element, stride, start, sectors, used_bytes",
    [
        ("float", 1, 0, 4, 128),
        ("float", 2, 0, 8, 128),
        ("float", 32, 0, 32, 128),
        ("float", 1, 1, 5, 128),  # bytes 4 to 131
        ("float", 0, 0, 1, 4),
        ("float", -1, 31, 4, 128),
        ("float4", 1, 0, 16, 512),
        ("float4", 2, 0, 32, 512),
        ("half", 1, 0, 2, 64),
    ],
)
def test_sectors(count, element, stride, start, sectors, used_bytes):
    load = count(f"global_stride<{element}>", stride, start).line("x")
    width = {"half": 2, "float": 4, "float4": 16}[element]
    assert (load.global_requests, load.global_bytes) == (1, 32 * width)
    assert (load.sectors, load.used_bytes) == (sectors, used_bytes)
    assert load.offsets == tuple((start + lane * stride) * width for lane in range(32))
    assert "reinterpret_cast<const T*>(x)" in load.location.text


@pytest.mark.parametrize(
    "element, stride, conflicts",
    [
        ("float", 1, 0),
        ("float", 2, 1),
        ("float", 3, 0),
        ("float", 16, 15),
        ("float", 32, 31),
        ("float", 0, 0),  # one word, broadcast
        ("char", 1, 0),  # four lanes to a word
        ("char", 8, 1),
        ("float2", 1, 0),
        ("float2", 2, 2),  # each half of the warp takes two wavefronts
        ("float4", 1, 0),
        ("float4", 2, 4),
        ("float4", 8, 28),  # each quarter takes eight
    ],
)
def test_bank_conflicts(count, element, stride, conflicts):
    load = count(f"shared_stride<{element}>", stride).line("s")
    assert (load.shared_requests, load.bank_conflicts) == (1, conflicts)
    assert f"{conflicts} conflict" in plots.banks(load).get_title()
    plt.close("all")


@pytest.mark.parametrize("padding, conflicts", [(0, 32 * 31), (1, 0)])
def test_a_transpose(count, padding, conflicts):
    profile = count(f"transpose<{padding}>")
    assert (profile.sectors, profile.efficiency) == (2 * 32 * 4, 1)
    assert (profile.shared_requests, profile.bank_conflicts) == (64, conflicts)
    assert profile.line("tile").bank_conflicts == conflicts
    assert profile.shared_bytes_per_block == 32 * (32 + padding) * 4


def test_divergent_lanes_come_together_again(count):
    late = count("late_starters")
    assert (late.line("x").global_requests, late.line("x").sectors) == (32, 32)
    ragged = count("ragged_loop")
    assert [(line.global_requests, line.sectors) for line in ragged.lines] == [
        (3100, 3100),
        (1, 4),
        (1, 4),
    ]
    branches = count("two_branches")
    assert (branches.line("x").global_requests, branches.line("x").sectors) == (2, 8)
    assert [p.line("y", "store").global_requests for p in (late, branches)] == [1, 1]
    assert branches.shuffles == 1


def test_atomics_barriers_and_shared_bytes(count):
    profile = count("tallies")
    assert (profile.atomics, profile.barriers, profile.shared_bytes_per_block) == (120, 6, 64)
    assert profile.line("y", "atomic").global_requests == 6
    assert "tallies<<<3, 40>>>" in repr(profile)
    with pytest.raises(ValueError, match=r"There are: .*\('y', 'atomic'\)"):
        profile.line("x")


@pytest.mark.parametrize("addresses, sectors", [(1, 32), (2, 16), (8, 4), (32, 4)])
def test_atomics_on_one_address_each_take_its_sector(count, addresses, sectors):
    assert count("atomic_spread", addresses).sectors == sectors


def test_the_picture_of_a_request_says_what_was_counted(count):
    load = count("global_stride<float>", 2).line("x")
    assert plots.sectors(load).get_title() == "8 sectors, 50% used"
    with pytest.raises(ValueError, match=r"plots\.sectors"):
        plots.banks(load)
    plt.close("all")


def test_a_roofline_calls_a_point_measured_only_on_the_card_that_timed_it():
    def legend(point, card):
        return plots.gpu_roofline([point], card).get_legend().get_texts()[1].get_text()

    counted, timed = CudaPoint("p", 200, 100), CudaPoint("p", 200, 100, 5e11)
    own = Card("mine", 1e13, 1e12, measured=True)
    assert legend(counted, "A100") == legend(timed, "A100") == "p: bound of 3,110 GFLOP/s"
    assert legend(counted, own) == "p: bound of 2,000 GFLOP/s"
    assert legend(timed, own) == "p: 500 GFLOP/s, measured"
    assert legend(CudaPoint("p", 200, 100, 1.7e8), own) == "p: 0.17 GFLOP/s, measured"
    with pytest.raises(ValueError, match="T4, A100, H100"):
        plots.gpu_roofline([counted], "A1000")
    plt.close("all")


BY_VALUE = """
struct Pair { float a, b; };
__device__ float widen(half x) { return __half2float(x); }
__device__ Pair operator*(Pair p, float by) { return {p.a * by, p.b * by}; }
template <class T> __device__ T same(T x) { return x; }
__device__ float4 ones() { return {1, 1, 1, 1}; }
__device__ Pair halved(Pair p, int times) { return times ? halved(p * 0.5f, times - 1) : p; }
__global__ void k(const half* narrow, const Pair* from, Pair* to, float4* quads) {
  const auto first = [](Pair p) { return p.a; };
  to[0] = from[0] * widen(narrow[0]);
  to[1] = same(from[1]);
  quads[0] = ones();
  const Pair own = halved({first(from[2]), quads[0].w}, 1);
  to[2] = own;
}
void by_value(const half* narrow, const float* from, float* to, float* quads) {
  k<<<1, 1>>>(narrow, (const Pair*)from, (Pair*)to, (float4*)quads);
}"""


def test_a_struct_that_a_call_takes_from_memory_or_returns_to_it_is_counted():
    to, quads = poisoned((6,)), poisoned((4,))
    source = np.arange(6, dtype=np.float32)
    profile = CudaKernel("by_value", BY_VALUE).count(np.full(1, 2, np.float16), source, to, quads)
    assert (profile.findings, to.tolist()) == ((), [0, 2, 2, 3, 2, 0.5])
    assert profile.global_bytes == 2 + 24 + 24 + 16 + 4
