"""The emulator's counters beside Nsight Compute's. Add -s to see both.

Run these with the GPU to themselves: ncu can fail beside other tools.
"""

import csv
from collections import Counter, defaultdict
from pathlib import Path

import pytest

import attnlab
from tests.gpu.tools import PRELUDE, built, find_tool, finished
from tests.kernels.cuda.test_counts import CODE, NUMBERS

pytestmark = pytest.mark.gpu

GLOBAL = ("ld", "st", "atom", "red")
# Each metric, the counter that it goes to, and its sign there. The banks' own counter of conflicts
# also counts waits for other traffic, so conflicts are wavefronts beyond the fewest possible.
METRICS = {
    **{f"l1tex__t_requests_pipe_lsu_mem_global_op_{x}.sum": ("global_requests", 1) for x in GLOBAL},
    **{f"l1tex__t_sectors_pipe_lsu_mem_global_op_{x}.sum": ("sectors", 1) for x in GLOBAL},
    "memory_l1_wavefronts_shared": ("bank_conflicts", 1),
    "memory_l1_wavefronts_shared_ideal": ("bank_conflicts", -1),
}
COUNTERS = ("global_requests", "sectors", "bank_conflicts")
STRIDES = {
    "global_stride<float>": (0, 1, 2, 32),
    "global_stride<float4>": (1, 2),
    "shared_stride<float>": (0, 1, 2, 3, 16, 32),
    "shared_stride<char>": (1, 8),
    "shared_stride<float2>": (1, 2),
    "shared_stride<float4>": (1, 2, 8),
    "atomic_spread": (1, 2, 8, 32),
}
PATTERNS = [(name, stride, 0) for name in NUMBERS for stride in STRIDES.get(name, [1])]
PATTERNS += [("global_stride<float>", 1, 1), ("global_stride<float>", -1, 31)]
# The emulator counts the source. nvcc may merge the branches' loads, and unroll the ragged loop.
REWRITTEN = {"two_branches", "ragged_loop"}


def profiled(*command):
    """The card's counters for each launch."""
    options = ["--clock-control=none", "--csv", "--print-units=base"]
    code, output = finished(find_tool("ncu"), *options, "--metrics", ",".join(METRICS), *command)
    if "ERR_NVGPUCTRPERM" in output:
        pytest.skip("the driver does not let this user read the GPU's counters")
    assert code == 0, output
    launches = defaultdict(Counter)
    for row in csv.DictReader(line for line in output.splitlines() if line.startswith('"')):
        counter, sign = METRICS[row["Metric Name"]]
        launches[row["ID"]][counter] += sign * int(row["Metric Value"].split()[0].replace(",", ""))
    return list(launches.values())


def differences(names, source, arguments=()):
    emulated = attnlab.run_cuda(source, arguments).profile.launches
    measured = profiled(built(source, source.parent), *arguments)
    found = {}
    for name, ours, theirs in zip(names, emulated, measured, strict=True):
        pairs = {counter: (getattr(ours, counter), theirs[counter]) for counter in COUNTERS}
        print(name, pairs)
        found |= {(name, counter): pair for counter, pair in pairs.items() if pair[0] != pair[1]}
    return found


def test_the_patterns_cost_what_the_emulator_counts(tmp_path):
    main = Path(__file__).with_name("patterns_main.cu").read_text()
    (tmp_path / "all.cu").write_text("\n".join([PRELUDE, CODE, main]))
    arguments = [str(word) for name, *rest in PATTERNS for word in (NUMBERS[name], *rest)]
    found = differences(PATTERNS, tmp_path / "all.cu", arguments)
    assert {key: pair for key, pair in found.items() if key[0][0] not in REWRITTEN} == {}


def test_the_references_cost_what_the_emulator_counts(references):
    names = ["attention, D = 256", "attention in half, D = 33", "attention, D = 64", "trace"]
    assert differences(names, references) == {}
