"""Reads other processes' signal handling and identity from Linux."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import sys

# The signals with which a scheduler or a terminal tells every process of a job to stop.
STOP_SIGNALS: list[int] = [
    getattr(_signal, "SIG" + name) for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2")
]


def status(pid: int) -> dict[str, str]:
    """Returns the fields of /proc/PID/status, or nothing if the process has ended."""
    try:
        with open(f"/proc/{pid}/status", "rb") as file:
            lines = [line.decode(errors="replace").partition(":") for line in file]
    except OSError:
        return {}
    fields = {name: value.strip() for name, _, value in lines}
    return {} if fields["State"].startswith("Z") else fields


def catches(pid: int, signal: int) -> bool:
    """True if the process has a handler for the signal."""
    return _has_signal(pid, "SigCgt", signal)


def ignores(pid: int, signal: int) -> bool:
    return _has_signal(pid, "SigIgn", signal)


def _has_signal(pid: int, field: str, signal: int) -> bool:
    return bool(int(status(pid).get(field, "0"), 16) >> (signal - 1) & 1)


def peer_of(connection: _socket.socket) -> tuple[int, int]:
    """Returns the pid and the uid of the process at the other end of a Unix socket."""
    ucred = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
    return int.from_bytes(ucred[:4], sys.byteorder), int.from_bytes(ucred[4:8], sys.byteorder)
