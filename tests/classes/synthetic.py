"""Synthetic students' notebooks, and what happens to them on the way to an instructor."""

import copy
import csv
import functools
import io
import json
import tarfile
import zipfile
from pathlib import Path

from attnlab_grader.exercises import EXERCISES
from attnlab_grader.study.workspace import released
from tests.support import ROOT, edited

FLASH = EXERCISES["flash_attention"].solution
FLASH_37 = edited("flash_attention", ("i + Lk - Lq", "i"))
KV_HEAD = EXERCISES["kv_head"].solution
KV_HEAD_WRONG = edited("kv_head", ("h / group_size", "h % Hkv"))


@functools.cache
def _release(assignment):
    return released(ROOT / "assignments" / "source" / assignment / f"{assignment}.ipynb")


def answered(assignment, written=None, **kernels):
    book = json.loads(_release(assignment))
    for each in book["cells"]:
        each["source"] = "".join(each["source"])
    for name, code in kernels.items():
        cell(book, name)["source"] = f"%%kernel {name}\n{code}"
    for name, text in (written or {}).items():
        cell(book, name)["source"] = text
    return book


def flash(code=FLASH, written=None):
    return answered("06_flash", written, flash_attention=code)


def cell(book, id):
    return next(each for each in book["cells"] if each.get("id") == id)


def code_cell(source):
    return {"cell_type": "code", "metadata": {}, "source": source, "outputs": []}


def text_cell(source):
    return {"cell_type": "markdown", "metadata": {}, "source": source}


def inserted(book, id, *cells, above=False):
    at = book["cells"].index(cell(book, id)) + (not above)
    return {**book, "cells": [*book["cells"][:at], *cells, *book["cells"][at:]]}


def without(book, *ids):
    return {**book, "cells": [each for each in book["cells"] if each.get("id") not in ids]}


def changed(book, id, **fields):
    book = copy.deepcopy(book)
    cell(book, id).update(fields)
    return book


def stripped(book):
    cells = [{k: v for k, v in {**c, "metadata": {}}.items() if k != "id"} for c in book["cells"]]
    return {**book, "cells": cells, "metadata": {}, "nbformat_minor": 4}


def as_colab_saves(book):
    cells = [
        {**c, "metadata": {"id": f"Xy{n:010}", "colab": {}}, "source": c["source"].splitlines(True)}
        for n, c in enumerate(stripped(book)["cells"])
    ]
    return {"nbformat": 4, "nbformat_minor": 0, "metadata": {"colab": {}}, "cells": cells}


def as_vs_code_saves(book):
    """On Windows, with a language picked for each C++ cell."""
    book = copy.deepcopy(book)
    for each in book["cells"]:
        if each["source"].startswith("%%kernel"):
            each["metadata"]["vscode"] = {"languageId": "cpp"}
        each["source"] = each["source"].replace("\n", "\r\n").splitlines(True)
    return json.dumps(book, indent=1).replace("\n", "\r\n").encode()


def as_bytes(content):
    text = json.dumps(content, ensure_ascii=False) if isinstance(content, dict) else content
    return text.encode() if isinstance(text, str) else text


def zipped(files, years=None):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in files.items():
            member = zipfile.ZipInfo(name, ((years or {}).get(name, 2020), 1, 1, 0, 0, 0))
            archive.writestr(member, as_bytes(content), zipfile.ZIP_DEFLATED, 1)
    return packed.getvalue()


def tarred(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(as_bytes(content))
            archive.addfile(member, io.BytesIO(as_bytes(content)))
    return packed.getvalue()


def write_files(folder, files):
    """A Path as content makes a link."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            (folder / name).symlink_to(content)
        else:
            (folder / name).write_bytes(as_bytes(content))
    return folder


def table(path, by="student"):
    with Path(path).open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len({row[by] for row in rows}) == len(rows), "a student has two rows"
    return {row[by]: row for row in rows}
