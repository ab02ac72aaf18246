"""Records a program: by itself under `whyidle run`, or with these annotations.

Everything in this package is Python 3.8 and the standard library, with relative imports,
because a copy of it runs in the user's interpreter and on the user's server.
"""

from .api import annotate, annotate_modules, profile, step

__all__ = ["annotate", "annotate_modules", "profile", "step"]
