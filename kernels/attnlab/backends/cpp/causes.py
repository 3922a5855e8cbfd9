"""What a report gives as the likely cause of each kind of finding in C++."""

RACE_ADVICE = (
    "Threads share something that they write. Whatever is declared outside the parallel region "
    "is shared, so declare buffers and sums inside it. If the race is on an output, several "
    "threads do the same work: inside a region write `omp for`, not `omp parallel for`. If each "
    "has a slot in a shared array, check that no two get the same index."
)
UNDEFINED_BEHAVIOUR = (
    "This passes unoptimised and fails optimised, so the code relies on undefined behaviour: most "
    "often a variable that was never set, or an int that overflows."
)
OTHER_WIDTH = (
    "This passes with vectors of 8 lanes and fails with {width}, which other processors have. Look "
    "for an 8 or a 24 that should come from vec::width."
)
CAUSES = {
    "unwritten": (
        "Some outputs were never written. They start as NaN, not as 0: give every element a "
        "value, the zeros too."
    ),
    "uninitialized": (
        "A value is used before it has been set. Outputs, new[], malloc and local arrays do not "
        "start as zeros. Either a sum is not cleared first, or an earlier loop skips this element."
    ),
    "race": RACE_ADVICE,
    "out-of-bounds": (
        "An index leaves its tensor or buffer. Check how that line's indices are worked out, and "
        "the bounds of its loops."
    ),
    "input-changed": "The kernel uses an input as scratch space. Allocate a buffer of its own.",
    "assert": "An assert failed in the kernel.",
    "timeout": "A loop does not end.",
    "memory": "The kernel allocates without bound.",
    "not-implemented": "This part of the answer is still the stub.",
    "unseen": (
        "The tracer did not see every access to the tensors, so nothing can be counted. Read and "
        "write them in the cell's own loops, or with memcpy, std::copy and vec::load."
    ),
}
