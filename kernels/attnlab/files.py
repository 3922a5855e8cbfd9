"""The one way in which a file is written for keeps."""

import contextlib
import os
import uuid
from pathlib import Path

from attnlab.errors import AttnlabError


def atomic_write(path: Path, content: str | bytes) -> None:
    """After a kill, the file is the old one or the new one, never a part."""
    data = content.encode("utf-8", "replace") if isinstance(content, str) else content
    partial = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(data)
        os.replace(partial, path)
    except OSError as error:
        advice = "Choose a folder that you can write to, or free some space."
        raise AttnlabError(f"Cannot write to {path}: {error.strerror}. {advice}") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
