"""Lets the user reach pdb in any rank. lib/protocol/shared/debugger.hpp defines the messages.

The observer loads this package only when the program imports a debugger, or when a rank of the job
is being debugged.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..frames import Json


def handle(kind: str, body: Json) -> None:
    """Acts on one of the supervisor's events, on the observer's thread.

    These are not in handlers.py, because the requests there can come through the rendezvous store.
    """
    if kind == "pause_timeouts":
        from . import timeouts

        timeouts.pause() if body["paused"] else timeouts.restore()
    elif kind == "stop_at_next_step":
        from . import next_step

        next_step.request_stop()
