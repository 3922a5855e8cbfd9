"""`attnlab.sparq`: decoding that reads only part of the cache."""

import torch

from attnlab.library.native import new_floats, optional_view, tuned
from attnlab.library.simd import SimdPlan
from attnlab.oracles.sparq_validation import check_settings, checked_hnd, checked_mean
from attnlab.oracles.validation import (
    check_cache_dtype,
    check_cpu_tensor,
)
from attnlab.running.arguments import Options, pack_words
from attnlab.running.in_process import view_words, words_of

ASSIGNMENT = "12_sparq"
_MOST_ESTIMATES = 2**48  # far more would overflow the size of the scratch


def _checked_k_t(k_t: torch.Tensor, q: torch.Tensor, k: torch.Tensor) -> torch.Tensor:
    check_cpu_tensor("k_t", k_t, "sparq")
    check_cache_dtype(q, k=k, k_t=k_t)
    if k_t.shape != k.mT.shape:
        wanted = f"[B, Hkv, D, Lk] = {list(k.mT.shape)}, in either layout"
        raise ValueError(f"k_t must be {wanted}, not {list(k_t.shape)}")
    return k_t


def sparq(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    *,
    r: int,
    top_k: int,
    local: int = 0,
    reallocate: bool = False,
    k_t: torch.Tensor | None = None,
    v_mean: torch.Tensor | None = None,
    layout: str = "HND",
) -> torch.Tensor:
    """SparQ attention (Ribar et al., arXiv 2312.04985), for one query a head.

    Weights are estimated from the `r` largest components of q. Attention is then exact over `top_k`
    keys: the last `local`, and those with the largest estimates. `reallocate` gives the estimated
    weight of the others to the mean of v. `k_t` [B, Hkv, D, Lk] is a transposed copy of k, and
    `v_mean` [B, Hkv, Dv] that mean; without them, all of k or of v goes through the cache.
    """
    check_settings(r, top_k, local)
    q, k, v = checked_hnd(q, k, v, layout)
    k_t = k.mT if k_t is None else _checked_k_t(k_t, q, k)
    mean = None if v_mean is None else checked_mean(v_mean, v, layout)
    b, hq, _, d = q.shape
    q, k, k_t, v = (x.resolve_neg() for x in (q, k, k_t, v))
    if top_k == 0 or top_k >= k.shape[2] or not b * hq:  # every key is read, so none is estimated
        plan = SimdPlan(q, k, v, Options(), layout=layout, assignment=ASSIGNMENT)
        dense: torch.Tensor = plan(q, k, v)
        return dense
    if hq * k.shape[2] > _MOST_ESTIMATES:
        raise MemoryError(f"There is no room to estimate {k.shape[2]:,} keys for {hq} heads")
    if reallocate and mean is None:
        mean = v.mean(2, dtype=torch.float32)
        if not mean.isfinite().all():  # the sum may have overflowed
            mean = v.mean(2, dtype=torch.float64).float()
    out = new_floats(b, hq, v.shape[3])
    tensors = [q[:, :, 0].float().contiguous(), k, k_t, v]
    words = [*words_of(tensors), *optional_view(mean if reallocate else None, 3)]
    words += [*view_words(out), int(min(r, d)), int(top_k), int(min(local, top_k))]
    tuned("simd_sparq", ASSIGNMENT, k.dtype).run(pack_words(words))
    return out.to(q.dtype).unsqueeze(2 if layout == "HND" else 1)
