"""Tells accel's supervisor how the program ended, before Python joins threads and runs atexit.

sys.excepthook is not used for this, because a program may replace that hook without calling the
previous one.
"""

from __future__ import annotations

import builtins
import sys
import threading

from . import autosave, checks, exceptions, frames, observer, try_or
from .sensors import collectives, steps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType, ModuleType
    from typing import Any, NoReturn

    from .frames import Json


_LONGEST_MESSAGE = 1000

# Describes the call of exit() that ended the program with a failure, if there was such a call.
_failed_exit: Json | None = None


class _ExitTracker:
    """Finds out whether a SystemExit ended the program, or was caught.

    Only the exception's traceback refers to this object, so the object keeps nothing alive for
    longer than the exception does. The interpreter drops an exception that ends the program when no
    Python code is running any more, which `__del__` can detect.
    """

    def __init__(self, system_exit: SystemExit, caller: FrameType | None) -> None:
        self._code = system_exit.code & 255 if isinstance(system_exit.code, int) else 1
        self._message = system_exit.code if isinstance(system_exit.code, str) else ""
        self._context = system_exit.__context__
        self._callers = [(frame, frame.f_lasti) for frame in frames.walk(caller)]

    def __del__(self) -> None:
        global _failed_exit
        # If any caller has moved on to another instruction, it has caught the SystemExit.
        caught = any(frame.f_lasti != at for frame, at in self._callers)
        if not caught and sys._getframe().f_back is None:
            _failed_exit = try_or(self._describe, None)

    def _describe(self) -> Json:
        stack = frames.stack(frames.location(frame) for frame, _ in self._callers)
        call = {"code": self._code, "exit": stack, "exit_message": self._message[:_LONGEST_MESSAGE]}
        return {**call, **_describe_error(self._context)}


class _ExitWrapper:
    """Replaces sys.exit, exit or quit, since no hook reports a SystemExit that ends a program.

    This is a class and not a function so that, like the built-in function, it does not become a
    bound method when it is stored in a class.
    """

    def __init__(self, module: ModuleType, name: str) -> None:
        self.__wrapped__: Callable[..., NoReturn] = getattr(module, name)
        self.__module__, self.__name__ = module.__name__, name
        self.__doc__ = self.__wrapped__.__doc__

    def __reduce__(self) -> str:
        return self.__name__

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __call__(self, *status: Any, **named: Any) -> NoReturn:
        try:
            self.__wrapped__(*status, **named)
        except SystemExit as system_exit:
            on_main_thread = threading.get_ident() == threading.main_thread().ident
            if on_main_thread and system_exit.code not in (None, 0):
                # The exception's traceback keeps this frame alive, and with it the tracker.
                _tracker = _ExitTracker(system_exit, sys._getframe().f_back)
            elif on_main_thread and checks.is_on():
                try_or(lambda: checks.logged_errors.note_exit(system_exit.__context__), None)  # noqa: F821
            raise


def _describe_error(error: BaseException | None) -> Json:
    """Returns the fields of the Ending message that describe `error` and its causes."""
    chain = exceptions.chain_of(error)
    members = exceptions.describe(exceptions.members_of(chain))
    described = exceptions.describe(chain)
    ending: Json = {"chain": described, "members": members}
    # Reading the Flight Recorder takes about 0.1 s, so do it only if Gloo or NCCL raised the error.
    if described and any(word in described[0]["message"].lower() for word in ("gloo", "nccl")):
        stack = described[0]["stack"]
        groups: list[Json] = try_or(lambda: collectives.groups(stack), [])
        ending["groups"] = groups
    return ending


def _uncaught() -> Json | None:
    error = exceptions.uncaught()
    if error is None:
        return None
    return {"code": 130 if isinstance(error, KeyboardInterrupt) else 1, **_describe_error(error)}


def watch() -> None:
    """Installs the wrappers that send the Ending message when the program is over."""
    # The interpreter calls threading._shutdown by name as soon as the program is over, so wrap that
    # function. A hook registered through threading would run only after the hooks of thread pools,
    # which wait for their work.
    join_threads = threading._shutdown  # type: ignore[attr-defined]
    for module, name in ((sys, "exit"), (builtins, "exit"), (builtins, "quit")):
        setattr(module, name, _ExitWrapper(module, name))

    def shut_down() -> None:
        if prompt := sys.modules.get(f"{__package__}.debugger.prompt"):
            try_or(prompt.stop_stepping, None)
        ending = _failed_exit or try_or(_uncaught, None) or {}
        if observer.current and observer.current.role == "program":
            try_or(lambda: autosave.program_ended(ending.get("code", 0) not in (0, 130)), None)
            if checks.is_on() and not ending.get("code"):
                checks.program_ended()
            ending["steps"] = steps.describe()
            ending["threads"] = sum(not each.daemon for each in threading.enumerate()) > 1
            observer.current.request("ending", ending)
        join_threads()

    threading._shutdown = shut_down  # type: ignore[attr-defined]
