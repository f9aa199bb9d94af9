"""Stops a running rank for `accel debug`, when it has finished its next training step."""

from __future__ import annotations

import _thread
import pdb
import sys
import time
from types import FrameType
from typing import Any

from .. import frames, try_or
from ..pending_call import PendingCall
from ..sensors import steps

# If no step ends within this many seconds, as during an evaluation, the rank stops wherever it is.
_LONGEST_WAIT = 5.0

# Identifies the request that has yet to stop the rank, if there is one.
_request: object = None


class _RequestedPdb(pdb.Pdb):
    """Opens its first prompt in the user's own frame, although the rank is inside torch."""

    stops_on_request = True
    curframe_locals: Any

    def __init__(self, callers: list[FrameType]) -> None:
        super().__init__()
        self._callers = callers

    def stop_here(self, frame: FrameType) -> bool:
        return frame in self._callers if self.stops_on_request else super().stop_here(frame)

    def user_return(self, frame: FrameType, return_value: Any) -> None:
        if self.stops_on_request:  # "--Return--" would be about a frame that is not shown.
            self.interaction(frame, None)
        else:
            super().user_return(frame, return_value)

    def setup(self, f: FrameType | None, tb: Any) -> Any:
        result = super().setup(f, tb)
        if not self.stops_on_request:
            return result
        self.stops_on_request, self._callers = False, []
        for index, (frame, _) in enumerate(self.stack):
            if not frames.is_library(frame.f_code.co_filename):
                self.curindex, self.curframe = index, frame
        if self.curframe and sys.version_info < (3, 14):
            self.curframe_locals = self.curframe.f_locals
        return result


def _stop(request: object) -> None:
    """Starts pdb at the next line of the code that has called the observer."""
    global _request
    if request is not _request:
        return
    _request = None
    # The frames of torch.compiler.disable, which wraps the observer's hooks, end too soon.
    frame = next(
        each
        for each in frames.callers()
        if not each.f_code.co_filename.startswith(frames.OBSERVER_FOLDER)
        and "/torch/_dynamo/" not in each.f_code.co_filename
    )
    _RequestedPdb(frames.walk(frame)).set_trace(frame)


def _stop_main_thread() -> None:
    if request := _request:
        try_or(lambda: _stop(request), None)


_interruption = PendingCall(_stop_main_thread)


def _stop_if_overdue(request: object) -> None:
    time.sleep(_LONGEST_WAIT)
    if request is _request:
        _interruption.request()


def request_stop() -> None:
    global _request
    request = _request = object()
    steps.after_next_update(lambda: _stop(request))
    _thread.start_new_thread(_stop_if_overdue, (request,))
