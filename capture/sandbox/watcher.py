"""Answers the program's reported calls. Nearly all are then made by the kernel, just as they were asked."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import os
import shutil
import struct

from . import calls, files, linux
from .changes import Change, Guard, resolve
from .network import ClosedNetwork
from .settings import SHARED_MEMORY, is_within

_RECEIVE, _ANSWER, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_REPORT = struct.Struct("QIIiIQ6Q")  # an id, a thread, flags, the call, a processor, a place, the arguments
_REPLY = struct.Struct("QqiI")  # the id, a result, an error, flags
_MESSAGE_SIZE = 64  # of a `mmsghdr`, which begins with an address and its size
_GO_ON, _WAKE_ON_SAME_CORE, _NO_FOLLOW, _IS_FOLDER = 1, 1, 0x100, 0x200
_LONGEST_PATH, _LONGEST_ADDRESS = 4096, 128
# An overlay renames no old folder. Nor does anything move between two mounts, or a mount itself.
_NEEDS_COPYING = (errno.EXDEV, errno.EBUSY, errno.EOVERFLOW)


class _Unreadable(Exception):
    """The caller has hidden its memory, or has passed an address that is not in it."""


class Watcher:
    def __init__(self, guard: Guard, network: ClosedNetwork | None) -> None:
        self._guard, self._network = guard, network
        self._calls: dict[int, calls.Call] = {}
        self._listener = -1

    def watch_this_thread(self) -> None:
        """The program is then to be started from this thread, and `serve` to run on another."""
        actions = self._guard.reported + (self._network.reported if self._network else ())
        self._calls = calls.by_number(actions)
        self._listener = calls.report(self._calls, self._guard.is_only_defence)

    def serve(self) -> None:
        with contextlib.suppress(OSError):  # from Linux 6.6, this makes each answer much quicker
            fcntl.ioctl(self._listener, _SET_FLAGS, _WAKE_ON_SAME_CORE)
        while True:
            try:
                report = fcntl.ioctl(self._listener, _RECEIVE, bytes(_REPORT.size))
                id, pid, _, number, _, _, *values = _REPORT.unpack(report)
                error, flags = self._answer(self._calls[number], pid, values)
                fcntl.ioctl(self._listener, _ANSWER, _REPLY.pack(id, 0, -error, flags))
            except (FileNotFoundError, InterruptedError):
                continue  # the caller was killed, or has got a signal

    def _answer(self, call: calls.Call, pid: int, values: list[int]) -> tuple[int, int]:
        """The error that the call is to end with, and whether the kernel is to make it."""
        try:
            return 0, 0 if self._consider(call, _Caller(pid, call, values)) else _GO_ON
        except _Unreadable:
            return (errno.EPERM, 0) if self._guard.is_only_defence else (0, _GO_ON)
        except OSError as error:
            return error.errno or errno.EIO, 0

    def _consider(self, call: calls.Call, caller: _Caller) -> bool:
        """Returns whether the call's work has been done here."""
        if call.action in (calls.CONNECT, calls.SEND):
            assert self._network
            for address in caller.addresses():
                self._network.check(address, caller.pid, caller.integer("socket"))
        elif call.action == calls.OPEN:
            flags = caller.arguments.get("open_flags", os.O_CREAT | os.O_TRUNC)
            is_new = flags & os.O_CREAT and flags & os.O_EXCL
            action = calls.CREATE if is_new else calls.OPEN if flags & os.O_CREAT else calls.WRITE
            follows_link = not is_new and not flags & os.O_NOFOLLOW
            self._prepare(action, caller.path(), caller.pid, follows_link, not flags & os.O_TRUNC)
        elif call.action == calls.RENAME:
            return self._rename(caller)
        elif call.action == calls.LINK:
            self._prepare(calls.LINK, caller.path(), caller.pid)
            self._prepare(calls.CREATE, caller.path("new_"), caller.pid)
        elif call.action == calls.REMOVE_FOLDER or caller.arguments.get("remove_flags", 0) & _IS_FOLDER:
            # A link may stand for the folder.
            self._prepare(calls.REMOVE, caller.path(), caller.pid, follows_link=True)
        elif call.action == calls.ALTER_LINK or caller.arguments.get("link_flags", 0) & _NO_FOLLOW:
            self._prepare(calls.ALTER, caller.path(), caller.pid)
        else:
            follows_link = call.action in (calls.WRITE, calls.ALTER, calls.ASK)
            self._prepare(call.action, caller.path(), caller.pid, follows_link)
        return False

    def _prepare(
        self, action: str, given: str, pid: int, follows_link: bool = False, keeps_content: bool = True
    ) -> None:
        """A call that is bound to fail, such as a `mkdir` of a folder that is there, needs nothing."""
        is_in_memory = not follows_link and given.rpartition("/")[0] == SHARED_MEMORY
        if is_in_memory and self._guard.is_free(action, given):
            return  # each tensor from a loader's worker comes by here twice, so this must be quick
        path = resolve(given, pid, follows_link)
        if os.path.lexists(path):
            can_succeed = action != calls.CREATE
        else:
            makes_it = action in (calls.CREATE, calls.OPEN, calls.RENAME)
            can_succeed = makes_it and os.path.isdir(os.path.dirname(path))
        if can_succeed:
            self._guard.prepare(Change(action, given, path, pid, follows_link, keeps_content))

    def _rename(self, caller: _Caller) -> bool:
        given = [caller.path(), caller.path("new_")]
        if not os.path.lexists(resolve(given[0], caller.pid, False)):
            return False
        for path in given:
            self._prepare(calls.RENAME, path, caller.pid)
        source, target = (resolve(path, caller.pid, False) for path in given)
        stays_in_folder = os.path.dirname(source) == os.path.dirname(target)
        if caller.arguments.get("rename_flags") or (stays_in_folder and not os.path.isdir(source)):
            return False
        self._move(source, target, caller.pid)
        return True

    def _move(self, source: str, target: str, pid: int) -> None:
        try:
            return os.rename(source, target)
        except OSError as error:
            if error.errno not in _NEEDS_COPYING or is_within(target, source):
                raise
        if os.path.islink(source) or not os.path.isdir(source):
            draft = files.draft_beside(target)
            try:
                shutil.copy2(source, draft, follow_symlinks=False)
                os.replace(draft, target)
            finally:
                files.remove(draft)
            return os.unlink(source)
        if os.path.lexists(target):
            self._remove_folder(target, pid)  # this fails unless it is empty, as the renaming should
        files.make_folder_like(source, target)
        for name in os.listdir(source):
            self._prepare(calls.RENAME, f"{source}/{name}", pid)
            self._move(f"{source}/{name}", f"{target}/{name}", pid)
        self._remove_folder(source, pid)

    def _remove_folder(self, path: str, pid: int) -> None:
        self._prepare(calls.REMOVE, path, pid)
        os.rmdir(path)


