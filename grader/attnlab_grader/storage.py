"""The JSON files of a workspace and of a course, each of which says its format."""

import contextlib
import fcntl
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from attnlab.errors import AttnlabError
from attnlab.files import atomic_write

FORMAT = 2
_RESTORE = "Restore it from a backup, or move it away and grade again."


def write_json(path: Path, fields: dict[str, Any]) -> None:
    atomic_write(path, json.dumps({"format": FORMAT, **fields}, indent=1))


def read_json(path: Path, advice: str = _RESTORE) -> dict[str, Any] | None:
    """None if there is no such file."""
    try:
        fields: dict[str, Any] = json.loads(path.read_bytes())
        if fields.pop("format") > FORMAT:
            raise AttnlabError(f"{path} was written by a newer attnlab. Update the course.")
    except FileNotFoundError:
        return None
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise AttnlabError(f"{path} cannot be read ({error}). {advice}") from error
    return fields


def stored_format(path: Path) -> int:
    """0 if there is no such file."""
    return 0 if read_json(path) is None else int(json.loads(path.read_bytes())["format"])


@contextlib.contextmanager
def folder_locked(folder: Path) -> Iterator[None]:
    """For a private folder that several commands share. Each waits for its turn."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (folder / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
