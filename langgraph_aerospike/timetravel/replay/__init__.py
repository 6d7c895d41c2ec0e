"""Running a stored branch again, with its recorded results standing in for its steps.

`recording.py` reads the branch. `replay.py` compares today's graph with it, `rebase.py` carries it
over a correction, and `promotion.py` makes the outcome live.
"""
