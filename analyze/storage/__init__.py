"""The private database, the limits on input, and the files that are written."""
