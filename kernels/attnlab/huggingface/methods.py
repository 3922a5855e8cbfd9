"""What can serve a model's attention. Each becomes a function from a Request to an HND result."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from attnlab.huggingface.request import Extras, Request, sum_of_values
from attnlab.kernel import DirectKernel, Kernel
from attnlab.library.api import attention, varlen_attention
from attnlab.library.block_sparse import active_blocks, block_sizes, block_sparse_attention
from attnlab.library.sparq import sparq
from attnlab.oracles.sparq_validation import check_settings
from attnlab.running.signature import Kind

AnyKernel = Kernel | DirectKernel
Attend = Callable[[Request], torch.Tensor]

# A kernel is known by its parameters: a view's rank, "n" for a number and "o" for Options.
_DENSE, _WITH_PROBS, _DECODE, _DECODE_WITH_LSE = "4444o", "44444o", "3443o", "34432o"
_SPARQ, _BLOCK_SPARSE = "3444333nnnn", "44444o"


def _outline(kernel: AnyKernel) -> str:
    letters = {Kind.OPTIONS: "o", Kind.STREAM: "", Kind.SCALAR: "n"}
    types = kernel.signature.parameters.values()
    return "".join(letters.get(ctype.kind, str(ctype.rank)) for ctype in types)


def _takes_a_block_mask(kernel: AnyKernel) -> bool:
    return any(t.is_view and t.dtype == "bool" for t in kernel.signature.parameters.values())


def _require(kernel: object, outline: str, exercise: str) -> None:
    if not isinstance(kernel, AnyKernel):
        raise TypeError(f"kernel must be a %%kernel function, not {type(kernel).__name__}")
    if _outline(kernel) != outline or _takes_a_block_mask(kernel) != (outline == _BLOCK_SPARSE):
        raise TypeError(f"kernel must have the parameters of {exercise}, not {kernel.signature}")


def _blank(*shape: int) -> torch.Tensor:
    """NaN, so that what a kernel fails to write shows in the text."""
    return torch.full(shape, math.nan, dtype=torch.float32)


def library(request: Request, mask: torch.Tensor | None = None) -> torch.Tensor:
    q, k, v = request.q, request.k, request.v
    result: torch.Tensor = attention(
        q, k, v, causal=request.causal, scale=request.scale, mask=mask, window=request.window
    )
    return result


def library_packed(request: Request, ends: torch.Tensor) -> torch.Tensor:
    q, k, v = (x.transpose(1, 2).flatten(0, 1) for x in (request.q, request.k, request.v))
    out: torch.Tensor = varlen_attention(
        q, k, v, ends, ends, causal=request.is_causal, scale=request.scale, window=request.window
    )
    return out.view(len(request.q), request.q.shape[2], *out.shape[1:]).transpose(1, 2)


def _function(function: Callable[..., torch.Tensor], request: Request) -> torch.Tensor:
    q, k, v = request.q, request.k, request.v
    out, wanted = function(q, k, v, causal=request.causal, scale=request.scale), [*q.shape[:3]]
    if not isinstance(out, torch.Tensor) or list(out.shape) != [*wanted, v.shape[3]]:
        found = list(out.shape) if isinstance(out, torch.Tensor) else type(out).__name__
        shape = f"[B, Hq, Lq, Dv] = {[*wanted, v.shape[3]]}"
        raise ValueError(f"The attention function must return {shape}, not {found}")
    return out


def _dense_kernel(kernel: AnyKernel, has_probs: bool, request: Request) -> torch.Tensor:
    q, k, v = (x.float() for x in (request.q, request.k, request.v))
    probs = [_blank(*q.shape[:3], k.shape[2])] if has_probs else []
    out = _blank(*q.shape[:3], v.shape[3])
    kernel(q, k, v, *probs, out, causal=request.causal, scale=request.scale)
    return out


def _decode_kernel(kernel: AnyKernel, has_lse: bool, request: Request) -> torch.Tensor:
    def one(single: Request) -> torch.Tensor:
        q = single.q[:, :, 0].float()
        out, lse = _blank(*q.shape[:2], single.v.shape[3]), [_blank(*q.shape[:2])] * has_lse
        kernel(q, single.k, single.v, out, *lse, scale=single.scale)
        return out[:, :, None]

    return request.by_single_queries(one)


@dataclass(frozen=True)
class Sparq:
    """`attnlab.sparq` with these settings, or `kernel` if you give your sparq_attention."""

    r: int
    top_k: int
    local: int = 0
    reallocate: bool = False
    kernel: AnyKernel | None = None

    def __post_init__(self) -> None:
        check_settings(self.r, self.top_k, self.local)
        if self.kernel is not None:
            _require(self.kernel, _SPARQ, "sparq_attention")

    def attend(self, request: Request) -> torch.Tensor:
        # SparQ's scale is always 1 / sqrt(D), so any other goes into q.
        factor = request.scale * math.sqrt(request.q.shape[3])
        if not math.isclose(factor, 1):
            request = replace(request, q=request.q.float() * factor)
        if request.extras is None and request.q.shape[2] > 1:  # many queries repay the copy
            extras = Extras(request.k.mT.contiguous(), sum_of_values(request.v))
            request = replace(request, extras=extras)
        return request.by_single_queries(self._one)

    def _one(self, request: Request) -> torch.Tensor:
        q, k, v, extras = request.q, request.k, request.v, request.extras
        k_t = extras.k_t if extras else k.mT
        if not k.shape[2]:  # a padding token
            return q.new_zeros(*q.shape[:3], v.shape[3], dtype=torch.float32)
        mean = None
        if self.reallocate:
            mean = ((extras.v_sum if extras else sum_of_values(v)) / k.shape[2]).float()
        if self.kernel is None:
            settings: dict[str, Any] = {"r": self.r, "top_k": self.top_k, "local": self.local}
            return sparq(q, k, v, **settings, reallocate=self.reallocate, k_t=k_t, v_mean=mean)
        mean = torch.zeros(*v.shape[:2], v.shape[3]).float() if mean is None else mean
        estimates, out = _blank(*q.shape[:2], k.shape[2]), _blank(*q.shape[:2], v.shape[3])
        tensors = q[:, :, 0].float(), k, k_t, v, mean, estimates, out
        self.kernel(*tensors, self.r, self.top_k, self.local, self.reallocate)
        return out[:, :, None]


@dataclass(frozen=True)
class BlockSparse:
    """`attnlab.block_sparse_attention`, or `kernel` if you give your own.

    `mask(q, k)` makes the block mask for each call. The queries are the last of the positions.
    """

    mask: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
    block_q: int
    block_k: int
    kernel: AnyKernel | None = None

    def __post_init__(self) -> None:
        block_sizes(self.block_q, self.block_k)
        if not callable(self.mask):
            raise TypeError(
                "mask must be a function of (q, k) that returns a block mask, as the lengths "
                "change with every token. attnlab.window_blocks can make one"
            )
        if self.kernel is not None:
            _require(self.kernel, _BLOCK_SPARSE, "block_sparse_attention")

    def attend(self, request: Request) -> torch.Tensor:
        q, k, v = request.q, request.k, request.v
        mask, (rows, columns) = self.mask(q, k), block_sizes(self.block_q, self.block_k)
        options: dict[str, Any] = {"causal": request.causal, "scale": request.scale}
        if self.kernel is None:
            return block_sparse_attention(q, k, v, mask, block_q=rows, block_k=columns, **options)
        active, out = active_blocks(mask, q, k, rows, columns), _blank(*q.shape[:3], v.shape[3])
        tensors = (x.float() if x.dtype == torch.float16 else x for x in (q, k, v))
        self.kernel(*tensors, active, out, tile_q=rows, tile_k=columns, **options)
        return out


Method = AnyKernel | Sparq | BlockSparse | Callable[..., torch.Tensor]


def attend_with(method: Method | None) -> Attend:
    if method is None:
        return library
    if isinstance(method, Sparq | BlockSparse):
        return method.attend
    if not isinstance(method, AnyKernel):
        if not callable(method):
            kinds = "a %%kernel function, Sparq, BlockSparse or a Python function"
            raise TypeError(f"Attention must be {kinds}, not {type(method).__name__}")
        return partial(_function, method)
    outline = _outline(method)
    if outline in (_DENSE, _WITH_PROBS) and not _takes_a_block_mask(method):
        return partial(_dense_kernel, method, outline == _WITH_PROBS)
    if outline in (_DECODE, _DECODE_WITH_LSE):
        return partial(_decode_kernel, method, outline == _DECODE_WITH_LSE)
    raise TypeError(
        f"A model cannot call {method.signature}. Give a kernel with the parameters of "
        "flash_attention, naive_attention or decode_attention; a sparse one as "
        "Sparq(..., kernel=...) or BlockSparse(..., kernel=...); and any other inside a Python "
        "function of (q, k, v, *, causal, scale)"
    )
