"""The whole run: how long each step took, and what the program did in its pauses."""
