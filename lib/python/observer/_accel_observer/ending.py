"""Reports how the program ends, before its threads and exit hooks are waited for.

sys.excepthook is left to the program, which may replace it without calling the last one.
"""

from __future__ import annotations

import sys
import threading

from . import collectives, frames, observer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any, NoReturn

    from .frames import Json

_LONGEST_MESSAGE = 4000
_MOST_EXCEPTIONS = 4


class _Exit:
    """Stands in for sys.exit, since nothing else shows a SystemExit that ends the program.

    Like the built-in function, and unlike one in Python, it does not bind as a method.
    """

    def __init__(self) -> None:
        self.__wrapped__ = sys.exit
        self.__module__, self.__name__, self.__doc__ = "sys", "exit", sys.exit.__doc__
        self._request: SystemExit | None = None
        self._callers: list[tuple[FrameType, int]] = []

    def __reduce__(self) -> str:
        return "exit"

    def __call__(self, *status: Any) -> NoReturn:
        try:
            self.__wrapped__(*status)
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


def _places(error: BaseException) -> list[tuple[str, int | None, str]]:
    places, link = [], error.__traceback__
    while link is not None:
        places.append(frames.place(link.tb_frame, link.tb_lineno))
        link = link.tb_next
    return places[::-1]


def _describe(error: BaseException) -> Json:
    kind = type(error)
    module = "" if kind.__module__ in ("builtins", "__main__") else f"{kind.__module__}."
    message = observer.attempt(
        lambda: "\n".join([str(error), *getattr(error, "__notes__", [])]), ""
    )
    return {
        "type": module + kind.__qualname__,
        "message": message[:_LONGEST_MESSAGE],
        "stack": frames.stack(_places(error)),
    }


def _members(error: BaseException) -> list[BaseException]:
    if not any(kind.__name__ == "BaseExceptionGroup" for kind in type(error).__mro__):
        return []
    parts = getattr(error, "exceptions", ())[:_MOST_EXCEPTIONS]
    return [leaf for part in parts for leaf in _members(part) or [part]]


def _facts_of(error: BaseException | None) -> Json:
    chain: dict[int, BaseException] = {}
    while error is not None and id(error) not in chain:
        chain[id(error)] = error
        error = error.__cause__ if error.__suppress_context__ else error.__context__
    errors = list(chain.values())[::-1]
    del errors[_MOST_EXCEPTIONS // 2 : -_MOST_EXCEPTIONS // 2]
    members = [member for each in errors for member in _members(each)][:_MOST_EXCEPTIONS]
    facts: Json = {"chain": list(map(_describe, errors)), "members": list(map(_describe, members))}
    # Reading the recorder takes a tenth of a second, which other failures are spared.
    if errors and any(word in facts["chain"][0]["message"].lower() for word in ("gloo", "nccl")):
        calls = [function for file, _, function in _places(errors[0]) if "/torch/" in file]
        groups: list[Json] = observer.attempt(lambda: collectives.groups(calls), [])
        facts["groups"] = groups
    return facts


def _uncaught() -> Json | None:
    """pytest and consoles also set sys.last_value, for exceptions that did not reach the top."""
    error = getattr(sys, "last_value", None)
    top = error and error.__traceback__ and error.__traceback__.tb_frame
    if not top or top.f_back or sys.flags.inspect or hasattr(sys, "ps1"):
        return None
    if top.f_code.co_name not in ("<module>", "_run_module_as_main"):
        return None
    return {"code": 130 if isinstance(error, KeyboardInterrupt) else 1, **_facts_of(error)}


def watch() -> None:
    # The interpreter calls this by name as soon as the program is over. Hooks that are registered
    # with it would come after those of thread pools, which wait for their work.
    join_threads = threading._shutdown  # type: ignore[attr-defined]
    exit_ = _Exit()

    def shut_down() -> None:
        facts = observer.attempt(exit_.take, None) or observer.attempt(_uncaught, None)
        if observer.current and observer.current.role == "program":
            observer.current.tell("ending", facts or {})
            observer.current.await_supervisor()
        join_threads()

    threading._shutdown = shut_down  # type: ignore[attr-defined]
    sys.exit = exit_
