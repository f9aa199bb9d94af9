"""Converts Python's frames into the JSON stacks of lib/protocol/shared/observer.hpp."""

from __future__ import annotations

import itertools
import os
import threading

from . import thread_state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from types import FrameType
    from typing import Any

    Json = dict[str, Any]

_MAX_FRAMES = 128
_MAX_THREADS = 16
_MAX_TEXT_LENGTH = 300
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
OBSERVER_FOLDER = os.path.dirname(__file__)


def is_library(file: str) -> bool:
    """True unless the file is the user's own code."""
    return is_installed(file) or file.startswith((_STANDARD_LIBRARY, OBSERVER_FOLDER, "<frozen "))


def is_installed(file: str) -> bool:
    return "/site-packages/" in file or "/dist-packages/" in file


def walk(frame: FrameType | None) -> list[FrameType]:
    """Returns the frame and its callers.

    Use this only for the calling thread's frames; `thread_state` reads those of other threads
    safely.
    """
    found = []
    while frame is not None:
        found.append(frame)
        frame = frame.f_back
    return found


def source_line(file: str, line: int) -> str:
    """Returns the text of a line of a file, or an empty string if it cannot be read."""
    # linecache is avoided because it would import modules, and keep whole files in memory.
    if line < 1 or not os.path.isfile(file):
        return ""
    try:
        with open(file, encoding="utf-8", errors="replace") as lines:
            return next(itertools.islice(lines, line - 1, None), "").strip()[:_MAX_TEXT_LENGTH]
    except OSError:
        return ""


def stack(locations: Iterable[tuple[str, int | None, str]]) -> list[Json]:
    """Converts (file, line, function) tuples, innermost first, into JSON for the supervisor.

    The observer's own frames are dropped, and so is the middle of a very deep stack.
    """
    kept = [location for location in locations if not location[0].startswith(OBSERVER_FOLDER)]
    del kept[_MAX_FRAMES // 2 : -_MAX_FRAMES // 2]
    # Read the source only for the innermost frame and the user's frames. Each read releases the
    # GIL, and a busy program is slow to give the GIL back.
    wanted = {
        location[:2]
        for depth, location in enumerate(kept)
        if not (depth and is_library(location[0]))
    }
    source = {(file, line): source_line(file, line or 0) for file, line in wanted}
    return [
        {
            "file": file[-_MAX_TEXT_LENGTH:],
            "line": line or 0,
            "function": function[:_MAX_TEXT_LENGTH],
            "code": source.get((file, line), ""),
        }
        for file, line, function in kept
    ]


def location(frame: FrameType, line: int | None = None) -> tuple[str, int | None, str]:
    return frame.f_code.co_filename, line or frame.f_lineno or 0, frame.f_code.co_name


def locations(calls: Iterable[thread_state.Call]) -> list[tuple[str, int | None, str]]:
    return [(code.co_filename, line or 0, code.co_name) for code, line, _ in calls]


def threads(main: int) -> list[Json]:
    """Returns the name and stack of each thread but the calling one, starting with `main`."""
    others = [
        ident for ident in thread_state.threads() if ident not in (main, threading.get_ident())
    ]
    # Take all stacks before reading any source file, because reading lets the threads move on.
    stacks = {
        ident: locations(thread_state.calls(ident)) for ident in [main, *others][:_MAX_THREADS]
    }
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    return [
        {"name": names.get(ident, "")[:_MAX_TEXT_LENGTH], "stack": stack(found)}
        for ident, found in stacks.items()
    ]
