"""Misunderstandings of the backward pass. A gradient that equals one of these names its cause."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from attnlab.oracles.attention import per_query_head, sum_of_groups, visible_keys
from attnlab_grader.exercises.builders import floats_of
from attnlab_grader.exercises.model import Case, Cause, Mistake, Outputs


@dataclass(frozen=True)
class _Pass:
    """In pieces that a mistake can replace. k and v have a head for each query head."""

    q: np.ndarray
    k: np.ndarray
    v: np.ndarray
    out: np.ndarray
    lse: np.ndarray
    d_out: np.ndarray
    scale: float
    visible: np.ndarray
    delta: np.ndarray | float
    hkv: int

    @classmethod
    def of(cls, case: Case) -> "_Pass":
        q, k, v, out, lse, d_out = (
            floats_of(case.arguments[name]) for name in ("q", "k", "v", "out", "lse", "d_out")
        )
        hkv, visible = k.shape[1], visible_keys(q.shape[2], k.shape[2], case.options["causal"])
        k, v = (per_query_head(x, q.shape[1]) for x in (k, v))
        delta = (d_out * out).sum(3, keepdims=True)
        return cls(q, k, v, out, lse[..., None], d_out, case.options["scale"], visible, delta, hkv)

    def probs(self, scale: float) -> np.ndarray:
        return np.where(self.visible, np.exp(scale * self.q @ self.k.swapaxes(2, 3) - self.lse), 0)

    @property
    def d_probs(self) -> np.ndarray:
        return np.asarray(self.d_out @ self.v.swapaxes(2, 3))

    def gradients(
        self,
        p: np.ndarray | None = None,
        ds: np.ndarray | None = None,
        factor: float | None = None,
        of_groups: Callable[[np.ndarray, int], np.ndarray] = sum_of_groups,
    ) -> Outputs:
        p = self.probs(self.scale) if p is None else p
        ds = p * (self.d_probs - self.delta) if ds is None else ds
        ds = ds * (self.scale if factor is None else factor)
        dk, dv = ds.swapaxes(2, 3) @ self.q, p.swapaxes(2, 3) @ self.d_out
        return {"dq": ds @ self.k, "dk": of_groups(dk, self.hkv), "dv": of_groups(dv, self.hkv)}

    def but(self, **changes: Any) -> Outputs:
        return replace(self, **changes).gradients()


def _mistake(name: str, sentence: str, formula: Callable[[_Pass], Iterable[Outputs]]) -> Mistake:
    return Mistake(Cause(name, sentence), lambda case: formula(_Pass.of(case)))


def _one_head(which: int) -> Callable[[np.ndarray, int], np.ndarray]:
    return lambda x, hkv: x.reshape(len(x), hkv, -1, *x.shape[2:])[:, :, which]


def _other_form(a: _Pass) -> Iterable[Outputs]:
    lq, lk = a.visible.shape
    forms = () if a.visible.all() else ("top_left", "bottom_right")
    return (a.but(visible=visible_keys(lq, lk, form)) for form in forms)


MISTAKES = [
    _mistake(
        "no-row-term",
        "The row term is missing: this is dS = P * dP. Raising one score lowers every other "
        "probability of its row, so subtract delta[i] = d_out[i] . out[i] from dP.",
        lambda a: [a.but(delta=0.0)],
    ),
    _mistake(
        "diagonal-only",
        "This is dS = P * (1 - P) * dP, the diagonal of the softmax's Jacobian. A score also "
        "changes the other probabilities of its row: the row term is a sum over all its keys.",
        lambda a: [a.but(delta=a.probs(a.scale) * a.d_probs)],
    ),
    _mistake(
        "no-probability",
        "dS lacks its factor P: it is P * (dP - delta[i]).",
        lambda a: [a.gradients(ds=a.visible * (a.d_probs - a.delta))],
    ),
    _mistake(
        "gradient-scale",
        "The scale is in the score, so the chain rule puts it into dq and into dk, once each.",
        lambda a: [a.gradients(factor=1), a.gradients(factor=a.scale**2)],
    ),
    _mistake(
        "scaled-dv",
        "dv is multiplied by the scale. v is no part of the score, so only dq and dk are.",
        lambda a: [{"dv": a.scale * a.gradients()["dv"]}],
    ),
    _mistake(
        "unscaled-scores",
        "P is recomputed without the scale, but lse is that of the scaled scores.",
        lambda a: [a.gradients(p=a.probs(1))],
    ),
    _mistake(
        "group-not-summed",
        "dk or dv holds what one query head gave. Every head of a group adds to its KV head's "
        "rows, so clear them once for the group, and not for each head.",
        lambda a: [a.gradients(of_groups=_one_head(which)) for which in (-1, 0)],
    ),
    _mistake(
        "group-averaged",
        "dk or dv is the mean over a group's heads. The chain rule gives their sum.",
        lambda a: [a.gradients(of_groups=lambda x, n: sum_of_groups(x, n) * n / x.shape[1])],
    ),
    _mistake(
        "causal-ignored",
        "Hidden pairs take part. lse does not mask them: exp(score - lse) is not 0 for them.",
        lambda a: [a.but(visible=np.ones_like(a.visible))],
    ),
    _mistake(
        "causal-alignment",
        "The two causal forms are mixed up. top_left keeps j <= i; bottom_right keeps j <= i + Lk "
        "- Lq.",
        _other_form,
    ),
]
