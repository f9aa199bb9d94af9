"""Gathers the evidence from which the launcher tells whether a training is wrong.

A rank only reports what it sees, in the messages of lib/protocol/shared/checks.hpp, and
lib/analysis/checks compares the ranks. docs/internals/checks.md explains both halves. The modules
that import torch are loaded when the program makes its first optimizer.
"""

from __future__ import annotations

from .. import hooks, observer, try_or
from ..sensors import steps
from . import exchanges, loaders, logged_errors, program, unconnected, wrappers


def is_on() -> bool:
    return observer.launch_env.get("ACCEL_CHECKS") != "off"


def watch() -> None:
    hooks.after_import("traceback", logged_errors.watch)
    hooks.after_import("torch.utils.data.dataloader", loaders.watch)
    steps.on_first_optimizer.append(_watch_training)
    steps.on_fresh_start = _report_fresh_start
    if observer.launch_env.get("WORLD_SIZE", "1") != "1":
        hooks.after_import("torch.distributed.distributed_c10d", exchanges.watch)
        hooks.after_import("torch.nn.parallel.distributed", wrappers.watch)
    if unconnected.is_checked():
        unconnected.watch()


def _report_fresh_start(loads: int) -> None:
    program.send("fresh_start", {"loads": loads, "at": program.users_line()})


def _watch_training() -> None:
    from ..sensors import readback
    from . import losses, optimizers

    losses.watch()
    optimizers.watch()
    _at_end.append(readback.deliver)


_at_end = [logged_errors.report]


def program_ended() -> None:
    """Sends the last evidence of a program that has ended without an error."""
    for action in _at_end:
        try_or(action, None)
    try_or(lambda: program.update(largest_exchange=exchanges.largest), None)
