"""FlashInfer's page table, checked before any native code reads through it."""

import bisect
from itertools import pairwise

import numpy as np
import torch

from attnlab.oracles.validation import check_cpu_tensor

_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


def _values(name: str, tensor: torch.Tensor, wanted: int | None, sequences: int) -> np.ndarray:
    check_cpu_tensor(name, tensor, "paged_attention")
    if tensor.dtype not in _INTEGERS:
        raise TypeError(f"{name} must hold integers, not {tensor.dtype}")
    if tensor.ndim != 1:
        raise ValueError(f"{name} must have 1 axis, not shape {list(tensor.shape)}")
    values = (tensor.resolve_neg() if tensor.is_neg() else tensor).numpy()
    if wanted not in (None, size := len(values)):
        raise ValueError(
            f"{name} must have {wanted} entries for the {sequences} sequences of q, not {size}"
        )
    return values


def _check_indptr(indptr: list[int], entries: int) -> None:
    if indptr[0] < 0:
        raise ValueError(f"indptr[0] is {indptr[0]}, but a position in indices cannot be negative")
    for b, (start, end) in enumerate(pairwise(indptr)):
        if end < start:
            raise ValueError(
                f"indptr falls from {start} to {end} at sequence {b}. It must hold the running "
                "total of the sequences' pages, from 0"
            )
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


def _check_last_pages(lengths: list[int], indptr: list[int], page_size: int) -> None:
    for b, length in enumerate(lengths):
        if not 1 <= length <= page_size and indptr[b + 1] > indptr[b]:
            raise ValueError(
                f"last_page_len[{b}] is {length}, but it must be from 1 to the page size, "
                f"{page_size}. A last page that is full holds {page_size}, not 0"
            )


def checked_page_table(
    indptr: torch.Tensor,
    indices: torch.Tensor,
    last_page_len: torch.Tensor,
    *,
    sequences: int,
    pages: int,
    page_size: int,
) -> np.ndarray:
    """indptr, last_page_len and indices, end to end. It is a copy, so that nobody can change it
    between the check and the kernel."""
    parts = (
        _values("indptr", indptr, sequences + 1, sequences),
        _values("last_page_len", last_page_len, sequences, sequences),
        _values("indices", indices, None, sequences),
    )
    table: np.ndarray = np.concatenate(parts, dtype=np.int64)
    front = table[: 2 * sequences + 1].tolist()
    starts = front[: sequences + 1]
    _check_indptr(starts, len(table) - len(front))
    _check_indices(table[len(front) :], starts, pages)
    _check_last_pages(front[sequences + 1 :], starts, page_size)
    return table
