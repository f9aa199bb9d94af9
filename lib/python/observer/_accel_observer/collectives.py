"""This rank's collectives, from the process groups' counters and torch's Flight Recorder.

All of these names are private in torch. Each backend has a recorder of its own, and torch has two
backends for NCCL. "nccl2" is the default since torch 2.15, and its recorder is as safe to read as
Gloo's. The older "nccl" queries CUDA events when its records are read. That would spoil the capture
of a CUDA graph, so those records are read only while the GPU is stuck in a collective. No counter
needs a CUDA call.
"""

from __future__ import annotations

import json
import sys
import time

from . import graphs, observer, records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .frames import Json

    #: By recorder and group: the numbers of the last calls that were queued and that have finished.
    Status = dict[tuple[str, str], tuple[int, int]]

_MOST_GROUPS = 64
#: The watchdog of "nccl" looks every 0.1 s, so a collective that stays pending this long really is.
_STUCK = 0.5

#: Groups that were destroyed leave records, under names that new groups use again.
_joined_at = 0


def forget() -> None:
    global _joined_at
    _joined_at = time.time_ns()


def _world() -> Any:
    """None before there is a group: the first dump fixes the recorder's size, which the script may
    still choose."""
    world: Any = getattr(sys.modules.get("torch.distributed.distributed_c10d"), "_world", None)
    return world if getattr(world, "pg_names", None) else None


def _nccl_backends(world: Any) -> dict[str, Any]:
    """The NCCL backend of each group that has one, by the group's name."""
    found = {}
    for group, name in list(world.pg_names.items()):
        if "nccl" in world.pg_backend_config.get(group, ""):
            backend = group._get_backend(sys.modules["torch"].device("cuda"))
            # TORCH_DISTRIBUTED_DEBUG=DETAIL puts a wrapper around it.
            found[name] = getattr(backend, "wrapped_pg", backend)
    return found


def _has_failed(backend: Any) -> bool:
    """Whether its watchdog has seen a timeout or an error. The process then has seconds to live."""
    return hasattr(backend, "get_error") and backend.get_error().name != "SUCCESS"


def _dump(recorder: str, form: str, *arguments: bool) -> bytes | None:
    """`form` is "_json", or empty for a pickle."""
    # On ROCm every dump of "nccl" also calls ncclCommDump, which logs a warning and can hang.
    if recorder == "nccl" and sys.modules["torch.version"].hip:
        return None
    name = "_dump_nccl_trace" if recorder == "nccl" else "_dump_fr_trace"
    function = getattr(sys.modules["torch._C._distributed_c10d"], name + form, None)
    named = () if recorder in ("gloo", "nccl") else (recorder,)
    return function(*arguments, *named) if function else None


def _status(recorder: str) -> Status:
    found = json.loads(_dump(recorder, "_json", False, False) or "{}").get("pg_status", {})
    return {
        (recorder, key): (
            int(each["last_enqueued_collective"]),
            int(each["last_completed_collective"]),
        )
        for key, each in found.items()
    }


def _records(recorder: str) -> list[Json]:
    # To name their frames torch would import its compiler, which takes seconds.
    with_stacks = "_inductor" in vars(sys.modules["torch"])
    dump = _dump(recorder, "", True, with_stacks, False)  # Only the pickled form has stacks.
    found = sys.modules["pickle"].loads(dump).get("entries", []) if dump else []
    return [record for record in found if record["time_created_ns"] >= _joined_at]


def _entered(group: Any) -> int:
    """On Gloo this also counts sends and receives. NCCL numbers those apart."""
    try:
        return int(group._get_sequence_number_for_group())
    except (AttributeError, RuntimeError):
        return 0


