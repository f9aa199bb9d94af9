"""Counts the training steps of any torch program, through the hooks of torch's optimizers.

A step is one round of updates. Several optimizers that take turns, as in a GAN, make one step
together, and gradient accumulation makes none. The sensor reads no value from a GPU.
"""

from __future__ import annotations

import sys
from time import perf_counter

from .. import frames, hooks, try_or

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

    from ..frames import Json

# How many steps this process has taken. That includes the steps that a GradScaler skipped.
done = 0
# When the last of them ended, on the clock of `perf_counter`.
stepped_at = 0.0
# The latest loss that a framework has reported. It is None if there is none, or it is not finite.
loss: float | None = None
# Called just before an optimizer changes the weights.
before_update: Callable[[], None] | None = None
# How many optimizers the program has made.
optimizers_made = 0
# True once a GradScaler that is enabled has taken a step.
is_scaled = False


def _ignore(*_: object) -> None:
    pass


on_first_optimizer: list[Callable[[], None]] = []
# The timing sets this, to be called with the optimizer after each update.
after_update: Callable[[Any], None] = _ignore
# The checks of the training set these three. The last two are called with the optimizer, around its
# whole `step` method.
# Called if the first step shows no sign of a resume, with how often the program has loaded weights.
on_fresh_start: Callable[[int], None] = _ignore
on_update_begins: Callable[[Any], None] = _ignore
on_update_ends: Callable[[Any], None] = _ignore

# The step as the script counts it, and the steps of all trainings so far. They are None until the
# first step, and `_position` stays None if the script has resumed at a step that is not known.
_step: int | None = None
_position: int | None = None
_total: int | None = None
# True while an adapter reports the framework's own count, through `report`.
_is_reported = False
# The ids of the optimizers that have taken part in the current step, and of their first weights.
_in_this_step: set[int] = set()
_is_stepping = False
_updates = 0
_loads = 0
_after_next_update: list[Callable[[], None]] = []


def watch() -> None:
    """Starts counting once the program makes an optimizer."""
    hooks.after_import("torch.optim.optimizer", _watch_construction)
    hooks.after_import("torch.nn.modules.module", _watch_loads)


def describe() -> Json:
    """Returns the Steps of lib/protocol/shared/observer.hpp."""
    known = {"step": _step, "total": _total, "position": _position, "done": done}
    return {name: value for name, value in known.items() if value is not None}


def upcoming() -> int:
    """Returns the number of the step that is under way, from 1."""
    return (_step or 0) + 1


def after_next_update(action: Callable[[], None]) -> None:
    """Runs `action` once, on the training's own thread, when an optimizer has next taken a step.

    Any thread may call this. Any Exception that `action` raises is ignored.
    """
    _after_next_update.append(action)


def begin_reporting(step: int, total: int | None) -> None:
    """Says that a framework starts or resumes a training at `step`, and will call `report`."""
    global _is_reported, _step, _position, _total
    if _step is None and step == 0:
        on_fresh_start(_loads)
    _is_reported, _step, _position, _total = True, step, (_position or 0) + step, total


def report(step: int) -> None:
    global done, stepped_at, _step, _position
    if taken := step - (_step or 0):
        stepped_at = perf_counter()
    done, _step, _position = done + taken, step, (_position or 0) + taken


def align(step: int, total: Callable[[], int | None]) -> None:
    """Takes over a framework's numbers in a training whose steps no adapter reports."""
    global _step, _total
    if not _is_reported and _step is not None:
        _step, _total = step, total()


def end_reporting() -> None:
    global _is_reported
    _is_reported = False


