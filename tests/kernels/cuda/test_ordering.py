"""Barriers of every kind, and the host's waits: each rule has a case on either side of it."""

import re
from pathlib import Path

import pytest

from attnlab.backends.cuda.emulator.build import Sources, build_program
from attnlab.backends.cuda.emulator.program import run_built

PROGRAM = Path(__file__).with_name("ordering.cu")
IN_SHARED, IN_GLOBAL = ("race", "in shared memory"), ("race", "in global memory")
TOO_SOON = ("race", "while the GPU may be using it")
CASES = {
    "idle warps return": None,
    "needed warps return": ("barrier", "thread 32 has returned"),
    "threads go round it": ("barrier", "thread 16 goes on without it"),
    "threads end after a loop": None,
    "the last thread reads": IN_GLOBAL,
    "a semaphore": None,
    "beyond a kernel's allocation": ("out-of-bounds", "which has 8 bytes"),
    "a kernel frees twice": ("api", "not the start of a live allocation"),
    "a kernel never frees": ("leak", "8 bytes"),
    "the last ticket resets": None,
    "the last block resets": IN_GLOBAL,
    "lanes store one value": None,
    "lanes store their own": IN_SHARED,
    "warps store one value": IN_SHARED,
    "a store after ldmatrix": None,
    "a store before ldmatrix": IN_SHARED,
    "another warp's store": IN_SHARED,
    "through two barriers": None,
    "a reader at no barrier": IN_SHARED,
    "a write after arriving": IN_SHARED,
    "too few arrive": ("barrier", "32 of the 96 arrivals"),
    "an odd count": ("barrier", "not 1 and 50"),
    "a copy waited for": None,
    "a copy not waited for": ("unwaited", "may still be writing"),
    "a barrier not initialised": ("barrier", "has not initialised"),
    "a released flag": None,
    "a relaxed flag": IN_GLOBAL,
    "within a tile": None,
    "beyond a tile": IN_SHARED,
    "a plain launch": ("launch", "needs cudaLaunchCooperativeKernel"),
    "one block waits": ("barrier", "others have ended"),
    "too many blocks": ("launch", "fit on the card at once"),
    "a constant's value": None,
    "a constant's address": ("host-device", "Pass a copy, such as +kLimit"),
    "a reference to managed memory": None,
    "a reference to the host": ("host-device", "the host's memory"),
    "its own stream": None,
    "another stream": TOO_SOON,
    "the default stream": None,
    "a non-blocking stream": TOO_SOON,
    "a later event": None,
    "an older event": TOO_SOON,
    "through an event": None,
    "a copy to the host": None,
    "a copy within the device": TOO_SOON,
    "another element": None,
    "both only read": None,
    "a source reused": TOO_SOON,
    "the next chunk": None,
    "between the rows": None,
    "the second row": TOO_SOON,
    "within the host": None,
}


@pytest.fixture(scope="module")
def run():
    built = build_program(Sources([PROGRAM]))
    return lambda name: run_built(built, [name])


def test_every_case_is_in_the_program():
    named = re.findall(r'if \(is\("(.*?)"\)\)', PROGRAM.read_text())
    assert set(named) == {*CASES, "printing"}


@pytest.mark.parametrize("name", CASES)
def test_a_case(name, run):
    result = run(name)
    assert result.exit_code == 0, result
    if not CASES[name]:
        assert result.findings == (), result
    else:
        kind, words = CASES[name]
        assert (result.findings[0].kind, words in result.findings[0].message) == (kind, True), (
            result
        )
        assert result.findings[0].locations


def test_a_warps_lanes_print_together_unless_one_holds_the_others_up(run):
    assert run("printing").stdout == "aabb01"
