"""Puts into words what the emulator saw. docs/emulator.md lists the kinds."""

import re
from collections.abc import Callable

from attnlab.backends.cuda.emulator import ptx_findings
from attnlab.backends.cuda.emulator.formatter import (
    SPACES,
    VERBS,
    RecordFormatter,
    block_of,
    does,
    says,
    thread_of,
    who,
)
from attnlab.backends.cuda.emulator.profile import format_size
from attnlab.backends.cuda.emulator.refusals import unsupported
from attnlab.errors import Finding
from attnlab.running.findings import Raw, Words, fields_of

_ATOMIC = 2  # as a record's op
# Reported from inside a kernel's host stub, whose caller is the line that matters.
_AT_THE_LAUNCH = ("launch", "no-configuration")
_OPT_IN = "cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes)"

NOTES = {
    "no-time": "cudaEventElapsedTime gives 0 here: the emulator's time says nothing about a GPU's.",
    "streams": "Streams run in the order of the host's calls. Races between streams are not found.",
    "no-clock": "A kernel's clock only counts its own calls here: it says nothing about time.",
    "no-registers": (
        "Occupancy queries assume 32 registers a thread here. On a card, more may lower it."
    ),
    "out-of-memory": "An allocation failed: 1 GiB of the emulated card's memory is free.",
}


_RACE_ADVICE = {
    "lost-update": (
        "One update can undo another: use atomicAdd, or give each thread its own element."
    ),
    "two-writers": "Let one thread write each element: check the index, the step and the if.",
    "across-blocks": "Nothing orders two blocks, not even __syncthreads().",
    "no-fence": (
        "Nothing orders two blocks, not even __syncthreads(). To hand data on, write it, call "
        "__threadfence(), and only then do the atomic."
    ),
    "no-barrier": "No __syncthreads() lies between the two, so either may come first.",
    "no-warp-barrier": (
        "No __syncthreads() or __syncwarp() lies between the two, so either may come first."
    ),
}


def _space(raw: Raw) -> str:
    return "shared" if SPACES[raw["region"]["space"]] == "shared" else "global"


def _race(raw: Raw, formatter: RecordFormatter) -> Words:
    first = f"{who(raw, 'other_')} {VERBS[raw['other_op']]} {formatter.element(raw)}"
    advice = _RACE_ADVICE[_reason_for_race(raw, formatter)]
    return "race", f"race in {_space(raw)} memory: {first}, and {does(raw)} it. {advice}"


def _reason_for_race(raw: Raw, formatter: RecordFormatter) -> str:
    line, other_line = (formatter.lines.line(raw[key]) for key in ("frames", "other_frames"))
    if line and line == other_line:
        statement = re.sub(r"for \([^;]*;[^;]*;[^)]*\)", "", line.text)
        if _space(raw) == "global" and re.search(r"[-+]=|\+\+|--", statement):
            return "lost-update"
        if raw["op"] == raw["other_op"]:
            return "two-writers"
    if raw["block"] != raw["other_block"]:
        is_released = raw["has_atomics"] and _ATOMIC not in (raw["op"], raw["other_op"])
        return "no-fence" if is_released else "across-blocks"
    return "no-warp-barrier" if raw["same_warp"] else "no-barrier"


def _barrier(raw: Raw, formatter: RecordFormatter) -> Words:
    reach = (
        f"only {raw['arrived']} of the {raw['threads']} threads of {block_of(raw)} reach this "
        f"__syncthreads(): {thread_of(raw)} does, but {thread_of(raw, 'other_')}"
    )
    if not raw["diverged"]:
        return "barrier", (
            f"{reach} has returned. The barrier does not wait for it, and it no longer does its "
            "share of the block's loads and stores. Keep every thread that has a share alive, and "
            "keep barriers out of any branch or loop that differs between threads."
        )
    other = (
        "goes on without it" if raw["exited"] else "waits at another one, or came by another call"
    )
    return "barrier", (
        f"{reach} {other}. Keep barriers out of any branch or loop that differs between threads."
    )


def _stuck_barrier(raw: Raw, formatter: RecordFormatter) -> Words:
    why = "Other threads of the block wait at a barrier with another number."
    if raw["expected"]:
        why = f"{raw['pending']} of the {raw['expected']} arrivals that it expects never come."
    return "barrier", f"{who(raw)} waits at this barrier for ever. {why}"


