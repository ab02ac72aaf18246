"""Runs inside the program being recorded."""
