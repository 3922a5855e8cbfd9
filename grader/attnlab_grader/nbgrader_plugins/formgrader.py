"""Makes formgrader's lists agree with marks.csv: late penalties, and work that came by an LMS."""

from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Any

from nbgrader import api
from nbgrader.apps import NbGraderAPI
from sqlalchemy import func, select

Row = dict[str, Any]


class FormgraderApi(NbGraderAPI):  # type: ignore[misc]
    """Formgrader makes one for each request."""

    @cached_property
    def _penalties(self) -> dict[str, dict[str, float]]:
        """By student and assignment. One that waits for a marker costs no more than is earned."""
        notebook, submission = api.SubmittedNotebook.__table__, api.SubmittedAssignment.__table__
        assignment, grade = api.Assignment.__table__, api.Grade.__table__
        score = func.coalesce(grade.c.manual_score, grade.c.auto_score, 0) + func.coalesce(
            grade.c.extra_credit, 0
        )
        earned = (
            select(func.sum(score)).where(grade.c.notebook_id == notebook.c.id).scalar_subquery()
        )
        query = select(
            submission.c.student_id, assignment.c.name, notebook.c.late_submission_penalty, earned
        )
        query = query.select_from(notebook.join(submission).join(assignment))
        penalties = defaultdict[str, dict[str, float]](lambda: defaultdict(float))
        with self.gradebook as gradebook:
            for student, name, penalty, most in gradebook.db.execute(
                query.where(notebook.c.late_submission_penalty > 0)
            ):
                penalties[student][name] += min(penalty, most or 0)
        return penalties

    def _less(self, row: Row, student: str, assignment: str | None = None) -> Row:
        own = self._penalties[student]
        return {
            **row,
            "score": round(
                row["score"] - (own[assignment] if assignment else sum(own.values())), 2
            ),
        }

    def get_student(self, student_id: str, submitted: Any = None) -> Row | None:
        row = super().get_student(student_id, submitted)
        return self._less(row, student_id) if row else None

    def get_students(self) -> list[Row]:
        return [self._less(row, row["id"]) for row in super().get_students()]

    def get_submissions(self, assignment_id: str) -> list[Row]:
        rows = super().get_submissions(assignment_id)
        return [self._less(r, r["student"], assignment_id) if r["autograded"] else r for r in rows]

    def get_submission(self, assignment_id: str, student_id: str, **known: Any) -> Row | None:
        row = super().get_submission(assignment_id, student_id, **known)
        return self._less(row, student_id, assignment_id) if row and row["autograded"] else row

    def get_autograded_students(self, assignment_id: str) -> set[str]:
        """Stock nbgrader compares submitted/ with the gradebook's time, which may be a roster's."""

        def folder(step: str, student: str) -> Path:
            return Path(self.coursedir.format_path(step, student, assignment_id))

        def stamp(step: str, student: str) -> bytes:
            path = folder(step, student) / "timestamp.txt"
            return path.read_bytes() if path.is_file() else b""

        submission, assignment = api.SubmittedAssignment.__table__, api.Assignment.__table__
        query = (
            select(submission.c.student_id)
            .join(assignment)
            .where(assignment.c.name == assignment_id)
        )
        with self.gradebook as gradebook:
            students = list(gradebook.db.scalars(query))
        handed, graded = self.coursedir.submitted_directory, self.coursedir.autograded_directory
        return {
            s
            for s in students
            if folder(graded, s).is_dir() and stamp(handed, s) in (b"", stamp(graded, s))
        }

    def get_assignment(self, assignment_id: str, released: Any = None) -> Row | None:
        if row := super().get_assignment(assignment_id, released):
            students = self.get_submitted_students(assignment_id) | self.get_autograded_students(
                assignment_id
            )
            return {**row, "num_submissions": len(students)}
        return None
