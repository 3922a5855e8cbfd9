"""Builds the library's C++ on first use, and calls it in this process."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from attnlab.answers.sources import solution
from attnlab.backends.cpp.backend import CPP
from attnlab.building.source import Source
from attnlab.running.in_process import InProcessKernel

TUNED_DIRECTORY = Path(__file__).with_name("cpp")
NO_VIEW3 = [0] * 7  # a null pointer, for a tensor that is left out

_C_TYPES = {torch.float32: "float", torch.float16: "float16", torch.bfloat16: "bfloat16"}


def float32(tensor: torch.Tensor) -> torch.Tensor:
    is_ready = tensor.dtype is torch.float32 and not tensor.is_neg()
    return tensor if is_ready else tensor.resolve_neg().float()


def new_floats(*shape: int) -> torch.Tensor:
    return torch.empty(shape, dtype=torch.float32, device="cpu")


def native_source(name: str, assignment: str, dtype: torch.dtype | None = None) -> Source:
    """With the files that it includes. A template is built for `dtype` alone."""
    source = solution(name, CPP, assignment, TUNED_DIRECTORY)
    instance = f"INSTANTIATE({name}, {_C_TYPES[dtype]});\n" if dtype else ""
    return replace(source, code=source.code + instance)


@functools.cache
def built(name: str, assignment: str, dtype: torch.dtype | None) -> InProcessKernel:
    return InProcessKernel(native_source(name, assignment, dtype))


def run_native(
    name: str, assignment: str, words: Sequence[int | float], dtype: torch.dtype | None = None
) -> None:
    """The caller has checked the arguments, and keeps the tensors behind `words` alive."""
    built(name, assignment, dtype)(words, torch.get_num_threads())
