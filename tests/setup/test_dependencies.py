"""What the code needs is declared, and what it patches is bounded."""

import ast
import importlib.metadata
import re
import sys
import tomllib

import pytest

from attnlab_grader.commands import doctor
from tests.support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def normalised(name):
    return re.match(r"[\w.-]+", name)[0].lower().replace("_", "-")


def imported_packages():
    for path in (*ROOT.glob("kernels/**/*.py"), *ROOT.glob("grader/**/*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.partition(".")[0]


def test_every_import_is_declared():
    extras = [name for names in PROJECT["optional-dependencies"].values() for name in names]
    declared = set(map(normalised, [*PROJECT["dependencies"], *extras]))
    imported = set(imported_packages()) - sys.stdlib_module_names - {"attnlab", "attnlab_grader"}
    published_as = {"dateutil": "python-dateutil", "bs4": "beautifulsoup4"}
    assert {normalised(published_as.get(name, name)) for name in imported} <= declared


@pytest.mark.parametrize("name", doctor.BOUNDS)
def test_doctor_holds_a_patched_package_to_the_declared_versions(name, monkeypatch):
    oldest, too_new = doctor.BOUNDS[name]
    assert f"{name}>={oldest},<{too_new}" in PROJECT["dependencies"]
    for version, fits in [(f"{oldest}.0+cpu", True), (too_new, False), ("0.1", False)]:
        monkeypatch.setattr(importlib.metadata, "version", lambda _, version=version: version)
        assert (f"<{too_new}" not in doctor.check_package(name).fix) == fits
