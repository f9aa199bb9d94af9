"""Connects this process's standard streams to the pseudo-terminal that the supervisor provides."""

from __future__ import annotations

import builtins
import contextlib
import ctypes
import fcntl
import io
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from .. import observer, try_or

_STANDARD_STREAMS = (0, 1, 2)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(Exception):
            stream.flush()  # type: ignore[union-attr]


class Redirection:
    """Makes descriptors 0, 1 and 2 refer to a terminal, so that readline and C code use it too."""

    def __init__(self, path: str) -> None:
        terminal = os.open(path, os.O_RDWR | os.O_NOCTTY)
        try:
            _flush()
            self._earlier = [
                fcntl.fcntl(each, fcntl.F_DUPFD_CLOEXEC, 3) for each in _STANDARD_STREAMS
            ]
            for each in _STANDARD_STREAMS:
                os.dup2(terminal, each)
        finally:
            os.close(terminal)

    def undo(self, flush: bool = True) -> None:
        if flush:
            _flush()
        for each, earlier in enumerate(self._earlier):
            os.dup2(earlier, each)
            os.close(earlier)


class _Input(io.TextIOWrapper):
    """Standard input for the readers that do not call input(), such as pdb's `debug` command."""

    def __init__(self, on_read: Callable[[], None]) -> None:
        super().__init__(open(0, "rb", closefd=False), "utf-8", "replace")  # noqa: SIM115
        self._on_read = on_read

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        self._on_read()
        return super().readline(size)


def _output(descriptor: int) -> io.TextIOWrapper:
    raw = io.FileIO(descriptor, "w", closefd=False)
    return io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)


def _fit_readline_to_window() -> None:
    """readline measures the window when it is imported, which was before it had this terminal."""
    ctypes.CDLL(getattr(sys.modules["readline"], "__file__", None)).rl_reset_screen_size()


@contextlib.contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    earlier = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, earlier)


@contextlib.contextmanager
def lent_to(debugger: Any, on_read: Callable[[], None]) -> Iterator[None]:
    """Gives `debugger` working streams and Ctrl-C, and calls `on_read` before each line is read.

    Scripts often silence all ranks but the first, by replacing sys.stdout or print. Those would
    silence pdb too, so they are set aside while it runs.
    """
    read_line = builtins.input

    def announced_input(prompt: object = "") -> str:
        try_or(_fit_readline_to_window, None)
        on_read()
        return read_line(prompt)

    _flush()
    stdin, stdout = _Input(on_read), _output(1)
    with contextlib.ExitStack() as stack:
        for owner, name, value in (
            (sys, "stdin", stdin),
            (sys, "stdout", stdout),
            (sys, "stderr", _output(2)),
            (debugger, "stdin", stdin),
            (debugger, "stdout", stdout),
            (builtins, "input", announced_input),
            (builtins, "print", observer.builtin_print),
        ):
            stack.enter_context(_replaced(owner, name, value))
        # Python cannot put a native handler back, for which `getsignal` returns None.
        handler = signal.getsignal(signal.SIGINT)
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGINT, handler)
        yield
