"""How many blocks of a kernel fit on one SM of the emulated card, by NVIDIA's rules."""

from dataclasses import dataclass

from attnlab.backends.cuda.emulator.profile import WARP

# emulator/runtime/card.h gives programs the same numbers.
CARD = "A100"
ARCHITECTURE = 80
SMS = 108
REGISTERS = 65536
MAX_WARPS, MAX_BLOCKS = 64, 32
SHARED_BYTES, RESERVED_SHARED_BYTES = 164 * 1024, 1024

_SCHEDULERS = 4  # each has its own quarter of the registers
_REGISTER_UNIT, _SHARED_UNIT = 256, 128  # what a warp and a block are given at a time


@dataclass(frozen=True)
class Occupancy:
    blocks: int  # resident at once; with 0, the launch fails
    warps: int
    limit: str  # registers, shared memory, threads or blocks

    @property
    def share(self) -> float:
        return self.warps / MAX_WARPS


def _rounded_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit


def occupancy(registers: int, threads: int, shared_bytes: int) -> Occupancy:
    """`registers` are one thread's, and the other two are a block's."""
    warps = _rounded_up(threads, WARP) // WARP
    of_a_warp = _rounded_up(max(registers, 1) * WARP, _REGISTER_UNIT)
    fitting = {
        "threads": MAX_WARPS // warps,
        "blocks": MAX_BLOCKS,
        "registers": REGISTERS // _SCHEDULERS // of_a_warp * _SCHEDULERS // warps,
        "shared memory": SHARED_BYTES
        // _rounded_up(shared_bytes + RESERVED_SHARED_BYTES, _SHARED_UNIT),
    }
    limit = min(fitting, key=fitting.__getitem__)
    return Occupancy(fitting[limit], fitting[limit] * warps, limit)
