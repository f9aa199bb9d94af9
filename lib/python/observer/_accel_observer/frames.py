"""Converts Python's frames into the JSON stacks of lib/protocol/shared/observer.hpp."""

from __future__ import annotations

import itertools
import os
import sys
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
_MAX_BLOCKS = 8
_DEEPER_THAN_ANY_LINE = 1 << 30
# A line that begins like this is a comment, or belongs to a statement that began further up.
_CONTINUATIONS = ("#", ")", "]", "else:", "elif ", "except ", "except:", "finally:")
_EXITS = ("return", "continue")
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


def callers() -> list[FrameType]:
    """Returns the frames that have led to the calling function, without that function's own.

    A frame that held a list with itself in it would be a reference cycle, and would keep the
    variables of all its callers alive until the next garbage collection.
    """
    return walk(sys._getframe(1).f_back)


def _source_up_to(file: str, line: int) -> list[str]:
    """Returns the first `line` lines of a file, or none if it has fewer or cannot be read."""
    # linecache is avoided because it would import modules, and keep whole files in memory.
    if line < 1 or not os.path.isfile(file):
        return []
    try:
        with open(file, encoding="utf-8", errors="replace") as source:
            lines = list(itertools.islice(source, line))
    except OSError:
        return []
    return lines if len(lines) == line else []


def source_line(file: str, line: int) -> str:
    """Returns the text of a line of a file, or an empty string if it cannot be read."""
    return "".join(_source_up_to(file, line)[-1:]).strip()[:_MAX_TEXT_LENGTH]


def _blocks_around(lines: list[str]) -> list[Json]:
    """Returns the loops and conditions that decide whether the last of `lines` runs.

    For a rank that has crashed, `add_source` in lib/analysis/stacks.cpp applies the same rule.
    """
    blocks: list[Json] = []
    depth, below = _DEEPER_THAN_ANY_LINE, ""
    for number in range(len(lines), 0, -1):
        code = lines[number - 1].strip()
        if not code or code.startswith(_CONTINUATIONS):
            continue
        indent = len(lines[number - 1]) - len(lines[number - 1].lstrip())
        if indent < depth and code.startswith(("def ", "async def ", "class ")):
            break
        leaves = below.startswith(_EXITS) or code.endswith(_EXITS)
        is_guard = indent == depth and code.startswith("if ") and leaves
        if is_guard or (indent < depth and code.startswith(("for ", "while ", "if "))):
            blocks.append({"line": number, "code": code[:_MAX_TEXT_LENGTH]})
        depth, below = min(depth, indent), code
    return blocks[:_MAX_BLOCKS][::-1]


def _source(file: str, line: int) -> Json:
    """Returns the fields of a frame that come from its source file."""
    lines = _source_up_to(file, line)
    code = "".join(lines[-1:]).strip()[:_MAX_TEXT_LENGTH]
    return {"code": code, "blocks": [] if is_library(file) else _blocks_around(lines)}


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
    source = {(file, line): _source(file, line or 0) for file, line in wanted}
    return [
        {
            "file": file[-_MAX_TEXT_LENGTH:],
            "line": line or 0,
            "function": function[:_MAX_TEXT_LENGTH],
            **source.get((file, line), {}),
        }
        for file, line, function in kept
    ]


def location(frame: FrameType, line: int | None = None) -> tuple[str, int | None, str]:
    return frame.f_code.co_filename, line or frame.f_lineno or 0, frame.f_code.co_name


def locations(calls: Iterable[thread_state.Call]) -> list[tuple[str, int | None, str]]:
    return [(code.co_filename, line or 0, code.co_name) for code, line, _ in calls]


def place(calls: list[thread_state.Call], ignored: tuple[str, ...] = ()) -> Json:
    """Returns the line that best says where a stack is, as "at", and the "library" that runs there.

    The line is the innermost of the user's own. Without one, it is the innermost of a package other
    than torch. The library is the package that the line calls, unless that is one of `ignored`.
    """
    at, library = None, ""
    for found in locations(calls):
        if not is_library(found[0]):
            at = found
            break
        package = found[0].partition("-packages/")[2].partition("/")[0]
        if package and package != "torch":
            at = at or found
            library = library if package in ignored else package
    keys = ("file", "line", "function")
    return {"at": dict(zip(keys, at or ())), "library": library}  # noqa: B905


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
