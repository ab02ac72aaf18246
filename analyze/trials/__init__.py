"""Judges the runs of `whyidle try`: whether a fix is faster, and whether its results are the same."""
