"""Builds the library's C++ on first use, and calls it in this process."""

import ctypes
import functools
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from attnlab.answers.sources import solution
from attnlab.backends.cpp.backend import CPP
from attnlab.building.source import Source
from attnlab.running.in_process import InProcessKernel, view_words

TUNED_DIRECTORY = Path(__file__).with_name("cpp")

_C_TYPES = {torch.float32: "float", torch.float16: "float16", torch.bfloat16: "bfloat16"}
_PYTHON_API = (
    "PyGILState_Ensure",
    "PyGILState_Release",
    "PyErr_CheckSignals",
    "PyErr_Fetch",
    "PyErr_Restore",
)


def optional_view(tensor: torch.Tensor | None, rank: int) -> list[int]:
    """One that is left out has no strides either, so its slices stay null."""
    return [0] * (1 + 2 * rank) if tensor is None else view_words(tensor)


def float32(tensor: torch.Tensor) -> torch.Tensor:
    is_ready = tensor.dtype is torch.float32 and not tensor.is_neg()
    return tensor if is_ready else tensor.resolve_neg().float()


def new_floats(*shape: int) -> torch.Tensor:
    return torch.empty(shape, dtype=torch.float32, device="cpu")


def native_source(name: str, assignment: str, *dtypes: torch.dtype) -> Source:
    """With the files that it includes. A template is built for one dtype, or for those of q and of
    the cache."""
    source = solution(name, CPP, assignment, TUNED_DIRECTORY)
    if not dtypes:
        return source
    types = ", ".join(_C_TYPES[dtype] for dtype in dtypes)
    chosen = f"using Chosen = {f'Types<{types}>' if dtypes[1:] else types};"
    return replace(source, code=f"{source.code}{chosen}\nINSTANTIATE({name}, Chosen);\n")


class TunedKernel(InProcessKernel):
    """One that runs Python's signal handlers as it goes, through simd_team.cpp."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        holding_the_gil = ctypes.PyDLL(str(self.library))
        functions = (ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p) for name in _PYTHON_API)
        python = (ctypes.c_void_p * 6)(threading.main_thread().ident, *functions)
        holding_the_gil.attnlab_use_python(python)
        self._raise_what_stopped_it = holding_the_gil.attnlab_raise

    def run(self, words: bytes) -> None:
        """The caller has checked the arguments, and keeps the tensors behind `words` alive."""
        if not self.call_packed(words, torch.get_num_threads())[0]:
            self._raise_what_stopped_it()


@functools.cache
def tuned(name: str, assignment: str, *dtypes: torch.dtype) -> TunedKernel:
    return TunedKernel(native_source(name, assignment, *dtypes))


@functools.cache
def _answer(name: str, assignment: str) -> InProcessKernel:
    return InProcessKernel(native_source(name, assignment))


def run_answer(name: str, assignment: str, words: Sequence[int | float]) -> None:
    """The caller has checked the arguments, and keeps the tensors behind `words` alive."""
    _answer(name, assignment)(words, torch.get_num_threads())
