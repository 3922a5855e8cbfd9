"""The JSON files of a workspace and of a course, each of which says its format."""

import json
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
