"""Whether the main thread moves, and what it waits for if it does not."""

from __future__ import annotations

import os
import sys
import threading
import time

from . import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

#: A process that uses less of a core, but for bursts of so many seconds, only polls or logs.
_IDLE_SHARE = 0.1
_BURST = 0.3
#: Where pdb and its relatives, debugpy and Python's own console wait for a command.
_PROMPTS = {"interaction", "cmdloop", "do_wait_suspend", "interact", "wait_for_client"}


def _import_depth(stack: list[FrameType]) -> int:
    return sum(frame.f_code.co_filename == "<frozen importlib._bootstrap>" for frame in stack)


def _prompts(stack: list[FrameType]) -> bool:
    codes = [frame.f_code for frame in stack]
    if any(code.co_name in _PROMPTS and frames.is_library(code.co_filename) for code in codes):
        return True
    # Only on a terminal can somebody be expected to answer.
    return (
        bool(codes)
        and "input" in codes[0].co_names
        and os.isatty(0)
        and "input(" in frames.source_line(codes[0].co_filename, stack[0].f_lineno or 0)
    )


def _loop_state(frame: FrameType) -> object:
    """Tells a loop that counts from one that polls, although both always sleep at one line."""
    if frames.is_library(frame.f_code.co_filename):
        return None
    # Before 3.13, reading a function's variables would keep their values alive.
    if sys.version_info >= (3, 13) or frame.f_code.co_name == "<module>":
        values = list(frame.f_locals.values())
        return [value if type(value) in (int, float) else id(value) for value in values]
    return object()


def _writes(thread: int | None) -> bytes | None:
    """How often it has called write(), if the kernel counts that."""
    try:
        with open(f"/proc/self/task/{thread}/io", "rb", buffering=0) as file:
            return file.read(256).partition(b"syscw:")[2].partition(b"\n")[0]
    except OSError:
        return None


def _delegates_writes(stack: list[FrameType]) -> list[bytes | None]:
    """A main thread that waits for the results of others moves when they do."""
    codes = [frame.f_code for frame in stack]
    joins = any(code.co_name == "join" and code.co_filename == threading.__file__ for code in codes)
    if not (joins or any("/concurrent/futures/" in code.co_filename for code in codes)):
        return []
    if any(code.co_name == "_shutdown" for code in codes):
        return []  # It has no use for their results, and one that never ends is a common bug.
    return [_writes(each.native_id) for each in threading.enumerate() if not each.daemon]


class MainThread:
    """Made on that thread, and sampled from another."""

    def __init__(self) -> None:
        self.ident = threading.get_ident()
        self._clock = time.pthread_getcpuclockid(self.ident)
        self._native_id = threading.get_native_id()
        self._imports_at_work = 0
        self._place: object = None
        self._loop: object = None
        self._times = (0.0, 0.0, 0.0)
        self._work = 0.0

    def begins_work(self) -> None:
        """A module may train while it is imported, which is then no longer start-up."""
        self._imports_at_work = _import_depth(self._stack())

    def sample(self, waiting: bool) -> frames.Json:
        """It is called often, so it looks no further than the user's own frame."""
        call, nearest = "", None
        frame = sys._current_frames().get(self.ident)
        while frame is not None and frames.is_library(file := frame.f_code.co_filename):
            name = frame.f_code.co_name
            if file.endswith("/distributed_c10d.py") or (waiting and name == "backward"):
                call = name
            if nearest is None and "-packages/" in file and "/torch/" not in file:
                nearest = frame
            frame = frame.f_back
        at = frame or nearest
        return {
            "call": call or ("a collective" if waiting else ""),
            "at": dict(zip(("file", "line", "function"), frames.place(at))) if at else {},  # noqa: B905
        }

    def pulse(self, waiting: bool) -> frames.Json:
        """`waiting` says that a collective is pending, for which a GPU rank spins."""
        before = self._times
        program = time.process_time() - time.thread_time()
        self._times = time.monotonic(), program, time.clock_gettime(self._clock)
        elapsed, process, own = (now - then for now, then in zip(self._times, before))  # noqa: B905
        stack = self._stack()

        writes = _writes(self._native_id)
        place = (
            writes,
            _delegates_writes(stack),
            [(id(frame.f_code), frame.f_lasti) for frame in stack],
        )
        stays, self._place = place == self._place, place
        self._work = max(0, self._work + process - _IDLE_SHARE * elapsed)
        idle = self._work < _BURST
        if not (stays and idle):
            self._work = 0
        loop = _loop_state(stack[0]) if stack and idle else object()
        polls, self._loop = loop == self._loop and writes is not None, loop
        return {
            "still": stays and (waiting or (idle and (own == 0 or polls))),
            "importing": _import_depth(stack) > self._imports_at_work,
            "prompting": _prompts(stack),
        }

    def _stack(self) -> list[FrameType]:
        return frames.walk(sys._current_frames().get(self.ident))
