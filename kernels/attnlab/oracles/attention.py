"""Attention in plain float64 arithmetic: what the checker compares an answer with."""

import numpy as np

from attnlab.running.arguments import Options, causal_form


def visible_keys(lq: int, lk: int, causal: bool | str, window: int | None = None) -> np.ndarray:
    """[Lq, Lk], True where query i may see key j."""
    form = causal_form(causal)
    diagonal = {"none": lk, "top_left": 0, "bottom_right": lk - lq}[form]
    visible = np.tri(lq, lk, diagonal, dtype=bool)
    if window is not None:
        visible &= np.arange(lk) >= visible.sum(1, keepdims=True) - window
    return visible


def per_query_head(kv: np.ndarray, hq: int) -> np.ndarray:
    return np.repeat(kv.astype(np.float64), hq // kv.shape[1], axis=1)


def sum_of_groups(x: np.ndarray, hkv: int) -> np.ndarray:
    """From a tensor for each query head to one for each KV head."""
    return np.asarray(x.reshape(x.shape[0], hkv, x.shape[1] // hkv, *x.shape[2:]).sum(2))


def masked_softmax(scores: np.ndarray, visible: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Probabilities and log-sum-exp along the last axis; 0 and -inf where no key is visible."""
    scores = np.where(visible, scores, -np.inf)
    top = scores.max(axis=-1, keepdims=True, initial=-np.inf)
    top = np.where(top == -np.inf, 0.0, top)
    with np.errstate(divide="ignore", invalid="ignore"):
        weights = np.exp(scores - top)
        total = weights.sum(axis=-1, keepdims=True)
        return weights / np.where(total == 0, 1.0, total), (top + np.log(total))[..., 0]


def attention_parts(
    q: np.ndarray,
    k: np.ndarray,
    v: np.ndarray,
    *,
    causal: bool | str = False,
    scale: float | None = None,
    mask: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The output, the probabilities and the log-sum-exp, for HND arrays."""
    _, hq, lq, d = q.shape
    scores = q.astype(np.float64) @ per_query_head(k, hq).swapaxes(2, 3)
    scores *= Options(scale).scale_for(d)
    visible = visible_keys(lq, k.shape[2], causal)
    if mask is not None and mask.dtype == bool:
        visible = visible & mask
    elif mask is not None:
        visible = visible & (mask != -np.inf)
        scores = scores + mask
    probs, lse = masked_softmax(scores, visible)
    values = per_query_head(v, hq)
    if np.isfinite(values).all():
        return probs @ values, probs, lse
    # 0 * NaN is NaN, so a hidden key has to be left out, not weighted by 0.
    terms = np.where(visible[..., None], probs[..., None] * values[:, :, None], 0.0)
    return terms.sum(axis=3), probs, lse


def attention_gradients(
    q: np.ndarray, k: np.ndarray, v: np.ndarray, probs: np.ndarray, d_out: np.ndarray, scale: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """dq, dk and dv, for finite HND arrays."""
    hq, hkv = q.shape[1], k.shape[1]
    d_probs = d_out.astype(np.float64) @ per_query_head(v, hq).swapaxes(2, 3)
    d_scores = scale * probs * (d_probs - (probs * d_probs).sum(3, keepdims=True))
    dk, dv = d_scores.swapaxes(2, 3) @ q, probs.swapaxes(2, 3) @ d_out
    return d_scores @ per_query_head(k, hq), sum_of_groups(dk, hkv), sum_of_groups(dv, hkv)
