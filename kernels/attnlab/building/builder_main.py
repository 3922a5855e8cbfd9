"""The builder process: imports torch once, then calls load_inline for each request."""

import contextlib
import json
import logging
import os
import resource
import shlex
import socket
import sys
import uuid
from typing import Any


def main() -> None:
    logging.disable(logging.WARNING)  # what torch prints would be taken for the compiler's
    import torch
    from torch.utils import cpp_extension

    memory_limit, cpu_seconds, fd = map(int, sys.argv[1:])
    with contextlib.suppress(ValueError, OSError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_DATA, (memory_limit, memory_limit))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError):  # the hard limit is lower already
        resource.setrlimit(
            resource.RLIMIT_CPU, (cpu_seconds, resource.getrlimit(resource.RLIMIT_CPU)[1])
        )
    # conda's torch starts LLVM's OpenMP, whose file in /dev/shm would outlast this process.
    with contextlib.suppress(OSError):
        os.unlink(f"/dev/shm/__KMP_REGISTERED_LIB_{os.getpid()}_{os.getuid()}")
    os.environ.pop("CC", None)  # torch would make it nvcc's host compiler, and CXX is meant
    # load_inline has no option for either of these, so pyproject.toml bounds torch's version.
    # A kernel needs none of torch's libraries, and the runner could not load them.
    cpp_extension._prepare_ldflags = lambda flags, *_, **__: flags
    # Loading runs a library's static initialisers, so it is left to the expendable runner.
    torch.ops.load_library = lambda path: None  # type: ignore[method-assign]

    def build(request: dict[str, Any]) -> str:
        # torch remembers a name's failures, so no name is used twice.
        name = f"kernel_{uuid.uuid4().hex}"
        is_cuda = bool(request["cuda_home"])
        # A CPU build of torch looks for no toolkit, and a cell needs none of torch's CUDA headers.
        cpp_extension.CUDA_HOME = request["cuda_home"] or None
        os.environ["PYTORCH_NVCC"] = shlex.quote(f"{request['cuda_home']}/bin/nvcc")
        try:
            library = cpp_extension.load_inline(
                name,
                "" if is_cuda else request["source"],
                cuda_sources=request["source"] if is_cuda else None,
                extra_cflags=[] if is_cuda else request["flags"],
                extra_cuda_cflags=request["flags"] if is_cuda else [],
                extra_ldflags=request["link_flags"],
                build_directory=request["folder"],
                verbose=True,
                with_cuda=is_cuda,
                is_python_module=False,
                no_implicit_headers=True,
            )
        except RuntimeError as error:
            return str(error)
        os.rename(library, os.path.join(request["folder"], request["library"]))
        return ""

    with socket.socket(fileno=fd).makefile("rw") as channel:
        for line in channel:
            print(json.dumps({"error": build(json.loads(line))}), file=channel, flush=True)


if __name__ == "__main__":
    main()
