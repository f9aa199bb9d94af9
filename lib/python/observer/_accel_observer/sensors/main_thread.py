"""Tells whether the main thread is making progress, and what it waits for if it is not."""

from __future__ import annotations

import os
import sys
import threading
import time

from .. import frames, thread_state
from . import gpu_waits
from .imports import ImportWatcher

# A process counts as idle, that is as only polling or logging, while it uses less than this share
# of a core. Bursts of up to _BURST_SECONDS of CPU time beyond the share are allowed.
_IDLE_SHARE = 0.1
_BURST_SECONDS = 0.3
# The functions in which pdb and its relatives, debugpy and Python's console wait for a command.
_PROMPTS = {"interaction", "cmdloop", "do_wait_suspend", "interact", "wait_for_client"}


def _waits_for_user(stack: list[thread_state.Call]) -> bool:
    """True if the stack is at a debugger's prompt, or in input() on a terminal."""
    if any(code.co_name in _PROMPTS and frames.is_library(code.co_filename) for code, *_ in stack):
        return True
    if not stack:
        return False
    code, line, _ = stack[0]
    # Without a terminal nobody can answer input(), so waiting there is a hang.
    return (
        "input" in code.co_names
        and os.isatty(0)
        and "input(" in frames.source_line(code.co_filename, line or 0)
    )


def _loop_state(thread: int, calls: list[thread_state.Call]) -> object:
    """Returns a digest of the variables in the innermost of the user's own calls.

    A loop that counts and a loop that polls may both always be seen sleeping at one line, but only
    the first changes its variables. If the variables cannot be read, the result differs on every
    call.
    """
    for code, *_ in calls:
        if not frames.is_library(code.co_filename):
            variables = thread_state.variables(thread, code)
            return object() if variables is None else variables
    return None


def _open_io_counters(thread: int | None) -> int:
    """Returns a descriptor for the thread's I/O counters, or -1 if Linux does not keep them."""
    try:
        return os.open(f"/proc/self/task/{thread}/io", os.O_RDONLY)
    except OSError:
        return -1


def _read_writes(counters: int) -> bytes | None:
    """Returns how often a thread has called write(), from its I/O counters; None without them."""
    try:
        return os.pread(counters, 256, 0).partition(b"syscw:")[2].partition(b"\n")[0]
    except OSError:
        return None


def _writes(thread: int | None) -> bytes | None:
    if (counters := _open_io_counters(thread)) < 0:
        return None
    try:
        return _read_writes(counters)
    finally:
        os.close(counters)


class _OtherThreads:
    """Detects threads other than the main one that do the program's work, and do not just log."""

    def __init__(self) -> None:
        # For each thread, its count of writes, and its _loop_state when that count last rose.
        self._seen: dict[int, tuple[bytes | None, object]] = {}

    def have_worked(self, main: int, main_stack: list[thread_state.Call]) -> bool:
        """True if a non-daemon thread has done work since the last call.

        A thread has worked if it wrote something, and either its variables changed or the main
        thread is waiting for threads.
        """
        locations = frames.locations(main_stack)
        if any(name == "_shutdown" for *_, name in locations):
            # The program has ended and Python is joining its threads. A thread that never ends is a
            # common bug, and must not count as progress.
            return False
        awaited = any(
            (name == "join" and file == threading.__file__) or "/concurrent/futures/" in file
            for file, _, name in locations
        )
        before, self._seen, worked = self._seen, {}, False
        for thread in threading.enumerate():
            if thread.daemon or (ident := thread.ident) is None or ident == main:
                continue
            old_writes, old_loop = self._seen[ident] = before.get(ident, (b"", object()))
            if (writes := _writes(thread.native_id)) != old_writes:
                loop = _loop_state(ident, thread_state.calls(ident))
                self._seen[ident] = writes, loop
                worked |= awaited or loop != old_loop
        return worked


class MainThread:
    """Samples the main thread. Construct it on the main thread, and call it from the observer's."""

    def __init__(self) -> None:
        self.ident = threading.get_ident()
        self.imports = ImportWatcher()
        self._clock = time.pthread_getcpuclockid(self.ident)
        # This descriptor is never closed. A program may close all descriptors at any moment, and
        # closing the number afterwards would close whatever the program has opened in its place.
        self._io_counters = _open_io_counters(threading.get_native_id())
        self._others = _OtherThreads()
        self._location: object = None
        self._loop: object = None
        self._times = (0.0, 0.0, 0.0)
        self._work = 0.0

    def begins_work(self) -> None:
        """Reports the running import as over, since a module may train while it is being imported.

        The supervisor then stops excusing a stall as a slow import.
        """
        self.imports.end()

    def waits_for_gpu(self) -> bool:
        return gpu_waits.waits_for_gpu(thread_state.calls(self.ident))

    @staticmethod
    def sample(
        stack: list[thread_state.Call], pending_on_cpu: bool, pending_on_gpu: bool
    ) -> frames.Json:
        """Returns the collective that the thread waits for, and the line at which it is."""
        # A pending GPU collective does not block the CPU, so it counts only if the stack shows that
        # the thread waits for the GPU.
        waiting = pending_on_cpu or (pending_on_gpu and gpu_waits.waits_for_gpu(stack))
        call = ""
        for file, _, name in frames.locations(stack):
            if not frames.is_library(file):
                break
            if file.endswith("/distributed_c10d.py") or (waiting and name == "backward"):
                call = name
        return {
            "call": call or ("a collective" if waiting else ""),
            "at": frames.place(stack)["at"],
        }

    def heartbeat(self, waiting: bool) -> frames.Json:
        """Returns whether the main thread has stalled since the last call, or waits at a prompt.

        `waiting` is true if a collective is pending. A GPU rank spins while it waits, so its CPU
        time then does not count as work.
        """
        before = self._times
        program = time.process_time() - time.thread_time()
        self._times = time.monotonic(), program, time.clock_gettime(self._clock)
        elapsed, process_cpu, main_cpu = (now - then for now, then in zip(self._times, before))  # noqa: B905
        stack = thread_state.calls(self.ident)

        writes = _read_writes(self._io_counters)
        location = writes, [(id(code), instruction) for code, _, instruction in stack]
        others_work = not waiting and self._others.have_worked(self.ident, stack)
        unchanged, self._location = location == self._location and not others_work, location
        self._work = max(0, self._work + process_cpu - _IDLE_SHARE * elapsed)
        idle = self._work < _BURST_SECONDS
        if not (unchanged and idle):
            self._work = 0
        loop = _loop_state(self.ident, stack[:1]) if stack and idle else object()
        polls, self._loop = loop == self._loop and writes is not None, loop
        return {
            "stalled": unchanged and (waiting or (idle and (main_cpu == 0 or polls))),
            "prompting": _waits_for_user(stack),
            "modules": len(sys.modules),
        }
