"""The backward pass and a whole training step, beside torch."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch.nn.functional import scaled_dot_product_attention

from attnlab import training
from attnlab.benchmarks import prefill
from attnlab.benchmarks.peers import torch_backward_ways
from attnlab.errors import AttnlabError
from attnlab.library.api import attention
from attnlab.oracles.autograd import attention_oracle
from attnlab.timing import harness
from attnlab.timing.harness import Call, Row
from attnlab.timing.points import attention_flops

PRODUCTS = 5 / 2  # of the backward pass, for each of the forward's
# The lesson's model, and one in which attention is most of the work. Each has a batch size.
MODELS: list[tuple[int, dict[str, int]]] = [
    (16, {"width": 64, "heads": 4, "context": 64}),
    (1, {"width": 256, "heads": 4, "context": 2048}),
]


def backward_of(out: torch.Tensor, leaves: Sequence[torch.Tensor], d_out: torch.Tensor) -> Call:
    return partial(torch.autograd.grad, out, leaves, d_out, retain_graph=True)


def validate(
    name: str, attend: Callable[..., torch.Tensor], qkv: list[torch.Tensor], causal: bool
) -> None:
    """With a d_out of zeros but in a few rows, the oracle needs only those."""
    (q, k, v), rows = qkv, prefill.sample_rows(qkv[0].shape[2])
    visible = torch.arange(k.shape[2]) <= rows[:, None] if causal else None
    expected = attention_oracle(q[:, :, rows], k, v, mask=visible)
    d_out = harness.random_tensor(*expected.shape, seed=3)
    own = backward_of(attend(*qkv)[:, :, rows], qkv, d_out)()
    for letter, found, right in zip("qkv", own, backward_of(expected, qkv, d_out)(), strict=True):
        harness.validate(f"d{letter} of {name}", found, right)


def compare(shape: prefill.Shape, causal: bool) -> Row:
    q, k, v = qkv = [x.requires_grad_() for x in prefill.inputs(shape)]
    ours = partial(attention, causal=causal)
    validate(f"attnlab at {shape}", ours, qkv, causal)
    theirs = partial(scaled_dot_product_attention, is_causal=causal, enable_gqa=True)
    validate(f"torch at {shape}", theirs, qkv, causal)

    d_out = harness.random_tensor(*q.shape, seed=3)
    ways = torch_backward_ways(q, k, v, d_out, causal)
    way, flops = harness.fastest(ways), int(PRODUCTS * attention_flops(q, k, v, causal))
    calls = {"attnlab": backward_of(ours(*qkv), qkv, d_out), "torch": ways[way]}
    return prefill.timed_beside_peers(shape, causal, flops, calls) | {"called_as": {"torch": way}}


def compare_step(batch: int, sizes: dict[str, int]) -> Row:
    corpus = training.python_manual()
    ways = {"attnlab": partial(attention, causal=True), "torch": training.torch_attention}
    steps = {
        name: training.CharGPT(attend, corpus, **sizes).steps(batch)  # type: ignore[arg-type]
        for name, attend in ways.items()
    }
    for _ in range(3):
        if not abs(next(steps["attnlab"]) - next(steps["torch"])) < 1e-3:
            raise AttnlabError("attnlab's loss is wrong, so its training step was not timed.")
    times = harness.time_calls({name: losses.__next__ for name, losses in steps.items()})
    return {
        "model": {"batch": batch, **sizes},
        "seconds": {name: harness.quartiles(seconds) for name, seconds in times.items()},
        "over_torch": harness.speed_ratio(times["attnlab"], times["torch"]),
    }
