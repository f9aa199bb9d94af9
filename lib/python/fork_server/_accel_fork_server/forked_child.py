"""Turns a forked child into the process that the supervisor would otherwise have executed."""

import contextlib
import ctypes
import fcntl
import io
import os
import runpy
import signal
import sys
from typing import Any

_PR_SET_PDEATHSIG = 1


def _renumber(descriptors: list[int]) -> None:
    """Moves the descriptors to the numbers 0, 1, 2 and so on."""
    above = [fcntl.fcntl(each, fcntl.F_DUPFD, len(descriptors)) for each in descriptors]
    for each in descriptors:
        os.close(each)
    for number, each in enumerate(above):
        os.dup2(each, number)
        os.close(each)


def _reopen(stream: Any) -> None:
    """Initializes a standard stream again, now that its descriptor refers to another file.

    A stream remembers whether its file was a terminal or seekable. It is reset in place, because
    libraries hold references to it.
    """
    buffer, number = stream.buffer, stream.fileno()
    raw = getattr(buffer, "raw", buffer)
    name, unbuffered = raw.name, stream.write_through
    io.FileIO.__init__(raw, number, raw.mode, closefd=False)
    raw.name = name
    if buffer is not raw:
        type(buffer).__init__(buffer, raw)
    by_line = not unbuffered and (number == 2 or raw.isatty())
    type(stream).__init__(stream, buffer, stream.encoding, stream.errors, "\n", by_line, unbuffered)


def run_command(command: dict[str, Any], descriptors: list[int]) -> None:
    """Applies the supervisor's RunCommand message: descriptors, cores, variables and arguments.

    Returns in a rank, which goes on to run the program. Any other process, such as the server of
    the c10d store, runs its script here and exits.
    """
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != command["parent"]:
        os._exit(1)
    _renumber(descriptors)
    if command["cpus"]:
        os.sched_setaffinity(0, command["cpus"])
    os.environ.update(command["variables"])
    if not command["is_rank"]:
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        sys.argv = command["arguments"]
        runpy.run_path(sys.argv[0], run_name="__main__")
        os._exit(0)

    for at in range(-1, -len(sys.argv), -1):
        # Take this rank's own value for an argument with a macro such as ${local_rank}.
        if "local_rank" in sys.argv[at]:
            sys.argv[at] = command["arguments"][at]
    for stream in (sys.__stdin__, sys.__stdout__, sys.__stderr__):
        _reopen(stream)
    # Repeat what the imports printed in the fork server, as an executed rank would print it.
    for number, printed in enumerate(command["printed"], start=1):
        with open(number, "wb", closefd=False) as file:
            file.write(os.fsencode(printed))
    if observer := sys.modules.get("_accel_observer"):
        with contextlib.suppress(Exception):
            observer.start()