def _deadlock(raw: Raw, formatter: RecordFormatter) -> Words:
    return "barrier", (
        f"{who(raw)} waits in a warp operation for the lanes {raw['mask']:#010x}, but "
        f"{thread_of(raw, 'other_')} never joins it. Every lane in the mask must make the same "
        "call with the same mask."
    )


def _outside(raw: Raw, formatter: RecordFormatter) -> Words:
    region = raw["region"]
    if region["freed"]:
        return "out-of-bounds", f"{does(raw)} {formatter.name(region)} after it was freed."
    offset = raw["address"] - region["begin"]
    if region["tensor"] >= 0:
        inside = "in a gap between its elements" if 0 <= offset < region["bytes"] else "outside it"
        return "out-of-bounds", f"{does(raw)} {formatter.element(raw)}, which is {inside}."
    message = f"{does(raw)} {formatter.element(raw)}, which has {region['bytes']} bytes."
    if region["dynamic"]:
        message += " Its size, in bytes, is the third argument in <<< >>>."
    return "out-of-bounds", message


def _bad_index(raw: Raw, formatter: RecordFormatter) -> Words:
    index, shape = raw["index"], raw["shape"]
    axis = next(n for n, size in enumerate(shape) if not 0 <= index[n] < size)
    name = formatter.name(raw["region"]) if raw["region"] else "a view"
    tensors = formatter.context.shared.tensors if formatter.context.shared else {}
    if name in tensors and tensors[name].values.ndim != len(shape):
        name = f"a slice of {name}"
    return "out-of-bounds", (
        f"{does(raw)} {name} at ({', '.join(map(str, index))}), but its shape is {shape}: "
        f"index {index[axis]} is outside axis {axis}."
    )


def _wild(raw: Raw, formatter: RecordFormatter) -> Words:
    if 0 <= raw["address"] < 2**24:
        return "out-of-bounds", f"{does(raw)} through a null pointer. Did cudaMalloc succeed?"
    why = "An unsigned index, as threadIdx and blockIdx are, wraps round if it goes below 0."
    return "out-of-bounds", f"{does(raw)} far outside every allocation. {why}"


def _misaligned(raw: Raw, formatter: RecordFormatter) -> Words:
    place = formatter.element(raw) if raw["region"] else "an address"
    return "misaligned", (
        f"{who(raw)} uses {place} as a type that must start at a multiple of {raw['width']} bytes."
    )


def _unwritten(raw: Raw, formatter: RecordFormatter) -> Words:
    is_shared = SPACES[raw["region"]["space"]] == "shared"
    why = (
        "Shared memory starts as garbage in every block."
        if is_shared
        else "Device memory does not start as zeros: fill it first, or cudaMemset it."
    )
    if raw["follows_written"] and not is_shared:
        why = "The bytes just before it were: is a size too small? CUDA's sizes are in bytes."
    return "uninitialized", f"{does(raw)} {formatter.element(raw)}, which was never written. {why}"


def _launch(raw: Raw, formatter: RecordFormatter) -> Words:
    x, y, z = raw["block_size"]
    why = {
        "empty": "a grid or a block cannot be empty. Round the number of blocks up, and "
        "if there is no work at all, skip the launch",
        "block": f"a block has at most 1024 threads, and 64 along z, and this has {x * y * z}",
        "grid": "a grid has at most 65,535 blocks along y and z, and 2^31 - 1 along x",
        "bounds": f"its __launch_bounds__ allow {raw['max_threads']} threads",
        "static-shared": f"it has {raw['static']:,} bytes of static shared memory, used or not, "
        f"and nvcc allows 49,152. Only dynamic shared memory can go beyond that, after {_OPT_IN}",
        "shared": f"it asks for {raw['dynamic']:,} bytes of dynamic shared memory, and beside its "
        f"{raw['static']:,} bytes of static it may have {raw['limit']:,}. Use less, or first call "
        f"{_OPT_IN}",
        "cooperative": "all the blocks of a cooperative launch must fit on the card at once. Size "
        "the grid by cudaOccupancyMaxActiveBlocksPerMultiprocessor",
    }[raw["why"]]
    sizes = f"{format_size(raw['grid_size'])}, {format_size(raw['block_size'])}"
    return "launch", f"a GPU refuses to launch {raw['kernel']}<<<{sizes}>>>: {why}."


