"""Whose each of the program's Python files is, and what a trace calls it."""

from __future__ import annotations

import functools
import os
import re
import sys
from types import ModuleType

USER, LIBRARY, OURS = "user", "library", "ours"

OUR_FOLDER = os.path.dirname(sys._getframe().f_code.co_filename) + os.sep
_OUR_MODULES = ("whyidle", "sitecustomize")
_STANDARD_FOLDER = os.path.dirname(os.__file__)
_IN_PACKAGE_FOLDER = re.compile(r".*/(?:site|dist)-packages(?=/)")
# These files are written by torch.compile, wherever its cache is, and by TensorFlow's AutoGraph.
_GENERATED = re.compile(r"/(torchinductor_[^/]*/\w\w/|\w\w/c[a-z0-9]{51}\.py$|__autograph_generated_)")


def owner_of(path: str) -> str:
    if path.startswith(OUR_FOLDER):
        return OURS
    slashed = path.replace(os.sep, "/")
    if _IN_PACKAGE_FOLDER.match(slashed) or path.startswith(_STANDARD_FOLDER + os.sep):
        return LIBRARY
    if path.startswith("<"):
        typed = path.startswith(("<ipython-input", "<stdin>", "<python-input"))
        return USER if typed or (path == "<string>" and sys.argv[:1] == ["-c"]) else LIBRARY
    console_command = os.path.dirname(path) == os.path.dirname(sys.executable)
    return LIBRARY if console_command or _GENERATED.search(slashed) else USER


def from_package(path: str) -> str:
    """Return a path such as `/torch/nn/init.py`. A folder above the package may be named `torch` too."""
    slashed = path.replace(os.sep, "/")
    above = _IN_PACKAGE_FOLDER.match(slashed)
    if above:
        return slashed[above.end() :]
    return slashed[len(_STANDARD_FOLDER) :] if path.startswith(_STANDARD_FOLDER + os.sep) else slashed


def as_traced(path: str) -> str:
    """Return the path as torch's profiler writes it, without the folder that it was imported from."""
    return _shorten(path, tuple(sys.path))


def modules() -> dict[str, list[str]]:
    """A trace does not say whose a file is. So list how each module's paths begin: `numpy/`, `train.py`."""
    script = _script()
    files = {"__main__": script}
    for name, module in sys.modules.copy().items():
        package = str(name).partition(".")[0]
        # A package with no __init__.py has no file, so one of its modules stands for it.
        if not files.get(package) and package not in _OUR_MODULES:
            files[package] = _file_of(module)
    found: dict[str, set[str]] = {"own": set(), "installed": set()}
    for file in files.values():
        traced = as_traced(file)
        if (file.endswith(".py") or file == script != "") and not os.path.isabs(traced):
            found["own" if owner_of(file) == USER else "installed"].add("".join(traced.partition("/")[:2]))
    return {whose: sorted(roots) for whose, roots in found.items()}


def users_files() -> list[str]:
    """The script, and the modules of the user's own that have been imported."""
    others = (each for name, each in sys.modules.copy().items() if not str(name).startswith(_OUR_MODULES))
    files = dict.fromkeys([_script(), *(file for file in map(_file_of, others) if file.endswith(".py"))])
    return [file for file in files if file and _is_users(file)]


@functools.lru_cache(maxsize=None)
def _is_users(path: str) -> bool:
    return owner_of(path) == USER and os.path.isfile(path)


def _file_of(module: object) -> str:
    """Asking a lazy module for any attribute would import it, so this runs none of the module's code."""
    if not issubclass(type(module), ModuleType):
        return ""
    file = vars(ModuleType)["__dict__"].__get__(module).get("__file__")
    return file if type(file) is str else ""


def _script() -> str:
    """Return the main script's path, which is empty for `python -c` and the like."""
    main = sys.modules.get("__main__")
    # Python deletes `__file__` when the script ends, but not its loader.
    return _file_of(main) or str(getattr(getattr(main, "__loader__", None), "path", ""))


@functools.lru_cache(maxsize=4096)
def _shorten(path: str, search_path: tuple[str, ...]) -> str:
    roots = [os.path.abspath(entry) + os.sep for entry in search_path]
    root = max((root for root in roots if path.startswith(root)), key=len, default="")
    return path[len(root) :].replace(os.sep, "/")
