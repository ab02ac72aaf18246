"""Runs inside each Python process of the program: finds its steps, times them and records some."""
