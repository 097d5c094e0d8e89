"""Whether a program calls a server that an earlier step started. Both sides of a pair would call today's."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_LISTENING = "0A"


class _Socket(NamedTuple):
    port: int
    peer_port: int
    is_local: bool  # both ends are on this machine
    is_listening: bool
    link: str  # as a process's open files name it


def listening_ports() -> set[int]:
    return {socket.port for socket in _sockets() if socket.is_listening}


def ports_held_open(process_group: int) -> set[int]:
    """Those of this machine that it is connected to now, which shows a native client such as gRPC's."""
    links = set[str]()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it has ended, or is another user's
            if os.getpgid(int(process.name)) == process_group:
                links.update(map(os.readlink, process.glob("fd/*")))
    return {socket.peer_port for socket in _sockets() if socket.is_local and socket.link in links}


def _sockets() -> Iterator[_Socket]:
    for table in Path("/proc/net").glob("tcp*"):
        for row in map(str.split, table.read_text().splitlines()[1:]):
            (address, port), (peer, peer_port) = row[1].split(":"), row[2].split(":")
            is_local, link = address == peer, f"socket:[{row[9]}]"
            yield _Socket(int(port, 16), int(peer_port, 16), is_local, row[3] == _LISTENING, link)
