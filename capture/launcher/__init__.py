"""Starts the command with our code in it, and looks after the capture until the command ends."""
