"""Turns results into terminal text, HTML and JSON. Computes nothing, and runs no query."""
