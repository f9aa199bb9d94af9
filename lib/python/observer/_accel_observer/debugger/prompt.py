"""Tells the supervisor when pdb stops this process and when it lets it go on.

A session begins at a stop, lasts through `next`, `step` and the like, and ends at `continue`.
"""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from .. import frames, observer, try_or
from . import terminal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..frames import Json


class _Session:
    def __init__(self) -> None:
        self.connection = observer.Connection()
        self.connection.hello("debugger")
        self.redirection: terminal.Redirection | None = None
        self.debugger: Any = None
        self.is_at_prompt = False
        # True if pdb has swallowed a SIGINT that was meant to stop the job.
        self.owes_interrupt = False
        self._last_id = 0
        self._sigint_handler: Any = None  # The program's own handler, during a step.

    def request(self, kind: str, body: Json) -> Json:
        """Returns the supervisor's reply, which is empty if the supervisor is gone."""
        self._last_id += 1
        try:
            self.connection.send(kind, body, self._last_id)
            while message := self.connection.receive():
                if message["id"] == self._last_id:  # Ctrl-C may have cut an earlier wait short.
                    return message["body"] or {}
        except OSError:
            pass
        return {}

    def begin_step(self) -> None:
        """Lets the program run until pdb stops it again, or until Ctrl-C does."""
        on_main_thread = threading.current_thread() is threading.main_thread()
        if on_main_thread and self._sigint_handler is None:
            self._sigint_handler = signal.getsignal(signal.SIGINT)
            if self._sigint_handler is not None:  # Python could not put a native handler back.
                signal.signal(signal.SIGINT, self._interrupt_step)
        self.request("debugger_resumes", {"steps": True})

    def _interrupt_step(self, _: int, frame: FrameType | None) -> None:
        """Stops at the next line. A KeyboardInterrupt would end the program once it continues."""
        self.restore_sigint()
        self.debugger.message("\nInterrupted; the prompt returns when the present call does.")
        try_or(lambda: self.debugger.set_trace(frame), None)  # pdb never stops below try_or.

    def restore_sigint(self) -> None:
        if self._sigint_handler is not None:
            signal.signal(signal.SIGINT, self._sigint_handler)
            self._sigint_handler = None

    def announce_read(self) -> None:
        try_or(lambda: self.connection.send("debugger_reads", {}), None)


_session: _Session | None = None
# The debugger that goes on tracing the program after `continue`, because it has breakpoints.
_tracer: Any = None
# Only one of the process's threads at a time can be at a prompt.
_turn = threading.RLock()


def run(debugger: Any, frame: FrameType | None, cause: str, interact: Callable[[], Any]) -> Any:
    """Calls `interact`, which shows pdb's prompt at `frame`, on the supervisor's terminal."""
    global _session
    with _turn:
        if _session and _session.is_at_prompt:
            return interact()
        session = _session = _session or try_or(_Session, None)
        # Without a terminal, pdb would read the end of its input and end the program. That must
        # not happen to a rank that `accel debug` has merely asked to stop.
        if session is None:
            return _let_go(debugger) if cause == "request" else interact()
        on_main_thread = threading.current_thread() is threading.main_thread()
        stop = {"at": _users_place(frame), "cause": cause, "on_main_thread": on_main_thread}
        reply = session.request("debugger_stopped", stop)
        if session.redirection is None and (path := reply.get("terminal")):
            session.redirection = try_or(lambda: terminal.Redirection(path), None)
        if session.redirection is None:
            _end()
            return _let_go(debugger) if reply.get("goes_on") or cause == "request" else interact()

        try_or(session.restore_sigint, None)
        session.debugger, session.is_at_prompt = debugger, True
        # After `continue`, Ctrl-C must stop the job, and not open a prompt in this one rank.
        debugger.nosigint = True
        steps = False
        try:
            with terminal.lent_to(debugger, session.announce_read):
                result = interact()
            # A post-mortem has no `botframe`, and no program to step through.
            steps = debugger.botframe is not None and not runs_freely(debugger)
            return result
        finally:
            session.is_at_prompt = False
            if _session is session:  # It is not in a child that a command has forked.
                session.begin_step() if steps else _end()


def runs_freely(debugger: Any) -> bool:
    """True after `continue`, when only a breakpoint can stop the program."""
    return debugger.stoplineno == -1 and debugger.stopframe is debugger.botframe


def is_at_prompt(debugger: Any) -> bool:
    return _session is not None and _session.is_at_prompt and _session.debugger is debugger


def leave(debugger: Any, at_end_of_input: bool) -> bool:
    """Carries out `quit` or Ctrl-D. The supervisor decides whether the job ends or goes on."""
    assert _session
    if at_end_of_input:
        debugger.message("")
    reply = _session.request("debugger_quits", {"at_end_of_input": at_end_of_input})
    _let_go(debugger)
    if not reply.get("goes_on"):
        # The rank has survived its SIGTERM. `except Exception` must not keep it going, as it would
        # after pdb's own BdbQuit.
        raise SystemExit(128 + signal.SIGTERM)
    _session.owes_interrupt = reply["interrupted"]
    return True


def stop_stepping() -> None:
    """Ends a session whose last step has run past the end of the program."""
    if _session and _session.debugger and not _session.is_at_prompt:
        _session.debugger.set_continue()
        _end()


def _let_go(debugger: Any) -> None:
    """Lets the program run without any breakpoints, and so at its full speed."""
    global _tracer
    for each in filter(None, (_tracer, debugger)):
        each.clear_all_breaks()
        each.set_continue()
    _tracer = None


def _users_place(frame: FrameType | None) -> Json:
    """Returns the innermost frame of the user's own code, or else the innermost one of all."""
    places = [frames.location(each) for each in frames.walk(frame)]
    own = [place for place in places if not frames.is_library(place[0])]
    return next(iter(frames.stack((own or places)[:1])), {})


def _end() -> None:
    global _session, _tracer
    session, _session = _session, None
    if session is None:
        return
    try_or(session.restore_sigint, None)
    if session.redirection:
        session.redirection.undo()
    has_breakpoints = bool(session.debugger and session.debugger.breaks)
    if has_breakpoints:
        _tracer = session.debugger
    session.request("debugger_resumes", {"has_breakpoints": has_breakpoints})
    try_or(session.connection.close, None)
    if session.owes_interrupt:
        signal.raise_signal(signal.SIGINT)


def _after_fork() -> None:
    """Gives a child, such as a loader worker that starts during a step, the rank's own streams."""
    global _session, _turn
    session, _session, _turn = _session, None, threading.RLock()
    if session:
        try_or(session.connection.close, None)
        try_or(session.restore_sigint, None)
        if session.redirection:
            session.redirection.undo(flush=False)


os.register_at_fork(after_in_child=_after_fork)
