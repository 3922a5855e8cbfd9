"""Puts into words what goes wrong with inline PTX."""

from collections.abc import Callable

from attnlab.backends.cuda.emulator.formatter import (
    RecordFormatter,
    block_of,
    does,
    says,
    thread_of,
    who,
)
from attnlab.running.findings import Raw, Words

_LAPSES = (  # as runtime/copies.h numbers them
    "No cp.async.wait_group lies between the two, and a __syncthreads() does not wait for copies.",
    "A wait came, but it covers only committed copies: put a cp.async.commit_group before it.",
    "A wait came, but wait_group N leaves the newest N groups in flight, and this is one of them.",
    "A wait covers the thread's own copies alone, so a __syncthreads() must come after it.",
)


def _partial_warp(raw: Raw, formatter: RecordFormatter) -> Words:
    why = "A block's size must be a multiple of 32."
    if "other_thread" in raw:
        other = "has returned" if raw["exited"] else "is somewhere else, or came by another call"
        why = (
            f"{thread_of(raw).capitalize()} does, but {thread_of(raw, 'other_')} {other}. Keep it "
            "out of any branch or loop that differs between lanes, and let idle lanes bring zeros."
        )
    return "partial-warp", (
        f"this {raw['instruction']} needs all 32 lanes of a warp, and in {block_of(raw)} only "
        f"{raw['arrived']} reach it. {why}"
    )


def _unwaited(raw: Raw, formatter: RecordFormatter) -> Words:
    owner = "its own" if raw["thread"] == raw["other_thread"] else f"{thread_of(raw, 'other_')}'s"
    return "unwaited", (
        f"{does(raw)} {formatter.element(raw)} while {owner} cp.async may still be writing it. "
        f"{_LAPSES[raw['lapse']]}"
    )


def _misaligned_row(raw: Raw, formatter: RecordFormatter) -> Words:
    place = formatter.element(raw) if raw["region"] else "an address"
    width = raw["width"]
    return "misaligned", (
        f"{who(raw)} gives {raw['instruction']} {place}, but the {width} bytes must start at a "
        f"multiple of {width}. In a 16-bit type, the column and the distance between rows must "
        f"both be multiples of {width // 2}."
    )


EXPLANATIONS: dict[str, Callable[[Raw, RecordFormatter], Words]] = {
    "partial-warp": _partial_warp,
    "unwaited": _unwaited,
    "misaligned-row": _misaligned_row,
    "not-shared": says(
        "out-of-bounds",
        "{who} gives {instruction} an address that is not in shared memory. Take a pointer into a "
        "__shared__ array, and convert it with __cvta_generic_to_shared: a cast will not do.",
    ),
    "not-global": says("api", "{who} gives cp.async a source that is not in global memory."),
    "copy-size": says("api", "cp.async.cg copies 16 bytes, and .ca 4, 8 or 16; not {size_given}."),
    "source-size": says(
        "api", "{who} gives cp.async a source size of {size_given}. It is in bytes, 0 to {most}."
    ),
}
