"""What a report gives as the likely cause of each kind of finding in CUDA."""

from attnlab.backends.cpp.causes import CAUSES as CPP_CAUSES

CUDA_RACE_ADVICE = (
    "Two threads use one address, at least one writes it, and nothing orders them. In a block, put "
    "a __syncthreads() between a write and the reads of it, and another before it is overwritten. "
    "If it is not meant to be shared, check the indices. Across blocks, only an atomic will do."
)
CAUSES = CPP_CAUSES | {
    "race": CUDA_RACE_ADVICE,
    "race/two-writers": (
        "One line has two threads write the same element, which no barrier will fix. Check its "
        "index, and that a tile's rows are at least their length apart. To add to one total, use "
        "an atomic."
    ),
    "uninitialized": (
        "A value is used before it has been set. Outputs, cudaMalloc's memory, shared memory and "
        "local variables all start as garbage."
    ),
    "barrier": "Some threads do not reach a barrier or a shuffle that the others wait at.",
    "partial-warp": "An mma or an ldmatrix is one instruction of a whole warp, and lanes miss it.",
    "unwaited": (
        "A tile is used while a cp.async may still be filling it. Between the two there must be a "
        "commit_group, a wait_group and a __syncthreads(), in that order."
    ),
    "launch": "A GPU would refuse this launch.",
    "misaligned": "A wide load or store needs an address that is a multiple of its size.",
    "host-device": "The host and the device each have their own memory, and the two are mixed up.",
    "leak": "Each cudaMalloc needs its cudaFree, on every way out of the function.",
    "stream": "Some work is not queued on the stream that the function is given.",
    "api": "A CUDA function is given something that it cannot take.",
    "unsupported": "The emulator cannot run this.",
    "host-work": "The work is to be done by a kernel, on the device.",
}
