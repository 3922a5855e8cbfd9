"""The arguments that `sparq` and its oracle both take."""

import torch

from attnlab.oracles.validation import as_hnd, check_cpu_tensor, check_float, whole_number


def check_settings(r: int, top_k: int, local: int) -> None:
    for name, value in (("r", r), ("top_k", top_k), ("local", local)):
        whole_number(name, value, least=0)
    if (r == 0) != (top_k == 0):
        raise ValueError(
            f"r is {r} and top_k is {top_k}. Make both at least 1, or both 0 for dense attention"
        )


def checked_hnd(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, layout: str
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    q, k, v = as_hnd(q, k, v, layout, narrow_cache=True)
    for name, tensor in (("q", q), ("k", k), ("v", v)):
        check_cpu_tensor(name, tensor, "sparq")
    if q.shape[2] != 1:
        raise ValueError(
            f"q has {q.shape[2]} queries a head (layout={layout!r}), and sparq takes one. "
            "Use attention for the prompt"
        )
    return q, k, v


def checked_mean(v_mean: torch.Tensor, v: torch.Tensor, layout: str) -> torch.Tensor:
    """As [B, Hkv, Dv], whether or not the length axis was kept."""
    check_cpu_tensor("v_mean", v_mean, "sparq")
    check_float("v_mean", v_mean)
    mean = v_mean.squeeze(2 if layout == "HND" else 1) if v_mean.ndim == 4 else v_mean
    if list(mean.shape) != (wanted := [*v.shape[:2], v.shape[3]]):
        raise ValueError(
            f"v_mean must be v's mean over its keys, [B, Hkv, Dv] = {wanted}, "
            f"not {list(v_mean.shape)}"
        )
    return mean.resolve_neg().float()
