"""`attnlab.attention`: every reference kernel behind one function."""

from typing import Any

import torch

from attnlab.library.cuda import flash_attention, mma_attention, mma_refusal
from attnlab.library.native import float32, new_floats, run_native
from attnlab.library.plans import recall, remember
from attnlab.library.simd import PREFILL, SimdPlan, additive
from attnlab.oracles.validation import as_hnd, check_mask
from attnlab.running.arguments import Options
from attnlab.running.in_process import words_of

# Each implementation, and the assignment in which a student writes it.
IMPLEMENTATIONS = {
    "naive": "02_naive",
    "blocked": "04_blocked",
    "fused": "05_fused",
    "flash": "06_flash",
    "simd": PREFILL,
    "cuda": "09_cuda_flash",
    "cuda_mma": "10_tensor_cores",
}
_ON_CUDA = {"cuda": flash_attention, "cuda_mma": mma_attention}
_TILED = ("blocked", "flash")
_KEEPS_PROBABILITIES = ("naive", "blocked")


def _refuse_extras(impl: str, dtype: torch.dtype, has_mask: bool, return_lse: bool) -> None:
    if dtype != torch.float32:
        raise TypeError(f"impl={impl!r} takes float32 only, and q is {dtype}. Use impl='auto'")
    _refuse_mask_and_lse(impl, has_mask, return_lse)


def _refuse_mask_and_lse(impl: str, has_mask: bool, return_lse: bool) -> None:
    if has_mask or return_lse:
        extra = "mask" if has_mask else "return_lse"
        raise ValueError(f"impl={impl!r} does not take {extra}. Use impl='auto' on the CPU")


def _scalar(
    impl: str, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, options: Options, layout: str
) -> torch.Tensor:
    (b, hq, lq, d), (_, _, lk, dv) = q.shape, v.shape
    result = new_floats(b, hq, lq, dv) if layout == "HND" else new_floats(b, lq, hq, dv)
    tensors = [float32(q), float32(k), float32(v)]  # kept alive until the call returns
    if impl in _KEEPS_PROBABILITIES:
        tensors.append(new_floats(b, hq, lq, lk))
    words = words_of([*tensors, result if layout == "HND" else result.transpose(1, 2)])
    run_native(f"{impl}_attention", IMPLEMENTATIONS[impl], [*words, *options.words(d)])
    return result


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
    tensors, and on the emulator for CPU tensors. docs/api.md has the whole contract.
    """
    kind = None
    if mask is None and tile_q is None and tile_k is None:
        kind, plan = recall(q, k, v, causal, scale, layout, impl, return_lse)
        if plan:
            return plan(q, k, v)

    if impl not in ("auto", *IMPLEMENTATIONS):
        raise ValueError(f"impl must be one of auto, {', '.join(IMPLEMENTATIONS)}, not {impl!r}")
    tiles = {name: n for name, n in (("tile_q", tile_q), ("tile_k", tile_k)) if n is not None}
    if tiles and impl not in _TILED:
        raise ValueError(f"{' and '.join(tiles)}: only impl='blocked' and 'flash' take tile sizes")
    options = Options(scale, causal, **tiles)
    q, k, v = as_hnd(q, k, v, layout)
    if mask is not None:
        check_mask(mask, q, k)
    if impl == "auto" and q.is_cuda:
        impl = "cuda" if mma_refusal(q, v) else "cuda_mma"
    if impl in _ON_CUDA:
        _refuse_mask_and_lse(impl, mask is not None, return_lse)
        return _ON_CUDA[impl](q, k, v, options, layout)
    if q.is_cuda:
        raise ValueError(f"q is on {q.device}, but impl={impl!r} runs on the CPU. Use impl='auto'")
    if impl not in ("auto", "simd"):
        _refuse_extras(impl, q.dtype, mask is not None, return_lse)
        return _scalar(impl, q, k, v, options, layout)

    q, k, v = q.resolve_neg(), k.resolve_neg(), v.resolve_neg()
    mask = None if mask is None else additive(mask, q, k)
    decodes = impl == "auto" and q.shape[2] == 1
    plan = SimdPlan(q, k, v, mask, options, layout=layout, decodes=decodes, return_lse=return_lse)
    remember(kind, plan)
    return plan(q, k, v, mask)
