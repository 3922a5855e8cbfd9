"""The forward pass on the vectorised kernels, for every public function."""

import struct
from typing import Any

import torch

from attnlab.library.native import float32, optional_view, tuned
from attnlab.library.tables import Tables
from attnlab.running.arguments import Options
from attnlab.running.in_process import Packer, sizes_of

PREFILL = "07_simd"
_FLOAT32, _CPU = torch.float32, torch.device("cpu")
_LARGEST = torch.finfo(_FLOAT32).max
_pack_tables = struct.Struct("8q").pack  # a View2 and a View1
_DENSE = _pack_tables(*[0] * 8)


def additive(mask: torch.Tensor, q: torch.Tensor, k: torch.Tensor) -> torch.Tensor:
    if mask.dtype == torch.bool:
        mask = torch.where(mask, 0.0, -torch.inf)
    elif mask.dtype == torch.float64:  # a finite number must not come to hide its key
        mask = torch.where(mask.isinf(), mask, mask.clamp(-_LARGEST, _LARGEST))
    return float32(mask).expand(*q.shape[:3], k.shape[2])


class SimdPlan:
    """All that a call needs besides addresses and tables. It is made from checked HND views, and
    then serves any tensors with their dtypes and strides, in whichever layout they are given.

    The results have that `layout` too. With "packed" they are [total_q, Hq, Dv] and [total_q, Hq].
    """

    def __init__(
        self,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        options: Options,
        *,
        layout: str,
        window: int | None = None,
        return_lse: bool = False,
        mask: torch.Tensor | None = None,
        block_mask: torch.Tensor | None = None,
        assignment: str = PREFILL,
    ) -> None:
        (b, hq, lq, d), dv = q.shape, v.shape[3]
        self._kernel, self._dtype = tuned("simd_forward", assignment, q.dtype, k.dtype), q.dtype
        is_packed = layout == "packed"
        self._shape = (b, hq, lq, dv) if layout == "HND" else (b, lq, hq, dv)[is_packed:]
        self._lse_shape = return_lse and ((lq, hq) if is_packed else (b, hq, lq))
        out_steps = (lq * dv, dv) if layout == "HND" else (dv, hq * dv)
        lse_steps = (1, hq) if is_packed else (lq, 1)
        out_sizes = [b, hq, lq, dv, hq * lq * dv, *out_steps, 1]
        lse_sizes = [b, hq, lq, hq * lq, *lse_steps] if return_lse else [0] * 6
        rest = [*optional_view(mask, 4)[1:], *optional_view(block_mask, 4), *options.words(d)]
        self._block_mask = block_mask  # its address is among the words
        self._pack = Packer([*map(sizes_of, (q, k, v)), out_sizes, lse_sizes, [*rest, window or 0]])

    def __call__(
        self,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        mask: torch.Tensor | None = None,
        tables: Tables | None = None,
    ) -> Any:
        out = torch.empty(*self._shape, dtype=self._dtype, device=_CPU)
        lse = None
        if self._lse_shape:
            lse = torch.empty(*self._lse_shape, dtype=_FLOAT32, device=_CPU)
        words = self._pack(
            q.data_ptr(),
            k.data_ptr(),
            v.data_ptr(),
            out.data_ptr(),
            0 if lse is None else lse.data_ptr(),
            0 if mask is None else mask.data_ptr(),
        )
        self._kernel.run(words + (_pack_tables(*tables.words()) if tables else _DENSE))
        return out if lse is None else (out, lse)
