"""What runs inside the program during `whyidle try`: a clock, the seeds, and witnesses of its results."""
