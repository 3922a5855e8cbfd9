"""One call of a C++ cell as a program of its own, for gdb or lldb."""

import os
import shlex
import struct
from collections.abc import Sequence
from pathlib import Path

from attnlab.building.compiler import keep_debug_info, run_compiler
from attnlab.building.source import Source
from attnlab.building.toolchain import find_toolchain
from attnlab.errors import AttnlabError
from attnlab.running.arguments import Strided, bind, choose, pack
from attnlab.running.calls import Call
from attnlab.running.shared_memory import SharedTensors
from attnlab.running.signature import Signature

_MOST_BYTES = 2**28
_MARKER = "tensors.bin"
_MAIN = """
int main() {{
  char* memory = static_cast<char*>(aligned_alloc(4096, {size}));
  FILE* tensors = fopen({path}, "rb");
  if (!tensors || fread(memory, 1, {size}, tensors) != {size}) return perror({path}), 2;
  const attnlab::entry::Word words[] = {{{words}}};
  attnlab::entry::Word result;
  char message[attnlab::entry::kMessageBytes] = "";
  const int status = attnlab_call(words, &result, message, {threads});
  return fputs(message, stderr), status;
}}
"""


def _main(signature: Signature, call: Call, path: Path) -> str:
    """Writes the tensors to `path`."""
    values = bind(signature, call.arguments, call.options)
    tensors = {name: value for name, value in values.items() if isinstance(value, Strided)}
    shared = SharedTensors(tensors, [])
    try:
        if shared.size > _MOST_BYTES:
            raise AttnlabError("These tensors span too much memory to save. Use smaller ones.")
        path.write_bytes(os.pread(shared.fd, shared.size, 0))
    finally:
        shared.close()

    def words(base: int) -> list[int]:
        addresses = {name: base + offset for name, offset in shared.offsets.items()}
        return [word for (word,) in struct.iter_unpack("Q", pack(signature, values, addresses))]

    # A word is an address if it moves with the tensors.
    texts = [
        f"{{int64_t({'memory + ' * (word != moved)}{word}ull)}}"
        for word, moved in zip(words(0), words(1), strict=True)
    ]
    literal = '"' + "".join(f"\\{byte:03o}" for byte in bytes(path)) + '"'
    return _MAIN.format(
        size=shared.size, path=literal, words=", ".join([*texts, "{0}"]), threads=call.threads
    )


def write_program(source: Source, variants: Sequence[Signature], call: Call, folder: Path) -> str:
    """Returns the command that starts the debugger at the function's first line."""
    folder, toolchain = folder.resolve(), find_toolchain()
    if folder.exists() and not (folder / _MARKER).exists() and any(folder.iterdir()):
        raise AttnlabError(f"{folder} has other files in it. Choose another with folder=...")
    folder.mkdir(parents=True, exist_ok=True)
    main = _main(choose(variants, call.arguments), call, folder / _MARKER)
    (folder / "main.cpp").write_text(source.write_cells(folder) + main)
    flags = [*toolchain.optimised_flags, "-O0", "-g", *toolchain.openmp_link_flags]
    run_compiler(toolchain, ["-c", *flags, "main.cpp", "-o", "main.o"], folder)
    run_compiler(toolchain, ["main.o", *flags, "-o", source.name], folder)
    keep_debug_info(toolchain, folder / source.name)
    program = str(folder / source.name)
    if toolchain.is_apple:
        return shlex.join(["lldb", "-o", f"breakpoint set -n {source.name}", "-o", "run", program])
    return shlex.join(["gdb", "-q", "-ex", f"break {source.name}", "-ex", "run", program])
