"""Sends a named range to whichever profilers are listening."""

import sys

from ..frameworks import FRAMEWORKS
from ..frameworks.interface import End
from ..frameworks.torch.ranges import DYNAMO, compiling
from . import nvtx

STEP = "whyidle.step"

_modules = sys.modules
_LISTENERS = tuple((name, framework.listens) for name, framework in FRAMEWORKS.items())


def listening() -> bool:
    """This is all that a range costs while no profiler runs, so it must stay a few look-ups."""
    if DYNAMO in _modules and compiling():
        return False
    for name, listens in _LISTENERS:
        if name in _modules and listens():
            return True
    return nvtx.UNDER_NSYS


def begin(name: str, nested: bool = True) -> End:
    """Open a range and return what closes it. A step is not `nested`: it may end inside another range."""
    ends = [nvtx.begin(name, nested)] if nvtx.UNDER_NSYS else []
    for framework in FRAMEWORKS.values():
        if framework.name in _modules and framework.listens():
            ends.append(framework.begin_range(name))

    def end() -> None:
        while ends:
            ends.pop()()

    return end
