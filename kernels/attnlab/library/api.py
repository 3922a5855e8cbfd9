"""`attnlab.attention`: every reference kernel behind one function."""

from typing import Any

import torch

from attnlab.library.forward import FLOAT32_ONLY, Settings, checked, forward, is_vectorised
from attnlab.library.operators import (
    UntracedAttention,
    are_plain,
    attention_operator,
    is_traced,
    refuse_tangents,
    refuse_what_has_no_gradient,
)
from attnlab.library.plans import recall
from attnlab.oracles.validation import DTYPES
from attnlab.running.arguments import causal_form


def _autocast(x: Any, impl: str) -> Any:
    """To the type in which torch's own attention would run, or float32 if `impl` has no other."""
    is_float = isinstance(x, torch.Tensor) and x.dtype in DTYPES and (x.is_cpu or x.is_cuda)
    if not (is_float and torch.is_autocast_enabled(x.device.type)):
        return x
    return x.to(torch.float32 if impl in FLOAT32_ONLY else torch.get_autocast_dtype(x.device.type))


def attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    *,
    causal: bool | str = False,
    scale: float | None = None,
    mask: torch.Tensor | None = None,
    layout: str = "HND",
    impl: str = "auto",
    return_lse: bool = False,
    tile_q: int | None = None,
    tile_k: int | None = None,
) -> Any:
    """softmax(scale * q k^T + mask) v, or that and its log-sum-exp [B, Hq, Lq].

    With layout "HND", q is [B, Hq, Lq, D], k is [B, Hkv, Lk, D], v is [B, Hkv, Lk, Dv] and the
    result is [B, Hq, Lq, Dv]; "NHD" swaps the two middle axes of all four. `causal` is False,
    "top_left" (or True) or "bottom_right". A query that sees no key gives zeros. `tile_q` and
    `tile_k` apply to impl="blocked" and "flash". impl="cuda" and "cuda_mma" run on the GPU for CUDA
    tensors, and on the emulator for CPU tensors. On the CPU, "auto" and "simd" are differentiable
    in q, k and v. docs/api.md has the whole contract.
    """
    if torch._C._is_any_autocast_enabled():
        q, k, v = _autocast(q, impl), _autocast(k, impl), _autocast(v, impl)
    is_direct, tensors = not is_traced(), (q, k, v, mask)
    # A plan is only ever made for plain tensors that have been checked, and need no gradient.
    if is_direct and mask is None and not getattr(q, "requires_grad", False):
        _, plan = recall(q, k, v, causal, scale, layout, impl, tile_q, tile_k, return_lse)
        if plan:
            return plan(q, k, v)

    settings = Settings(causal, scale, layout, impl, tile_q, tile_k)
    is_direct = is_direct and q is not None and are_plain(*tensors)
    needs_gradient = torch.is_grad_enabled() and any(
        getattr(x, "requires_grad", False) for x in tensors
    )
    if is_direct and not needs_gradient:
        return forward(*tensors, settings, return_lse)
    if is_direct and is_vectorised(impl, q):
        refuse_what_has_no_gradient(*tensors, impl)
        out, lse = UntracedAttention.apply(*tensors, settings)
    else:
        checked(*tensors, settings, return_lse)
        refuse_what_has_no_gradient(*tensors, impl)
        refuse_tangents(*tensors)
        form = causal_form(causal) if causal else None
        out, lse = attention_operator(*tensors, form, *settings[1:])
    return (out, lse) if return_lse else out
