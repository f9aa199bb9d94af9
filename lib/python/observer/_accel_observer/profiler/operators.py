"""Records some steps of a rank with torch's profiler, and hands the events to the supervisor.

The observer's thread only states what it wants. The main thread turns the profiler on after an
optimizer's step, and off after a later one, or between two bytecodes if no step comes.
"""

from __future__ import annotations

import atexit
import os
import threading
import time

from .. import try_or
from ..pending_call import PendingCall
from ..sensors import steps
from . import kineto
from .trace_reader import TraceReader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..frames import Json
    from ..sensors.main_thread import MainThread

# torch's profiler takes over a kilobyte of memory for each event, and cannot say how many it has.
# These limits stand in for a count. A node of autograd's graph comes with 15 to 30 events.
_MAX_STEPS = 100
_MAX_AUTOGRAD_NODES = 4000
_MAX_CPU_SECONDS_WITHOUT_STEP = 2.0
_MAX_EVENTS = 200_000
# At the end of a profile, the step that is under way gets this many seconds to finish.
_TIME_TO_FINISH_STEP = 1.0
_TIME_FOR_OTHER_THREAD = 10.0


class Recording:
    """One profile's recording. The states and limits are those of RecordingStatus."""

    def __init__(self, profile: int, main_thread: int, most_events: int) -> None:
        self.profile = profile
        self._pid, self._main_thread = os.getpid(), main_thread
        self._cpu_clock = time.pthread_getcpuclockid(main_thread)
        self._most_events = min(max(most_events, 1), _MAX_EVENTS)
        self._state, self._limit, self._error = "waiting", "none", ""
        self._steps, self._pause, self._left_out = 0, 0.0, 0
        self._first_step = self._first_node = 0
        self._cpu_at_step = float("inf")
        # When the recording must end, even in the middle of a step.
        self._deadline: float | None = None
        self._is_wanted = True
        self._reader: TraceReader | None = None
        self._state_lock = threading.Lock()
        steps.after_next_update(self._after_update)

    # The observer's thread calls these.

    def end(self, keeps_events: bool) -> None:
        if not keeps_events:
            self._is_wanted, self._deadline = False, 0
        elif self._deadline is None:
            self._deadline = time.monotonic() + _TIME_TO_FINISH_STEP
        self._leave_waiting("done", "no_step")
        if self._state == "sending" and not self._is_wanted:
            self._state, self._reader = "done", None

    def stop_if_overdue(self) -> None:
        if self._state != "recording" or _interruption is None:
            return
        since_step = time.clock_gettime(self._cpu_clock) - self._cpu_at_step
        if self._deadline is None and since_step > _MAX_CPU_SECONDS_WITHOUT_STEP:
            self._limit, self._deadline = "long_step", 0
        if self._deadline is not None and time.monotonic() > self._deadline:
            _interruption.request()

    def read(self) -> Json:
        """Returns the next kinds and events, if the recording has ended."""
        if self._state != "sending" or self._reader is None:
            return {}
        try:
            batch = self._reader.next_batch()
        except Exception as error:
            self._fail(error)
            return {}
        self._left_out = self._reader.left_out
        if not batch["events"]:
            self._state, self._reader = "done", None
        return batch

    def status(self) -> Json:
        fields = ("state", "limit", "error", "steps", "pause", "left_out")
        return {name: getattr(self, "_" + name) for name in fields}

    # The training's thread calls these.

    def give_way(self) -> None:
        """Ends the recording because the script is about to use torch's profiler."""
        if self._leave_waiting("done", "scripts_profiler") or self is not _running:
            return
        self._limit, self._deadline = "scripts_profiler", 0
        if threading.get_ident() == self._main_thread:
            return self.stop()
        deadline = time.monotonic() + _TIME_FOR_OTHER_THREAD
        while self is _running and _interruption and time.monotonic() < deadline:
            _interruption.request()
            time.sleep(0.01)

    def stop(self) -> None:
        """Turns the profiler off, unless that has to wait for a later call."""
        global _running
        if self._state != "recording" or not kineto.is_on() or not kineto.can_switch():
            return
        self._state, began = "stopping", time.monotonic()
        self._steps = steps.done - self._first_step
        try:
            result = kineto.turn_off()
            if self._is_wanted:
                self._reader = TraceReader(result, self._most_events)
            del result  # Freeing the events is part of the pause.
        except Exception as error:
            self._fail(error)
        finally:
            self._pause += time.monotonic() - began
            self._reader = self._reader if self._is_wanted else None
            self._state, _running = "sending" if self._reader else "done", None

    def _after_update(self) -> None:
        if os.getpid() != self._pid:
            return  # A forked child has inherited the request for this call.
        try:
            if self._state == "waiting":
                self._start()
            elif self._state == "recording":
                self._stop_if_complete()
        except Exception as error:
            self._fail(error)
        self._cpu_at_step = time.clock_gettime(self._cpu_clock)
        if self._state in ("waiting", "recording"):
            steps.after_next_update(self._after_update)

    def _start(self) -> None:
        global _running
        if threading.get_ident() != self._main_thread:
            self._leave_waiting("done", "other_thread")
        elif _running or not kineto.can_switch():
            pass
        elif kineto.is_used_by_script():
            self._leave_waiting("done", "scripts_profiler")
        elif self._leave_waiting("recording", "none"):
            began = time.monotonic()
            _install_hooks()
            self._first_step, self._first_node = steps.done, kineto.autograd_nodes()
            if kineto.turn_on():
                _running, self._pause = self, time.monotonic() - began
            else:
                self._limit, self._state = "scripts_profiler", "done"

    def _stop_if_complete(self) -> None:
        nodes = kineto.autograd_nodes() - self._first_node
        if self._deadline is not None:
            self.stop()
        elif steps.done - self._first_step >= _MAX_STEPS or nodes >= _MAX_AUTOGRAD_NODES:
            self._limit = "size"
            self.stop()

    # Both threads call these.

    def _leave_waiting(self, state: str, limit: str) -> bool:
        """Changes the state and the limit if the state is "waiting", and returns whether it was."""
        with self._state_lock:
            if is_waiting := self._state == "waiting":
                self._limit, self._state = limit, state
        return is_waiting

    def _fail(self, error: Exception) -> None:
        self._limit, self._error = "error", f"{type(error).__name__}: {error}"[:300]
        self._state, self._reader = "done", None


