"""From whatever a class handed in to each student's answers. It runs and writes nothing."""
