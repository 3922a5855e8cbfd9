"""Intake alone, which builds nothing."""

import io
import json
import os
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from attnlab.errors import AttnlabError
from attnlab_grader.classroom.intake import files as limits
from attnlab_grader.classroom.intake.files import folder_entries
from attnlab_grader.classroom.intake.layouts import open_class
from attnlab_grader.classroom.intake.sheet import Sheet
from attnlab_grader.classroom.intake.submission import read_submission
from tests.classes.accidents import ANSWER, NAME, accidents
from tests.classes.synthetic import (
    FLASH,
    FLASH_37,
    answered,
    as_bytes,
    cell,
    changed,
    code_cell,
    flash,
    inserted,
    stripped,
    text_cell,
    without,
    write_files,
    zipped,
)
from tests.support import ROOT

SHEETS = [Sheet("06_flash", answered("06_flash"))]
WRITTEN = {"answer-merge": "About $4.21$.\n\nBoth are corrected.", "answer-traffic": "Ω 8 GiB"}
BOOK = flash(FLASH, WRITTEN)


def read(folder, files):
    return read_submission(folder_entries(write_files(folder, files)), SHEETS)


def answers_in(submission):
    found = submission.on(SHEETS[0])
    kernel = found.kernels[ANSWER].cells[-1].text if found.kernels else None
    return kernel, {name: answer.text for name, answer in found.written.items()}


@pytest.mark.parametrize("accident", accidents(BOOK))
def test_an_accident_changes_no_answer(accident, tmp_path):
    assert answers_in(read(tmp_path, accidents(BOOK)[accident])) == (FLASH, WRITTEN)


QUESTION = cell(flash(), "question-merge")["source"]
PLACES = {
    "a new cell below": inserted(flash(), "answer-merge", text_cell("Mine")),
    "a new cell above": inserted(flash(), "answer-merge", text_cell("Mine"), above=True),
    "after the placeholder": flash(written={"answer-merge": "YOUR ANSWER HERE\n\nMine"}),
    "the question's own cell": changed(flash(), "question-merge", source=f"{QUESTION}\n\nMine"),
    "a code cell": without(inserted(flash(), "answer-merge", code_cell("Mine")), "answer-merge"),
    "the middle of the question": changed(
        flash(),
        "question-merge",
        source=QUESTION.replace("\n\n", "\n\nMine, at some length\n\n", 1),
    ),
    "over the end of the question": changed(
        flash(), "question-merge", source=f"{QUESTION.partition(chr(10))[0]}\nMine, and no other's"
    ),
    "beside a calculation": inserted(
        flash(written={"answer-merge": "Mine"}), "answer-merge", code_cell("1 + 1")
    ),
}


@pytest.mark.parametrize("damage", [dict, stripped])
@pytest.mark.parametrize("place", PLACES)
def test_a_written_answer_is_found_wherever_it_was_typed(place, damage, tmp_path):
    found = answers_in(read(tmp_path, {NAME: damage(PLACES[place])}))[1]
    assert {name: text[:4] for name, text in found.items()} == {"answer-merge": "Mine"}


def two_answers():
    book = flash(written={"answer-merge": "First", "answer-fixed": "Second"})
    first, second = cell(book, "answer-merge"), cell(book, "question-fixed")["source"]
    merged = changed(book, "answer-merge", source=f"First\n\n{second}\n\nSecond")
    copied = inserted(book, "question-fixed", {**first, "id": "new", "source": "Second"})
    quoting = changed(book, "answer-fixed", source=f"{second[:150]}\nSecond")
    return {
        "merged": without(merged, "question-fixed", "answer-fixed"),
        "copied and rewritten": without(copied, "answer-fixed"),
        "a question reworded": stripped(changed(book, "question-fixed", source=second[3:])),
        "the question quoted": quoting,
        "the question quoted, with no ids": stripped(quoting),
    }


@pytest.mark.parametrize("accident", two_answers())
def test_two_written_answers_stay_apart(accident, tmp_path):
    found = answers_in(read(tmp_path, {NAME: two_answers()[accident]}))[1]
    last_lines = {name: text.rpartition("\n")[2] for name, text in found.items()}
    assert last_lines == {"answer-merge": "First", "answer-fixed": "Second"}


def test_a_notebook_made_from_nothing_shows_its_text_to_the_marker(tmp_path):
    book = {"cells": [code_cell(f"%%kernel {ANSWER}\n{FLASH}"), text_cell("A: 4.21. B: yes.")]}
    kernel, written = answers_in(read(tmp_path, {NAME: book}))
    assert (kernel, list(written.values())) == (FLASH, ["A: 4.21. B: yes."] * 3)


