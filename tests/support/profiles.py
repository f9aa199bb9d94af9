"""Reading what `accel profile` prints and writes."""

import collections
import json
import re
from pathlib import Path


def tables_of(output):
    """Returns each printed table by its title, and the notes under the key ""."""
    *tables, notes = output.split("\n\n")
    return {**dict(table.split("\n", 1) for table in tables), "": notes}


def tracks_of(path):
    """Returns a trace's events by rank and track, after checking what Perfetto relies on."""
    events = json.loads(Path(path).read_text())["traceEvents"]
    names = {
        kind: {each["tid"]: each["args"]["name"] for each in events if each["name"] == kind}
        for kind in ("process_name", "thread_name")
    }
    assert len(names["thread_name"]) == sum(each["name"] == "thread_name" for each in events)
    ranks = {
        pid: int(re.match(r"rank (\d+)", name)[1]) for pid, name in names["process_name"].items()
    }
    tracks = {rank: collections.defaultdict(list) for rank in ranks.values()}
    arrows = collections.defaultdict(set)
    for event in events:
        if event["ph"] != "M":
            tracks[ranks[event["pid"]]][names["thread_name"][event["tid"]]].append(event)
        if event["ph"] in "sf":
            arrows[event["id"]].add(event["pid"])
    assert all(len(pids) == 1 for pids in arrows.values()), "two ranks share an arrow's id"
    for rank in tracks.values():
        for track in rank.values():
            _check_nesting([event for event in track if event["cat"] == "python"])
    return {rank: dict(each) for rank, each in tracks.items()}


def names_in(track):
    return {event["name"] for event in track}


def _check_nesting(slices):
    """Perfetto drops a slice that begins inside another and ends after it."""
    ends = []
    for event in slices:
        begin = round(event["ts"] * 1000)
        end = begin + round(event["dur"] * 1000)
        ends = [each for each in ends if each > begin]
        assert begin < end <= min(ends, default=end), event
        ends.append(end)