def _refused(raw: Raw, formatter: RecordFormatter) -> Words:
    return "unsupported", str(unsupported(raw["name"]))


def _bad_free(raw: Raw, formatter: RecordFormatter) -> Words:
    call, region = raw["call"], raw["region"]
    if not region:
        return "host-device", f"{call} is given a pointer that no CUDA allocation returned."
    if region["freed"]:
        return "api", f"{call} is given {formatter.name(region)}, which was freed already."
    if SPACES[region["space"]] == "pinned" or call == "cudaFreeHost":
        return "host-device", "cudaFreeHost frees what cudaMallocHost gave, and cudaFree the rest."
    return (
        "api",
        f"{call} is given {formatter.element(raw)}, which is not the start of an allocation.",
    )


def _copy_outside(raw: Raw, formatter: RecordFormatter) -> Words:
    region = raw["region"]
    name = formatter.name(region) if region else "a host buffer"
    if region and region["freed"]:
        return "out-of-bounds", f"the {raw['role']} of {raw['call']}, {name}, was freed already."
    start = f" from byte {raw['offset']}" if raw["offset"] else ""
    return "out-of-bounds", (
        f"the {raw['role']} of {raw['call']}, {name}, has {raw['room']:,} bytes, and the call asks "
        f"for {raw['bytes']:,}{start}."
    )


def _wrong_side(wanted: str, found: str) -> Callable[[Raw, RecordFormatter], Words]:
    def explain(raw: Raw, formatter: RecordFormatter) -> Words:
        order = " The destination comes first, then the source." * ("Memcpy" in raw["call"])
        return "host-device", (
            f"the {raw['role']} of this {raw['call']} must be {wanted} memory, but it is {found} "
            f"memory.{order}"
        )

    return explain


