"""Samples the stacks of a rank or of one of its child processes, such as a loader worker."""

from __future__ import annotations

import os
import threading

from .. import frames, observer, thread_state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..frames import Json
    from ..sensors.main_thread import MainThread

    # A frame's file, line and function.
    Location = tuple[str, int | None, str]

# These limits keep a reply within the longest message that the supervisor accepts.
_MAX_THREADS = 8
_MAX_DEPTH = 200
_MAX_NEW_FRAMES = 250
_MAX_TEXT_LENGTH = 200
# The functions in which a child of multiprocessing begins. A forked child's stack goes on with the
# calls in which its parent was at the fork.
_CHILD_ENTRIES = {("popen_fork.py", "_launch"), ("spawn.py", "_main")}
_PROFILER_FOLDER = os.path.dirname(__file__)

# The index of each frame that has been sent, and the profile and the process that they belong to.
_indexes: dict[Location, int] = {}
_owner = (0, 0)


def answer(main: MainThread, request: Json) -> Json:
    """Answers SampleStacks, for the main thread and the threads that run the user's own code."""
    global _owner
    if _owner != (owner := (request["profile"], os.getpid())):
        _owner = owner
        _indexes.clear()
    is_rank = observer.current is not None and observer.current.role == "program"
    stacks = {}
    for ident in {main.ident, *thread_state.threads()} - {threading.get_ident()}:
        stack = _stack_of(ident, is_rank)
        if (is_rank and ident == main.ident) or any(map(_is_of_interest, stack)):
            stacks[ident] = stack

    # Describe the frames only now, because reading their source lets the threads move on.
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    new_frames: list[Json] = []
    threads = []
    for ident in sorted(stacks, key=lambda ident: ident != main.ident)[:_MAX_THREADS]:
        unknown = [each for each in dict.fromkeys(stacks[ident]) if each not in _indexes]
        if len(new_frames) + len(unknown) > _MAX_NEW_FRAMES:
            break
        for location in unknown:
            new_frames.append(_describe(location))
            _indexes[location] = len(_indexes)
        name = "" if ident == main.ident else names.get(ident) or f"thread {ident}"
        indexes = [_indexes[location] for location in stacks[ident]]
        threads.append({"name": name[:_MAX_TEXT_LENGTH], "stack": indexes})
    return {"frames": new_frames, "threads": threads}


def _stack_of(thread: int, is_rank: bool) -> list[Location]:
    """Returns the thread's own calls. There are none while the profile itself pauses the thread."""
    stack = []
    for file, line, function in frames.locations(thread_state.calls(thread)):
        if not is_rank and (file.rpartition("/")[2], function) in _CHILD_ENTRIES:
            break
        if file.startswith(_PROFILER_FOLDER):
            return []
        if not file.startswith(frames.OBSERVER_FOLDER):
            stack.append((file, line, function))
    del stack[_MAX_DEPTH // 2 : -_MAX_DEPTH // 2]
    return stack


def _is_of_interest(location: Location) -> bool:
    file, _, function = location
    return function == "_worker_loop" or not (frames.is_library(file) or file == "<string>")


def _describe(location: Location) -> Json:
    file, line, function = location
    return {
        "file": file[-_MAX_TEXT_LENGTH:],
        "line": line or 0,
        "function": function[:_MAX_TEXT_LENGTH],
        "code": "" if frames.is_library(file) else frames.source_line(file, line or 0),
    }
