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


class _Exit:
    """Stands in for sys.exit or exit, since nothing else shows a SystemExit that ends the program.

    Like the built-in function, and unlike one in Python, it does not bind as a method.
    """

    def __init__(self, module: ModuleType, name: str) -> None:
        self.__wrapped__: Callable[..., NoReturn] = getattr(module, name)
        self.__module__, self.__name__ = module.__name__, name
        self.__doc__ = self.__wrapped__.__doc__
        self._request: SystemExit | None = None
        self._callers: list[tuple[FrameType, int]] = []

    def __reduce__(self) -> str:
        return self.__name__

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __call__(self, *status: Any, **named: Any) -> NoReturn:
        try:
            self.__wrapped__(*status, **named)
        except SystemExit as request:
            if threading.get_ident() == threading.main_thread().ident:
                failure = request.code not in (None, 0)
                self._request = request if failure else None
                callers = frames.walk(sys._getframe().f_back) if failure else []
                self._callers = [(frame, frame.f_lasti) for frame in callers]
            raise

    def take(self) -> Json | None:
        """The last failure that was asked for, unless one of its callers caught it and went on."""
        request, callers = self._request, self._callers
        self._request, self._callers = None, []
        if request is None or any(frame.f_lasti != at for frame, at in callers):
            return None
        return {
            "code": request.code & 255 if isinstance(request.code, int) else 1,
            "exit": frames.stack(frames.place(frame) for frame, _ in callers),
            **_facts_of(request.__context__),
        }


def _facts_of(error: BaseException | None) -> Json:
    chain = exceptions.chain_of(error)
    facts: Json = {
        "chain": exceptions.describe(chain),
        "members": exceptions.describe(exceptions.members_of(chain)),
    }
    # Reading the recorder takes a tenth of a second, which other failures are spared.
    if chain and any(word in facts["chain"][0]["message"].lower() for word in ("gloo", "nccl")):
        calls = [
            each["function"] for each in facts["chain"][0]["stack"] if "/torch/" in each["file"]
        ]
        groups: list[Json] = observer.attempt(lambda: collectives.groups(calls), [])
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
    exits = []
    for module, name in ((sys, "exit"), (builtins, "exit"), (builtins, "quit")):
        exits.append(_Exit(module, name))
        setattr(module, name, exits[-1])

    def shut_down() -> None:
        found = [observer.attempt(each.take, None) for each in exits]
        facts = next(filter(None, found), None) or observer.attempt(_uncaught, None) or {}
        if observer.current and observer.current.role == "program":
            facts["threads"] = sum(not each.daemon for each in threading.enumerate()) > 1
            observer.current.tell("ending", facts)
            observer.current.await_supervisor()
        join_threads()

    threading._shutdown = shut_down  # type: ignore[attr-defined]
