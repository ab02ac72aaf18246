"""From findings to edits, to timed runs, to what is kept.

`writing/` turns a fix of the catalogue into an `Edit`, and `own.py` does that for the user's.
`search.py` and `round.py` choose what to try, and `contest.py` runs it in turns. `timing.py`, `likeness.py`
and `objections.py` judge the runs, the last with `copies.py` for what a run is too short to show.
"""
