"""Holds back a rank's stop signals until its training has been saved."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

from .. import try_or

_HELD = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1)


class _Holder:
    """A signal handler that stands in front of the `previous` one."""

    def __init__(self, signals: StopSignals, previous: Any) -> None:
        self.signals, self.previous = signals, previous

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self.signals.take(number):
            return
        if callable(self.previous):
            self.previous(number, frame)
        elif self.previous == signal.SIG_DFL:
            die_of(number)


class StopSignals:
    def __init__(self, on_signal: Callable[[], None]) -> None:
        """`on_signal` is called, on a thread of its own, for each signal that is held back."""
        self._on_signal = on_signal
        self._pending: list[int] = []
        self._is_delivering = False
        self._is_released = False

    def intercept(self) -> None:
        """Puts a holder in front of the present handlers, which the script may have changed."""
        for number in _HELD:
            handler = signal.getsignal(number)
            # SIGUSR1 is a stop signal only if the script has no use for it.
            if handler == signal.SIG_DFL or (callable(handler) and number != signal.SIGUSR1):
                self._hold(number)

    def handled(self) -> list[int]:
        """Returns the stop signals that would not end the process without accel."""
        return [int(number) for number in _HELD if script_handler(number) != signal.SIG_DFL]

    def take(self, number: int) -> bool:
        """Holds back a signal that has just arrived. Returns False if it must act at once."""
        if self._is_delivering or self._is_released:
            return False
        if number not in self._pending:
            self._pending.append(number)
            threading.Thread(target=self._on_signal, daemon=True).start()
        return True

    def wait(self, when_ready: Callable[[], None]) -> None:
        """Calls `when_ready`, and waits until a stop signal has come or `release` is called."""
        for number in (*_HELD, signal.SIGUSR2):
            self._hold(number)
        when_ready()
        while not self._pending and not self._is_released:
            time.sleep(0.002)

    def deliver(self, before_dying: Callable[[], None]) -> int | None:
        """Lets the signals that were held back act. Returns one that the process has survived."""
        survived = None
        self._is_delivering = True
        try:
            while self._pending:
                survived = self._pending.pop(0)
                if script_handler(survived) == signal.SIG_DFL:
                    before_dying()
                signal.raise_signal(survived)
        finally:
            self._is_delivering = False
        return survived

    def release(self) -> None:
        """Makes all signals act as they would without accel. Any thread may call this."""
        self._is_released = True
        _remove_holders()
        while self._pending:
            os.kill(os.getpid(), self._pending.pop(0))

    def _hold(self, number: int) -> None:
        handler = signal.getsignal(number)
        is_held = isinstance(handler, _Holder) and handler.signals is self
        # Python cannot chain to a native handler, for which `handler` is None.
        if not (is_held or handler is None or self._is_released) and _is_main_thread():
            signal.signal(number, _Holder(self, script_handler(number)))


def script_handler(number: int) -> Any:
    handler = signal.getsignal(number)
    return handler.previous if isinstance(handler, _Holder) else handler


def die_of(number: int) -> None:
    """Ends the process by the signal, so that no `finally` block publishes a half-trained model."""
    for stream in (sys.stdout, sys.stderr):
        try_or(stream.flush, None)
    ctypes.CDLL(None).signal(number, None)
    signal.raise_signal(number)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _remove_holders() -> None:
    for number in (*_HELD, signal.SIGUSR2):
        holder = signal.getsignal(number)
        if not isinstance(holder, _Holder):
            continue
        if _is_main_thread():
            with contextlib.suppress(ValueError):
                signal.signal(number, holder.previous)
        elif holder.previous == signal.SIG_DFL:
            # Python's handlers run on the main thread, which may be stuck in a collective. Only the
            # C library lets another thread restore the default action.
            ctypes.CDLL(None).signal(number, None)


# A forked child, such as a worker of multiprocessing.Pool, must still die of SIGTERM.
os.register_at_fork(after_in_child=_remove_holders)
