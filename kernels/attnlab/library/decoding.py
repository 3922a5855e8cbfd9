"""A paged cache, and the merging of partial results."""

from typing import Any

import torch

from attnlab.library.native import float32, new_floats, run_answer
from attnlab.library.plans import recall, remember
from attnlab.library.simd import SimdPlan
from attnlab.library.tables import paged_tables
from attnlab.oracles.validation import (
    check_cache_dtype,
    check_cpu_tensor,
    check_float,
    check_layout,
    checked_window,
)
from attnlab.running.arguments import Options
from attnlab.running.in_process import words_of

ASSIGNMENT = "11_kv_cache"


def _pages_as_hnd(
    q: torch.Tensor, k_pages: torch.Tensor, v_pages: torch.Tensor, layout: str
) -> tuple[torch.Tensor, torch.Tensor]:
    check_layout(layout)
    pages = "[P, page, Hkv, D]" if layout == "NHD" else "[P, Hkv, page, D]"
    given = {"q": q, "k_pages": k_pages, "v_pages": v_pages}
    for name, tensor in given.items():
        check_cpu_tensor(name, tensor, "paged_attention")
        check_float(name, tensor)
        rank, axes = (3, "[B, Hq, D] or [total_q, Hq, D]") if name == "q" else (4, pages)
        if tensor.ndim != rank:
            raise ValueError(f"{name} must have {rank} axes, {axes}, not {list(tensor.shape)}")
    check_cache_dtype(q, k_pages=k_pages, v_pages=v_pages)
    k, v = (x.transpose(1, 2) if layout == "NHD" else x for x in (k_pages, v_pages))
    if k.shape[3] != q.shape[2] or not q.shape[2]:
        problem = "q and k_pages must have the same head size D, of at least 1"
    elif v.shape[:3] != k.shape[:3]:
        problem = "v_pages must have the pages, the page size and the heads of k_pages"
    elif not k.shape[1] or q.shape[1] % k.shape[1]:
        problem = f"the {k.shape[1]} heads of k_pages must divide the {q.shape[1]} heads of q"
    else:
        return k.resolve_neg(), v.resolve_neg()
    shapes = ", ".join(f"{name} is {list(tensor.shape)}" for name, tensor in given.items())
    raise ValueError(f"{problem}: {shapes}, with pages read as {pages} (layout={layout!r})")


def paged_attention(
    q: torch.Tensor,
    k_pages: torch.Tensor,
    v_pages: torch.Tensor,
    indptr: torch.Tensor,
    indices: torch.Tensor,
    last_page_len: torch.Tensor,
    *,
    scale: float | None = None,
    layout: str = "NHD",
    return_lse: bool = False,
    qo_indptr: torch.Tensor | None = None,
    window: int | None = None,
) -> Any:
    """Attention for q [B, Hq, D] over a paged cache: [B, Hq, Dv], or that and its lse [B, Hq].

    Pages are [P, page, Hkv, D] ("NHD") or [P, Hkv, page, D] ("HND"). Sequence b owns the pages
    indices[indptr[b]:indptr[b + 1]], and the last holds last_page_len[b] keys. With `qo_indptr`, it
    owns the rows q[qo_indptr[b]:qo_indptr[b + 1]], which are its last positions, and causal. With
    `window`, a query sees only the last so many of its keys.
    """
    kind, plan = recall(q, k_pages, v_pages, "paged", scale, layout, return_lse, window)
    k, v = (k_pages, v_pages) if plan else _pages_as_hnd(q, k_pages, v_pages, layout)
    pages, page_size = k_pages.shape[0], k_pages.shape[1 if layout == "NHD" else 2]
    table = indptr, indices, last_page_len, qo_indptr
    tables = paged_tables(*table, total_q=q.shape[0], pages=pages, page_size=page_size)
    if not plan:
        q, options = q.resolve_neg(), Options(scale, "bottom_right")
        plan = SimdPlan(
            q[None].transpose(1, 2),
            k,
            v,
            options,
            layout="packed",
            window=checked_window(window, options.causal),
            return_lse=return_lse,
            assignment=ASSIGNMENT,
        )
        remember(kind, plan)
    return plan(q, k, v, None, tables)


def merge_states(
    out_a: torch.Tensor, lse_a: torch.Tensor, out_b: torch.Tensor, lse_b: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Attention over the union of two sets of keys, from the result and lse over each.

    Results are [B, H, Lq, Dv] with an lse of [B, H, Lq], or paged_attention's [B, H, Dv].
    """
    given = {"out_a": out_a, "lse_a": lse_a, "out_b": out_b, "lse_b": lse_b}
    for name, tensor in given.items():
        check_cpu_tensor(name, tensor, "merge_states")
        check_float(name, tensor)
    if out_a.ndim not in (3, 4):
        raise ValueError(f"out_a must be [B, H, Lq, Dv] or [B, H, Dv], not {list(out_a.shape)}")
    if out_b.dtype != out_a.dtype:
        raise TypeError(f"out_b must have the dtype of out_a, {out_a.dtype}, not {out_b.dtype}")
    for name, tensor in given.items():
        wanted = list(out_a.shape if name.startswith("out") else out_a.shape[:-1])
        if list(tensor.shape) != wanted:
            raise ValueError(
                f"{name} must have shape {wanted} to go with out_a, not {list(tensor.shape)}. "
                "An NHD result needs .transpose(1, 2) first"
            )
    out, lse = new_floats(*out_a.shape), new_floats(*lse_a.shape)
    tensors = [*map(float32, given.values()), out, lse]
    tensors = [tensor[None] for tensor in tensors] if out_a.ndim == 3 else tensors
    run_answer("merge_states", ASSIGNMENT, words_of(tensors))
    return out.to(out_a.dtype), lse
