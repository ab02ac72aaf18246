"""The runs of `whyidle try`. This is the only code that changes what a program does."""
