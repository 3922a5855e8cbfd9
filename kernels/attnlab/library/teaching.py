"""`attention` on the answers to assignments 02 to 06, which use no vector instructions."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch

from attnlab.library.native import float32, new_floats, run_answer
from attnlab.running.arguments import Options, causal_form
from attnlab.running.in_process import words_of

# Each implementation, and the assignment in which a student writes it.
TEACHING = {"naive": "02_naive", "blocked": "04_blocked", "fused": "05_fused", "flash": "06_flash"}
_KEEPS_PROBABILITIES = ("naive", "blocked")  # and runs on one thread
_MOST_WORK = 2**27  # multiply-adds for each thread between two chances to handle Ctrl-C


class _Slice(NamedTuple):
    q: torch.Tensor
    k: torch.Tensor
    v: torch.Tensor
    out: torch.Tensor
    causal: bool | str

    def halves(self) -> list["_Slice"]:
        """Of the batch, of the heads, or else of the queries."""
        q, k, v, out, causal = self
        for axis in (0, 1):
            if (size := k.shape[axis]) > 1:
                cuts = (
                    x.tensor_split([x.shape[axis] // size * (size // 2)], axis) for x in self[:4]
                )
                return [_Slice(q, k, v, out, causal) for q, k, v, out in zip(*cuts, strict=True)]
        lq, lk, form = q.shape[2], k.shape[2], causal_form(causal)

        def rows(first: int, end: int, keys: int, causal: bool | str) -> _Slice:
            own = (slice(first, end), slice(max(keys, 0)))
            return _Slice(
                q[:, :, own[0]], k[:, :, own[1]], v[:, :, own[1]], out[:, :, own[0]], causal
            )

        if form == "top_left" and lq > lk:
            return [rows(0, lk, lk, True), rows(lk, lq, lk, False)]
        keys = lq if form == "top_left" else lk
        causal = form != "none" and "bottom_right"
        hidden = lq - lq // 2 if causal else 0
        return [rows(0, lq // 2, keys - hidden, causal), rows(lq // 2, lq, keys, causal)]

    def cut_to(self, most_work: int) -> Iterator["_Slice"]:
        (b, hkv, lk, _), lq = self.k.shape, self.q.shape[2]
        if (self.q.numel() + self.out.numel()) * lk <= most_work or b * hkv * lq == 1:
            yield self
        else:
            for half in self.halves():
                yield from half.cut_to(most_work)


def teaching_attention(
    impl: str, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, options: Options, layout: str
) -> torch.Tensor:
    """For checked HND views."""
    (b, hq, lq, d), dv = q.shape, v.shape[3]
    result = new_floats(b, hq, lq, dv) if layout == "HND" else new_floats(b, lq, hq, dv)
    out = result if layout == "HND" else result.transpose(1, 2)
    threads = 1 if impl in _KEEPS_PROBABILITIES else torch.get_num_threads()
    whole = _Slice(float32(q), float32(k), float32(v), out, options.causal)
    for part in whole.cut_to(threads * _MOST_WORK):
        tensors = [*part[:4]]
        if impl in _KEEPS_PROBABILITIES:
            tensors.insert(3, new_floats(*part.q.shape[:3], part.k.shape[2]))
        words = [*words_of(tensors), *replace(options, causal=part.causal).words(d)]
        run_answer(f"{impl}_attention", TEACHING[impl], words)
    return result
