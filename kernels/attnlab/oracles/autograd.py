"""Attention in torch's float64 operators, so that autograd gives its true gradients."""

from typing import Any

import torch

from attnlab.oracles.attention import visible_keys
from attnlab.oracles.validation import as_hnd, check_mask, checked_window
from attnlab.running.arguments import Options


def attention_oracle(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    *,
    causal: bool | str = False,
    scale: float | None = None,
    mask: torch.Tensor | None = None,
    layout: str = "HND",
    return_lse: bool = False,
    window: int | None = None,
) -> Any:
    """`attnlab.attention`, slowly and with float64 results. It takes float64 too."""
    q, k, v = as_hnd(q, k, v, layout, takes_float64=True)
    if mask is not None:
        check_mask(mask, q, k)
    (_, hq, lq, d), (_, hkv, lk, _) = q.shape, k.shape
    q, k, v = (x.cpu().double() for x in (q, k, v))
    k, v = (x.repeat_interleave(hq // hkv, 1) if hq != hkv else x for x in (k, v))
    visible = torch.from_numpy(visible_keys(lq, lk, causal, checked_window(window, causal)))
    added = torch.zeros((), device="cpu")
    if mask is not None and mask.dtype == torch.bool:
        visible = visible & mask.cpu()
    elif mask is not None:
        added = mask.cpu().double()
        visible = visible & (added != -torch.inf)

    def paired(x: torch.Tensor, axis: int) -> torch.Tensor:
        """[B, Hq, Lq, Lk, size]. 0 * NaN is NaN, so a hidden pair must be left out."""
        return torch.where(visible[..., None], x.unsqueeze(axis), 0)

    is_finite = all(x.isfinite().all() for x in (q, k, v))
    dots = q @ k.mT if is_finite else (paired(q, 3) * paired(k, 2)).sum(4)
    scores = torch.where(visible, Options(scale).scale_for(d) * dots + added, -torch.inf)
    top = scores.detach().amax(3, keepdim=True) if lk else scores.new_zeros(*q.shape[:3], 1)
    weights = torch.where(visible, (scores - torch.where(top.isneginf(), 0, top)).exp(), 0)
    total = weights.sum(3, keepdim=True)
    is_empty = total == 0
    total = torch.where(is_empty, 1, total)
    probs = torch.where(visible, weights / total, 0)
    out = probs @ v if is_finite else (probs[..., None] * paired(v, 2)).sum(3)
    out = torch.where(is_empty, 0, out)
    lse = torch.where(is_empty, -torch.inf, top + total.log())[..., 0]
    out = out.transpose(1, 2) if layout == "NHD" else out
    return (out, lse) if return_lse else out