# The recording of the latest profile, and the one for which torch's profiler is on. They differ if
# a stuck main thread has not yet ended an earlier profile's recording.
_latest: Recording | None = None
_running: Recording | None = None
_interruption: PendingCall | None = None


def answer(main: MainThread, request: Json) -> Json:
    """Answers RecordOperators."""
    global _latest
    if _latest is None or _latest.profile != request["profile"]:
        if _latest:
            _latest.end(keeps_events=False)
        _latest = Recording(request["profile"], main.ident, int(request["most_events"]))
    if request["action"] != "record":
        _latest.end(keeps_events=request["action"] == "read")
    if running := _running:
        running.stop_if_overdue()
    batch = _latest.read() if request["action"] == "read" else {}
    return {**batch, "status": _latest.status()}


def _install_hooks() -> None:
    global _interruption
    if _interruption:
        return
    _interruption = PendingCall(_stop_running, steps.hidden_from_compiler)
    kineto.give_way_to_script(_give_way)
    os.register_at_fork(after_in_child=_forget_in_forked_child)
    atexit.register(_stop_at_exit)


def _stop_running() -> None:
    if running := _running:
        try_or(running.stop, None)


def _give_way() -> None:
    for recording in (_latest, _running):
        if recording:
            recording.give_way()


def _forget_in_forked_child() -> None:
    global _latest, _running
    if _running:
        kineto.ignore_in_forked_child()
    _latest = _running = None


def _stop_at_exit() -> None:
    """A profiler that is still on when Python shuts down can crash the process."""
    if running := _running:
        running.end(keeps_events=False)
    _stop_running()
