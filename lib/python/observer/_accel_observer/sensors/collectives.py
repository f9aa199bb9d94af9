"""Reads this rank's collectives from its process groups' counters and torch's Flight Recorder.

Every torch name used here is private. Each backend has its own recorder, and torch has two backends
for NCCL. "nccl2" is the default since torch 2.15, and its recorder is as safe to read as Gloo's.
The older "nccl" queries CUDA events when its records are read, which would break the capture of a
CUDA graph. Its records are therefore read only while the GPU is stuck in a collective. Reading a
counter never makes a CUDA call.
"""

from __future__ import annotations

import json
import sys
import time

from .. import try_or
from . import cuda_graphs, flight_recorder, gloo_waits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..frames import Json

    # Maps (recorder, group) to the numbers of the last queued and the last finished call.
    Status = dict[tuple[str, str], tuple[int, int]]

_MAX_GROUPS = 64
# A collective counts as stuck once it has been reported as pending for this long. The watchdog of
# torch's "nccl" backend notices finished ones every 0.1 s, so such a report is not just stale.
_STUCK_SECONDS = 0.5

# When init_process_group was last called. Older records belong to destroyed groups, whose names the
# new groups use again.
_joined_at = 0


def ignore_earlier_records() -> None:
    global _joined_at
    _joined_at = time.time_ns()


def _world() -> Any:
    """Returns torch's registry of process groups, or None while there is no group.

    Callers must not read torch's Flight Recorder until a group exists: the first dump fixes the
    recorder's size, which the script may still want to set.
    """
    world: Any = getattr(sys.modules.get("torch.distributed.distributed_c10d"), "_world", None)
    return world if getattr(world, "pg_names", None) else None


def _nccl_backends(world: Any) -> dict[str, Any]:
    """Returns the NCCL backend of each group that has one, by the group's name."""
    found = {}
    for group, name in list(world.pg_names.items()):
        if "nccl" in world.pg_backend_config.get(group, ""):
            backend = group._get_backend(sys.modules["torch"].device("cuda"))
            # TORCH_DISTRIBUTED_DEBUG=DETAIL puts a wrapper around the backend.
            found[name] = getattr(backend, "wrapped_pg", backend)
    return found


def _has_failed(backend: Any) -> bool:
    """True if the backend's watchdog has seen a timeout or an error.

    torch then aborts the process within seconds.
    """
    return hasattr(backend, "get_error") and backend.get_error().name != "SUCCESS"


def _dump(recorder: str, suffix: str, *arguments: bool) -> bytes | None:
    """Returns the Flight Recorder's dump for the backend `recorder`, or None if it is unreadable.

    `suffix` is "_json" for JSON, or empty for a pickle.
    """
    # Skip "nccl" on ROCm, where every dump also calls ncclCommDump, which warns and can hang.
    if recorder == "nccl" and sys.modules["torch.version"].hip:
        return None
    name = "_dump_nccl_trace" if recorder == "nccl" else "_dump_fr_trace"
    function = getattr(sys.modules["torch._C._distributed_c10d"], name + suffix, None)
    named = () if recorder in ("gloo", "nccl") else (recorder,)
    return function(*arguments, *named) if function else None


def _status(recorder: str) -> Status:
    """Returns the numbers of each group's last queued and last finished call on one backend.

    They come from torch's Flight Recorder, whose records are not read for this.
    """
    found = json.loads(_dump(recorder, "_json", False, False) or "{}").get("pg_status", {})
    return {
        (recorder, key): (
            int(each["last_enqueued_collective"]),
            int(each["last_completed_collective"]),
        )
        for key, each in found.items()
    }


def gloo_may_be_busy() -> bool:
    """True if Gloo's counters show an unfinished collective. Any thread may call this."""
    return _world() is not None and any(
        queued > max(done, 0) for queued, done in _status("gloo").values()
    )


def _records(recorder: str) -> list[Json]:
    """Returns one backend's Flight Recorder entries since the last init_process_group."""
    # Ask for stacks only if torch's compiler is loaded. torch would otherwise import the compiler
    # to name the frames, which takes seconds.
    with_stacks = "_inductor" in vars(sys.modules["torch"])
    dump = _dump(recorder, "", True, with_stacks, False)  # Only the pickled form has stacks.
    found = sys.modules["pickle"].loads(dump).get("entries", []) if dump else []
    return [record for record in found if record["time_created_ns"] >= _joined_at]


def _entered(group: Any) -> int:
    """Returns how many collectives this rank has called in the group.

    On Gloo the count includes sends and receives. NCCL counts those separately.
    """
    try:
        return int(group._get_sequence_number_for_group())
    except (AttributeError, RuntimeError):
        return 0


