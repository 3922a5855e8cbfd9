"""Runs the compiler, and tells a fault in the code from a fault of the machine."""

import os
import re
import select
import shutil
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

from attnlab.building.diagnostics import tidy
from attnlab.building.source import CELL_FOLDER
from attnlab.building.toolchain import INCLUDE_DIRECTORY, INSTALL_COMPILER, Toolchain
from attnlab.errors import AttnlabError, CompileError, ToolchainError
from attnlab.sandbox import confined, exit_status
from attnlab.worker import POLL_SECONDS, end_process_group, while_awake

# Code is held to CPU time. The clock can then run out only on a machine that has stalled.
BUILD_CPU_SECONDS, BUILD_SECONDS = 120, 360
BUILD_MEMORY_BYTES = 4 * 2**30
STALLED = f"The compiler got too little processor time to finish in {BUILD_SECONDS} s"
MAKE_ROOM = "free some disk space, or set ATTNLAB_CACHE to a folder that has room"
_FILE_LIMIT_BYTES = 128 * 2**20
_LOG_LIMIT_BYTES = 2**20
_FULL_BELOW_BYTES = 2**20
# How a tool starts a complaint of its own. #error and static_assert cannot: they say "error:".
_COMPLAINT = r"[Ff]atal error: |LLVM ERROR: |ninja: |\S*ld(?:\.\w+)?: |error: unable to "
_TOOL = rf"^(?:[^|\n]*: )??(?:{_COMPLAINT})[^|\n]*?"
_NO_SPACE = re.compile(
    rf"{_TOOL}(No space left on device|Disk quota exceeded|errno=(28|69))'?$", re.MULTILINE
)
_OTHER_FAULT = re.compile(
    rf"{_TOOL}(Cannot allocate memory|Resource temporarily unavailable|Too many open files.*"
    r"|Input/output error|Read-only file system|interrupted by user\.)'?$"
    r"|^[^\s:]+: (fatal )?error: .*\b(Killed|Terminated|Hangup|Interrupt)\b.*"
    r"|^(Killed|Terminated).*|^(bwrap|setpriv): .*",
    re.MULTILINE,
)
_ERROR_IN_A_CELL = re.compile(rf"{CELL_FOLDER}/\w+:\d+:\d+: error: ")
_OUT_OF_TIME = re.compile("cpu ?time limit exceeded", re.IGNORECASE)


def build_failure(log: str, folder: Path) -> AttnlabError:
    """A CompileError, unless the log or the disk shows that the machine is at fault."""
    if _NO_SPACE.search(log) or shutil.disk_usage(folder).free < _FULL_BELOW_BYTES:
        return ToolchainError(f"No space is left to build in {folder.parent}", MAKE_ROOM)
    if fault := _OTHER_FAULT.search(log):
        return ToolchainError(f"The compiler could not finish: {fault[0]}")
    if _OUT_OF_TIME.search(log):
        return CompileError(
            f"The build was stopped after {BUILD_CPU_SECONDS} s. Simplify the cell."
        )
    if messages := tidy(log, folder):
        error = CompileError(messages)
        error.is_located = bool(_ERROR_IN_A_CELL.search(log))
        return error
    return ToolchainError(f"The compiler failed, and gave no reason. {log[-2000:]}".strip())


def _read_log(process: subprocess.Popen[bytes]) -> str:
    """Until the process ends. It comes by a pipe, which works on a full disk too."""
    assert process.stdout
    log = b""
    for _ in while_awake(BUILD_SECONDS):
        if not select.select([process.stdout], [], [], POLL_SECONDS)[0]:
            continue
        if not (more := os.read(process.stdout.fileno(), _LOG_LIMIT_BYTES)):
            process.wait()
            return log.decode(errors="replace")
        log += more[: _LOG_LIMIT_BYTES - len(log)]
    raise ToolchainError(STALLED)


def run_compiler(
    toolchain: Toolchain, arguments: Sequence[str | Path], folder: Path, *, trusted: bool = False
) -> str:
    """Returns the warnings."""
    return tidy(
        run_tool(toolchain, [toolchain.compiler, *arguments], folder, trusted=trusted), folder
    )


def run_tool(
    toolchain: Toolchain,
    arguments: Sequence[str | Path],
    folder: Path,
    *,
    reads: Sequence[Path] = (),
    trusted: bool = False,
) -> str:
    """Returns all that it printed. A sandbox shows it `reads`, and each argument that is a Path."""
    limits = f"ulimit -d {BUILD_MEMORY_BYTES // 1024}; ulimit -f {_FILE_LIMIT_BYTES // 512}"
    limits += f"; ulimit -c 0; ulimit -S -t {BUILD_CPU_SECONDS}"
    command = ["/bin/sh", "-c", f'{{ {limits}; }} 2>/dev/null; exec "$@"', "sh"]
    command += map(str, arguments)
    reads = [INCLUDE_DIRECTORY, *reads, *(word for word in arguments if isinstance(word, Path))]
    with subprocess.Popen(
        command if trusted else confined(command, reads, folder),
        cwd=folder,
        env={**toolchain.environment, "TMPDIR": str(folder)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as process:
        try:
            log = _read_log(process)
        finally:
            end_process_group(process)
    if (status := exit_status(process.returncode, "The compiler")) != 0:
        log += f"{signal.strsignal(-status)}\n" if status < 0 else ""
        raise build_failure(log, folder)
    return log


def compile_trusted(
    toolchain: Toolchain, arguments: Sequence[str | Path], folder: Path, what: str
) -> None:
    """For the course's own C++, which only a faulty machine fails to build."""
    try:
        run_compiler(toolchain, arguments, folder, trusted=True)
    except CompileError as error:
        raise cannot_build(toolchain, what, error) from error


def cannot_build(toolchain: Toolchain, what: str, error: CompileError) -> ToolchainError:
    problem = f"{toolchain.compiler} cannot build {what} on this machine:\n{error}"
    return ToolchainError(problem, f"check the compiler's installation: {INSTALL_COMPILER}")


def keep_debug_info(toolchain: Toolchain, library: Path) -> None:
    """Apple's linker leaves it in the object files, which are about to be moved or removed."""
    if not toolchain.is_apple:
        return
    if not (dsymutil := toolchain.tool("dsymutil")):
        raise ToolchainError("dsymutil was not found", INSTALL_COMPILER)
    done = subprocess.run([dsymutil, library], capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise ToolchainError(f"dsymutil failed: {done.stderr.strip()[-500:]}")
