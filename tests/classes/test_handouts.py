"""The release and the Gradescope autograder. tests/course/test_bundle.py has the bundle."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell

from attnlab_grader.checking.version import checker_version
from tests.classes.synthetic import FLASH, KV_HEAD, answered, write_files


def test_a_release_records_its_version_and_takes_data_along(course, attnlab):
    write_files(course / "source" / "06_flash", {"data.txt": "1 2 3"})
    attnlab("release", "06_flash")
    release = course / "release" / "06_flash"
    assert (
        nbformat.read(release / "06_flash.ipynb", 4).metadata.attnlab.version == checker_version()
    )
    assert (release / "data.txt").exists()


@pytest.mark.parametrize("stray", ["mine.cpp", "06_flash.ipynb.bak", "scratch.ipynb"])
def test_a_stray_answer_stops_the_release(stray, course, attnlab):
    source = course / "source" / "06_flash"
    contents = {
        ".cpp": FLASH,
        ".bak": (source / "06_flash.ipynb").read_text(),
        ".ipynb": nbformat.writes(nbformat.v4.new_notebook(cells=[new_code_cell(FLASH)])),
    }
    attnlab("release", "06_flash")
    write_files(source, {stray: contents[Path(stray).suffix]})
    said = attnlab("release", "06_flash", status=2)
    assert said.startswith(f"attnlab: 06_flash was not released. source/06_flash/{stray} holds")
    assert os.listdir(course / "release" / "06_flash") == ["06_flash.ipynb"]


def container(root, has_namespaces):
    """Puts `root` at /autograder. Without namespaces it is as on Gradescope: root, no working
    bubblewrap, and a Python that anybody may run."""
    command = ["bwrap"]
    for folder in Path("/").iterdir():
        command += ["--dev-bind-try", folder, folder]
    command += ["--bind", root, "/autograder", "--chdir", "/autograder"]
    if has_namespaces:
        return command
    if os.geteuid() != 0:
        pytest.skip("needs root")
    python = Path(sys.base_prefix).resolve()
    for folder in (f for f in reversed(python.parents) if not f.stat().st_mode & 1):
        command += ["--tmpfs", folder]
        for child in folder.iterdir():
            command += ["--bind-try", child, child]
    return [*command, "--ro-bind", "/bin/false", shutil.which("bwrap"), "--cap-add", "ALL"]


@pytest.mark.slow
@pytest.mark.parametrize("has_namespaces", [True, False])
def test_the_gradescope_autograder(has_namespaces, course, attnlab, tmp_path):
    assert "points to 22" in attnlab("gradescope", "01_tensors")
    root = tmp_path / "autograder"
    with zipfile.ZipFile("01_tensors-gradescope.zip") as archive:
        archive.extractall(root / "source")
        assert archive.getinfo("run_autograder").external_attr >> 16 & 0o111
    assert not [p for p in root.rglob("*.cpp") if "group_size" in p.read_text()]
    assert subprocess.run(["bash", "-n", root / "source" / "setup.sh"]).returncode == 0
    Path(shutil.copy(root / "source" / "run_autograder", root)).chmod(0o755)
    peeking = (
        '#define SEED "/autograder/source/private/scheme.json"\n#include SEED\nfloat read_2d(int);'
    )
    book = answered("01_tensors", kv_head=KV_HEAD, read_2d=peeking)
    write_files(root, {"submission/mine (1).ipynb": book, "submission_metadata.json": "{}"})
    (root / "results").mkdir()

    command = [*container(root, has_namespaces), "/autograder/run_autograder"]
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.path.dirname(shutil.which("bwrap"))])
    ran = subprocess.run(command, env={"PATH": path}, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    results = json.loads((root / "results" / "results.json").read_text())
    tests = {test["name"]: test for test in results["tests"]}
    assert (results["score"], results["output_format"]) == (3, "text")
    assert sum(test["max_score"] for test in tests.values()) == 22
    assert [name for name, test in tests.items() if test["status"] != "failed"] == ["kv_head"]
    assert tests["kv_head"]["status"] == "passed"
    assert ("No such file" if has_namespaces else "Permission denied") in tests["read_2d"]["output"]