class Counts:
    """Follows the counters from one look to the next."""

    def __init__(self) -> None:
        #: How many collectives the rank has entered. It only rises.
        self.entered = 0
        #: Whether a collective is pending on Gloo, and on NCCL. torch learns that one has ended on
        #: NCCL only when its watchdog next looks, which may be a second later.
        self.on_cpu = self.on_gpu = False
        #: Whether an NCCL group has timed out or failed, as of the last call of `progress`.
        self.failed = False
        self.by_group: dict[str, int] = {}
        self.gloo: Status = {}
        self.nccl: Status = {}
        self._changes = 0
        self._signs: dict[object, object] = {}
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
        self.on_cpu = any(queued > max(done, 0) for queued, done in self.gloo.values())
        pending = [(key, done) for key, (queued, done) in self.nccl.items() if queued != done]
        now = time.monotonic()
        self._pending_since = {each: self._pending_since.get(each, now) for each in pending}
        self.on_gpu = bool(pending)

    def progress(self) -> int:
        """A number that rises whenever a collective, a send or a receive begins or ends."""
        observer.attempt(self._look_for_progress, None)
        return self._changes

    def _look_for_progress(self) -> None:
        self.update()
        if (world := _world()) is None:
            return
        failed = [name for name, backend in _nccl_backends(world).items() if _has_failed(backend)]
        self.failed = bool(failed)
        # A collective that timed out counts as finished, and the rank may then enter the next one.
        signs: dict[Any, object] = {
            **{name: count for name, count in self.by_group.items() if name not in failed},
            **self.gloo,
            **({} if failed else self.nccl),
        }
        self._changes += bool(self._signs and signs.items() - self._signs.items())
        self._signs = signs

    def gpu_is_stuck(self) -> bool:
        return any(time.monotonic() - since > _STUCK for since in self._pending_since.values())


counts = Counts()


def _nccl_records(recorder: str, has_raised: bool) -> list[Json]:
    if recorder != "nccl":
        return _records(recorder)
    with graphs.no_new_capture:
        is_safe = counts.on_gpu and (has_raised or counts.gpu_is_stuck()) and not graphs.captures
        found: list[Json] = observer.attempt(lambda: _records(recorder), []) if is_safe else []
    # torch never retires the record of a call that a graph has captured.
    return [
        each
        for each in found
        if each["retired"] or not graphs.was_capturing(each["time_created_ns"])
    ]


def groups(raised_at: list[Json] | None = None) -> list[Json]:
    """`raised_at` is the stack of the exception that has ended the program, if one has."""
    if (world := _world()) is None:
        return []
    counts.update()
    backends = _nccl_backends(world)
    found = _records("gloo")
    for recorder in {backend.name() for backend in backends.values()}:
        found += _nccl_records(recorder, bool(raised_at))
    calls = [each["function"] for each in raised_at or [] if "/torch/" in each["file"]]
    recorded = records.by_group(found, calls)

    described = []
    for group, name in list(world.pg_names.items()):
        default = group is world.default_pg
        label = "" if default else name
        members = [] if default else list(world.pg_group_ranks[group])
        if name in backends:
            backend = backends[name]
            facts = _nccl_facts(backend, name, recorded.pop((name, backend.name()), {}))
            described.append({"name": label, "members": members, **facts})
        for key in [key for key in recorded if key[0] == name]:
            # A group with two backends numbers their collectives apart.
            other = f"{label or 'default'} on Gloo" if name in backends else label
            described.append({"name": other, "members": members, **recorded[key]})
    return sorted(described, key=_turn)[:_MOST_GROUPS]


def _turn(facts: Json) -> tuple[bool, int]:
    """Of the pending collectives, the one that was queued first holds up those behind it."""
    return "pending" not in facts, facts.get("pending", {}).get("queued_at", 0)


def _nccl_facts(backend: Any, name: str, recorded: Json) -> Json:
    """Completes what the records say of an NCCL group with what its counters say."""
    entered = counts.by_group.get(name, 0)
    if backend.name() != "nccl":
        # These records have numbers of their own, which leave out calls that a graph has captured.
        return {"entered": entered, **recorded}
    # The counter also has the calls that left no record, such as one that is still creating the
    # group's communicator.
    facts = {**recorded, "entered": entered}
    queued, done = counts.nccl.get(("nccl", str(getattr(backend, "uid", ""))), (-1, -1))
    if queued != done and "pending" not in facts:
        # The two numbers may also be those of sends and receives, which NCCL counts apart.
        number = max(done, 0) + 1 if done < queued == entered else 0
        facts["pending"] = {"number": number, "kind": "a collective"}
    return facts
