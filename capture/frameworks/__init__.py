"""The frameworks that whyidle records. A new one needs a folder here, and its place in this list."""

from __future__ import annotations

import sys

from .interface import Framework
from .tensorflow import TENSORFLOW
from .torch import TORCH

# A program may import several. Until its steps say which one it runs on, the earlier is taken:
# a torch program may import TensorFlow for its logs, and the other way round is rare.
FRAMEWORKS = {framework.name: framework for framework in (TORCH, TENSORFLOW)}


def imported() -> Framework | None:
    """The framework that this process most likely runs on."""
    return next((framework for name, framework in FRAMEWORKS.items() if name in sys.modules), None)
