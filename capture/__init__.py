"""Records a program: by itself under `whyidle run`, or with these annotations.

Everything in this package but `attach` is Python 3.8 and the standard library, with relative imports,
because a copy of it runs in the user's interpreter and on the user's server.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, ContextManager

from .marking.marks import annotate, step
from .marking.modules import annotate_modules

if TYPE_CHECKING:
    from pathlib import Path

__all__ = ["annotate", "annotate_modules", "profile", "step"]


def profile(
    folder: str | os.PathLike[str] | None = None, *, stacks: bool = True, source: bool = True
) -> ContextManager[Path]:
    """Record the block into a capture folder, and give that folder's path."""
    from .in_process.block import record_block  # a program that only annotates need not load it

    return record_block(folder, stacks, source)
