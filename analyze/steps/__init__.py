"""Finds the steps, and the window that the diagnosis is about."""