@pytest.mark.parametrize("kernels", [{}, {"stream_triad": "// mine\nvoid stream_triad() {}"}])
def test_a_lesson_beside_the_assignment_gives_no_answer(kernels, tmp_path):
    lesson = (ROOT / "course" / "00_start.ipynb").read_text()
    write_files(tmp_path, {"a.ipynb": answered("03_roofline", **kernels), "lesson.ipynb": lesson})
    os.utime(tmp_path / "a.ipynb", (0, 1e9))
    sheet = Sheet("03_roofline", answered("03_roofline"))
    found = read_submission(folder_entries(tmp_path), [sheet]).on(sheet)
    assert {name: k.cells[-1].text for name, k in found.kernels.items()} == kernels
    assert not found.written


def test_one_students_dated_file_is_not_canvass(tmp_path):
    write_files(tmp_path, {"student01/flash_2027_3_14.ipynb": BOOK})
    assert senders(tmp_path)[1] == {("folder", "student01", ""): FLASH}


def test_only_raster_pictures_are_kept_and_as_nothing_but_data(tmp_path):
    pasted = {"a": {"image/png": 'QUJD"><b>'}, "b": {"image/svg+xml": "PHN2Zy8+"}}
    inline = "data:image/gif;base64," + "A" * 10**5  # as Colab pastes one
    book = changed(BOOK, "answer-merge", attachments=pasted, source=f"![]({inline}) So 4.21.")
    answer = read(tmp_path, {NAME: book}).on(SHEETS[0]).written["answer-merge"]
    assert answer.pictures == ["data:image/png;base64,QUJDb", inline]
    assert answer.text.endswith("So 4.21.")


def test_the_notebook_saved_last_wins_and_another_fills_its_gaps(tmp_path):
    write_files(tmp_path, {"z.ipynb": flash(FLASH_37, WRITTEN), "a.ipynb": flash(FLASH)})
    os.utime(tmp_path / "z.ipynb", (0, 1e9))
    submission = read(tmp_path, {})
    assert answers_in(submission) == (FLASH, WRITTEN)
    assert submission.notes == [
        "flash_attention differs in z.ipynb; the one in a.ipynb was graded",
        "answer-merge, answer-traffic came from z.ipynb",
    ]


@pytest.mark.parametrize(
    "limit, value, files, words",
    [
        ("FILES_IN_A_ZIP", 5, {"a.zip": zipped({f"{n}.txt": "" for n in range(9)})}, "5 files"),
        ("FILES", 5, {f"{n}.txt": "" for n in range(9)}, "5 files"),
        ("NOTEBOOKS", 2, {f"{n}.ipynb": {"cells": []} for n in range(3)}, "2 notebooks"),
        ("ARCHIVE_BYTES", 100, {"a.zip": zipped({NAME: BOOK})}, "a.zip has"),
        ("UNPACKED_BYTES", 100, {NAME: BOOK}, "when unpacked"),
        ("NESTING", 4, {NAME: {"cells": [{}] * 5001}}, "5,000 cells"),
    ],
)
def test_a_limit_is_named(limit, value, files, words, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, limit, value)
    submission = read(tmp_path, files)
    assert submission.state == "too-large"
    assert words in submission.notes[0]


def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / NAME)
    assert read(tmp_path, {}).state == "unreadable"


JSON = st.recursive(
    st.none() | st.integers() | st.sampled_from(["code", "answer-merge", "%%kernel", "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["cell_type", "source", "id", "metadata", "nbgrader", "attachments"]),
            inner,
        )
    ),
    max_leaves=12,
)


@settings(max_examples=60)
@given(st.lists(JSON, max_size=4), st.integers(0, 3000), st.binary(max_size=8))
def test_no_content_raises(junk, position, noise):
    archive = zipped({NAME: BOOK})
    contents = [
        json.dumps({"cells": [*BOOK["cells"], *junk]}).encode(),
        archive[:position] + noise + archive[position + len(noise) :],
    ]
    entries = [limits.Entry("a", len(c), lambda c=c: io.BytesIO(c)) for c in contents]
    assert answers_in(read_submission(entries, SHEETS))[0] == FLASH


def senders(path):
    with open_class(path, "06_flash", ["05_fused", "06_flash"]) as (handed, strays):
        found = {(h.sender.layout, h.sender.id, h.sender.name): h for h in handed}
        kernels = {k: answers_in(read_submission(h.entries(), SHEETS))[0] for k, h in found.items()}
        return found, kernels, strays


