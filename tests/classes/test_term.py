"""A whole term, played at random against a simple model of what each mark should be."""

import math
import os
import shutil
import tempfile
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    rule,
    run_state_machine_as_test,
)

from tests.classes import term
from tests.classes.synthetic import changed, without
from tests.classes.term import KERNEL, A

CLASS = (1, 2, 3)
STUDENTS = st.sampled_from(CLASS)
KINDS = st.sampled_from(["right", "gqa", "causal", "pdf"])
DUE = datetime(2027, 3, 14, 23, 59)
EXTENSION = timedelta(days=2)
WORDING = "**A (2 points).** In wording number {}, say what one query costs."


@dataclass(frozen=True)
class Upload:
    number: int
    student: int
    kind: str
    essay: str
    wording: int

    @property
    def time(self):
        return DUE + timedelta(hours=5 * self.number - 22)

    def content(self):
        if self.kind == "pdf":
            return "%PDF"
        book = term.work(f"{self.kind} {self.number}", decode=self.essay)
        reworded = changed(book, "question-decode", source=WORDING.format(self.wording))
        return without(reworded if self.wording else book, "look")


class Term(RuleBasedStateMachine):
    def __init__(self, lms, template, attnlab):
        super().__init__()
        self.lms, self.attnlab = lms, attnlab
        os.chdir(shutil.copytree(template, Path(tempfile.mkdtemp(dir=template.parent), "course")))
        self.uploads, self.downloads, self.seen, self.timed = [], [], set(), set()
        self.given, self.comments, self.overrides, self.extended = {}, {}, {}, set()
        self.has_roster = self.is_dropped = self.has_extra = False
        self.wording, self.points = 0, 20

    # The model.

    def counted(self, student):
        own = sorted((u for u in self.seen if u.student == student), key=lambda u: u.number)
        return ([u for u in own if u.kind != "pdf"] or own or [None])[-1]

    def share(self, upload):
        fails = upload.kind == "causal" or (upload.kind == "gqa" and not self.is_dropped)
        return 0 if upload.kind == "pdf" else 0.85 if fails else 1

    def expected(self, student):
        upload, marks = self.counted(student), self.given.get(student, {})
        kernel = self.share(upload)
        if override := self.overrides.get(student):
            share, lifts_for = override
            kernel = max(share, kernel) if self.is_dropped and lifts_for == upload else share
        essay = "" if upload.kind == "pdf" else upload.essay
        written = marks.get(essay, [0, *marks.values()][-1])
        is_pending = essay not in marks and bool(essay or marks)
        late = upload.time - DUE - EXTENSION * (student in self.extended)
        days = max(math.ceil(late / timedelta(days=1)), 0) if upload in self.timed else 0
        most = self.points + 4 + 3 * self.has_extra
        score = max(kernel * self.points + written - min(days / 10, 1) * most, 0)
        return pytest.approx(score, abs=0.006), is_pending

    def id_of(self, student):
        if self.lms == "canvas":
            return f"s{student:02}" if self.has_roster else str(1000 + student)
        return f"student{student:02}" + "@example.org" if self.has_roster else str(30 + student)

    def present(self):
        return [student for student in CLASS if self.counted(student)]

    def grade(self, *arguments):
        self.attnlab("grade", A, *arguments)
        scores, statuses = term.marks(), term.marks("status")
        listed = self.attnlab("submissions", A).splitlines()
        for student in self.present():
            id = self.id_of(student).removesuffix("@example.org")
            assert (float(scores[id]), statuses[id] == "pending") == self.expected(student), id
            own = [u for u in self.seen if u.student == student and u.kind != "pdf"]
            assert sum(line.startswith(id) and "answers" in line for line in listed) == len(own)
            if comments := self.comments.get(student):
                latest = list(comments.values())[-1]
                assert comments.get(self.counted(student).essay, latest) in term.page(id)

    # What happens.

    def upload(self, student, kind, essay):
        self.uploads.append(Upload(len(self.uploads), student, kind, essay, self.wording))

    @initialize(kinds=st.tuples(KINDS, KINDS))
    def begin(self, kinds):
        self.hand_in_and_download(list(zip((1, 2), kinds, ["One"] * 2, strict=True)))
        self.give(0, False, None)

    @rule(
        new=st.lists(
            st.tuples(STUDENTS, KINDS, st.sampled_from(["One", "Two"])), min_size=1, max_size=3
        )
    )
    def hand_in_and_download(self, new):
        for details in new:
            self.upload(*details)
        latest, n = {u.student: u for u in self.uploads}, len(self.downloads)
        times = {
            s: f"{latest[s].time:%A, %d %B %Y, %I:%M %p}" if s in latest else "-" for s in CLASS
        }
        files = {}
        for s, u in latest.items():
            name = (
                term.from_canvas(s, 900 + u.number) if self.lms == "canvas" else term.from_moodle(s)
            )
            files[name.replace("ipynb", "pdf") if u.kind == "pdf" else name] = u.content()
        if self.lms == "canvas":
            rows = (f'Student {s:02},{1000 + s},s{s:02},"{times[s]}"' for s in CLASS)
            term.saved(f"{n}.csv", "\n".join(["name,canvas id,student id,submitted", *rows]))
        else:
            term.worksheet(times, f"{n}.csv")
        term.download(f"{n}.zip", files, 1990 + n)
        self.downloads.append(set(latest.values()))

    @rule(which=st.integers(0, 3), has_roster=st.booleans(), kill=st.none() | st.integers(0, 14))
    def give(self, which, has_roster, kill):
        n = (len(self.downloads) - 1 - which) % len(self.downloads)
        arguments = [f"{n}.zip", *["--roster", f"{n}.csv"] * has_roster]
        if kill is not None:
            term.dies_at(kill, ["grade", A, *arguments])
        self.seen |= self.downloads[n]
        self.timed |= self.downloads[n] if has_roster else set()
        self.has_roster |= has_roster
        self.grade(*arguments)

    @rule(
        student=STUDENTS,
        kind=KINDS,
        essay=st.sampled_from(["One", "Two"]),
        has_roster=st.booleans(),
    )
    def resubmit(self, student, kind, essay, has_roster):
        self.hand_in_and_download([(student, kind, essay)])
        self.give(0, has_roster, None)

    def pick(self, n):
        return self.present()[n % len(self.present())]

    @rule(n=st.integers(0, 2), score=st.sampled_from([0.5, 1, 2]))
    def mark(self, n, score):
        """Nothing follows it, so that the next command is the first to meet it."""
        student = self.pick(n)
        if (upload := self.counted(student)).kind != "pdf":
            comment = f"Comment {len(self.uploads)} {score} on {upload.essay}"
            term.mark(self.id_of(student).removesuffix("@example.org"), score, comment)
            for kept, value in ((self.given, score), (self.comments, comment)):
                if kept.setdefault(student, {}).get(upload.essay) != value:
                    kept[student].pop(upload.essay, None)
                    kept[student][upload.essay] = value

    @rule(n=st.integers(0, 2), share=st.sampled_from([None, 0.5, 0.9]))
    def override(self, n, share):
        student = self.pick(n)
        arguments = ("override", A, self.id_of(student), KERNEL)
        if share:
            self.attnlab(*arguments, share * self.points, "--reason", "A reason")
            upload = self.counted(student)
            is_a_raise = share >= self.share(upload) and not self.is_dropped
            self.overrides[student] = share, upload if is_a_raise else None
        else:
            self.attnlab(*arguments, "--undo", status=0 if self.overrides.pop(student, None) else 2)
        self.grade()

    @rule()
    def drop(self):
        self.attnlab(
            "drop", A, KERNEL, "gqa", *(["--undo"] if self.is_dropped else ["--reason", "x"])
        )
        self.is_dropped ^= True
        self.grade()

    @rule(n=st.integers(0, 2))
    def extend(self, n):
        self.attnlab("extend", A, self.id_of(self.pick(n)), DUE + EXTENSION)
        self.extended.add(self.pick(n))
        self.grade()

    @rule(
        edit=st.sampled_from(["wording", "question", "points"]), kill=st.none() | st.integers(0, 4)
    )
    def edit(self, edit, kill):
        if edit == "wording":
            self.wording += 1
            text = WORDING.format(self.wording)
            term.edit_source(lambda cells: cells["question-decode"].update(source=text))
        elif edit == "question":
            self.has_extra ^= True
            extra = term.new_question() * self.has_extra
            term.edit_source(
                lambda cells: [c for id, c in cells.items() if "extra" not in id] + extra
            )
        else:
            self.points = 30 - self.points
            term.set_points(f"{KERNEL}-test", self.points)
        if kill is not None:
            term.dies_at(kill, ["release", A])
        self.attnlab("release", A)
        self.grade()

    def teardown(self):
        for which in range(len(self.downloads)):
            self.give(which, True, None)


@pytest.mark.slow
@pytest.mark.parametrize("lms", ["canvas", "moodle"])
def test_every_mark_is_the_models(lms, course, checker, attnlab):
    for folder in (course / "course", *(p for p in course.glob("source/*") if p.name != A)):
        shutil.rmtree(folder)
    attnlab(*term.DUE)
    terms = int(os.environ.get("ATTNLAB_TEST_TERMS", "4"))
    run_state_machine_as_test(
        lambda: Term(lms, course, attnlab),
        settings=settings(max_examples=terms, stateful_step_count=20, phases=[Phase.generate]),
    )
