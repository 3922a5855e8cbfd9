"""What grading hands back: tables of marks, a page for each student, and the class report."""
