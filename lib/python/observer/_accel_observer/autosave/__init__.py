"""Saves and resumes trainings. docs/internals/autosave.md explains how the modules fit together.

This module only passes the supervisor's requests to the running training. The other modules import
torch, so they are loaded when a training begins.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..frames import Json
    from .training import Training

# The training that accel looks after in this process, if one is running.
current: Training | None = None


def is_on() -> bool:
    return os.environ.get("ACCEL_AUTOSAVE") != "off"


def hold(_: object, request: Json) -> Json | None:
    passed = (training := current) and training.agreement.hold(request["round"])
    return {"passed": passed} if passed else None


def save_after(_: object, request: Json) -> Json:
    if training := current:
        training.save_after(request["round"], request["point"], request["reason"])
    return {}


def start_rescue(*_: object) -> Json:
    from .. import observer

    if training := current:
        training.rescue_in_background()
    else:  # The training that the supervisor knows of was in an earlier program of this rank.
        observer.send_event("training_phase", {"phase": "idle"})
    return {}


def program_ended(has_failed: bool) -> None:
    """Ends a training that the program has left without accel seeing it, as a loop can."""
    if training := current:
        training.close(rescue=has_failed)
