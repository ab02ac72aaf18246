"""Turns results into terminal text, HTML, JSON and Perfetto traces. Computes nothing."""
