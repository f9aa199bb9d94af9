"""Reads another thread's stack and variables without keeping any of its objects alive.

A frame owns its function's variables. If the observer held a frame while the program's thread ran,
that thread's tensors would be freed, and its files closed, later than without the observer. Python
switches threads only between bytecodes. Each read is therefore built from built-in iterators, and
runs as a single call into C that takes the frames, copies plain data out of them and drops them.
"""

from __future__ import annotations

import gc
import sys
from _functools import partial  # type: ignore[import-not-found]
from itertools import chain, compress, islice, starmap
from operator import attrgetter, methodcaller

from . import skipped_like_importlib_bootstrap as wrappers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import CodeType, FrameType
    from typing import Any

    # One frame as plain data: its code object, its current line and its instruction offset.
    Call = tuple[CodeType, int | None, int]

_run = methodcaller("__call__")
_WRAPPERS = wrappers.before.__code__.co_filename


def _lazily(function: Callable[[], Any]) -> Iterator[Any]:
    """Returns an iterator that calls `function` only when it is advanced, and yields the result."""
    return starmap(function, [()])


def _read_atomically(thread: int, read: Callable[[list[FrameType]], Iterator[Any]]) -> list[Any]:
    """Returns what `read` extracts from the thread's frames, with no thread switch in between.

    `read` gets a list that is filled only later, so it must return a lazy built-in iterator.
    """
    frames: list[FrameType] = []
    found: list[Any] = []
    was_collecting: list[bool] = []
    innermost = map(methodcaller("get", thread), _lazily(sys._current_frames))
    # This iterates over `frames` while it grows, and so follows the callers to the outermost.
    callers = map(attrgetter("f_back"), frames)
    steps = [
        # Before Python 3.12 any allocation may start a garbage collection. Its finalizers would run
        # bytecode and allow a thread switch, so the collector is turned off meanwhile.
        partial(was_collecting.extend, _lazily(gc.isenabled)),
        gc.disable,
        partial(frames.extend, filter(None, chain(innermost, callers))),
        partial(found.extend, read(frames)),
        frames.clear,
        partial(list, map(_run, compress([gc.enable], was_collecting))),
    ]
    list(map(_run, steps))
    return found


def threads() -> list[int]:
    """Returns the identifiers of the threads that are running Python code."""
    return list(chain.from_iterable(_lazily(sys._current_frames)))


def calls(thread: int) -> list[Call]:
    """Returns the thread's stack, innermost call first, without the observer's wrappers."""
    found = _read_atomically(thread, partial(map, attrgetter("f_code", "f_lineno", "f_lasti")))
    return [call for call in found if call[0].co_filename != _WRAPPERS]


def variables(thread: int, code: CodeType) -> list[object] | None:
    """Returns a digest of the variables in the thread's innermost call of `code`.

    The digest holds the identity of each value, and the values of ints and floats, so it changes
    when the variables do. The result is None if the variables cannot be read safely.
    """
    # Give up on a function's variables before Python 3.13, where reading them copies them into a
    # dict that the frame keeps, which would keep the values alive.
    if sys.version_info < (3, 13) and code.co_name != "<module>":
        return None

    def values(frames: list[FrameType]) -> Iterator[object]:
        is_wanted = map(id(code).__eq__, map(id, map(attrgetter("f_code"), frames)))
        scopes = map(attrgetter("f_locals"), islice(compress(frames, is_wanted), 1))
        return chain.from_iterable(map(methodcaller("values"), scopes))

    def digest(frames: list[FrameType]) -> Iterator[object]:
        is_number = map({id(int), id(float)}.__contains__, map(id, map(type, values(frames))))
        return chain(map(id, values(frames)), compress(values(frames), is_number))

    return _read_atomically(thread, digest)
