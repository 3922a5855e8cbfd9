"""Recognises in a mask what can be done without one: stretches of keys, windows and packing."""

from dataclasses import dataclass
from itertools import groupby

import torch


@dataclass(frozen=True)
class Stretches:
    """For each run of like sequences: its rows of the batch, its first key and its keys' end."""

    runs: list[tuple[slice, int, int]]
    is_causal: bool
    window: int | None = None


@dataclass(frozen=True)
class Packed:
    """Sequences end to end, counted through all the rows of the batch."""

    cu_seqlens: torch.Tensor
    is_causal: bool = True
    window: int | None = None


Pattern = Stretches | Packed


def torchs_causal(batch: int, lq: int, lk: int) -> Stretches:
    """From the top left, unless there is one query. Further keys are a static cache's blanks."""
    return Stretches([(slice(0, batch), 0, lk if lq == 1 else min(lq, lk))], True)


def _stretches(begin: torch.Tensor, count: torch.Tensor) -> Stretches | None:
    end, widest = (begin + count)[:, -1:], int(count.max())
    start = torch.where(count > 0, begin, end).amin(1, keepdim=True)
    queries_after = torch.arange(count.shape[1] - 1, -1, -1, device=count.device)
    for is_causal, window in ((True, None), (False, None), (True, widest)):
        limit = end - queries_after * is_causal
        first = (limit - window).maximum(start) if window else start
        if ((count == (limit - first).clamp(min=0)) & ((begin == first) | (count == 0))).all():
            runs, row = [], 0
            for (first_key, keys_end), alike in groupby(torch.cat([start, end], 1).tolist()):
                runs.append((slice(row, row := row + len(list(alike))), first_key, keys_end))
            return Stretches(runs, is_causal, window)
    return None


def _packed(begin: torch.Tensor, count: torch.Tensor) -> Packed | None:
    i, window = torch.arange(count.shape[1], device=count.device), int(count.max())
    is_start = begin == i
    start = torch.where(is_start, i, 0).cummax(1).values
    if not (
        (begin + count == i + 1) & (begin == (i + 1 - window).maximum(start)) & (count > 0)
    ).all():
        return None
    starts = is_start.flatten().nonzero()[:, 0]
    return Packed(torch.cat([starts, starts.new_tensor([count.numel()])]), True, window)


def find_pattern(visible: torch.Tensor, batch: int) -> Pattern | None:
    """For booleans [B or 1, 1, Lq, Lk]. None if they are anything else, such as right padding."""
    if visible.ndim != 4 or visible.shape[1] != 1 or not visible.numel():
        return None
    seen = visible[:, 0]
    begin, count = seen.view(torch.uint8).argmax(2), seen.count_nonzero(2)
    j = torch.arange(seen.shape[2], device=seen.device)
    if (seen & (j >= (begin + count)[..., None])).any():  # a row has a gap
        return None
    begin, count = begin.expand(batch, -1), count.expand(batch, -1)
    is_square = seen.shape[1] == seen.shape[2]
    return _stretches(begin, count) or (_packed(begin, count) if is_square else None)