class Counters:
    """Tracks how many collectives this rank has entered, and whether any is pending or failed."""

    def __init__(self) -> None:
        # How many collectives the rank has entered in all groups. The number never falls.
        self.entered = 0
        # `on_cpu` is True while the rank waits for a collective on Gloo, and `on_gpu` while one is
        # pending on NCCL. torch learns that an NCCL collective has ended only when its watchdog
        # next polls, which may be a second later.
        self.on_cpu = self.on_gpu = False
        # True if an NCCL group had timed out or failed at the last call of `progress`.
        self.failed = False
        self.by_group: dict[str, int] = {}
        self.gloo: Status = {}
        self.nccl: Status = {}
        self._changes = 0
        self._last_counters: dict[object, object] = {}
        self._pending_since: dict[object, float] = {}

    def update(self) -> None:
        if (world := _world()) is None:
            self.by_group, self.on_cpu, self.on_gpu, self.failed = {}, False, False, False
            return
        before = self.by_group
        self.by_group = {name: _entered(group) for group, name in list(world.pg_names.items())}
        self.entered += sum(max(n - before.get(name, 0), 0) for name, n in self.by_group.items())
        self.gloo, self.nccl = _status("gloo"), {}
        for recorder in {backend.name() for backend in _nccl_backends(world).values()}:
            self.nccl.update(_status(recorder))
        looks_pending = any(queued > max(done, 0) for queued, done in self.gloo.values())
        self.on_cpu = looks_pending and gloo_waits.any_thread_may_wait()
        pending = [(key, done) for key, (queued, done) in self.nccl.items() if queued != done]
        now = time.monotonic()
        self._pending_since = {each: self._pending_since.get(each, now) for each in pending}
        self.on_gpu = bool(pending)

    def progress(self) -> int:
        """Returns a number that rises whenever a collective, a send or a receive begins or ends."""
        try_or(self._look_for_progress, None)
        return self._changes

    def _look_for_progress(self) -> None:
        self.update()
        if (world := _world()) is None:
            return
        failed = [name for name, backend in _nccl_backends(world).items() if _has_failed(backend)]
        self.failed = bool(failed)
        # Leave out failed groups. torch counts a collective that timed out as finished, and the
        # rank may then enter the next one; neither is progress.
        current: dict[Any, object] = {
            **{name: count for name, count in self.by_group.items() if name not in failed},
            **self.gloo,
            **({} if failed else self.nccl),
        }
        self._changes += bool(self._last_counters and current.items() - self._last_counters.items())
        self._last_counters = current

    def gpu_is_stuck(self) -> bool:
        return any(
            time.monotonic() - since > _STUCK_SECONDS for since in self._pending_since.values()
        )


counters = Counters()


def _nccl_records(recorder: str, has_raised: bool) -> list[Json]:
    """Returns an NCCL recorder's entries, or none if reading them now would be unsafe."""
    if recorder != "nccl":
        return _records(recorder)
    with cuda_graphs.capture_lock:
        is_safe = (
            counters.on_gpu and (has_raised or counters.gpu_is_stuck()) and not cuda_graphs.captures
        )
        found: list[Json] = try_or(lambda: _records(recorder), []) if is_safe else []
    # Drop the records of calls that a CUDA graph captured. torch never marks those as finished, so
    # they would look pending for ever.
    return [
        each
        for each in found
        if each["retired"] or not cuda_graphs.was_capturing(each["time_created_ns"])
    ]


def groups(raised_at: list[Json] | None = None) -> list[Json]:
    """Describes each process group for the supervisor, those with a pending collective first.

    `raised_at` is the stack of the exception that ended the program, if an exception did.
    """
    if (world := _world()) is None:
        return []
    counters.update()
    backends = _nccl_backends(world)
    found = _records("gloo")
    for recorder in {backend.name() for backend in backends.values()}:
        found += _nccl_records(recorder, bool(raised_at))
    calls = [each["function"] for each in raised_at or [] if "/torch/" in each["file"]]
    recorded = flight_recorder.by_group(found, calls)

    described = []
    for group, name in list(world.pg_names.items()):
        default = group is world.default_pg
        label = "" if default else name
        members = [] if default else list(world.pg_group_ranks[group])
        if name in backends:
            backend = backends[name]
            description = _describe_nccl_group(
                backend, name, recorded.pop((name, backend.name()), {})
            )
            described.append({"name": label, "members": members, **description})
        for key in [key for key in recorded if key[0] == name]:
            # A group with two backends numbers its collectives separately on each, so each backend
            # is reported as a group of its own.
            other = f"{label or 'default'} on Gloo" if name in backends else label
            described.append({"name": other, "members": members, **recorded[key]})
    return sorted(described, key=_pending_first)[:_MAX_GROUPS]


def _pending_first(description: Json) -> tuple[bool, int]:
    """The sort key of a group: the oldest pending collective comes first, as it blocks the rest."""
    return "pending" not in description, description.get("pending", {}).get("queued_at", 0)


def _describe_nccl_group(backend: Any, name: str, recorded: Json) -> Json:
    """Describes an NCCL group from its Flight Recorder summary, `recorded`, and from `counters`."""
    entered = counters.by_group.get(name, 0)
    if backend.name() != "nccl":
        # For torch's "nccl2" backend, let the Flight Recorder's count override the group's own
        # counter. Unlike the counter, it leaves out calls that a CUDA graph captured.
        return {"entered": entered, **recorded}
    # For the older "nccl" backend, let the group's counter override the Flight Recorder's count. It
    # includes calls with no record, such as one that is still creating the communicator.
    description = {**recorded, "entered": entered}
    queued, done = counters.nccl.get(("nccl", str(getattr(backend, "uid", ""))), (-1, -1))
    if queued != done and "pending" not in description:
        # `queued` and `done` may instead count sends and receives, which NCCL numbers separately.
        # The number 0 stands for those.
        number = max(done, 0) + 1 if done < queued == entered else 0
        description["pending"] = {"number": number, "kind": "a collective"}
    return description
