"""Gives a run its own mounts, processes and network. The user stays who they are, and needs no rights."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from . import lifetime, linux, network

_MOUNTS, _USERS, _PROCESSES, _NETWORK = 0x20000, 0x10000000, 0x20000000, 0x40000000
_FORBIDDEN = "this machine or container forbids them"


def enter(with_network: bool) -> None:
    """Returns in a new process, the first of the namespace. When that ends, the kernel kills all others."""
    addresses, outer_pid = network.local_addresses(), os.getpid()  # a new namespace shows no address
    _unshare_as_same_user(_USERS | _MOUNTS | _PROCESSES | (0 if with_network else _NETWORK))
    if first := os.fork():
        os._exit(lifetime.exit_code(os.waitpid(first, 0)[1]))
    linux.die_with_parent()
    linux.mount(None, "/", linux.RECURSIVE | linux.PRIVATE)
    if not with_network:
        network.start_loopback(addresses)
    # In a trace, GPUs have the process ids from 0 up. So the program gets one as high as it would outside.
    with contextlib.suppress(OSError):
        Path("/proc/sys/kernel/ns_last_pid").write_text(str(outer_pid))


def _unshare_as_same_user(flags: int) -> None:
    """Only a process that stays outside may say who is who inside, so a helper does."""
    pid, (wait, go) = os.getpid(), os.pipe()
    helper = os.fork()
    if not helper:
        try:
            os.close(go)
            if os.read(wait, 1):
                _map_ids(pid)
        except OSError as error:
            os._exit(error.errno or 1)
        os._exit(0)
    try:
        linux.unshare(flags)
        os.write(go, b"!")
    except OSError as error:  # where their limit is 0, the kernel's words are "no space left on device"
        raise OSError(error.errno, _FORBIDDEN) from error
    finally:
        os.close(go)
        os.close(wait)
        failure = os.WEXITSTATUS(os.waitpid(helper, 0)[1])
    if failure:
        raise OSError(failure, _FORBIDDEN)


def _map_ids(pid: int) -> None:
    """Root keeps all ids, and so its rights to everybody's files. Others may keep only their own."""
    for kind, own in (("uid", os.geteuid()), ("gid", os.getegid())):
        ranges = [line.split() for line in Path(f"/proc/self/{kind}_map").read_text().splitlines()]
        table = Path(f"/proc/{pid}/{kind}_map")
        try:
            table.write_text("".join(f"{first} {first} {count}\n" for first, _, count in ranges))
        except PermissionError:
            Path(f"/proc/{pid}/setgroups").write_text("deny")
            table.write_text(f"{own} {own} 1\n")
