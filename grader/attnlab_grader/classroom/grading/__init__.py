"""Grades a class in an instructor's course: its settings, its stored state and its gradebook."""
