"""Answers the supervisor's requests, which the headers in lib/protocol/shared define.

To add a request, write its handler here and list the handler in HANDLERS. A handler runs on the
observer's thread, while the program goes on. It gets the request's body and returns the reply's.
"""

from __future__ import annotations

from . import autosave, exceptions, frames, thread_state, timing, try_or
from .sensors import collectives, cuda_graphs, loader_worker, steps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .frames import Json
    from .sensors.main_thread import MainThread


def _heartbeat(main: MainThread, _: Json) -> Json:
    """Returns the signs of progress and of stalling from which the supervisor detects a hang."""
    counters = collectives.counters
    progress = counters.progress() + cuda_graphs.replays + steps.done
    waiting = counters.on_cpu or counters.on_gpu or _waits_for_graph(main)
    activity = main.heartbeat(waiting)
    signs = {"progress": progress, "waiting": waiting, "timed_out": counters.failed}
    return {**signs, **activity, "steps": steps.describe(), "timing": timing.describe()}


def _sample(main: MainThread, _: Json) -> Json:
    """Returns what the main thread is doing at this moment."""
    # Read the stack before the counters. Reading the counters releases the GIL, and a main thread
    # that is busy in Python then keeps the GIL so long that samples would seldom show that work.
    stack = thread_state.calls(main.ident)
    training = try_or(timing.sample, None)
    counters = collectives.counters
    try_or(counters.update, None)
    sample = main.sample(stack, counters.on_cpu, counters.on_gpu)
    return {"collectives": counters.entered, **sample, "training": training}


def _loader_sample(main: MainThread, _: Json) -> Json | None:
    return loader_worker.sample(main.ident)


def _own_memory(*_: object) -> Json:
    return {"bytes": loader_worker.own_memory()}


def _snapshot(main: MainThread, arguments: Json) -> Json:
    """Returns the threads' stacks, the state of the collectives, and any exception in flight."""
    threads = frames.threads(main.ident)
    if arguments.get("only_threads"):
        return {"threads": threads}
    groups: list[Json] = try_or(collectives.groups, [])
    chain = exceptions.describe(exceptions.chain_of(exceptions.being_handled(main.ident)))
    on_gpu = bool(collectives.counters.nccl) and _waits_for_graph(main)
    return {"threads": threads, "groups": groups, "chain": chain, "waits_for_gpu": on_gpu}


def _waits_for_graph(main: MainThread) -> bool:
    """True if the rank replays CUDA graphs and is waiting for its GPU.

    torch's counters do not show a collective that is pending inside a CUDA graph, so callers treat
    this wait as a pending collective.
    """
    return cuda_graphs.replays > 0 and try_or(main.waits_for_gpu, False)


def _profile(module: str) -> Callable[[MainThread, Json], Json]:
    """Returns a handler that loads a module of the profiler, which most jobs never need."""
    name = f"{__package__}.profiler.{module}"
    return lambda main, request: __import__(name, fromlist=["answer"]).answer(main, request)


# The handler for each type of request.
HANDLERS: dict[str, Callable[[MainThread, Json], Json | None]] = {
    "heartbeat": _heartbeat,
    "sample": _sample,
    "loader_sample": _loader_sample,
    "own_memory": _own_memory,
    "snapshot": _snapshot,
    "hold": autosave.hold,
    "save_after": autosave.save_after,
    "rescue": autosave.start_rescue,
    "sample_stacks": _profile("stacks"),
    "record_operators": _profile("operators"),
}
