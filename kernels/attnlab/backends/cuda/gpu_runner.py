"""Builds a cell with nvcc, through load_inline, and runs it on the GPU in the runner process."""

from collections.abc import Sequence

from attnlab.backends.cuda.driver import SET_UP
from attnlab.backends.cuda.nvcc import cell_flags, find_nvcc
from attnlab.building.extension import Extension, load_inline
from attnlab.building.source import Source
from attnlab.errors import ToolchainError
from attnlab.running.calls import Printer
from attnlab.running.findings import AddressContext
from attnlab.running.runner import Runner

# torch turns these conversions off for the sake of its own half type, which no cell uses.
_HALF = ("HALF_OPERATORS", "HALF_CONVERSIONS", "HALF2_OPERATORS", "BFLOAT16_CONVERSIONS")


def build_for_gpu(
    source: Source, architectures: Sequence[int], extra_flags: Sequence[str] = ()
) -> Extension:
    if not (nvcc := find_nvcc()):
        raise ToolchainError("nvcc was not found", SET_UP)
    flags = [*cell_flags(architectures), "-lineinfo", "-Xcompiler=-fvisibility=hidden"]
    flags += [f"-U__CUDA_NO_{name}__" for name in _HALF]
    link_flags = [*nvcc.link_flags, "-Wl,--no-undefined"]
    return load_inline(source, [*flags, *extra_flags], link_flags, nvcc)


class GpuRunner(Runner):
    """An illegal access spoils a process's CUDA context for good. Here it costs only the runner."""

    on_gpu = True

    def _place(
        self, context: AddressContext, on_host: list[str], on_output: Printer
    ) -> dict[str, int]:
        assert context.shared
        addresses = super()._place(context, on_host, on_output)
        on_device = {name: at for name, at in addresses.items() if name not in on_host}
        blocks = [
            (context.base + start, size, writable)
            for start, size, writable in context.shared.accessible()
            if any(0 <= at - context.base - start < size for at in on_device.values())
        ]
        copies = self._ask({"do": "upload", "blocks": blocks}, context, on_output)["addresses"]
        for (start, size, _), copy in zip(blocks, copies, strict=True):
            for name, at in on_device.items():
                if 0 <= at - start < size:
                    addresses[name] = copy + at - start
        return addresses
