"""Lets a run reach no address but those of its own processes.

A server on this machine's loopback does not count as its own: it may be a proxy, a tunnel or a database.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import ipaddress
import os
import re
import socket
import struct
import time

from ..folder import processes
from ..folder.machine import read_text
from . import files, news
from .calls import CONNECT, SEND
from .changes import resolve
from .settings import OVERLAYS, Sandbox, is_within

NAME_SERVICE = 53
_GET_ADDRESS, _SET_ADDRESS, _SET_MASK, _SET_FLAGS = 0x8915, 0x8916, 0x891C, 0x8914
_UP = 0x1
_LISTENING = "0A"
# These sockets stay open. Their daemons look up users' names or share out the GPU, and store nothing.
_HARMLESS_SERVICE = re.compile(r"/nscd/socket$|/sss/pipes/nss$|/systemd/userdb/|/nvidia-(mps|persistenced)/")


class ClosedNetwork:
    def __init__(self, sandbox: Sandbox) -> None:
        """In a namespace there is no way out anyway. There, this only names what the program tried."""
        self._has_namespace, self._scratch = sandbox.kind == OVERLAYS, sandbox.scratch
        self.reported = (CONNECT,) if self._has_namespace else (CONNECT, SEND)
        self._local = {ipaddress.ip_address(each) for each in local_addresses()}
        self._own: set[object] = set()
        self._of_machine = _Servers()  # it goes on showing the machine's, also from within a namespace

    def check(self, address: bytes, pid: int, descriptor: int) -> None:
        """Raise OSError unless the program may send to this `sockaddr`."""
        family = struct.unpack_from("H", address.ljust(2))[0]
        if family == socket.AF_UNIX:
            self._check_unix(os.fsdecode(address[2:]), pid)
        elif family == socket.AF_INET and len(address) >= 8:
            self._check_internet(address[4:8], address[2:4], pid, descriptor)
        elif family == socket.AF_INET6 and len(address) >= 24:
            self._check_internet(address[8:24], address[2:4], pid, descriptor)
        elif family not in (socket.AF_UNSPEC, socket.AF_NETLINK):
            raise OSError(errno.ENETUNREACH, "")

    def _check_internet(self, packed: bytes, packed_port: bytes, pid: int, descriptor: int) -> None:
        host, port = ipaddress.ip_address(packed), int.from_bytes(packed_port, "big")
        host = getattr(host, "ipv4_mapped", None) or host
        is_local = host.is_loopback or host.is_unspecified or host in self._local
        if port == NAME_SERVICE:
            if host.is_loopback and not self._has_namespace:
                return  # the machine may need it to find its own name
            news.tell(news.LOOKED_UP, str(int(time.time() * 10) / 10))
            raise OSError(errno.ENETUNREACH, "")
        if not is_local:
            news.tell(news.REFUSED_ADDRESS, f"{host} port {port}")
            raise OSError(errno.ENETUNREACH, "")
        is_stream = os.getxattr(f"/proc/{pid}/fd/{descriptor}", "system.sockprotoname").startswith(b"TCP")
        if (is_stream, port) in self._own:
            return
        servers, name = self._of_machine.on(port, is_stream), f"port {port} of this machine"
        if self._has_namespace:
            with contextlib.closing(_Servers()) as of_run:
                is_own = bool(of_run.on(port, is_stream))
        else:
            is_own = bool(servers) and servers <= _own_sockets()
        if is_own:
            self._own.add((is_stream, port))
            news.tell(news.REACHED, name)
        elif servers:
            news.tell(news.REFUSED_ADDRESS, name)
            raise OSError(errno.ECONNREFUSED, "")
        elif is_stream:  # libraries aim a datagram socket at nothing, to learn their own address
            raise OSError(errno.ECONNREFUSED, "")

    def _check_unix(self, name: str, pid: int) -> None:
        """A daemon such as Docker's would change files on the program's behalf."""
        if self._has_namespace or name in self._own:
            return
        if name.startswith("\0"):
            listed = name.replace("\0", "@")
        else:
            listed = resolve(os.path.join(f"/proc/{pid}/cwd", name.partition("\0")[0]), pid, True)
            if not os.path.exists(listed):
                return
            if is_within(listed, self._scratch) or _HARMLESS_SERVICE.search(listed):
                return self._own.add(name)
        servers = {number for number, each in _unix_sockets() if each == listed}
        if not servers or not servers <= _own_sockets():
            raise OSError(errno.ECONNREFUSED, "")
        self._own.add(name)


class _Servers:
    """The kernel's tables of the internet sockets, in the namespace in which this is made."""

    def __init__(self) -> None:
        paths = (f"/proc/net/{name}" for name in ("tcp", "tcp6", "udp", "udp6"))
        self._tables = [open(path) for path in paths if os.path.exists(path)]  # noqa: SIM115

    def on(self, port: int, is_stream: bool) -> set[str]:
        """The numbers of the sockets that listen there."""
        found = set()
        for table in (each for each in self._tables if ("tcp" in each.name) == is_stream):
            table.seek(0)
            for row in map(str.split, table):
                if row[1].endswith(f":{port:04X}") and (row[3] == _LISTENING or not is_stream):
                    found.add(row[9])
        return found

    def close(self) -> None:
        for table in self._tables:
            table.close()


def _unix_sockets() -> list[tuple[str, str]]:
    """The number and the name of each."""
    rows = (line.split(maxsplit=7) for line in read_text("/proc/net/unix").splitlines()[1:])
    return [(row[6], row[7]) for row in rows if row[7:]]


def _own_sockets() -> set[str]:
    numbers = set()
    for pid in processes.descendants():
        for entry in files.entries(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                if (target := os.readlink(entry.path)).startswith("socket:["):
                    numbers.add(target[len("socket:[") : -1])
    return numbers


def open_sockets(with_network: bool) -> set[str]:
    """The sockets in the machine's folders that a run may use."""
    paths = {name for _, name in _unix_sockets() if name.startswith("/")}
    return {path for path in paths if with_network or _HARMLESS_SERVICE.search(path)}


def local_addresses() -> list[bytes]:
    """The machine's own addresses, packed: each interface's first of IPv4, and all of IPv6."""
    found = []
    for _, name in socket.if_nameindex():
        with contextlib.suppress(OSError):
            found.append(_ask_interface(_GET_ADDRESS, name, b"")[4:8])
    return found + [bytes.fromhex(line[:32]) for line in read_text("/proc/net/if_inet6").splitlines()]


def start_loopback(addresses: list[bytes]) -> None:
    """Start a new namespace's loopback. It has the machine's addresses too, since ranks may meet at one."""
    _ask_interface(_SET_FLAGS, "lo", struct.pack("H", _UP))
    for number, address in enumerate(addresses):
        if len(address) == 4 and not ipaddress.ip_address(address).is_loopback:
            for request, value in ((_SET_ADDRESS, address), (_SET_MASK, b"\xff" * 4)):
                _ask_interface(request, f"lo:{number}", struct.pack("HH4s", socket.AF_INET, 0, value))


def _ask_interface(request: int, name: str, value: bytes) -> bytes:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as any_socket:
        return fcntl.ioctl(any_socket, request, struct.pack("16s24s", os.fsencode(name), value))[16:]
