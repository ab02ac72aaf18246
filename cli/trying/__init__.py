"""The parts of `whyidle try`."""
