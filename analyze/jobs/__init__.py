"""Many traces at once: each in a line, and the ranks of one job side by side."""
