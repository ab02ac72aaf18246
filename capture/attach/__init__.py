"""`whyidle attach`. It runs in whyidle's own process, so it may use whyidle's Python and its libraries."""
