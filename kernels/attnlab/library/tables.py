"""Where a packed or paged batch has its sequences, checked before any native code reads that."""

import bisect
from array import array
from collections.abc import Iterable
from itertools import chain, pairwise

import numpy as np
import torch

from attnlab.oracles.validation import check_cpu_tensor

_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


class Tables:
    """Copies, so that nobody can change them between the check and the kernel."""

    def __init__(
        self, queries: Iterable[int], keys: Iterable[tuple[int, int]], pages: np.ndarray | None
    ) -> None:
        """`queries` are running totals. `keys` has each sequence's start and length."""
        rows = ((a, b - a, *own) for (a, b), own in zip(pairwise(queries), keys, strict=True))
        self._sequences, self._pages = array("q", [*chain.from_iterable(rows)] or [0] * 4), pages

    def sequence_words(self) -> tuple[int, ...]:
        address, size = self._sequences.buffer_info()
        return address, size // 4, 4, 4, 1

    def words(self) -> tuple[int, ...]:
        pages = (0, 0, 0) if self._pages is None else (self._pages.ctypes.data, len(self._pages), 1)
        return *self.sequence_words(), *pages


def check_integers(name: str, tensor: torch.Tensor, function: str) -> None:
    check_cpu_tensor(name, tensor, function)
    if tensor.dtype not in _INTEGERS:
        raise TypeError(f"{name} must hold integers, not {tensor.dtype}")
    if tensor.ndim != 1:
        raise ValueError(f"{name} must have 1 axis, not shape {list(tensor.shape)}")


def _check_rising(name: str, totals: list[int], counted: str) -> None:
    for b, (start, end) in enumerate(pairwise(totals)):
        if end < start:
            raise ValueError(
                f"{name} falls from {start} to {end} at sequence {b}. It must hold the running "
                f"total of the sequences' {counted}, from 0"
            )


def _check_rows(name: str, totals: list[int], tensor: str, rows: int) -> None:
    if totals[:1] != [0]:
        found = f"starts at {totals[0]}" if totals else "is empty"
        raise ValueError(
            f"{name} {found}. It must hold the running total of the sequences' lengths, from 0"
        )
    _check_rising(name, totals, "lengths")
    if totals[-1] != rows:
        raise ValueError(f"{name} must end at the {rows} rows of {tensor}, not at {totals[-1]}")


def packed_tables(cu_seqlens: torch.Tensor, total_q: int, total_k: int) -> Tables:
    """cu_seqlens is [2, B + 1]: those of q, and those of k."""
    if cu_seqlens.dtype != torch.int64 or cu_seqlens.ndim != 2 or len(cu_seqlens) != 2:
        raise ValueError("cu_seqlens must be cu_seqlens_q and cu_seqlens_k, stacked, in int64")
    queries, keys = cu_seqlens.tolist()
    _check_rows("cu_seqlens_q", queries, "q", total_q)
    _check_rows("cu_seqlens_k", keys, "k", total_k)
    return Tables(queries, ((a, b - a) for a, b in pairwise(keys)), None)


def _values(name: str, tensor: torch.Tensor, wanted: int | None = None, of: str = "") -> list[int]:
    check_integers(name, tensor, "paged_attention")
    if wanted not in (None, size := tensor.shape[0]):
        raise ValueError(f"{name} must have {wanted} entries for the {of}, not {size}")
    return tensor.tolist()


def _check_indptr(indptr: list[int], entries: int) -> None:
    if indptr[0] < 0:
        raise ValueError(f"indptr[0] is {indptr[0]}, but a position in indices cannot be negative")
    _check_rising("indptr", indptr, "pages")
    if indptr[-1] > entries:
        raise ValueError(f"indptr ends at {indptr[-1]}, but indices has only {entries} entries")


def _check_indices(indices: np.ndarray, indptr: list[int], pages: int) -> None:
    used = indices[indptr[0] : indptr[-1]].view(np.uint64)  # in which a negative number is huge
    if len(used) and used[used.argmax()] >= pages:
        at = indptr[0] + int((used >= pages).argmax())
        raise ValueError(
            f"indices[{at}] is {indices[at]}, in sequence {bisect.bisect(indptr, at) - 1}, but "
            f"k_pages has {pages} pages, numbered from 0"
        )


def _length(b: int, pages: int, last: int, page_size: int) -> int:
    if pages and not 1 <= last <= page_size:
        raise ValueError(
            f"last_page_len[{b}] is {last}, but it must be from 1 to the page size, "
            f"{page_size}. A last page that is full holds {page_size}, not 0"
        )
    if (length := pages and (pages - 1) * page_size + last) >= 2**62:
        raise ValueError(f"Sequence {b} has {length} keys, and the limit is 2**62")
    return length


def paged_tables(
    indptr: torch.Tensor,
    indices: torch.Tensor,
    last_page_len: torch.Tensor,
    qo_indptr: torch.Tensor | None,
    *,
    total_q: int,
    pages: int,
    page_size: int,
) -> Tables:
    """From FlashInfer's page table."""
    if qo_indptr is None:
        queries = list(range(total_q + 1))
    else:
        _check_rows("qo_indptr", queries := _values("qo_indptr", qo_indptr), "q", total_q)
    sequences = f"{len(queries) - 1} sequences of {'q' if qo_indptr is None else 'qo_indptr'}"
    starts = _values("indptr", indptr, len(queries), sequences)
    lasts = _values("last_page_len", last_page_len, len(queries) - 1, sequences)
    check_integers("indices", indices, "paged_attention")
    numbers = (indices.resolve_neg() if indices.is_neg() else indices).numpy().astype(np.int64)
    _check_indptr(starts, len(numbers))
    _check_indices(numbers, starts, pages)
    keys = (
        (start, _length(b, end - start, lasts[b], page_size))
        for b, (start, end) in enumerate(pairwise(starts))
    )
    return Tables(queries, keys, numbers)
