"""The parts of `whyidle batch`: finding traces, running them, and keeping the results."""
