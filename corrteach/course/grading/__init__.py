"""Grading: from a pile of submissions to grades.csv and a feedback page each.

Who: ``submissions`` sorts the files by ``students``, whom a ``roster`` may list.
What: ``master`` recognises a notebook; ``marks`` plans what to run, and turns what happened into points and
hints; ``runner`` runs the plan in a ``kernel``.
``classroom`` does that for a class, and ``own_marks`` inside a student's notebook.
Results: attempts are added to a ``record``, from which ``gradebook`` and ``feedback`` write what people read.
"""
