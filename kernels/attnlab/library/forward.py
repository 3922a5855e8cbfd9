"""The forward pass: checks a call, and gives it to the kernel that `impl` names."""

from typing import Any, NamedTuple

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
FLOAT32_ONLY = ("naive", "blocked", "fused", "flash")
_ON_CUDA = {"cuda": flash_attention, "cuda_mma": mma_attention}
_TILED = ("blocked", "flash")
_KEEPS_PROBABILITIES = ("naive", "blocked")


class Settings(NamedTuple):
    """The arguments of `attention` that are no tensors."""

    causal: bool | str
    scale: float | None
    layout: str
    impl: str
    tile_q: int | None
    tile_k: int | None


def is_vectorised(impl: str, q: torch.Tensor) -> bool:
    """Only these calls take a mask, give the log-sum-exp and have a backward pass."""
    return not q.is_cuda and impl in ("auto", "simd")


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


def checked(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    mask: torch.Tensor | None,
    settings: Settings,
    return_lse: bool,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, Options]:
    """With q, k and v as HND views."""
    causal, scale, layout, impl, tile_q, tile_k = settings
    if impl not in ("auto", *IMPLEMENTATIONS):
        raise ValueError(f"impl must be one of auto, {', '.join(IMPLEMENTATIONS)}, not {impl!r}")
    tiles = {name: n for name, n in (("tile_q", tile_q), ("tile_k", tile_k)) if n is not None}
    if tiles and impl not in _TILED:
        raise ValueError(f"{' and '.join(tiles)}: only impl='blocked' and 'flash' take tile sizes")
    options = Options(scale, causal, **tiles)
    q, k, v = as_hnd(q, k, v, layout)
    if mask is not None:
        check_mask(mask, q, k)
    if q.is_cuda and impl not in ("auto", *_ON_CUDA):
        raise ValueError(f"q is on {q.device}, but impl={impl!r} runs on the CPU. Use impl='auto'")
    if impl in FLOAT32_ONLY and q.dtype != torch.float32:
        raise TypeError(f"impl={impl!r} takes float32 only, and q is {q.dtype}. Use impl='auto'")
    if not is_vectorised(impl, q) and (mask is not None or return_lse):
        extra = "return_lse" if mask is None else "mask"
        where = f" on {q.device}" if q.is_cuda else ""
        raise ValueError(f"impl={impl!r}{where} does not take {extra}. Use impl='auto' on the CPU")
    return q, k, v, options


def forward(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    mask: torch.Tensor | None,
    settings: Settings,
    return_lse: bool,
) -> Any:
    """On tensors that have data, and without a word to autograd."""
    kind = None
    if mask is None:
        kind, plan = recall(q, k, v, *settings, return_lse)
        if plan:
            return plan(q, k, v)

    q, k, v, options = checked(q, k, v, mask, settings, return_lse)
    impl, layout = settings.impl, settings.layout
    if impl == "auto" and q.is_cuda:
        impl = "cuda" if mma_refusal(q, v) else "cuda_mma"
    if impl in _ON_CUDA:
        return _ON_CUDA[impl](q, k, v, options, layout)
    if impl in FLOAT32_ONLY:
        return _scalar(impl, q, k, v, options, layout)

    q, k, v = q.resolve_neg(), k.resolve_neg(), v.resolve_neg()
    mask = None if mask is None else additive(mask, q, k)
    decodes = impl == "auto" and q.shape[2] == 1
    plan = SimdPlan(q, k, v, mask, options, layout=layout, decodes=decodes, return_lse=return_lse)
    remember(kind, plan)
    return plan(q, k, v, mask)
