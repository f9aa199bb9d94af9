"""Decides from the threads' Python stacks whether the rank may be waiting for a Gloo collective.

torch's counters alone cannot tell. Gloo runs collectives on several threads, and each thread stores
the number of the one that it has just finished. If an earlier collective ends after a later one,
the later one looks pending until the rank runs another. The Flight Recorder's entries are exact,
but reading them takes too long to do for every sample.
"""

from __future__ import annotations

from functools import lru_cache

from .. import frames, thread_state

# A call in these parts of torch may block on a collective. DDP waits at the end of the backward
# pass, and compiled code waits in an operator.
_WAITING_PARTS = (
    "/torch/distributed/",
    "/torch/nn/parallel/",
    "/torch/autograd/",
    "/torch/_ops.py",
)


def any_thread_may_wait() -> bool:
    """True if the innermost call of some thread is one that can block on a collective."""
    # The main thread is listed last, and is the one that usually waits.
    stacks = map(thread_state.calls, reversed(thread_state.threads()))
    return any(_may_wait(code.co_filename, line) for stack in stacks for code, line, _ in stack[:1])


@lru_cache(maxsize=4096)
def _may_wait(file: str, line: int | None) -> bool:
    if any(part in file for part in _WAITING_PARTS):
        return True
    # A `wait` that is written in Python has a frame of its own, so this finds only those of C++
    # objects, such as torch's Work and Future.
    return ".wait(" in frames.source_line(file, line or 0)
