"""The system calls that change a file or reach an address, and the seccomp filter that reports them."""

from __future__ import annotations

import ctypes
import errno
import os
import struct
from typing import Container, NamedTuple

from . import linux

# What a call does to its path.
OPEN, CREATE, RENAME, LINK = "open", "create", "rename", "link"
REMOVE, REMOVE_FOLDER = "remove", "remove folder"
WRITE, ALTER, ALTER_LINK = "write", "alter", "alter link"  # its content; its mode, owner or times
ASK = "ask"  # whether it may be written
CONNECT, SEND = "connect", "send"
CHANGES = (OPEN, CREATE, RENAME, LINK, REMOVE, REMOVE_FOLDER, WRITE, ALTER, ALTER_LINK)


class Call(NamedTuple):
    x86_64: int
    aarch64: int | None
    action: str
    arguments: str  # their names, in order; a `folder` is the descriptor at which the `path` starts


CALLS = {
    "open": Call(2, None, OPEN, "path open_flags"),
    "openat": Call(257, 56, OPEN, "folder path open_flags"),
    "creat": Call(85, None, OPEN, "path"),
    "truncate": Call(76, 45, WRITE, "path"),
    "mkdir": Call(83, None, CREATE, "path"),
    "mkdirat": Call(258, 34, CREATE, "folder path"),
    "mknod": Call(133, None, CREATE, "path"),
    "mknodat": Call(259, 33, CREATE, "folder path"),
    "symlink": Call(88, None, CREATE, "target path"),
    "symlinkat": Call(266, 36, CREATE, "target folder path"),
    "rmdir": Call(84, None, REMOVE_FOLDER, "path"),
    "unlink": Call(87, None, REMOVE, "path"),
    "unlinkat": Call(263, 35, REMOVE, "folder path remove_flags"),
    "rename": Call(82, None, RENAME, "path new_path"),
    "renameat": Call(264, 38, RENAME, "folder path new_folder new_path"),
    "renameat2": Call(316, 276, RENAME, "folder path new_folder new_path rename_flags"),
    "link": Call(86, None, LINK, "path new_path"),
    "linkat": Call(265, 37, LINK, "folder path new_folder new_path"),
    "chmod": Call(90, None, ALTER, "path"),
    "fchmod": Call(91, 52, ALTER, "folder"),
    "fchmodat": Call(268, 53, ALTER, "folder path"),
    "fchmodat2": Call(452, 452, ALTER, "folder path mode link_flags"),
    "chown": Call(92, None, ALTER, "path"),
    "fchown": Call(93, 55, ALTER, "folder"),
    "lchown": Call(94, None, ALTER_LINK, "path"),
    "fchownat": Call(260, 54, ALTER, "folder path user group link_flags"),
    "utime": Call(132, None, ALTER, "path"),
    "utimes": Call(235, None, ALTER, "path"),
    "futimesat": Call(261, None, ALTER, "folder path"),
    "utimensat": Call(280, 88, ALTER, "folder path times link_flags"),
    "setxattr": Call(188, 5, ALTER, "path"),
    "lsetxattr": Call(189, 6, ALTER_LINK, "path"),
    "fsetxattr": Call(190, 7, ALTER, "folder"),
    "removexattr": Call(197, 14, ALTER, "path"),
    "lremovexattr": Call(198, 15, ALTER_LINK, "path"),
    "fremovexattr": Call(199, 16, ALTER, "folder"),
    "access": Call(21, None, ASK, "path access_mode"),
    "faccessat": Call(269, 48, ASK, "folder path access_mode"),
    "faccessat2": Call(439, 439, ASK, "folder path access_mode"),
    "connect": Call(42, 203, CONNECT, "socket address size"),
    "sendto": Call(44, 206, SEND, "socket data length flags address size"),
    "sendmsg": Call(46, 211, SEND, "socket messages"),
    "sendmmsg": Call(307, 269, SEND, "socket messages count"),
}
# A call with such an argument is reported only if one of these bits is set in it. So reading costs nothing.
_TELLING_BITS = {
    "open_flags": os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC,
    "access_mode": os.W_OK,
    "size": 0xFFFFFFFF,
}
# A training loop connects to its loader's socket for each tensor, and would wait for an answer each time.
# That address is a path of 32 to 127 bytes, while one of the internet has 16, 28 or 128.
_SIZE_OF_A_PATH = 0x60
# These do the same jobs in newer ways: io_uring_setup, openat2, setxattrat, removexattrat and file_setattr.
# The program is told that the kernel lacks them, as an older one does.
_UNSEEN_WAYS = (425, 437, 463, 466, 469)
# For each processor: its name in a filter, and the number of the call that installs one.
_PROCESSORS = {"x86_64": (0xC000003E, 317), "aarch64": (0xC00000B7, 277)}

