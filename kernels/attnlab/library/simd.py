"""`attention` on the vectorised kernels."""

from typing import Any

import torch

from attnlab.library.decoding import ASSIGNMENT as DECODE
from attnlab.library.native import built, float32
from attnlab.running.arguments import Options, causal_form
from attnlab.running.in_process import Packer, sizes_of

PREFILL = "07_simd"
_FLOAT32, _CPU = torch.float32, torch.device("cpu")


def additive(mask: torch.Tensor, q: torch.Tensor, k: torch.Tensor) -> torch.Tensor:
    mask = torch.where(mask, 0.0, -torch.inf) if mask.dtype == torch.bool else mask
    return float32(mask).expand(*q.shape[:3], k.shape[2])


class SimdPlan:
    """All that a call needs besides addresses. It is made from checked HND views, and then serves
    any tensors with their dtypes and strides, in whichever layout they are given.

    With `decodes`, there is one query a head, and q may be float32 beside a 16-bit cache.
    """

    def __init__(
        self,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        mask: torch.Tensor | None,
        options: Options,
        *,
        layout: str,
        decodes: bool,
        return_lse: bool = False,
    ) -> None:
        (b, hq, lq, d), dv = q.shape, v.shape[3]
        self._shape = (b, hq, lq, dv) if layout == "HND" else (b, lq, hq, dv)
        self._lse_shape = (b, hq, lq) if return_lse else None
        self._dtype = _FLOAT32 if decodes else q.dtype
        self._widens = decodes and (q.dtype != _FLOAT32 or q.stride(3) != 1)
        # A tensor that is left out has no strides either, so its slices stay null.
        if decodes:
            self._kernel = built("simd_decode", DECODE, k.dtype)
            if causal_form(options.causal) == "top_left":
                k, v = k[:, :, :1], v[:, :, :1]
            q_sizes = [b, hq, d, hq * d, d, 1] if self._widens else sizes_of(q[:, :, 0])
            out_sizes = [b, hq, dv, hq * dv, dv, 1]
            lse_sizes = [b, hq, hq, 1] if return_lse else [0] * 4
            mask_sizes = [0] * 6 if mask is None else sizes_of(mask[:, :, 0])
        else:
            self._kernel = built("simd_prefill", PREFILL, k.dtype)
            q_sizes, steps = sizes_of(q), (lq * dv, dv) if layout == "HND" else (dv, hq * dv)
            out_sizes = [b, hq, lq, dv, hq * lq * dv, *steps, 1]
            lse_sizes = [b, hq, lq, hq * lq, lq, 1] if return_lse else [0] * 6
            mask_sizes = [0] * 8 if mask is None else sizes_of(mask)
        rest = [*mask_sizes, *options.words(d)]
        self._pack = Packer([q_sizes, sizes_of(k), sizes_of(v), out_sizes, lse_sizes, rest])

    def __call__(
        self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: torch.Tensor | None = None
    ) -> Any:
        queries = q.float().contiguous() if self._widens else q
        out = torch.empty(*self._shape, dtype=self._dtype, device=_CPU)
        lse = None
        if self._lse_shape:
            lse = torch.empty(*self._lse_shape, dtype=_FLOAT32, device=_CPU)
        words = self._pack(
            queries.data_ptr(),
            k.data_ptr(),
            v.data_ptr(),
            out.data_ptr(),
            0 if lse is None else lse.data_ptr(),
            0 if mask is None else mask.data_ptr(),
        )
        self._kernel.call_packed(words, torch.get_num_threads())
        out = out.to(q.dtype) if self._widens else out
        return out if lse is None else (out, lse)
