"""The backward pass, on the vectorised kernel."""

import functools
import struct

import torch

from attnlab.library.native import optional_view, tuned
from attnlab.library.simd import additive
from attnlab.library.tables import packed_tables
from attnlab.running.arguments import Options

ASSIGNMENT = "15_backward"
Gradients = tuple[torch.Tensor, torch.Tensor, torch.Tensor]

_pack = struct.Struct(f"{9 * 9 + 2 * 7 + 5}qd4q").pack  # the views, Options and the window


@functools.lru_cache
def _option_words(causal: bool | str, scale: float | None, head_size: int) -> list[int | float]:
    return Options(scale, causal).words(head_size)


def new_gradient(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Stored as x is, which spares autograd a copy, unless its rows would not be contiguous."""
    like = torch.empty_like(x, dtype=dtype)
    return like if like.stride(3) == 1 else x.new_empty(x.shape, dtype=dtype)


def backward(
    d_out: torch.Tensor,
    d_lse: torch.Tensor | None,
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    mask: torch.Tensor | None,
    cu_seqlens: torch.Tensor | None,
    out: torch.Tensor,
    lse: torch.Tensor,
    causal: bool | str,
    scale: float | None,
    layout: str,
    window: int | None,
) -> Gradients:
    """dq, dk and dv, for arguments that have been checked."""
    dq, dk, dv = new_gradient(q, torch.float32), new_gradient(k, k.dtype), new_gradient(v, v.dtype)
    tensors = [x.resolve_neg() if x.is_neg() else x for x in (q, k, v, out, d_out)] + [dq, dk, dv]
    if layout == "NHD":
        tensors = [x.transpose(1, 2) for x in tensors]
    if q.numel() and k.numel():
        queries, keys = tensors[:2]
        mask = None if mask is None else additive(mask, queries, keys)
        d_lse = None if d_lse is None else d_lse.resolve_neg()
        words: list[int | float] = []
        for x, rank in (*((x, 4) for x in tensors), (mask, 4), (lse, 3), (d_lse, 3)):
            words += optional_view(x, rank)
        tables = None
        if cu_seqlens is not None:
            tables = packed_tables(cu_seqlens, queries.shape[2], keys.shape[2])
        words += tables.sequence_words() if tables else optional_view(None, 2)
        words += [*_option_words(causal, scale, q.shape[3]), window or 0]
        tuned("simd_backward", ASSIGNMENT, q.dtype).run(_pack(*words))
    else:
        for gradient in (dq, dk, dv):
            gradient.zero_()
    return dq if dq.dtype is q.dtype else dq.to(q.dtype), dk, dv
