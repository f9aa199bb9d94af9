"""Replays the recorded evidence of every kind in the zoo, and scores it as a real run is scored."""

import json
import subprocess

import pytest

from bench.harness import ZooOptions
from bench.verdicts import faults_of_the_report, is_excused
from bench.zoo import KINDS, Case
from support.jobs import TEST_BIN
from verdicts import recordings

RECORD = "record it with: scripts/bench verdicts --record --kind"
ROUNDING = 0.001  # Recorded times keep four decimals.


@pytest.fixture(scope="module")
def recorded():
    return {name: recordings.load(name) for name in KINDS if recordings.path_of(name).exists()}


@pytest.fixture(scope="module")
def reports(recorded):
    jobs = "".join(json.dumps(each["launchers"]) + "\n" for each in recorded.values())
    output = subprocess.check_output([TEST_BIN / "replay"], input=jobs, text=True)
    return dict(zip(recorded, map(json.loads, output.splitlines()), strict=True))


def faults_of_the_progress(case, report):
    """A job that hung must be found idle for the hang timeout, and a healthy one never."""
    flags, idle = case.kind.flags, report["longest_idle"]
    if flags:
        # These kinds run without a hang timeout. Some pause for long enough to get a warning.
        if flags[0] == "--hang_warning" and idle < flags[1] - ROUNDING:
            yield f"is idle for only {idle:.1f} s, too short for its warning"
    elif report["result"] == "hung" and idle < ZooOptions.hang_timeout - ROUNDING:
        yield f"is idle for only {idle:.1f} s"
    elif case.kind.healthy and idle >= ZooOptions.hang_timeout:
        yield f"is taken for hung, after {idle:.1f} s"


@pytest.mark.parametrize("name", KINDS)
def test_the_replayed_verdict_is_right(name, recorded, reports):
    case = Case.draw(KINDS[name], 0)
    assert recorded.get(name, {}).get("case") == str(case), f"{RECORD} {name}"
    case, report = recordings.as_recorded(case, recorded[name]), reports[name]
    faults = [] if is_excused(case, [report]) else [*faults_of_the_report(case, report)]
    faults += faults_of_the_progress(case, report)
    assert not faults, f"{case}\n{report['text']}"


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("missing_key", "missing_key"),
        ("tracker_prints_last_as_text", "tracker_prints_last"),
        ("segfault", "segfault"),
        ("stuck_deep_in_the_model", "read_shard"),
    ],
)
def test_the_cause_has_its_frames(name, function, reports):
    frames = reports[name]["cause"]["frames"]
    assert all(set(frame) == {"file", "line", "function", "code"} for frame in frames)
    functions = [frame["function"] for frame in frames]
    assert functions.index(function) < functions.index("main")


def test_the_recordings_are_small_and_all_in_use():
    files = set(recordings.FOLDER.iterdir())
    assert files == {recordings.path_of(name) for name in KINDS}
    assert sum(file.stat().st_size for file in files) < 1_500_000
