"""What nbgrader has no setting for. Because of this file, pyproject.toml bounds its version."""

import glob
import os
import sys
from types import SimpleNamespace

import nbgrader.apps
from alembic.script import ScriptDirectory
from nbgrader import api, dbutil

from attnlab_grader.classroom.handouts.release import Generate
from attnlab_grader.nbgrader_plugins.formgrader import FormgraderApi


def glob_below(pattern: str) -> list[str]:
    """nbgrader puts folders into its patterns as they are, so a [ in one would match nothing."""
    folder = os.path.dirname(pattern)
    while folder and not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    return glob.glob(glob.escape(folder) + pattern[len(folder) :])


def install() -> None:
    # nbgrader asks the `alembic` command for a new gradebook's version. That takes seconds, and
    # fails in an environment that is not activated.
    api.get_alembic_version = ScriptDirectory(dbutil.ALEMBIC_DIR).get_current_head
    nbgrader.apps.generateassignmentapp.GenerateAssignment = Generate
    nbgrader.apps.api.GenerateAssignment = Generate
    for name, module in list(sys.modules.items()):
        if name.startswith("nbgrader.") and getattr(module, "glob", None) is glob:
            module.glob = SimpleNamespace(glob=glob_below)  # type: ignore[attr-defined]
    # It is loaded before the course's settings, in formgrader's server alone.
    if handlers := sys.modules.get("nbgrader.server_extensions.formgrader.base"):
        handlers.NbGraderAPI = FormgraderApi  # type: ignore[attr-defined]
