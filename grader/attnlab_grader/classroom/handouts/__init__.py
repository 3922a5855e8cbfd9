"""What leaves an instructor's course: a release, the student bundle, a Gradescope autograder."""
