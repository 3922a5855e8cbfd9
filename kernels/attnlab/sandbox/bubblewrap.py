"""A file system that holds the compiler, Python and the files named, and has no network."""

import functools
import os
import shutil
import site
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from attnlab.errors import Unavailable
from attnlab.host import search_path

INSTALL = "sudo apt install bubblewrap    (conda: conda install -c conda-forge bubblewrap)"

_PACKAGE = Path(__file__).parents[1]
_SYSTEM = ("/bin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache")
# Not the whole of a prefix: /usr/src, /usr/share and a conda's envs may hold anything.
_PARTS_OF_A_PREFIX = ("bin", "include", "lib", "lib64", "libexec", "*-linux-gnu")
_ISOLATION = ("--unshare-all", "--die-with-parent", "--cap-drop", "ALL")


def bare_python() -> str:
    """The interpreter outside any virtual environment, which the sandbox does not show."""
    return os.path.realpath(getattr(sys, "_base_executable", sys.executable))


def _program() -> str | None:
    return shutil.which("bwrap", path=search_path())


@functools.cache
def _system_folders(*tools: str) -> list[Path]:
    programs = [*map(Path, tools), *(Path(tool).resolve() for tool in tools), Path(bare_python())]
    prefixes = {Path("/usr"), Path(sys.base_prefix), *(p.parent.parent for p in programs)}
    parts = (
        path for prefix in prefixes for name in _PARTS_OF_A_PREFIX for path in prefix.glob(name)
    )
    return _outermost([*(path for path in map(Path, _SYSTEM) if path.exists()), *parts])


def _outermost(paths: Sequence[Path]) -> list[Path]:
    return sorted({p for p in paths if not any(other in p.parents for other in paths)})


def _masks(shown: Sequence[Path], hidden: Sequence[Path]) -> list[Path]:
    """Each place at which a hidden folder would be seen. /lib and /usr/lib are often one."""
    installed = map(Path, site.getsitepackages([sys.prefix, sys.base_prefix]))
    secrets = [path.resolve() for path in (*hidden, _PACKAGE, *installed) if path.is_dir()]
    return _outermost(
        [
            folder / secret.relative_to(real)
            for folder, real in zip(shown, map(Path.resolve, shown), strict=True)
            for secret in secrets
            if real in secret.parents
        ]
    )


def prefix(
    reads: Sequence[Path], writes: Path | None, hidden: Sequence[Path], tools: Sequence[str]
) -> list[str]:
    """What goes in front of a command."""
    shown = _system_folders(*tools)
    masks = _masks(shown, hidden)
    words: list[str | Path] = [_program() or "bwrap", *_ISOLATION]
    for folder in shown:
        words += ["--ro-bind", folder, folder]
    for folder in masks:
        words += ["--tmpfs", folder]
    for path in reads:
        words += ["--ro-bind", path, path]
    words += ["--bind", writes, writes] if writes else []
    words += ["--proc", "/proc", "--dev", "/dev", "--chdir", writes or "/"]
    for folder in (*masks, Path("/")):
        words += ["--remount-ro", folder]
    return [*map(str, words), "--"]


@functools.cache
def unavailable_reason() -> Unavailable | None:
    """Why there can be no sandbox here, if there cannot."""
    if sys.platform != "linux":
        return Unavailable("The sandbox needs Linux", "Grade on a Linux machine, or a virtual one")
    if not _program():
        return Unavailable("bubblewrap is not installed", f"Run: {INSTALL}")
    command = [*prefix([], None, [], []), bare_python(), "-I", "-S", "-c", "import ctypes"]
    trial = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if trial.returncode == 0:
        return None
    return Unavailable(
        f"bubblewrap cannot start a sandbox ({trial.stderr.strip()[-300:]})",
        "It needs user namespaces, which most containers forbid, and Ubuntu 24.04 until AppArmor "
        "allows them",
    )
