"""Has Landlock refuse every write outside the private copy, for a machine that allows no namespace."""

from __future__ import annotations

import contextlib
import os
import struct

from . import calls, crowds, files, linux, news
from .calls import CHANGES, CREATE, OPEN, REMOVE, RENAME, WRITE
from .changes import Change, Guard, StopRun, check_room_to_copy, refuse, resolve
from .private_copy import Allowance, PrivateCopy
from .settings import SHARED_MEMORY, Sandbox, is_kernels, is_within

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION, _PATH_BENEATH, _OWN_SIGNALS_ONLY = 1, 1, 0x2
_WRITE_FILE, _REMOVE_FILE, _MAKE_FILE, _MAKE_SOCKET = 1 << 1, 1 << 5, 1 << 8, 1 << 9
_REMOVE_OR_MAKE_ANY = 0x1FF0
_MOVE, _TRUNCATE = 1 << 13, 1 << 14  # from its versions 2 and 3
_EXCHANGE = 0x2


class Landlock(Guard):
    reported = CHANGES
    # Landlock knows nothing of modes, owners, times or addresses, nor which files in /dev/shm are the run's.
    is_only_defence = True

    def __init__(self, sandbox: Sandbox, shared: str) -> None:
        """From here on, this process too can write only to the copy and to the `shared` folder."""
        self._sandbox, self._writable = sandbox, (sandbox.tree, shared)
        self._made_in_memory: set[str] = set()
        _restrict_writes_to(self._writable)

    def is_free(self, action: str, path: str) -> bool:
        """Processes share memory through the real /dev/shm. The run may change only what it made there."""
        if path in self._made_in_memory:
            if action == REMOVE:
                self._made_in_memory.remove(path)
            return True
        if action not in (CREATE, OPEN, RENAME) or os.access(path, os.F_OK, follow_symlinks=False):
            return False
        self._made_in_memory.add(path)
        return True

    def prepare(self, change: Change) -> None:
        path = change.path
        if os.path.dirname(path) == SHARED_MEMORY and self.is_free(change.action, path):
            return
        if is_kernels(path) and change.action in (OPEN, WRITE):
            return
        if not is_within(path, *self._writable) and not change.is_optional:
            path = resolve(
                change.given, change.pid, change.follows_link, lambda link: self._unfold(link, change)
            )
        if not is_within(path, *self._writable):
            if change.given.startswith("/proc/") and not change.is_optional:
                # The program is in that folder or has it open, and may have come there through a link.
                news.tell(news.WORTH_PREPARING, os.path.dirname(path))
            raise refuse(change, path)

    def _unfold(self, link: str, change: Change) -> None:
        """The program is about to write through this link, so it gets a copy in the link's place."""
        if not is_within(link, self._sandbox.tree) or not os.path.islink(link):
            return
        real = os.readlink(link)
        if not os.path.isabs(real) or is_within(real, *self._writable, SHARED_MEMORY) or is_kernels(real):
            return  # it stands for no file or folder of the user's
        if os.path.isdir(real):
            if crowds.is_crowded(real):
                raise StopRun(news.START_AGAIN, real)
            draft = files.draft_beside(link)
            files.make_folder_like(real, draft)
            PrivateCopy(self._sandbox).fill(real, draft, Allowance(files.LARGE_FOLDER, 0, 0))
            here, exchange = linux.CURRENT_FOLDER, getattr(calls.CALLS["renameat2"], os.uname().machine)
            linux.system_call(exchange, here, draft, here, link, _EXCHANGE)  # no reader finds it missing
            os.unlink(draft)
        elif os.path.isfile(real):
            if change.keeps_content:
                check_room_to_copy(real, self._sandbox.scratch)
            files.copy_over(real, link, change.keeps_content)

    def clear_up(self) -> None:
        for path in list(self._made_in_memory):
            with contextlib.suppress(OSError):
                os.unlink(path)


def _restrict_writes_to(folders: tuple[str, ...]) -> None:
    try:
        version = linux.system_call(_CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError as error:
        raise OSError(error.errno, "it is turned off, or Linux is older than 5.13") from error
    to_change = _WRITE_FILE | (_TRUNCATE if version >= 3 else 0)
    to_move = _MOVE if version >= 2 else 0
    everything = to_change | to_move | _REMOVE_OR_MAKE_ANY
    rights = {
        **dict.fromkeys(folders, everything),
        "/dev": to_change,
        "/proc": to_change,
        SHARED_MEMORY: to_change | to_move | _MAKE_FILE | _MAKE_SOCKET | _REMOVE_FILE,
    }
    # From version 6 it also keeps a `pkill` of the program's from reaching the user's other jobs.
    handled = struct.pack("QQQ", everything, 0, _OWN_SIGNALS_ONLY if version >= 6 else 0)
    rules = linux.system_call(_CREATE_RULESET, handled, len(handled), 0)
    for folder in filter(os.path.isdir, rights):
        descriptor = os.open(folder, os.O_PATH)
        linux.system_call(_ADD_RULE, rules, _PATH_BENEATH, struct.pack("=Qi", rights[folder], descriptor), 0)
        os.close(descriptor)
    linux.gain_no_privileges()
    linux.system_call(_RESTRICT_SELF, rules, 0)
    os.close(rules)
