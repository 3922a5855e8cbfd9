"""Keeps one student's submission from harming the exchange's work for the rest."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from nbgrader.exchange.default import ExchangeCollect, ExchangeReleaseFeedback

from attnlab_grader.nbgrader_plugins.patches import glob_below


def _links_and_devices(folder: str, names: list[str]) -> list[str]:
    paths = (Path(folder, name) for name in names)
    return [p.name for p in paths if p.is_symlink() or not (p.is_file() or p.is_dir())]


class CollectWithoutLinks(ExchangeCollect):  # type: ignore[misc]
    """Stock `collect` follows links, so a student could hand in one to the answer key."""

    def do_copy(self, src: str, dest: str, log: Any = None) -> None:
        """A submission that cannot be collected is reported, and the rest go on."""
        try:
            if Path(src).is_symlink():
                raise OSError("it is a link")
            if self.get_size(src) > 1000 * self.coursedir.max_dir_size:
                raise OSError("it is larger than CourseDirectory.max_dir_size")
            with tempfile.TemporaryDirectory() as scratch:
                plain = Path(scratch, "submission")
                shutil.copytree(src, plain, symlinks=True, ignore=_links_and_devices)
                super().do_copy(str(plain), dest, log)
        except OSError as error:
            self.log.error("%s was not collected: %s", src, error)


class ReleaseFeedbackToSubmitters(ExchangeReleaseFeedback):  # type: ignore[misc]
    """Stock `release_feedback` stops at the first student who handed in by another route."""

    src_path: str

    def copy_files(self) -> None:
        for folder in sorted(glob_below(self.src_path)):
            if Path(folder, "submission_secret.txt").exists():
                self.src_path = folder
                super().copy_files()
            else:
                self.log.warning("%s did not come through the exchange: return it yourself", folder)
