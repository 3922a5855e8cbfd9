"""What the CUDA exercises share."""

from collections.abc import Callable, Iterable

import numpy as np

from attnlab.backends.cuda.causes import CUDA_RACE_ADVICE
from attnlab.backends.cuda.emulator.profile import Line, Profile
from attnlab.errors import Finding
from attnlab_grader.exercises.model import Budget, Case, CudaProbe, Reading

SCALAR_SHARE = 0.1


def costliest(profile: Profile, waste: Callable[[Line], int]) -> Finding | None:
    line = max(profile.lines, key=waste)
    if not waste(line):
        return None
    requests = line.global_requests + line.shared_requests
    cost = (
        f"{line.sectors / requests:.3g} sectors"
        if line.sectors
        else f"{line.bank_conflicts / requests:.3g} conflicts"
    )
    message = f"This line's {line.action} of {line.memory} costs most: {cost} a request on average."
    return Finding("cost", message, (line.location,))


def conflicts_of(profile: Profile, allowed_a_request: float = 0.0) -> Reading:
    text = f"{profile.bank_conflicts:,} conflicts in {profile.shared_requests:,} requests"
    within = profile.bank_conflicts <= allowed_a_request * profile.shared_requests
    return Reading(within, text, costliest(profile, lambda line: line.bank_conflicts))


def on_tensor_cores(profile: Profile, flops: int) -> Reading:
    """Both parts are set against the products' own `flops`, so that idle mma earn nothing."""
    tensor, scalar = profile.tensor_flops / flops, profile.scalar_flops / flops
    text = f"mma do {tensor:.0%} of the FLOPs needed, and the lanes {scalar:.1%}"
    return Reading(tensor >= 1 and scalar <= SCALAR_SHARE, text)


def race_free(
    points: int, cases: Callable[[np.random.Generator], Iterable[Case]], requires: tuple[str, ...]
) -> Budget:
    """A race in any family's case costs these points too."""

    def measure(probe: CudaProbe, rng: np.random.Generator) -> Reading:
        for case in cases(rng):
            if race := probe(case).finding("race"):
                return Reading(False, f"a race at {case.description}", race)
        return Reading(True, "none found")

    summary = "no race in shared or global memory, in any case"
    return Budget("race", summary, points, measure, CUDA_RACE_ADVICE, requires)
