"""Copied to `sitecustomize.py` on the program's PYTHONPATH, so that Python runs it before the program.

It must at least parse in any Python, since the command may start helpers in an old one.
"""

import os
import sys


def _start():  # type: () -> None
    here = os.path.dirname(os.path.abspath(__file__))
    try:
        if sys.version_info[:2] >= (3, 8):  # noqa: UP036
            __import__("whyidle.capture.agent", fromlist=["install"]).install()
    except Exception as error:
        sys.stderr.write("whyidle: cannot record in this process: " + repr(error) + "\n")
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]

    # The program's own sitecustomize, which this one hid.
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


if __name__ == "sitecustomize":
    _start()
