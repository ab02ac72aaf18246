"""Keeps a trial from changing the user's files.

What it writes to a file that was there goes to a copy, and what it deletes stays. A new file is made for
real, so that other code finds it, and is noted down. The launcher deletes those after the run.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import hashlib
import os
import pathlib
import re
import shutil
import stat
import sys
import tempfile
from pathlib import Path
from typing import Any, Callable

from .injector import Injector

NEW, COPIES = "new", "copies"  # in the scratch folder
LARGEST_COPY = 1 << 30
# Caches of downloads and of compiled code are left alone, or each run would fill them again.
_CACHES = re.compile(
    r"^/(proc|sys)/|/(__pycache__|torchinductor_[^/]*|\.triton|\.cache/(huggingface|torch[^/]*))/"
)
_CACHE_VARIABLES = [
    "HF_HOME",
    "HF_HUB_CACHE",
    "HF_DATASETS_CACHE",
    "TORCH_HOME",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "TORCH_EXTENSIONS_DIR",
]
_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_NATIVE_MODULES = ("posix", "nt", "_io")  # Python's own import system uses these
_open = open


class Refused(BaseException):
    """This is no Exception, so that the program does not go on with half a checkpoint."""


class _Files:
    def __init__(self, scratch: Path, folder: Path) -> None:
        self._scratch = scratch
        self._own = [str(scratch), str(folder)]
        self._copies: dict[str, str] = {}  # of the user's files
        self._deleted: set[str] = set()  # as far as the program knows

    def _in_scratch(self, kind: str, path: str) -> str:
        return os.path.join(self._scratch, kind, hashlib.sha256(os.fsencode(path)).hexdigest())

    def _is_users(self, path: str) -> bool:
        """If there is no such file yet, this notes it down as the trial's."""
        caches = [os.path.realpath(each) for each in map(os.environ.get, _CACHE_VARIABLES) if each]
        # A cache that holds the working folder also holds the user's own files.
        free = self._own + [each for each in caches if not (os.getcwd() + os.sep).startswith(each + os.sep)]
        inside = path + os.sep
        if _CACHES.search(inside.replace(os.sep, "/")) or any(
            inside.startswith(os.path.realpath(folder) + os.sep) for folder in free
        ):
            return False
        if not os.path.lexists(path):
            self._note_down(path)
            return False
        found = os.lstat(path)
        if stat.S_ISREG(found.st_mode) and found.st_nlink > 1:  # its other name may be the user's
            return True
        is_device = stat.S_IFMT(found.st_mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
        return not is_device and not os.path.exists(self._in_scratch(NEW, path))

    def _note_down(self, path: str) -> None:
        with _open(self._in_scratch(NEW, path), "wb") as note:
            note.write(os.fsencode(path))

    def to_write(self, file: Any, keeps_content: bool = False) -> Any:
        """Return the file to write to in place of this one."""
        if not _is_path(file):
            return file
        path = os.path.realpath(os.fsdecode(file))
        if os.path.isdir(path) or not self._is_users(path):
            return file
        copy = self._copies[path] = self._in_scratch(COPIES, path)
        if keeps_content and path not in self._deleted and not os.path.exists(copy):
            if os.path.getsize(path) > LARGEST_COPY:
                raise Refused(f"the program opens {path} for writing, and that is too large to copy")
            with _open(path, "rb") as original, _open(copy, "wb") as target:
                shutil.copyfileobj(original, target)
        return copy

    def to_read(self, file: Any) -> Any:
        if not self._copies or not _is_path(file):
            return file
        return self._copies.get(os.path.realpath(os.fsdecode(file)), file)

    # Each of these takes the place of the function that it gets first.

    def open(self, real: Callable[..., Any], file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("opener") is None:  # an opener calls `os.open`, and may be given a folder
            file = self._to_open(file, bool(set(mode) & set("wax+")), "w" not in mode)
        return real(file, mode, *args, **kwargs)

    def os_open(self, real: Callable[..., Any], path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("dir_fd") is None:
            path = self._to_open(path, bool(flags & _WRITE_FLAGS), not flags & os.O_TRUNC)
        return real(path, flags, *args, **kwargs)

    def _to_open(self, file: Any, writes: bool, keeps_content: bool) -> Any:
        return self.to_write(file, keeps_content) if writes else self.to_read(file)

    def change(self, real: Callable[..., Any], path: Any, *args: Any, **kwargs: Any) -> Any:
        return real(self.to_write(path, keeps_content=True), *args, **kwargs)

    def mkdir(self, real: Callable[..., Any], path: Any, *args: Any, **kwargs: Any) -> None:
        entry = _entry(path)
        if not (self._is_users(entry) and entry in self._deleted):
            real(path, *args, **kwargs)

    def delete(self, real: Callable[..., Any], path: Any, *args: Any, **kwargs: Any) -> None:
        # `rmtree` passes `dir_fd`, and is itself run only on the trial's folders.
        if kwargs.get("dir_fd") is None and self._is_users(entry := _entry(path)):
            self._deleted.add(entry)
        else:
            real(path, *args, **kwargs)

    def link(self, real: Callable[..., Any], src: Any, dst: Any, *args: Any, **kwargs: Any) -> None:
        if not self._is_users(_entry(dst)):
            real(src, dst, *args, **kwargs)

    def rename(self, real: Callable[..., Any], src: Any, dst: Any, **kwargs: Any) -> None:
        source, target = _entry(src), _entry(dst)
        if self._is_users(source):
            self._deleted.add(source)
            if os.path.isfile(source):
                shutil.copyfile(source, target)
        elif self._is_users(target):
            copy = self._copies[target] = self._in_scratch(COPIES, target)
            shutil.rmtree(copy, ignore_errors=True)
            shutil.move(source, copy)
        else:
            real(src, dst, **kwargs)
            for folder, subfolders, names in os.walk(target) if not os.path.islink(target) else ():
                for name in subfolders + names:
                    if os.path.exists(self._in_scratch(NEW, target)):
                        self._note_down(os.path.join(folder, name))


def _is_path(file: Any) -> bool:
    return isinstance(file, (str, bytes, os.PathLike))


def _entry(path: Any) -> str:
    """A symbolic link is renamed and deleted itself, so only its folder is resolved."""
    folder, name = os.path.split(os.path.abspath(os.fsdecode(path)))
    return os.path.join(os.path.realpath(folder), name)


def put_in(injector: Injector, scratch: Path, folder: Path) -> None:
    files = _Files(scratch, folder)
    for owner, names, wrapper in (
        (builtins, "open", files.open),
        (os, "open", files.os_open),
        (os, "truncate chmod utime", files.change),
        (os, "mkdir", files.mkdir),
        (os, "remove unlink rmdir", files.delete),
        (shutil, "rmtree", files.delete),
        (os, "link symlink", files.link),
        (os, "rename replace", files.rename),
    ):
        for name in names.split():
            _wrap_everywhere(injector, owner, name, wrapper)
    _guard_native_writers(injector, files)


def _wrap_everywhere(injector: Injector, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Modules that are loaded already, and pathlib before Python 3.11, hold it under names of their own."""
    original = getattr(owner, name)
    injector.wrap(owner, name, wrapper)
    modules = [module for key, module in sys.modules.items() if key not in (*_NATIVE_MODULES, __name__)]
    for holder in (*modules, getattr(pathlib, "_NormalAccessor", None)):
        for key, value in list(getattr(holder, "__dict__", {}).items()):
            if value is original:
                setattr(holder, key, getattr(owner, name))


def _guard_native_writers(injector: Injector, files: _Files) -> None:
    """These libraries open their files from C, C++ or Rust."""

    def second_is_path(real: Callable[..., Any], first: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        return real(first, files.to_write(path), *args, **kwargs)

    def database(real: Callable[..., Any], database: Any, *args: Any, **kwargs: Any) -> Any:
        is_file = os.fsdecode(database) not in ("", ":memory:") and not kwargs.get("uri")
        return real(files.to_write(database, keeps_content=True) if is_file else database, *args, **kwargs)

    def hdf5(real: Callable[..., Any], name: Any, mode: str, *args: Any, **kwargs: Any) -> Any:
        path = files.to_read(name) if mode == "r" else files.to_write(name, keeps_content=mode != "w")
        return real(os.fsencode(path), mode, *args, **kwargs)

    def refuse(*_: Any, **__: Any) -> None:
        raise Refused("the program saves a TensorFlow checkpoint, which could overwrite one of yours")

    def guard(owner: str, name: str, wrapper: Callable[..., Any], module: Any) -> None:
        holder = getattr(module, owner, None) if owner else module
        if hasattr(holder, name):
            injector.wrap(holder, name, wrapper)

    for module, owner, name, wrapper in (
        ("torch.serialization", "_open_zipfile_writer_file", "__init__", second_is_path),
        ("torch.jit._serialization", "", "save", second_is_path),
        ("safetensors", "", "serialize_file", second_is_path),
        ("sqlite3", "", "connect", database),
        ("sqlite3.dbapi2", "", "connect", database),
        ("h5py._hl.files", "", "make_fid", hdf5),
        ("tensorflow.python.checkpoint.checkpoint", "TrackableSaver", "save", refuse),
    ):
        injector.after_import(module, functools.partial(guard, owner, name, wrapper))


def clear_up(scratch: Path) -> list[str]:
    """Delete what the run made. Returns the new folders that hold something else, which may be the user's."""
    made = [os.fsdecode(note.read_bytes()) for note in (scratch / NEW).iterdir()]
    temporary = os.path.realpath(tempfile.gettempdir())
    for path in sorted(filter(None, made), reverse=True):  # a folder's files come before it
        with contextlib.suppress(OSError):
            if os.path.islink(path) or not os.path.isdir(path):
                os.unlink(path)
            elif os.path.dirname(path) == temporary:
                shutil.rmtree(path)
            else:
                os.rmdir(path)
    return sorted(path for path in made if os.path.lexists(path) and os.path.dirname(path) not in made)
