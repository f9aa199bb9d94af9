"""Turns a forked process into what the supervisor would have executed."""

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


def _move(descriptors: list[int]) -> None:
    """To the numbers 0, 1, 2 and up."""
    above = [fcntl.fcntl(each, fcntl.F_DUPFD, len(descriptors)) for each in descriptors]
    for each in descriptors:
        os.close(each)
    for number, each in enumerate(above):
        os.dup2(each, number)
        os.close(each)


def _reopen(stream: Any) -> None:
    """In place, since libraries hold it. It remembers what kind of file it was opened on."""
    buffer, number = stream.buffer, stream.fileno()
    raw = getattr(buffer, "raw", buffer)
    name, unbuffered = raw.name, stream.write_through
    io.FileIO.__init__(raw, number, raw.mode, closefd=False)
    raw.name = name
    if buffer is not raw:
        type(buffer).__init__(buffer, raw)
    by_line = not unbuffered and (number == 2 or raw.isatty())
    type(stream).__init__(stream, buffer, stream.encoding, stream.errors, "\n", by_line, unbuffered)


def become(order: dict[str, Any], descriptors: list[int]) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != order["parent"]:
        os._exit(1)
    _move(descriptors)
    if order["cpus"]:
        os.sched_setaffinity(0, order["cpus"])
    os.environ.update(order["variables"])
    if not order["is_rank"]:
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        sys.argv = order["arguments"]
        runpy.run_path(sys.argv[0], run_name="__main__")
        os._exit(0)

    for at in range(-1, -len(sys.argv), -1):
        if "local_rank" in sys.argv[at]:  # It may be a macro.
            sys.argv[at] = order["arguments"][at]
    for stream in (sys.__stdin__, sys.__stdout__, sys.__stderr__):
        _reopen(stream)
    for number, printed in enumerate(order["printed"], start=1):
        with open(number, "wb", closefd=False) as file:
            file.write(os.fsencode(printed))
    if observer := sys.modules.get("_accel_observer"):
        with contextlib.suppress(Exception):
            observer.start()
