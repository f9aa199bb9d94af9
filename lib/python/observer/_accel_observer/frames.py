"""Python's frames, as data."""

from __future__ import annotations

import itertools
import os
import sys
import threading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from types import FrameType
    from typing import Any

    Json = dict[str, Any]

_MOST_FRAMES = 128
_MOST_THREADS = 16
_LONGEST_TEXT = 300
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_OWN_FOLDER = os.path.dirname(__file__)


def is_library(file: str) -> bool:
    return "-packages/" in file or file.startswith((_STANDARD_LIBRARY, _OWN_FOLDER, "<frozen "))


def walk(frame: FrameType | None) -> list[FrameType]:
    """The frame and its callers."""
    found = []
    while frame is not None:
        found.append(frame)
        frame = frame.f_back
    return found


def source_line(file: str, line: int) -> str:
    # linecache would import modules, and keep whole files in memory.
    if line < 1 or not os.path.isfile(file):
        return ""
    try:
        with open(file, encoding="utf-8", errors="replace") as lines:
            return next(itertools.islice(lines, line - 1, None), "").strip()[:_LONGEST_TEXT]
    except OSError:
        return ""


def stack(places: Iterable[tuple[str, int | None, str]]) -> list[Json]:
    """Takes (file, line, function), innermost first. Of a very deep stack it keeps the two ends."""
    kept = [place for place in places if not place[0].startswith(_OWN_FOLDER)]
    del kept[_MOST_FRAMES // 2 : -_MOST_FRAMES // 2]
    return [
        {
            "file": file[-_LONGEST_TEXT:],
            "line": line or 0,
            "function": function[:_LONGEST_TEXT],
            "code": source_line(file, line or 0) if depth == 0 or not is_library(file) else "",
        }
        for depth, (file, line, function) in enumerate(kept)
    ]


def place(frame: FrameType, line: int | None = None) -> tuple[str, int | None, str]:
    return frame.f_code.co_filename, line or frame.f_lineno or 0, frame.f_code.co_name


def threads(main: int) -> list[Json]:
    """The stacks of all threads but the calling one, starting with `main`."""
    current = sys._current_frames()
    # Reading source files lets the threads move on, so all places are taken first.
    places = {ident: [place(each) for each in walk(frame)] for ident, frame in current.items()}
    del current
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    others = [ident for ident in places if ident not in (main, threading.get_ident())]
    return [
        {"name": names.get(ident, "")[:_LONGEST_TEXT], "stack": stack(places.get(ident, []))}
        for ident in [main, *others][:_MOST_THREADS]
    ]
