"""This rank's collectives, from torch's Flight Recorder.

All of these names are private in torch. Gloo and NCCL have a recorder each.
"""

from __future__ import annotations

import json
import sys
import time

from . import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from .frames import Json

_RECORDERS = ("_dump_fr_trace", "_dump_nccl_trace")
_MOST_SHAPES = 4
_MOST_GROUPS = 64
_MOST_PASSED = 4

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


def _dumps(suffix: str, *arguments: bool) -> list[bytes]:
    c10d = sys.modules["torch._C._distributed_c10d"]
    functions = [getattr(c10d, name + suffix, None) for name in _RECORDERS]
    return [function(*arguments) for function in functions if function]


def _calls(group: Any) -> int:
    try:
        return int(group._get_sequence_number_for_group())
    except (AttributeError, RuntimeError):
        return 0


def recorded() -> tuple[int, bool]:
    """How many collectives the recorders have seen finish, and whether one is pending."""
    count, waiting = 0, False
    for dump in _dumps("_json", False, False) if _world() else []:
        for status in json.loads(dump).get("pg_status", {}).values():
            finished = max(int(status["last_completed_collective"]), 0)
            count += finished
            waiting |= int(status["last_enqueued_collective"]) > finished
    return count, waiting


def called() -> int:
    """Also counts what is not recorded, such as Gloo's sends."""
    world = _world()
    return sum(map(_calls, list(world.pg_names))) if world else 0


def groups(failed_calls: Iterable[str] = ()) -> list[Json]:
    """The newest collective counts as pending if an exception came through its function."""
    world = _world()
    if world is None:
        return []
    loads = sys.modules["pickle"].loads  # Only this form has stacks.
    # To name their frames torch would import its compiler, which takes seconds.
    with_stacks = "_inductor" in vars(sys.modules["torch"])
    dumps = _dumps("", True, with_stacks, False)
    records = [record for dump in dumps for record in loads(dump).get("entries", [])]
    records = [record for record in records if record["time_created_ns"] >= _joined_at]
    newest = max(records, key=lambda record: record["time_created_ns"], default=None)
    by_name = {name: group for group, name in list(world.pg_names.items())}

    found: dict[str, Json] = {}
    for record in records:
        group = by_name.get(record["process_group"][0])
        if group is None:
            continue
        backend, _, kind = record["profiling_name"].partition(":")
        default = group is world.default_pg
        name = "" if default else record["process_group"][0]
        # A group with two backends numbers their collectives apart.
        if backend == "gloo" and "nccl" in world.pg_backend_config.get(group, ""):
            name = f"{name or 'default'} on Gloo"
        if name not in found:
            members = [] if default else list(world.pg_group_ranks[group])
            found[name] = {"name": name, "members": members, "entered": 0, "passed": []}
        facts = found[name]
        number = 0 if record.get("is_p2p") else record["collective_seq_id"]
        facts["entered"] = max(facts["entered"], number)
        # Gloo's state stays "scheduled", and NCCL's records are retired a moment after they end.
        unfinished = not record["retired"] and record["state"] != "completed"
        failed = record is newest and any(
            kind in name or "backward" in name for name in failed_calls
        )
        if "pending" not in facts and (unfinished or failed):
            facts["pending"] = _collective(record, number, kind)
        elif number and not unfinished:
            facts["passed"] = [*facts["passed"][1 - _MOST_PASSED :], (record, number, kind)]
    for facts in found.values():
        facts["passed"] = [_collective(*each) for each in facts["passed"]]
    return sorted(found.values(), key=lambda facts: "pending" not in facts)[:_MOST_GROUPS]


def _collective(record: Json, number: int, kind: str) -> Json:
    sizes = record["input_sizes"]
    types = record.get("input_dtypes") or [""] * len(sizes)
    shapes = [f"{dtype}{list(size)}" for dtype, size in zip(types, sizes)]  # noqa: B905
    if len(shapes) > _MOST_SHAPES:
        shapes[_MOST_SHAPES:] = [f"{len(shapes) - _MOST_SHAPES} more"]
    places = [(each["filename"], each["line"], each["name"]) for each in record.get("frames", [])]
    users = [place for place in places if not frames.is_library(place[0])]
    return {
        "number": number,
        "kind": kind,
        "shapes": ", ".join(shapes),
        "stack": frames.stack(users[:1] if len(users) > 1 else places),
    }
