"""Runs a command as on another kind of machine. usage: pretend_machine.py KIND root|user COMMAND...

For `landlock` the kernel refuses namespaces, through a seccomp filter as in Docker. For `neither` it also has
no Landlock. For `watched` another seccomp listener is there already, as under WSL.
"""

import ctypes
import errno
import os
import signal
import struct
import sys
from pathlib import Path

import whyidle.capture
from whyidle.capture.sandbox import calls, linux

USER, TEAM = 54321, 54322  # ids that no account has; the user is a member of the team
UNSHARE = {"x86_64": 272, "aarch64": 97}
CREATE_RULESET = 444


def refuse(numbers, error):
    steps = [(0x20, 0, 0, 0)]
    for number in numbers:
        steps += [(0x15, 0, 1, number), (0x06, 0, 0, 0x50000 | error)]
    packed = b"".join(struct.pack("HBBI", *step) for step in [*steps, (0x06, 0, 0, 0x7FFF0000)])
    code = ctypes.create_string_buffer(packed, len(packed))
    linux.gain_no_privileges()
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(code))
    assert ctypes.CDLL(None).prctl(22, ctypes.c_long(2), program) == 0


def become_user():
    """Python may be installed in root's home. In a view of our own, that has only the way to Python."""
    linux.unshare(0x20000)
    linux.mount(None, "/", linux.RECURSIVE | linux.PRIVATE)
    ours = [whyidle.capture.__file__, __file__, sys.executable, os.__file__, os.getcwd()]
    paths = [Path(each) for file in ours for each in (file, os.path.realpath(file))]
    on_the_way = {each for path in paths for each in (path, *path.parents[:-1])}
    for folder in sorted({each.parent for each in on_the_way}):
        if not folder.stat().st_mode & 0o001:
            entries = {each: os.open(each, os.O_PATH) for each in on_the_way if each.parent == folder}
            linux.mount("tmpfs", str(folder), 0, "tmpfs", "mode=755")
            for entry, real in entries.items():
                entry.mkdir()
                linux.mount(f"/proc/self/fd/{real}", str(entry), linux.BIND | linux.RECURSIVE)
    os.setgroups([TEAM])
    os.setgid(USER)
    os.setuid(USER)


if __name__ == "__main__":
    kind, who, *command = sys.argv[1:]
    if who == "user" and os.geteuid() == 0:
        become_user()
    if kind in ("landlock", "neither"):
        refuse([UNSHARE[os.uname().machine]], errno.EPERM)
    if kind == "neither":
        refuse([CREATE_RULESET], errno.ENOSYS)
    if kind == "watched":
        os.set_inheritable(listener := calls.report({}, False), True)
        if not os.fork():  # the listener counts for as long as some process has it open
            linux.die_with_parent()
            os.closerange(0, listener)
            signal.pause()
    os.execvp(command[0], command)
