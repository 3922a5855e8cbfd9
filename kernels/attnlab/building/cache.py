"""Finished builds, keyed by everything that went into them.

A build happens in a folder of its own and is published by one rename, so it needs no lock, and a
killed or concurrent build cannot spoil another.
"""

import contextlib
import errno
import fcntl
import functools
import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from attnlab.building.compiler import MAKE_ROOM
from attnlab.building.dependencies import headers_state, system_state
from attnlab.building.toolchain import INCLUDE_DIRECTORY, Toolchain
from attnlab.errors import ToolchainError
from attnlab.host import cpu_description
from attnlab.sandbox import active_sandbox
from attnlab.waiting import doing
from attnlab.worker import while_awake

_DAY = 24 * 3600
_LONGEST_WAIT_SECONDS = 45
_UNFINISHED = "unfinished-"
_CONTENTS = "contents.json"


def cache_root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "attnlab")
    return Path(os.environ.get("ATTNLAB_CACHE") or default).resolve()


def cached_build(
    toolchain: Toolchain,
    inputs: object,
    build: Callable[[Path], None],
    *,
    headers: Iterable[str] = (),
    trusted: bool = False,
) -> Path:
    """The folder that `build` filled for these inputs, whose repr must say all of them.

    `headers` are those that the source includes by itself.
    """
    # An untrusted answer's builds last for one job, so its own headers cannot go out of date.
    sandbox, lists = active_sandbox(), cache_root() / "headers"
    builds = Path(sandbox.scratch) if sandbox and not trusted else cache_root() / "builds"
    try:
        system = system_state(toolchain, lists), cpu_description()
        own = "" if sandbox else headers_state(toolchain, headers, lists)
        key = repr((inputs, toolchain, system, own, _digest_of_course()))
        folder = builds / hashlib.sha256(key.encode(errors="replace")).hexdigest()[:32]
        if _is_intact(folder):
            with contextlib.suppress(OSError):
                os.utime(folder)
        else:
            with _turn_to_build(folder) if trusted else contextlib.nullcontext():
                if not _is_intact(folder):
                    _publish(folder, build, trusted)
    except OSError as error:
        raise _cannot_use(builds, error) from error
    return folder


@contextlib.contextmanager
def _turn_to_build(folder: Path) -> Iterator[None]:
    """Several checks want the same runtime at once. One that is frozen is not waited for long."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = folder.with_suffix(".lock")
    with lock.open("a") as file:
        for _ in while_awake(_LONGEST_WAIT_SECONDS):
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.1)
                continue
            except OSError:  # a file system without locks
                pass
            break
        try:
            yield
        finally:
            lock.unlink(missing_ok=True)


def _publish(folder: Path, build: Callable[[Path], None], trusted: bool) -> None:
    unfinished = new_folder(folder.parent)
    try:
        if sandbox := active_sandbox():
            sandbox.admit(unfinished, to_write=not trusted)
        with doing("building"):
            build(unfinished)
        files = (path for path in unfinished.rglob("*") if path.is_file())
        sizes = {str(path.relative_to(unfinished)): path.stat().st_size for path in files}
        (unfinished / _CONTENTS).write_text(json.dumps(sizes))
        if folder.exists() and not _is_intact(folder):
            shutil.rmtree(folder, ignore_errors=True)
        try:
            unfinished.rename(folder)
        except OSError:
            if not _is_intact(folder):  # otherwise a concurrent build has published the same thing
                raise
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)


def _is_intact(folder: Path) -> bool:
    """A power cut can leave a file empty, and a cleaner of old files can remove one."""
    try:
        sizes = json.loads((folder / _CONTENTS).read_bytes())
        return all((folder / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, ValueError):
        return False


def _cannot_use(builds: Path, error: OSError) -> ToolchainError:
    fix = ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        fix = MAKE_ROOM
    elif error.errno in (errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.EEXIST):
        fix = "set ATTNLAB_CACHE to a folder that you can write to"
    return ToolchainError(f"Cannot build in {builds}: {error.strerror}", fix)


def new_folder(builds: Path) -> Path:
    """For work in progress. If its owner is killed, a later sweep removes it."""
    try:
        builds.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=_UNFINISHED, dir=builds))
    except OSError as error:
        raise _cannot_use(builds, error) from error
    _sweep(builds)
    return folder


def _digest_of_course() -> tuple[str, str]:
    """The headers that every build includes, and the code that carries a build out."""
    return digest_of_folder(INCLUDE_DIRECTORY), digest_of_folder(Path(__file__).parent)


@functools.cache
def digest_of_folder(folder: Path) -> str:
    files = sorted(path for path in folder.rglob("*") if path.suffix in (".h", ".cpp", ".py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


@functools.cache
def _sweep(builds: Path) -> None:
    """Once a process, removes what killed builds left, and builds unused for a month."""
    for folder in builds.iterdir():
        lifetime = _DAY if folder.name.startswith(_UNFINISHED) else 30 * _DAY
        with contextlib.suppress(OSError):
            if time.time() - folder.stat().st_mtime > lifetime:
                shutil.rmtree(folder)
