"""`attnlab.block_sparse_attention`, and the commonest mask for it."""

import torch

from attnlab.library.simd import SimdPlan
from attnlab.oracles.validation import as_hnd, check_broadcast, check_cpu_tensor, whole_number
from attnlab.running.arguments import MAX_TILE, Options

ASSIGNMENT = "13_block_sparse"


def block_sizes(block_q: int, block_k: int) -> tuple[int, int]:
    sizes = whole_number("block_q", block_q, least=1), whole_number("block_k", block_k, least=1)
    return min(sizes[0], MAX_TILE), min(sizes[1], MAX_TILE)


def active_blocks(
    block_mask: torch.Tensor, q: torch.Tensor, k: torch.Tensor, block_q: int, block_k: int
) -> torch.Tensor:
    """The mask, checked, as booleans of its full shape. q and k are HND."""
    check_cpu_tensor("block_mask", block_mask, "block_sparse_attention")
    if block_mask.is_complex():
        raise TypeError(f"block_mask must hold booleans or real numbers, not {block_mask.dtype}")
    shape = [*q.shape[:2], -(-q.shape[2] // block_q), -(-k.shape[2] // block_k)]
    axes = "[B, Hq, ceil(Lq / block_q), ceil(Lk / block_k)]"
    check_broadcast("block_mask", block_mask, axes, shape)
    return (block_mask if block_mask.dtype == torch.bool else block_mask > 0.5).expand(shape)


def block_sparse_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    block_mask: torch.Tensor,
    *,
    block_q: int,
    block_k: int,
    causal: bool | str = False,
    scale: float | None = None,
    layout: str = "HND",
) -> torch.Tensor:
    """`attnlab.attention`, in which a block of queries sees only its active blocks of keys.

    `block_mask` broadcasts to [B, Hq, ceil(Lq / block_q), ceil(Lk / block_k)], in either layout.
    A block is active where it is True or above 0.5. A query that sees no key gives zeros.
    """
    options = Options(scale, causal, *block_sizes(block_q, block_k))
    q, k, v = as_hnd(q, k, v, layout)
    for name, tensor in (("q", q), ("k", k), ("v", v)):
        check_cpu_tensor(name, tensor, "block_sparse_attention")
    active = active_blocks(block_mask, q, k, options.tile_q, options.tile_k)
    q, k, v = q.resolve_neg(), k.resolve_neg(), v.resolve_neg()
    plan = SimdPlan(q, k, v, options, layout=layout, block_mask=active, assignment=ASSIGNMENT)
    result: torch.Tensor = plan(q, k, v)
    return result


def window_blocks(
    lq: int, lk: int, *, block_q: int, block_k: int, window: int, sinks: int = 0
) -> torch.Tensor:
    """The fewest blocks that cover each query's last `window` keys, and the first `sinks` of all.

    A block is used whole, so a query also sees up to block_q + block_k - 2 keys from before its
    window. For an exact window, use attention(..., window=window), or blocks of 1.
    The queries are the last `lq` of the `lk` positions, as with causal="bottom_right".
    """
    block_q, block_k = block_sizes(block_q, block_k)
    for name, value in (("lq", lq), ("lk", lk), ("window", window), ("sinks", sinks)):
        whole_number(name, value, least=int(name == "window"))
    first_query = torch.arange(0, lq, block_q)[:, None] + lk - lq
    last_query = (first_query + block_q).clamp(max=lk) - 1
    first_key = torch.arange(0, lk, block_k)
    is_recent = first_key + block_k - 1 > first_query - window
    return (first_key <= last_query) & (is_recent | (first_key < sinks))
