"""The library's kernels under `pytest --neon`: cross-compiled, and called through qemu."""

import ctypes
import struct
import subprocess
import tempfile
import threading
from pathlib import Path

from attnlab.building.toolchain import INCLUDE_DIRECTORY, OPTIMISATION, STANDARD
from attnlab.library.native import TunedKernel
from attnlab.running.signature import Kind

COMPILER, QEMU = "aarch64-linux-gnu-g++", "qemu-aarch64"
ELEMENT_BYTES = {1: 4, 4: 8, 5: 1, 8: 2, 9: 2}  # by entry.h's codes


def blocks_of(types, words):
    """For each tensor: which word is its address, its bytes, and whether it is written."""
    at = 0
    for kind, element, rank in types:
        if kind in (Kind.VIEW, Kind.CONST_VIEW):
            shape, strides = words[at + 1 :][:rank], words[at + 1 + rank :][:rank]
            last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
            if words[at] and all(shape):
                yield at, (last + 1) * ELEMENT_BYTES[element], kind == Kind.VIEW
        at += 4 if kind == Kind.OPTIONS else 1 + 2 * rank


class NeonKernel(TunedKernel):
    def __init__(self, source):
        self._lock = threading.Lock()
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "main.cpp").write_text(source.write_cells(Path(folder)))
            flags = [
                STANDARD,
                *OPTIMISATION,
                "-O1",
                "-fopenmp",
                "-static",
                f"-I{INCLUDE_DIRECTORY}",
            ]
            sources = ["main.cpp", Path(__file__).with_name("neon_server.cpp")]
            subprocess.run([COMPILER, *flags, *sources, "-o", "server"], cwd=folder, check=True)
            self._server = subprocess.Popen(
                [QEMU, f"{folder}/server"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
            codes = list(map(int, self._server.stdout.readline().split()))
        self._types = list(zip(codes[::3], codes[1::3], codes[2::3], strict=True))

    def call_packed(self, packed, threads):
        words = memoryview(packed).cast("q").tolist()
        blocks = list(blocks_of(self._types, words))
        request = [struct.pack("3q", len(words), len(blocks), threads), packed]
        request += [struct.pack("3q", *block) for block in blocks]
        request += [ctypes.string_at(words[at], size) for at, size, _ in blocks]
        with self._lock:
            self._server.stdin.write(b"".join(request))
            self._server.stdin.flush()
            assert self._server.stdout.read(1) == b"\0"
            for at, size, is_writable in blocks:
                if is_writable:
                    ctypes.memmove(words[at], self._server.stdout.read(size), size)
        return b"\1"
