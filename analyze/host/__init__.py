"""Follows the host: its call stacks, and what it was doing at every moment."""
