"""Reports how the program ends, before its threads and exit hooks are waited for.

sys.excepthook is left to the program, which may replace it without calling the last one.
"""

from __future__ import annotations

import builtins
import sys
import threading

from . import collectives, exceptions, frames, observer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType, ModuleType
    from typing import Any, NoReturn

    from .frames import Json


#: What is known of the call of exit that ended the program with a failure, if one did.
_failed_exit: Json | None = None


class _ExitWitness:
    """Lives in the traceback of a SystemExit, and so holds nothing longer than that exception does.

    The interpreter drops the exception that ends the program once no Python code runs any more.
    """

    def __init__(self, request: SystemExit, caller: FrameType | None) -> None:
        self._code = request.code & 255 if isinstance(request.code, int) else 1
        self._context = request.__context__
        self._callers = [(frame, frame.f_lasti) for frame in frames.walk(caller)]

    def __del__(self) -> None:
        global _failed_exit
        # A caller that has moved on has caught the request.
        caught = any(frame.f_lasti != at for frame, at in self._callers)
        if not caught and sys._getframe().f_back is None:
            _failed_exit = observer.attempt(self._facts, None)

    def _facts(self) -> Json:
        stack = frames.stack(frames.place(frame) for frame, _ in self._callers)
        return {"code": self._code, "exit": stack, **_facts_of(self._context)}


class _Exit:
    """Stands in for sys.exit or exit, since nothing else shows a SystemExit that ends the program.

    Like the built-in function, and unlike one in Python, it does not bind as a method.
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
        except SystemExit as request:
            on_main_thread = threading.get_ident() == threading.main_thread().ident
            if on_main_thread and request.code not in (None, 0):
                # The traceback holds this frame, and with it this variable.
                _witness = _ExitWitness(request, sys._getframe().f_back)
            raise


def _facts_of(error: BaseException | None) -> Json:
    chain = exceptions.chain_of(error)
    members = exceptions.describe(exceptions.members_of(chain))
    described = exceptions.describe(chain)
    facts: Json = {"chain": described, "members": members}
    # Reading the recorder takes a tenth of a second, which other failures are spared.
    if described and any(word in described[0]["message"].lower() for word in ("gloo", "nccl")):
        stack = described[0]["stack"]
        groups: list[Json] = observer.attempt(lambda: collectives.groups(stack), [])
        facts["groups"] = groups
    return facts


def _uncaught() -> Json | None:
    error = exceptions.uncaught()
    if error is None:
        return None
    return {"code": 130 if isinstance(error, KeyboardInterrupt) else 1, **_facts_of(error)}


def watch() -> None:
    # The interpreter calls this by name as soon as the program is over. Hooks that are registered
    # with it would come after those of thread pools, which wait for their work.
    join_threads = threading._shutdown  # type: ignore[attr-defined]
    for module, name in ((sys, "exit"), (builtins, "exit"), (builtins, "quit")):
        setattr(module, name, _Exit(module, name))

    def shut_down() -> None:
        facts = _failed_exit or observer.attempt(_uncaught, None) or {}
        if observer.current and observer.current.role == "program":
            facts["threads"] = sum(not each.daemon for each in threading.enumerate()) > 1
            observer.current.send_and_wait("ending", facts)
        join_threads()

    threading._shutdown = shut_down  # type: ignore[attr-defined]