class _Caller:
    """The thread that waits for an answer, and what it has asked."""

    def __init__(self, pid: int, call: calls.Call, values: list[int]) -> None:
        self.pid, self.arguments = pid, dict(zip(call.arguments.split(), values))

    def integer(self, name: str, default: int = 0) -> int:
        return ctypes.c_int(self.arguments.get(name, default)).value

    def _memory(self, address: int, size: int) -> bytes:
        try:
            memory = os.open(f"/proc/{self.pid}/mem", os.O_RDONLY)
            try:
                return os.pread(memory, size, address)
            finally:
                os.close(memory)
        except (OSError, OverflowError) as error:
            raise _Unreadable from error

    def path(self, prefix: str = "") -> str:
        address = self.arguments.get(f"{prefix}path")
        text = os.fsdecode(self._memory(address, _LONGEST_PATH).partition(b"\0")[0]) if address else ""
        if text.startswith("/"):
            return text
        folder = self.integer(f"{prefix}folder", linux.CURRENT_FOLDER)
        start = "cwd" if folder == linux.CURRENT_FOLDER else f"fd/{folder}"
        return f"/proc/{self.pid}/{start}/{text}"

    def addresses(self) -> list[bytes]:
        if "messages" in self.arguments:
            headers = self._memory(
                self.arguments["messages"], _MESSAGE_SIZE * min(self.integer("count", 1), 1024)
            )
            places = [struct.unpack_from("PI", headers, at) for at in range(0, len(headers), _MESSAGE_SIZE)]
        else:
            places = [(self.arguments["address"], self.integer("size"))]
        return [self._memory(at, min(size, _LONGEST_ADDRESS)) for at, size in places if at and size > 0]
