"""Puts into words what the runner or the crash guard saw."""

import signal
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from attnlab.errors import Finding
from attnlab.running.limits import Limits
from attnlab.running.lines import LineTable
from attnlab.running.shared_memory import SharedTensors
from attnlab.units import format_bytes

Raw = Mapping[str, Any]
Words = tuple[str, str]  # a finding's kind and its message

RUNAWAY_ADVICE = "Look for an allocation in a loop that is never freed, or a size computed wrongly."
SEGFAULTS = ("segfault", "segfault-at-null", "segfault-at-tensor")  # as a finding's reason
_REASONS = {signal.SIGALRM: "timeout", signal.SIGFPE: "division-by-zero", signal.SIGABRT: "abort"}


@dataclass
class AddressContext:
    """What is needed to make sense of an address."""

    lines: LineTable
    limits: Limits
    shared: SharedTensors | None = None
    base: int = 0
    heap: range = range(0)

    def tensor_at(self, address: int) -> tuple[str, int] | None:
        return self.shared.nearest(address - self.base) if self.shared else None


Explanation = Callable[[Raw, AddressContext], Words]


def fields_of(raw: Raw, **more: Any) -> dict[str, Any]:
    """A record's facts, less its addresses, which differ from run to run."""
    kept = (key for key in raw if not key.endswith(("kind", "frames", "address", "region")))
    return {key: raw[key] for key in kept} | {key: value for key, value in more.items() if value}


def explain(raw: Raw, context: AddressContext, more: Mapping[str, Explanation] = {}) -> Finding:
    """`more` words the records that an instrumented build's runtime adds."""
    if raw["kind"] == "died" and raw["status"] < 0:
        raw = {"kind": "signal", "signal": -raw["status"]}
    reason = _reason_for_signal(raw, context) if raw["kind"] == "signal" else raw["kind"]
    kind, message = (more.get(reason) or _EXPLANATIONS[reason])(raw, context)
    if origin := context.lines.line(raw.get("allocation_frames", [])):
        message += f" The buffer was allocated in {origin.cell}, line {origin.line}."
    stacks = [raw[key] for key in ("other_frames", "frames") if key in raw]
    lines = tuple(dict.fromkeys(filter(None, map(context.lines.line, stacks))))
    place = context.tensor_at(raw["address"]) if "address" in raw else None
    return Finding(kind, message, lines, reason, fields_of(raw, memory=place and place[0]), origin)


def _reason_for_signal(raw: Raw, context: AddressContext) -> str:
    if raw["signal"] not in (signal.SIGSEGV, signal.SIGBUS):
        return _REASONS.get(raw["signal"], "signal")
    if "address" in raw and context.tensor_at(raw["address"]):
        return "segfault-at-tensor"
    return "segfault-at-null" if raw.get("address", 2**16) < 2**16 else "segfault"


def _segfault_at_tensor(raw: Raw, context: AddressContext) -> Words:
    place = context.tensor_at(raw["address"])
    assert place
    return "out-of-bounds", (
        f"Segmentation fault at element {place[1]} from the start of {place[0]}: "
        "that is outside the tensor, or a write to an input."
    )


def _timeout(raw: Raw, context: AddressContext) -> Words:
    seconds = min(context.limits.seconds, context.limits.cpu_seconds)
    return "timeout", (
        f"The kernel was still running after {seconds:g} s, and was stopped. "
        "Look for a loop whose variable never reaches its end."
    )


def says(kind: str, template: str) -> Explanation:
    """`template` may name the record's fields."""
    return lambda raw, _: (kind, template.format(**raw))


_EXPLANATIONS: dict[str, Explanation] = {
    "timeout": _timeout,
    "segfault-at-tensor": _segfault_at_tensor,
    "segfault-at-null": says(
        "crash",
        "Segmentation fault through a null or invalid pointer: an empty std::vector, a malloc "
        "that failed, or a pointer that was overwritten.",
    ),
    "segfault": says(
        "crash",
        "Segmentation fault. Either an index is far out of range, or the stack (about 8 MiB) "
        "overflowed, from a large local array or endless recursion. Large arrays belong in a "
        "std::vector.",
    ),
    "division-by-zero": says(
        "crash", "The kernel divided an integer by zero. Check each / and % on sizes."
    ),
    "abort": says(
        "crash",
        "The kernel aborted: an assert failed, an exception left a parallel region, or the heap "
        "was overrun.",
    ),
    "signal": lambda raw, _: (
        "crash",
        f"The kernel was ended by a signal: {signal.strsignal(raw['signal'])}.",
    ),
    "died": says("exit", "The kernel ended its process with exit({status}). Use return instead."),
    "bad-alloc": says("memory", f"An allocation was too large to be granted. {RUNAWAY_ADVICE}"),
    "memory": lambda _, context: (
        "memory",
        f"The kernel was stopped at its limit of {format_bytes(context.limits.memory)}. "
        f"{RUNAWAY_ADVICE}",
    ),
    "exception": says("crash", "The kernel threw an exception: {message}"),
    "cuda-error": says("cuda-error", "CUDA reported: {message}."),
    "unloadable": says("crash", "The kernel could not be loaded: {message}"),
    "not-implemented": says(
        "not-implemented",
        "The kernel reached not_implemented(). Put your code in place of that line.",
    ),
}
