"""Watches the collectives that Python code calls, and the process groups that it makes.

DistributedDataParallel exchanges gradients from C++, so what this module sees is everything else:
averaging by hand, sharding, and tensor or pipeline parallelism.
"""

from __future__ import annotations

import sys

from .. import frames, hooks
from . import calls, program

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType, ModuleType
    from typing import Any

# The arguments of each collective that all its ranks must give alike.
_SHARED_ARGUMENTS = {
    "all_reduce": ("op",),
    "reduce": ("op", "dst", "group_dst"),
    "reduce_scatter": ("op",),
    "reduce_scatter_single": ("op",),
    "reduce_scatter_tensor": ("op",),
    "broadcast": ("src", "group_src"),
    "scatter": ("src", "group_src"),
    "gather": ("dst", "group_dst"),
}
_MOST_CALLS = 64
# A pickled object or a list of labels may be long without holding any weights, so the elements of
# tensors of integers count for less.
_INTEGERS_PER_WEIGHT = 64

# The most elements that one collective has carried since the training began.
largest = 0
# How many collectives have been called.
count = 0

_worlds = 0  # How often the default group has been made. Groups' names then start again.
_calls_by_function: dict[tuple[int, str, str], int] = {}
_reported: set[tuple[object, ...]] = set()


def watch(c10d: ModuleType) -> None:
    # Every collective passes its tensors to one of these functions before it starts.
    calls.after_call(c10d, "_check_single_tensor", lambda _, one, *__: _note(c10d, [one]))
    calls.after_call(c10d, "_check_tensor_list", lambda _, tensors, *__: _note(c10d, tensors))
    hooks.before_call(c10d, "_new_process_group_helper", _note_group)


def begin_training() -> None:
    """Forgets the collectives so far, such as a broadcast of the initial weights."""
    global largest
    largest = 0


def _note(c10d: ModuleType, tensors: list[Any]) -> None:
    global largest, count
    count += 1
    for tensor in tensors[:1]:
        share = 1 if tensor.is_floating_point() else _INTEGERS_PER_WEIGHT
        if tensor.numel() // share > largest and not _shares_random_state():
            largest = tensor.numel() // share
    if len(_reported) >= _MOST_CALLS:
        return
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals is not vars(c10d):
        frame = frame.f_back
    if frame and frame.f_code.co_name in _SHARED_ARGUMENTS:
        _note_arguments(c10d, frame)


def _shares_random_state() -> bool:
    """True while a loader of accelerate broadcasts its generator, as it does in each epoch."""
    return any(frame.f_code.co_name == "synchronize_rng_state" for frame in frames.callers())


def _note_arguments(c10d: ModuleType, frame: FrameType) -> None:
    """Reports a collective, the first time that a line of code calls it with these arguments."""
    function, variables = frame.f_code.co_name, frame.f_locals
    group = (variables.get("group") or c10d._get_default_group()).group_name
    key = (_worlds, group, function)
    number = _calls_by_function[key] = _calls_by_function.get(key, 0) + 1
    values = [(name, variables.get(name)) for name in _SHARED_ARGUMENTS[function]]
    values = [(name, _name_of(value)) for name, value in values if value is not None]
    caller = frame.f_back
    while caller and caller.f_code.co_filename.endswith(("_bootstrap.py", "c10d_logger.py")):
        caller = caller.f_back
    novelty = (key, caller and (caller.f_code, caller.f_lineno), *values)
    if novelty in _reported:
        return
    _reported.add(novelty)
    at = program.users_line()
    # Compare only calls from the same line. Ranks that take different branches may count apart.
    place = (*key, number, at.get("function"), at.get("line"))
    # torch may have filled in `group_src` from `src`, which then says the same again.
    given = dict(values)
    shown = [f"{name}={value}" for name, value in values if name[len("group_") :] not in given]
    _report(place, function, ", ".join(shown), at)


def _name_of(value: Any) -> str:
    """Returns "SUM" for ReduceOp.SUM, or a rank as text."""
    return str(getattr(getattr(value, "op", value), "name", value))


def _note_group(
    _size: int,
    _rank: int,
    ranks: list[int],
    _backend: str,
    _store: object,
    *more: Any,
    **named: Any,
) -> None:
    """Reports the ranks of a new group. Groups with one name are one group to torch."""
    global _worlds
    if not ranks:
        _worlds += 1
    elif len(ranks) > 1 and len(_reported) < _MOST_CALLS:
        place = (_worlds, more[0] if more else named["group_name"])
        _reported.add(place)
        listed = str(list(ranks)) if len(ranks) <= 16 else f"{len(ranks)} ranks from {ranks[0]}"
        _report(place, "new_group", listed, program.users_line())


def _report(place: object, function: str, arguments: str, at: object) -> None:
    if program.world() == "job":
        call = {"function": function, "arguments": arguments, "at": at}
        program.send("shared_call", {"id": program.digest(place), **call})