_EXPLANATIONS: dict[str, Callable[[Raw, RecordFormatter], Words]] = {
    "race": _race,
    "not-synchronised": says(
        "race",
        "{does} {memory} while the GPU may be using it. First wait for that work, as "
        "cudaDeviceSynchronize() does. A copy within the device, or an event recorded earlier, "
        "is no such wait.",
    ),
    "barrier": _barrier,
    "deadlock": _deadlock,
    "stuck-barrier": _stuck_barrier,
    "grid-barrier": says(
        "barrier", "some blocks wait here for the whole grid, and others have ended."
    ),
    "not-cooperative": says(
        "launch", "{who} waits for the whole grid, which needs cudaLaunchCooperativeKernel."
    ),
    "unset-barrier": says("barrier", "{who} uses a barrier that this block has not initialised."),
    "too-many-arrivals": says(
        "barrier", "{who} brings {count} arrivals to a barrier that expects {pending} more."
    ),
    "named-barrier": says(
        "barrier",
        "a barrier's number is 0 to 15 and its count a multiple of 32, not {number} and {count}.",
    ),
    "exited-lane": says(
        "barrier",
        "{who} shuffles from lane {lane}, which has returned. Keep the whole warp alive, and let "
        "idle lanes bring a neutral value.",
    ),
    "not-in-mask": says("barrier", "{who} is lane {lane}, which its own mask {mask:#010x} omits."),
    "shuffle-width": says("api", "a shuffle's width is 1, 2, 4, 8, 16 or 32, not {width}."),
    **ptx_findings.EXPLANATIONS,
    "not-implemented": says("not-implemented", "this function is still a stub."),
    "outside": _outside,
    "index": _bad_index,
    "wild": _wild,
    "array": says("out-of-bounds", "{who} uses index {index} of an array of type {type}."),
    "foreign": says("out-of-bounds", "the host writes to memory that is not its own."),
    "foreign-local": says("out-of-bounds", "{does} beyond its own local variables."),
    "read-only": says("input-changed", "{does} {memory}, which is read-only."),
    "misaligned": _misaligned,
    "unwritten": _unwritten,
    "unset-local": says(
        "uninitialized", "{who} reads a local variable or array that it never set."
    ),
    "unset-variable": says(
        "uninitialized", "{who} stores a value that comes from a variable that was never set."
    ),
    "absent-lane": says(
        "uninitialized",
        "{who} stores a value that a shuffle took from a lane outside its mask or its block.",
    ),
    "unwritten-on-host": says(
        "uninitialized", "the host reads a value that it copied from device memory never written."
    ),
    "copy-unwritten": says("uninitialized", "{call} reads {memory}, but nothing has written it."),
    "host-pointer-on-device": says(
        "host-device",
        "{does} the host's memory, which a GPU cannot reach. Give kernels memory from cudaMalloc.",
    ),
    "device-pointer-on-host": says(
        "host-device", "{does} {memory}, which is device memory. Copy it with cudaMemcpy."
    ),
    "host-free": says("host-device", "{memory} is given to free or delete. Use cudaFree."),
    "host-constant": says(
        "host-device",
        "{who} uses the host's constant {name} by reference, as std::min and std::max do. nvcc "
        "rejects that: in device code it has a value, but no address. Pass a copy, such as "
        "+{name}.",
    ),
    "device-call-on-host": says("host-device", "the host calls what only a kernel can."),
    "local-atomic": says("api", "{who} uses an atomic on a local variable."),
    "symbol-as-pointer": says(
        "host-device",
        "{call} is given {memory} as a pointer, but on the host it is only a name. Use "
        "cudaMemcpyToSymbol, cudaMemcpyFromSymbol or cudaGetSymbolAddress.",
    ),
    "default-stream": says(
        "stream",
        "{call} goes to the default stream, so it can overtake the caller's work. Pass on the "
        "stream that the function is given, in <<<blocks, threads, bytes, stream>>> or to "
        "cudaMemsetAsync.",
    ),
    "copy-wants-device": _wrong_side("device", "host"),
    "copy-wants-host": _wrong_side("host", "device"),
    "copy-outside": _copy_outside,
    "copy-to-input": says("input-changed", "{call} writes {memory}, which is an input."),
    "null-argument": says("api", "{call} is given a null pointer."),
    "not-a-symbol": says("api", "a symbol must be a __device__ or __constant__ variable itself."),
    "bad-handle": says("api", "{call} is given a stream or an event that is not ready for use."),
    "untimed-event": says(
        "api", "cudaEventElapsedTime is given an event that has cudaEventDisableTiming."
    ),
    "unrecorded-event": says(
        "api", "cudaEventElapsedTime is given an event that was never recorded."
    ),
    "not-a-kernel": says("api", "this call is given a function that is not __global__."),
    "bad-free": _bad_free,
    "leak": says("leak", "the {size} allocated here are never freed."),
    "launch": _launch,
    "opt-in-limit": says(
        "launch",
        "a block can have 166,912 bytes (163 KiB) of shared memory at most. This asks for "
        "{dynamic:,} dynamic bytes, beside the kernel's {static:,} static ones.",
    ),
    "constant-limit": says("launch", "with {name}, __constant__ memory is {size}: over 64 KiB."),
    "no-configuration": says("launch", "the kernel {kernel} is called without <<<grid, block>>>."),
    "assert": says("assert", "{who} failed an assert, or called __trap()."),
    "injected": says("injected", "{call} was made to fail"),
    "refused": _refused,
    "nested-launch": says("unsupported", "{who} calls a kernel. Only the host can here."),
    "bad-device-free": says("api", "{who} frees what is not the start of a live allocation."),
    "host-memory": says("memory", "the host asked for {size}, and could not have it."),
    "too-long": says("timeout", "the emulator stops after 2^32 blocks and barriers."),
}


def explain(raw: Raw, formatter: RecordFormatter) -> Finding:
    kind, message = _EXPLANATIONS[raw["kind"]](raw, formatter)
    skip = int(raw["kind"] in _AT_THE_LAUNCH or raw.get("call") == "the launch")
    stacks = [raw[key] for key in ("other_frames", "frames") if key in raw]
    lines = filter(None, (formatter.lines.line(frames, skip) for frames in stacks))
    memory = formatter.name(raw.get("region"), raw.get("address"))
    if (
        not message.startswith(("cuda", f"{memory} ")) and raw["kind"] != "refused"
    ):  # these are code
        message = message[0].upper() + message[1:]
    reason = _reason_for_race(raw, formatter) if raw["kind"] == "race" else raw["kind"]
    fields = fields_of(raw, memory=raw.get("region") and memory)
    origin = formatter.lines.line((raw.get("region") or {}).get("frames", []))
    origin = origin.callers[-1] if origin and origin.callers else origin  # a helper serves them all
    return Finding(kind, message, tuple(dict.fromkeys(lines)), reason, fields, origin)
