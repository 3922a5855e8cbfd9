"""The sandbox of this process, if it has one. A process that grades is started inside one."""

import json
import os
import signal
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from attnlab.errors import ToolchainError
from attnlab.sandbox import bubblewrap

VARIABLE = "ATTNLAB_SANDBOX"
NOBODY = 65534
# No bug in a kernel raises these, and runtime/lockdown.cpp stops an answer from sending them.
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)

# "user" is for root in a container that allows no namespaces: it relies on file permissions.
Kind = Literal["bubblewrap", "user", "none"]
Command = Sequence[str | Path]


@dataclass(frozen=True)
class Sandbox:
    kind: Kind
    scratch: str  # takes the answer's builds, which must not enter the shared cache
    hidden: Sequence[str] = ()  # folders to hide even if they lie among the system's
    tools: Sequence[str] = ()  # programs whose installations it shows, wherever they are

    def as_environment(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(asdict(self))}

    def admit(self, folder: Path, *, to_write: bool) -> None:
        """Lets the sandbox's user into a new folder."""
        if self.kind == "user":
            folder.chmod(0o755)
            if to_write:
                os.chown(folder, NOBODY, NOBODY)

    def wrap(self, command: Command, reads: Sequence[Path], writes: Path | None) -> list[str]:
        prefix: list[str] = []
        if self.kind == "bubblewrap":
            prefix = bubblewrap.prefix(reads, writes, list(map(Path, self.hidden)), self.tools)
        elif self.kind == "user":
            ids = [f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
            prefix = ["setpriv", *ids, "--no-new-privs", "--"]
        return [*prefix, *map(str, command)]


def active_sandbox() -> Sandbox | None:
    text = os.environ.get(VARIABLE)
    return Sandbox(**json.loads(text)) if text else None


def confined(command: Command, reads: Sequence[Path] = (), writes: Path | None = None) -> list[str]:
    """The command, inside this process's sandbox, with these files beside the system's."""
    sandbox = active_sandbox()
    return sandbox.wrap(command, reads, writes) if sandbox else [*map(str, command)]


def exit_status(status: int, process: str) -> int:
    """A program's status, negative for a signal. bubblewrap reports one as a shell does.

    Raises if the program was stopped from outside, since that must not become a student's mark.
    """
    if active_sandbox() and 128 < status < 128 + signal.NSIG:
        status = 128 - status
    if -status in _FROM_OUTSIDE:
        why = ", perhaps because the machine ran out of memory" * (-status == signal.SIGKILL)
        name = signal.Signals(-status).name
        raise ToolchainError(f"{process} was killed from outside by {name}{why}")
    return status