@pytest.mark.parametrize("form", ["zip", "folder", "zipped folder"])
@pytest.mark.parametrize(
    "name, sender",
    [
        (f"student01_4711_900_{NAME}", ("canvas", "4711", "student01")),
        (f"学生二_LATE_4712_901_{NAME}", ("canvas", "4712", "学生二")),
        ("student--three-late_4713_902_hw_6_2.ipynb", ("canvas", "4713", "student--three")),
        (f"team_2_4714_903_{NAME}", ("canvas", "4714", "team_2")),
        (f"student05_7_8_{NAME}", ("canvas", "7", "student05")),
        (f"छात्रएक_42_9004_{NAME}", ("canvas", "42", "छात्रएक")),
        ("s_471_90_a_1_assignsubmission_file_b.ipynb", ("canvas", "471", "s")),
        ("S_34_assignsubmission_file_a_471_90_b.ipynb", ("moodle", "34", "S")),
        (f"LATE_anon_aB3xZ_904_{NAME}", ("canvas", "aB3xZ", "anon")),
        (f"Student One_31_assignsubmission_file_/{NAME}", ("moodle", "31", "Student One")),
        (f"Студент Два_32_assignsubmission_file/a/{NAME}", ("moodle", "32", "Студент Два")),
        (f"Participant_33_assignsubmission_file_{NAME}", ("moodle", "33", "Participant")),
    ],
)
def test_an_lms_names_its_files(name, sender, form, tmp_path):
    files = {f"Download/{name}" if form == "zipped folder" else name: BOOK}
    write_files(tmp_path, files if form == "folder" else {"all.zip": zipped(files)})
    assert senders(tmp_path if form == "folder" else tmp_path / "all.zip")[1] == {sender: FLASH}


def test_canvas_s_later_upload_wins_and_a_stray_file_is_named(tmp_path):
    files = {
        "s_LATE_471_1000_a-1.ipynb": BOOK,
        "s_LATE_471_999_z.ipynb": flash(FLASH_37),
        "t_472_text.html": "<p>Sorry</p>",
        "notes.txt": "",
    }
    found, kernels, strays = senders(write_files(tmp_path, files))
    assert kernels == {("canvas", "471", "s"): FLASH, ("canvas", "472", "t"): None}
    assert [handed.marked_late for handed in found.values()] == [True, False]
    assert list(strays) == ["notes.txt"]


@pytest.mark.parametrize(
    "names, ids",
    [
        (["class/student01/a", "class/student02/b/a"], ["student01", "student02"]),
        (["student01/hw/a"], ["student01"]),
        (["student01", "student02"], ["student01", "student02"]),
        (["student01_2027_03_14", "student02_2027_03_14"], None),
    ],
)
def test_no_two_students_are_taken_for_one(names, ids, tmp_path):
    clutter = {"class/README.txt": "", "student01/figures/a.png": ""}
    clutter = {name: "" for name in clutter if names[0].startswith(name.partition("/")[0] + "/")}
    write_files(tmp_path, {"all.zip": zipped({f"{n}.ipynb": BOOK for n in names} | clutter)})
    assert [id for _, id, _ in senders(tmp_path / "all.zip")[0]] == (ids or names)


def test_the_exchange_and_submitted(tmp_path):
    inbound = {
        f"student01+06_flash+2027-03-14 10:00:00.000000 UTC+ab/{NAME}": BOOK,
        f"student01+06_flash+2027-03-13 10:00:00.000000 UTC+cd/{NAME}": flash(FLASH_37),
        f"student02+05_fused+2027-03-13 10:00:00.000000 UTC+ef/{NAME}": BOOK,
    }
    submitted = {
        f"student01/06_flash/{NAME}": BOOK,
        "student01/06_flash/timestamp.txt": "2027-03-14 11:00:00 +0100",
        f"student01/05_fused/z{NAME}": flash(FLASH_37),
    }
    write_files(tmp_path / "exchange" / "attnlab" / "inbound", inbound)
    for path in (tmp_path / "exchange", write_files(tmp_path / "submitted", submitted)):
        found, kernels, _ = senders(path)
        assert kernels == {("folder", "student01", ""): FLASH}
        assert [h.time for h in found.values()] == [datetime(2027, 3, 14, 10, tzinfo=UTC)]


@pytest.mark.parametrize(
    "name, words", [("no.zip", "Cannot read"), (NAME, "not a whole zip"), (".", "no submission")]
)
def test_a_wrong_path_is_explained(name, words, tmp_path):
    (tmp_path / NAME).write_bytes(as_bytes(BOOK))
    with pytest.raises(AttnlabError, match=words):
        senders(tmp_path / name)
