"""Whether the main thread moves, and what it waits for if it does not."""

from __future__ import annotations

import os
import threading
import time

from . import frames, gpu_waits, peek
from .importing import Importing

#: A process that uses less of a core, but for bursts of so many seconds, only polls or logs.
_IDLE_SHARE = 0.1
_BURST = 0.3
#: Where pdb and its relatives, debugpy and Python's own console wait for a command.
_PROMPTS = {"interaction", "cmdloop", "do_wait_suspend", "interact", "wait_for_client"}


def _prompts(stack: list[peek.Call]) -> bool:
    if any(code.co_name in _PROMPTS and frames.is_library(code.co_filename) for code, *_ in stack):
        return True
    if not stack:
        return False
    code, line, _ = stack[0]
    # Only on a terminal can somebody be expected to answer.
    return (
        "input" in code.co_names
        and os.isatty(0)
        and "input(" in frames.source_line(code.co_filename, line or 0)
    )


def _loop_state(thread: int, calls: list[peek.Call]) -> object:
    """Tells a loop that counts from one that polls, although both always sleep at one line. It is
    made from the first of the calls that is the user's own, and differs each time if unknown."""
    for code, *_ in calls:
        if not frames.is_library(code.co_filename):
            variables = peek.variables(thread, code)
            return object() if variables is None else variables
    return None


def _task_file(thread: int | None, name: str) -> bytes | None:
    try:
        with open(f"/proc/self/task/{thread}/{name}", "rb", buffering=0) as file:
            return file.read(256)
    except OSError:
        return None


def _writes(thread: int | None) -> bytes | None:
    """How often the thread has called write(), if the kernel counts that."""
    counters = _task_file(thread, "io")
    return counters and counters.partition(b"syscw:")[2].partition(b"\n")[0]


class _OtherThreads:
    """Whether a thread other than the main one does the program's work, and does not just log."""

    def __init__(self) -> None:
        #: Each thread's count of writes, and the state of its loop when that count last rose.
        self._seen: dict[int, tuple[bytes | None, object]] = {}

    def have_worked(self, main: int, main_stack: list[peek.Call]) -> bool:
        places = frames.places(main_stack)
        if any(name == "_shutdown" for *_, name in places):
            return False  # The program is over, and a thread that never ends is a common bug.
        awaited = any(
            (name == "join" and file == threading.__file__) or "/concurrent/futures/" in file
            for file, _, name in places
        )
        before, self._seen, worked = self._seen, {}, False
        for thread in threading.enumerate():
            if thread.daemon or (ident := thread.ident) is None or ident == main:
                continue
            old_writes, old_loop = self._seen[ident] = before.get(ident, (b"", object()))
            if (writes := _writes(thread.native_id)) != old_writes:
                loop = _loop_state(ident, peek.calls(ident))
                self._seen[ident] = writes, loop
                worked |= awaited or loop != old_loop
        return worked


class MainThread:
    """Made on that thread, and sampled from another."""

    def __init__(self) -> None:
        self.ident = threading.get_ident()
        self.imports = Importing()
        self._clock = time.pthread_getcpuclockid(self.ident)
        self._native_id = threading.get_native_id()
        self._others = _OtherThreads()
        self._place: object = None
        self._loop: object = None
        self._times = (0.0, 0.0, 0.0)
        self._work = 0.0

    def begins_work(self) -> None:
        """A module may train while it is imported, which is then no longer start-up."""
        self.imports.end()

    def waits_for_gpu(self) -> bool:
        return gpu_waits.waits_for_gpu(peek.calls(self.ident))

    @staticmethod
    def sample(stack: list[peek.Call], pending_on_cpu: bool, pending_on_gpu: bool) -> frames.Json:
        """The collective that the thread waits for, and the innermost of the user's frames."""
        # The CPU goes on past a collective that is pending on the GPU.
        waiting = pending_on_cpu or (pending_on_gpu and gpu_waits.waits_for_gpu(stack))
        call, at = "", None
        for place in frames.places(stack):
            file, _, name = place
            if not frames.is_library(file):
                at = place
                break
            if file.endswith("/distributed_c10d.py") or (waiting and name == "backward"):
                call = name
            if at is None and frames.is_installed(file) and "/torch/" not in file:
                at = place
        return {
            "call": call or ("a collective" if waiting else ""),
            "at": dict(zip(("file", "line", "function"), at)) if at else {},  # noqa: B905
        }

    def pulse(self, waiting: bool) -> frames.Json:
        """`waiting` says that a collective is pending, for which a GPU rank spins."""
        before = self._times
        program = time.process_time() - time.thread_time()
        self._times = time.monotonic(), program, time.clock_gettime(self._clock)
        elapsed, process, own = (now - then for now, then in zip(self._times, before))  # noqa: B905
        stack = peek.calls(self.ident)

        writes = _writes(self._native_id)
        place = writes, [(id(code), instruction) for code, _, instruction in stack]
        others_work = not waiting and self._others.have_worked(self.ident, stack)
        stays, self._place = place == self._place and not others_work, place
        self._work = max(0, self._work + process - _IDLE_SHARE * elapsed)
        idle = self._work < _BURST
        if not (stays and idle):
            self._work = 0
        loop = _loop_state(self.ident, stack[:1]) if stack and idle else object()
        polls, self._loop = loop == self._loop and writes is not None, loop
        return {
            "stalled": stays and (waiting or (idle and (own == 0 or polls))),
            "prompting": _prompts(stack),
        }
