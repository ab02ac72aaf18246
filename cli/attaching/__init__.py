"""The parts of `whyidle attach`."""
