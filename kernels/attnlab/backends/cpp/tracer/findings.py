"""Puts into words what the tracer saw."""

from attnlab.running.findings import RUNAWAY_ADVICE, AddressContext, Explanation, Raw, Words, says
from attnlab.units import format_bytes


def _verb(raw: Raw) -> str:
    return "Write" if raw["write"] else "Read"


def _memory(raw: Raw, context: AddressContext) -> str:
    if place := context.tensor_at(raw["address"]):
        return f"an element of {place[0]}"
    on_heap = raw["address"] in context.heap
    return "an element of a heap buffer" if on_heap else "a variable or an array"


def _index(raw: Raw, context: AddressContext) -> Words:
    index, shape, axis = raw["index"], raw["shape"], raw["axis"]
    place = context.tensor_at(raw["address"])
    name = "a view"
    if place and context.shared:
        whole = context.shared.tensors[place[0]].values.ndim == len(shape)
        name = place[0] if whole else f"a slice of {place[0]}"
    return "out-of-bounds", (
        f"{_verb(raw)} of {name} at ({', '.join(map(str, index))}), but its shape is {shape}: "
        f"index {index[axis]} is outside axis {axis}."
    )


def _tensor(raw: Raw, context: AddressContext) -> Words:
    place = context.tensor_at(raw["address"])
    if not (place and context.shared):
        return _wild(raw, context)
    name, offset = place
    tensor = context.shared.tensors[name]
    shape = tensor.values.shape
    last = sum((size - 1) * stride for size, stride in zip(shape, tensor.strides, strict=True))
    where = "in a gap between its elements"
    if not 0 <= offset <= last:
        where = "before its first element" if offset < 0 else f"past its last element, at {last}"
    return "out-of-bounds", (
        f"{_verb(raw)} of {name} at offset {offset}, {where}. "
        f"Its shape is {list(shape)} and its strides are {list(tensor.strides)}."
    )


def _wild(raw: Raw, context: AddressContext) -> Words:
    return "out-of-bounds", f"{_verb(raw)} far outside every tensor and buffer."


def _unseen(raw: Raw, context: AddressContext) -> Words:
    """The tracer stops a bad access before it faults, so this is one that it was not told of."""
    return "unseen", (
        f"This touches {_memory(raw, context)} in a way that cannot be counted, as a library "
        "function does, or a struct that is passed by value from where it lies."
    )


def _read_only(raw: Raw, context: AddressContext) -> Words:
    memory = _memory(raw, context)
    return "input-changed", f"Write to {memory}, which is an input. Keep inputs as they are."


def _heap(raw: Raw, context: AddressContext) -> Words:
    buffer = f"a heap buffer of {raw['bytes']} bytes (float[{raw['bytes'] // 4}])"
    if not raw["live"]:
        return "out-of-bounds", f"{_verb(raw)} of {buffer} after it was freed."
    place = f"byte {raw['offset']} (float {raw['offset'] // 4})"
    return "out-of-bounds", f"{_verb(raw)} at {place} of {buffer}."


def _heap_limit(raw: Raw, context: AddressContext) -> Words:
    asked = f"asked for {format_bytes(raw['bytes'] % 2**64)} on top of {format_bytes(raw['live'])}"
    limit = format_bytes(raw["limit"])
    return "memory", f"The kernel {asked}; the limit is {limit}. {RUNAWAY_ADVICE}"


def _race(raw: Raw, context: AddressContext) -> Words:
    first = f"thread {raw['other_thread']} {'writes' if raw['other_write'] else 'reads'}"
    if raw["other_thread"] == raw["thread"]:
        first = first.replace(f"thread {raw['thread']}", "one thread")
    second = f"thread {raw['thread']} {'writes' if raw['write'] else 'reads'}"
    return "race", (
        f"Data race: {first} {_memory(raw, context)} and {second} it, with no barrier "
        "or lock between them."
    )


def _unwritten(raw: Raw, context: AddressContext) -> Words:
    return "uninitialized", f"Read of {_memory(raw, context)} that was never written."


EXPLANATIONS: dict[str, Explanation] = {
    "index": _index,
    "tensor": _tensor,
    "wild": _wild,
    "read-only": _read_only,
    "heap": _heap,
    "heap-limit": _heap_limit,
    "race": _race,
    "unwritten": _unwritten,
    "array": says("out-of-bounds", "Index {index} is outside a local array."),
    "foreign": says("out-of-bounds", "Write to memory that is not the kernel's own."),
    "segfault-at-tensor": _unseen,
    "bad-free": says("crash", "Memory was freed twice, or was never allocated."),
    "captures": says(
        "crash",
        "A parallel region uses over {limit} outer variables. Move its body to a function.",
    ),
}
