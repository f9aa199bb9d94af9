"""Says from the stack of the training's thread what it is doing, and at which line."""

from __future__ import annotations

import re
from functools import lru_cache
from time import perf_counter
from typing import TYPE_CHECKING

from .. import frames, thread_state
from ..sensors import gpu_waits
from . import loop, spans, timed_calls

if TYPE_CHECKING:
    from ..frames import Json

# The values of Activity in lib/protocol/shared/timing.hpp, besides the categories of `spans`.
_MODEL, _SCRIPT, _EVALUATION, _LOADER_START = "model", "script", "evaluation", "loader_start"

# Code that loads or saves calls torch too, so a call in the rest of torch decides nothing itself.
_TORCH = "torch"

# The innermost call that matches one of these rules decides. Each is matched against the text
# "FILE:FUNCTION". They also find the loading and saving that scripts do without torch's help.
_RULES = [
    (spans.COMMUNICATION, r"/torch/distributed/.*:wait_tensor$"),
    (spans.DATA, r"-packages/(torch/utils/data|torchdata|datasets|webdataset|streaming)/"),
    (spans.DATA, r"/nvidia/dali/|/torch/serialization\.py:load$"),
    (spans.DATA, r"/(queue|multiprocessing/queues)\.py:get$"),
    (spans.SAVING, r"/torch/serialization\.py:save$"),
    (_SCRIPT, r"/torch/(utils/tensorboard/|profiler/|cuda/memory\.py|_tensor_str\.py)"),
    (_SCRIPT, r"-packages/(wandb|mlflow|tensorboardX?|comet_ml|neptune|clearml|torchmetrics)/"),
    (_MODEL, r"/torch/optim/|/torchinductor_|:(forward|backward)$"),
    (_TORCH, r"-packages/torch/"),
    (spans.DATA, r"^(?!<|.*(-packages|/lib/python3)).*:(__next__|__iter__)$"),
    (spans.DATA, r":_?(get|next|load|read|fetch|sample|make)_(\w+_)?(batch|batches|data)$"),
    (spans.SAVING, r":(_|on_)?save(_(\w+_)?(checkpoint|ckpt|model|state|weights|pretrained))?$"),
    # Lightning calls some hooks and loggers from inside the optimizer and the model.
    (_SCRIPT, r":(on_\w+|_?log|\w+_metrics)$"),
]
_EVALUATES = re.compile(r":_?(eval|evaluat\w+|validat\w+|estimate_loss)$|/evaluation_loop\.py:")
# The stack of every step passes through these packages, so naming them would say nothing.
_FRAMEWORKS = ("torch", "transformers", "accelerate", "lightning", "pytorch_lightning")

_LONGEST_GAP = 5

_sampled_at = 0.0


@lru_cache(maxsize=4096)
def _meaning(file: str, function: str) -> tuple[str | None, bool]:
    """Returns the activity that one call shows, if any, and whether the call is an evaluation."""
    if file.startswith(frames.OBSERVER_FOLDER):
        return None, False
    text = f"{file}:{function}"
    activity = next((name for name, rule in _RULES if re.search(rule, text)), None)
    return activity, bool(_EVALUATES.search(text))


def _activity_of(stack: list[thread_state.Call]) -> str:
    """Returns what the training's thread does outside any span."""
    if spans.gpu and (not spans.gpu.runs_dry or gpu_waits.waits_for_gpu(stack)):
        return _MODEL  # The GPU is busy meanwhile, so this work delays nothing.
    shown = [_meaning(code.co_filename, code.co_name)[0] for code, *_ in stack]
    # A tensor's operator has no frame, so a line of the model may look like any other line.
    unknown = _MODEL if shown[:1] == [_TORCH] or loop.leads_to_backward(stack) else _SCRIPT
    return next((each for each in shown if each and each != _TORCH), unknown)


def _is_evaluating(stack: list[thread_state.Call]) -> bool:
    return loop.is_evaluating or any(_meaning(c.co_filename, c.co_name)[1] for c, *_ in stack)


def _loading_thread() -> list[thread_state.Call] | None:
    """Returns the stack of a thread that is reading from a DataLoader for the training's thread."""
    stacks = (thread_state.calls(each) for each in thread_state.threads() if each != spans.thread)
    return next((s for s in stacks if any(c.co_name == "_next_data" for c, *_ in s)), None)


def sample() -> Json | None:
    """Returns the ActivitySample of lib/protocol/shared/observer.hpp."""
    global _sampled_at
    if spans.thread is None:
        return None
    activity, stack = spans.current, thread_state.calls(spans.thread)
    # A call that holds the GIL delays the sample, which therefore stands for all that time. A
    # longer gap is more likely a suspension of the whole job.
    before, _sampled_at = _sampled_at, perf_counter()
    seconds = min(_sampled_at - (before or _sampled_at), _LONGEST_GAP)
    found: Json = {"seconds": seconds}
    if activity is None:
        activity = _activity_of(stack)
        if activity in spans.seconds:
            spans.seconds[activity] += seconds
        if activity == spans.DATA:
            stack = _loading_thread() or stack
    elif activity == spans.DATA:
        found["loader_workers"] = timed_calls.loader_workers
        is_ending = any(code.co_name == "_shutdown_workers" for code, *_ in stack)
        activity = _LOADER_START if timed_calls.is_loader_starting or is_ending else activity
    if activity in (_MODEL, _SCRIPT, spans.COMMUNICATION) and _is_evaluating(stack):
        activity = _EVALUATION
    return {**found, "activity": activity, "place": frames.place(stack, ignored=_FRAMEWORKS)}
