"""Wraps the methods of pdb.Pdb through which every prompt passes.

That covers breakpoint(), pdb.set_trace(), torch.distributed.breakpoint(), a post-mortem, and the
debuggers that derive from pdb, such as ipdb. Many programs import pdb and never use it, so the rest
of this package is loaded only at the first stop.
"""

from __future__ import annotations

import sys

from .. import frames, hooks, try_or

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType, ModuleType
    from typing import Any


def watch(bdb: ModuleType) -> None:
    """Adapts each class Pdb that derives from bdb.Bdb. `python -m pdb` defines one in __main__."""

    def adapt_if_pdb(subclass: type) -> None:
        if subclass.__name__ == "Pdb" and bdb.Bdb in subclass.__bases__:
            try_or(lambda: _adapt(subclass), None)

    def on_subclass(subclass: Any, /, **options: Any) -> None:
        super(bdb.Bdb, subclass).__init_subclass__(**options)
        adapt_if_pdb(subclass)

    for subclass in bdb.Bdb.__subclasses__():  # --preload may have imported pdb already.
        adapt_if_pdb(subclass)
    bdb.Bdb.__init_subclass__ = classmethod(on_subclass)


def _adapt(pdb: type) -> None:
    # The last three print something, such as "--Return--", before they call the first.
    for name in ("interaction", "user_line", "user_return", "user_exception"):
        hooks.around_call(pdb, name, _stop)
    for name in ("do_quit", "do_q", "do_exit"):
        hooks.around_call(pdb, name, _quit)
    hooks.around_call(pdb, "do_EOF", lambda original, self, rest: _quit(original, self, rest, True))
    hooks.around_call(pdb, "stop_here", _stops_here)
    hooks.around_call(pdb, "get_stack", _without_wrappers)


def _has_own_streams(debugger: Any) -> bool:
    """True for a debugger that the program has connected to a socket, a file or a string."""
    if not debugger.use_rawinput or hasattr(debugger, "_sockfile"):
        return True
    # The program has not asked for the debugger that `accel debug` starts, nor set up its input.
    if hasattr(debugger, "stops_on_request") or getattr(sys.stdin, "closed", True):
        return False
    return try_or(sys.stdin.fileno, None) is None


def _stop(original: Callable[..., Any], debugger: Any, frame: FrameType | None, *rest: Any) -> Any:
    if debugger._wait_for_mainpyfile or _has_own_streams(debugger):
        return original(debugger, frame, *rest)
    from . import prompt

    if getattr(debugger, "stops_on_request", False):
        cause = "request"
    else:
        cause = "break" if frame and prompt.runs_freely(debugger) else "program"
    place = frame or try_or(lambda: _last_frame(rest[0]), None)
    return prompt.run(debugger, place, cause, lambda: original(debugger, frame, *rest))


def _last_frame(failure: Any) -> Any:
    """Returns the frame in which a post-mortem opens. `failure` is a traceback or an exception."""
    traceback = getattr(failure, "__traceback__", failure)
    while traceback.tb_next:
        traceback = traceback.tb_next
    return traceback.tb_frame


def _quit(
    original: Callable[..., Any], debugger: Any, argument: str, at_end_of_input: bool = False
) -> Any:
    from . import prompt

    if not prompt.is_at_prompt(debugger):
        return original(debugger, argument)
    return prompt.leave(debugger, at_end_of_input)


def _without_wrappers(original: Callable[..., Any], *arguments: Any) -> tuple[list[Any], int]:
    """Keeps the observer's frames out of `where`, `up` and `down`."""
    stack, index = original(*arguments)
    kept = [
        entry
        for entry in stack
        if entry is stack[index]
        or not entry[0].f_code.co_filename.startswith(frames.OBSERVER_FOLDER)
    ]
    return kept, kept.index(stack[index]) if stack else index


def _stops_here(original: Callable[..., bool], debugger: Any, frame: FrameType) -> bool:
    """Keeps `step` out of the observer's wrappers, and out of all that its callbacks call."""
    if not original(debugger, frame) or frame.f_code.co_filename.startswith(frames.OBSERVER_FOLDER):
        return False
    return not any(each.f_code is try_or.__code__ for each in frames.walk(frame))