def hidden_from_compiler(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a hook so that torch.compile neither traces it nor recompiles for its variables."""
    wrapped: Callable[..., Any] = sys.modules["torch"].compiler.disable(function)
    return wrapped


def _watch_loads(module: ModuleType) -> None:
    def count(*_: object, **__: object) -> None:
        global _loads
        _loads += 1

    hooks.before_call(module.Module, "load_state_dict", count)


def _watch_construction(module: ModuleType) -> None:
    # Wait for the first optimizer. By then torch has imported its compiler, which takes a second.
    def install(*_: object, **__: object) -> None:
        global optimizers_made
        optimizers_made += 1
        if optimizers_made > 1:
            return
        module.register_optimizer_step_pre_hook(hidden_from_compiler(_before_step))
        module.register_optimizer_step_post_hook(hidden_from_compiler(_after_step))
        _watch_scaler(sys.modules["torch"].amp.GradScaler)
        for callback in on_first_optimizer:
            try_or(callback, None)

    hooks.after_call(module.Optimizer, "__init__", install)


def _watch_scaler(scaler: type) -> None:
    """Counts a step that the scaler skips because a gradient has overflowed, as frameworks do."""
    updates_before = 0

    def note(scaler: Any, *_: object, **__: object) -> None:
        global is_scaled
        nonlocal updates_before
        is_scaled |= scaler.is_enabled()
        updates_before = _updates

    def count_if_skipped(_: object, optimizer: Any, *__: object, **___: object) -> None:
        if _updates == updates_before:
            _count(optimizer)

    hooks.before_call(scaler, "step", hidden_from_compiler(note))
    hooks.after_call(scaler, "step", hidden_from_compiler(count_if_skipped))


def _before_step(optimizer: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    global _is_stepping
    if _step is None and _is_filling_state():
        return None
    _is_stepping = True
    if _step is None:
        try_or(lambda: _find_first_step(optimizer), None)
    try:  # noqa: SIM105 (This runs in every step, and the plain form is the quickest.)
        on_update_begins(optimizer)
    except Exception:
        pass
    if (update := before_update) is None:
        return None
    closure = options.get("closure") or (arguments[1] if len(arguments) == 2 else None)
    if not callable(closure):
        return update()

    # Lightning runs the forward and the backward pass in the closure. The update comes after it.
    def then_update() -> Any:
        loss = closure()
        update()
        return loss

    if "closure" in options:
        return arguments, {**options, "closure": then_update}
    return (arguments[0], then_update), options


def _is_filling_state() -> bool:
    """True in the empty step with which torch.distributed.checkpoint makes an optimizer's state."""
    return any(frame.f_code.co_name == "_init_optim_state" for frame in frames.callers())


def _after_step(optimizer: Any, *__: object) -> None:
    global _is_stepping, _updates
    try:  # noqa: SIM105
        on_update_ends(optimizer)
    except Exception:
        pass
    # An optimizer may call another one, or its own base class. Only the innermost call counts.
    if _is_stepping:
        _is_stepping = False
        _updates += 1
        try:
            _count(optimizer)
            after_update(optimizer)
        except Exception:
            pass
        for _ in range(len(_after_next_update)):  # An action may ask for the next update too.
            try_or(_after_next_update.pop(0), None)


def _count(optimizer: Any) -> None:
    """Begins a new step if this optimizer, or one that it replaces, was part of the current one."""
    global done, stepped_at, _step, _position
    if _is_reported:
        return
    first = optimizer
    for group in optimizer.param_groups:
        if group["params"]:
            first = group["params"][0]
            break
    identity = {id(optimizer), id(first)}
    if not _in_this_step or not _in_this_step.isdisjoint(identity):
        _in_this_step.clear()
        if _step is None:  # A scaler has skipped the very first step.
            _find_first_step(optimizer)
        done, stepped_at, _step = done + 1, perf_counter(), (_step or 0) + 1
        _position = None if _position is None else _position + 1
    _in_this_step.update(identity)


def _find_first_step(optimizer: Any) -> None:
    """Works out from the optimizer's state at which step the script has resumed, if it has."""
    global _step, _position
    _step = 0
    state = next(iter(optimizer.state.values()), None)
    if state:
        count = state.get("step")
        if count is None or not getattr(count, "is_cpu", True):
            return
        _step = int(count)
    if _step == 0:
        on_fresh_start(_loads)
    # A script that has loaded weights may have resumed without its optimizer's state.
    if _step > 0 or _loads == 0:
        _position = _step