_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_NUMBER_AT, _PROCESSOR_AT, _ARGUMENTS_AT = 0, 4, 16
_ALLOW, _REPORT, _ABSENT = 0x7FFF0000, 0x7FC00000, 0x00050000 | errno.ENOSYS
_SET_FILTER = 1
# Without the first, older kernels would slow the program down with defences against Spectre.
_KEEP_SPEED, _NEW_LISTENER, _IGNORE_SIGNALS = 0x4, 0x8, 0x20


def by_number(actions: Container[str]) -> dict[int, Call]:
    """This processor's calls that have one of these actions."""
    processor = os.uname().machine
    if processor not in _PROCESSORS:
        raise OSError(errno.ENOSYS, f"whyidle does not know the system calls of {processor}")
    wanted = [call for call in CALLS.values() if call.action in actions]
    return {getattr(call, processor): call for call in wanted if getattr(call, processor) is not None}


def report(calls: dict[int, Call], nothing_unseen: bool) -> int:
    """From now on these calls wait for an answer, in this thread and in all that it starts.

    Returns the descriptor on which they are reported.
    """
    processor, install = _PROCESSORS[os.uname().machine]
    code = b"".join(struct.pack("HBBI", *step) for step in _filter(calls, processor, nothing_unseen))
    steps = ctypes.create_string_buffer(code, len(code))
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(steps))
    linux.gain_no_privileges()
    try:
        return linux.system_call(install, _SET_FILTER, _KEEP_SPEED | _NEW_LISTENER | _IGNORE_SIGNALS, program)
    except OSError:  # before Linux 5.19
        return linux.system_call(install, _SET_FILTER, _KEEP_SPEED | _NEW_LISTENER, program)


def _filter(calls: dict[int, Call], processor: int, nothing_unseen: bool) -> list[tuple[int, int, int, int]]:
    """Each step is an instruction, how many steps to skip if it holds and if it does not, and a value."""
    steps = [
        (_LOAD, 0, 0, _PROCESSOR_AT),
        (_IF_EQUAL, 1, 0, processor),
        (_RETURN, 0, 0, _ABSENT if nothing_unseen else _ALLOW),
        (_LOAD, 0, 0, _NUMBER_AT),
    ]
    for number, call in calls.items():
        answer = [(_RETURN, 0, 0, _REPORT)]
        for position, name in enumerate(call.arguments.split()):
            load = (_LOAD, 0, 0, _ARGUMENTS_AT + 8 * position)
            if call.action == CONNECT and name == "size" and not nothing_unseen:
                answer = [load, (_IF_ANY_BIT, 0, 1, _SIZE_OF_A_PATH), (_RETURN, 0, 0, _ALLOW), *answer]
            elif name in _TELLING_BITS:
                answer = [load, (_IF_ANY_BIT, 1, 0, _TELLING_BITS[name]), (_RETURN, 0, 0, _ALLOW), *answer]
        steps += [(_IF_EQUAL, 0, len(answer), number), *answer]
    for number in _UNSEEN_WAYS if nothing_unseen else ():
        steps += [(_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, _ABSENT)]
    return [*steps, (_RETURN, 0, 0, _ALLOW)]
