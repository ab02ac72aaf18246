"""Copied to `sitecustomize.py` on the program's PYTHONPATH, so that Python runs it before the program.

It must at least parse in any Python, since the command may start helpers in an old one.
"""

import os
import sys


def _is_beside_script(name):  # type: (str) -> bool
    """Whether the script's folder has a module or a package of that name."""
    path = os.path.join(os.path.dirname((getattr(sys, "argv", None) or [""])[0]), name)
    return os.path.exists(path + ".py") or os.path.exists(os.path.join(path, "__init__.py"))


def _hide_our_files(folder):  # type: (str) -> None
    """Our copy is deleted when the program ends. A tool such as coverage must not take it for source."""
    machinery = __import__("importlib.machinery", fromlist=["FileFinder"])

    class Loader(machinery.SourceFileLoader):  # type: ignore[name-defined, misc]
        def get_code(self, name):  # type: (str) -> object
            shown = "<whyidle>" + self.path[len(folder) :]
            return compile(self.get_data(self.path), shown, "exec", dont_inherit=True)

    for path, _, _ in os.walk(os.path.join(folder, "whyidle")):
        sys.path_importer_cache[path] = machinery.FileFinder(path, (Loader, [".py"]))


def _start():  # type: () -> None
    here = os.path.dirname(os.path.abspath(__file__))
    loaded = set(sys.modules)
    try:
        if sys.version_info[:2] >= (3, 8):  # noqa: UP036
            _hide_our_files(here)
            __import__("whyidle.capture.in_process.entry", fromlist=["install"]).install()
    except Exception as error:
        sys.stderr.write("whyidle: cannot record in this process: " + repr(error) + "\n")
    # The script's folder is not on the path yet. Forget the standard modules that we loaded, or they
    # would hide a random.py or a json.py of the program's.
    for name in set(sys.modules) - loaded:
        if _is_beside_script(name.partition(".")[0]) and not name.startswith("whyidle"):
            del sys.modules[name]
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]

    # This file hid the program's own sitecustomize, if it has one, so that is imported now.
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
