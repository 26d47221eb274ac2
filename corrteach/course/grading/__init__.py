"""Grading: from a pile of submissions to grades.csv and a feedback page each.

Who: ``submissions`` sorts the files by ``students``, whom a ``roster`` may list.
What: ``recognition`` finds a notebook's ``master``; ``plan`` merges the student's cells with the master's
tests; ``runner`` runs them in a ``kernel``; ``marks`` turns what happened into points and hints.
``classroom`` does that for a class, and ``own_marks`` inside a student's notebook.
Results: attempts are added to a ``record``, from which ``gradebook`` and ``feedback`` write what people read.
"""
