"""One layer's call for attention, and the smaller calls that it can be cut into."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch


class Extras(NamedTuple):
    """What SparQ wants beside K and V."""

    k_t: torch.Tensor  # [B, Hkv, D, Lk]
    v_sum: torch.Tensor  # [B, Hkv, Dv], in float64


def sum_of_values(v: torch.Tensor) -> torch.Tensor:
    return v.sum(2, dtype=torch.float64)


@dataclass(frozen=True)
class Request:
    """HND tensors. If it is causal, the queries are the last of the positions."""

    q: torch.Tensor
    k: torch.Tensor
    v: torch.Tensor
    is_causal: bool
    scale: float
    extras: Extras | None = None
    window: int | None = None  # only the library is given one

    @property
    def causal(self) -> bool | str:
        return self.is_causal and self.q.shape[2] > 1 and "bottom_right"

    def sequences(self, rows: slice) -> "Request":
        extras = self.extras and Extras(self.extras.k_t[rows], self.extras.v_sum[rows])
        return replace(self, q=self.q[rows], k=self.k[rows], v=self.v[rows], extras=extras)

    def keys(self, start: int, end: int) -> "Request":
        if (start, end) == (0, self.k.shape[2]):
            return self
        extras = self.extras
        if extras:
            dropped = [x for x in (self.v[:, :, :start], self.v[:, :, end:]) if x.shape[2]]
            v_sum = extras.v_sum - sum(map(sum_of_values, dropped))
            extras = Extras(extras.k_t[..., start:end], v_sum)
        return replace(self, k=self.k[:, :, start:end], v=self.v[:, :, start:end], extras=extras)

    def by_single_queries(self, attend: Callable[["Request"], torch.Tensor]) -> torch.Tensor:
        """Each query alone, with the keys that it would have had when its token was new."""
        if self.q.shape[2] == 1:
            return attend(self)
        rest, rows = self, []
        for query in reversed(self.q.split(1, 2)):
            rows.append(attend(replace(rest, q=query)))
            if self.is_causal:
                rest = rest.keys(0, max(rest.k.shape[2] - 1, 0))
        return torch.cat(rows[::-1], 2)
