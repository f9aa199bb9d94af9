"""Wraps the calls of torch and of the frameworks that load data, communicate or save."""

from __future__ import annotations

import functools
import sys
import types
from typing import Any

import torch

from .. import hooks, try_or
from .. import skipped_like_importlib_bootstrap as wrappers
from ..sensors import readback, steps
from . import backward, gpu_clock, loop, spans
from .wrapping import hide_from_compiler, timed, wrap

# The functions that save, by module. A class's name may come before a function's.
_SAVES = {
    "torch": ["save"],
    "torch.distributed.checkpoint": ["save", "async_save"],
    "safetensors.torch": ["save_file"],
    "accelerate.accelerator": ["Accelerator.save_state", "Accelerator.save_model"],
    "transformers.modeling_utils": ["PreTrainedModel.save_pretrained"],
    "transformers.trainer": ["Trainer._save_checkpoint", "Trainer.save_model"],
    "lightning.pytorch.trainer.trainer": ["Trainer.save_checkpoint"],
    "pytorch_lightning.trainer.trainer": ["Trainer.save_checkpoint"],
    "deepspeed.runtime.engine": ["DeepSpeedEngine.save_checkpoint"],
}

# How many workers the DataLoader has that the training last asked for a batch.
loader_workers = 0
# True if that loader had to start its workers for that batch.
is_loader_starting = False


def watch() -> None:
    steps.after_update = spans.after_update
    for module, names in _SAVES.items():
        for name in names:
            hooks.after_import(module, functools.partial(_time_save, name))
    modules = backward, loop, spans, readback, gpu_clock.GpuClock
    hide_from_compiler(globals(), *map(vars, modules))
    wrap(torch.autograd, "_engine_run_backward", backward.begin, backward.end)
    wrap(torch.nn.Module, "eval", loop.before_eval)
    wrap(torch.utils.data.DataLoader, "__iter__", _begin_epoch)
    wrap(torch.utils.data.dataloader._BaseDataLoaderIter, "__next__", _begin_batch)
    if torch.distributed.is_available():
        try_or(_time_collectives, None)


def _time_save(name: str, module: types.ModuleType) -> None:
    owner, _, function = name.rpartition(".")
    wrap(getattr(module, owner) if owner else module, function, _begin_save)


def _begin_save(_: object) -> bool:
    return spans.begin(spans.SAVING)


def _begin_epoch(arguments: tuple[Any, ...]) -> bool:
    global loader_workers, is_loader_starting
    if is_open := spans.begin(spans.DATA):
        loader_workers = getattr(arguments[0], "num_workers", 0)
        is_loader_starting = loader_workers > 0
    return is_open


def _begin_batch(arguments: tuple[Any, ...]) -> bool:
    global loader_workers, is_loader_starting
    if is_open := spans.begin(spans.DATA):
        state = arguments[0].__dict__
        loader_workers = state.get("_num_workers", 0)
        is_loader_starting = loader_workers > 0 and not (
            state.get("_num_yielded") or state.get("_persistent_workers")
        )
    return is_open


def _begin_communication(_: object) -> bool:
    return spans.begin(spans.COMMUNICATION)


def _begin_wait_for_stream(_: object) -> bool:
    """FSDP and DeepSpeed communicate in streams of their own, for which the training's waits."""
    caller = sys._getframe(2)
    if caller.f_code.co_name == "wait_stream" and caller.f_back:
        caller = caller.f_back
    is_sharding = caller.f_globals["__name__"].startswith(("torch.distributed.", "deepspeed."))
    return is_sharding and spans.begin(spans.COMMUNICATION)


def _time_collectives() -> None:
    # torch.compile knows the collectives by their identity, and scripts import them by name. So the
    # wrapper goes inside the logging decorator that each of them has.
    for function in list(vars(torch.distributed.distributed_c10d).values()):
        code = function.__code__ if type(function) is types.FunctionType else None
        if code and code.co_filename.endswith("c10d_logger.py") and "func" in code.co_freevars:
            cell = function.__closure__[code.co_freevars.index("func")]
            cell.cell_contents = timed(cell.cell_contents, _begin_communication)
    work = torch.distributed.Work
    hooks.replace(work, "wait", timed(wrappers.wait_method(work.wait), _begin_communication))
    wrap(torch.cuda.Stream, "wait_event", _begin_wait_for_stream)
    ddp = torch.nn.parallel.DistributedDataParallel
    wrap(ddp, "_distributed_broadcast_coalesced", _begin_communication)
    hooks.around_call(torch.distributed, "_register_comm_hook", _register_timed_hook)


def _register_timed_hook(register: Any, reducer: object, state: object, hook: Any) -> None:
    """What a communication hook of DDP does, such as compressing, is a cost of communicating."""
    register(reducer, state, timed(hook, _begin_communication))
