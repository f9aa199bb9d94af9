"""`accel profile` on trainings, whose operators it records with torch's profiler."""

import json
import os
import re
import signal
from pathlib import Path

import pytest

from support.jobs import ranks_ready, read_until
from support.profiles import names_in, tables_of, tracks_of

pytestmark = pytest.mark.torch

HERE = Path(__file__).parent
OLDER_TORCH = [
    pytest.param(index, id=name, marks=pytest.mark.ecosystem)
    for index, name in enumerate(["2.4", "2.9"])
]


@pytest.fixture(params=[pytest.param(None, id="newest"), *OLDER_TORCH])
def launch(request):
    """The words that begin a launch with each release of torch."""
    words = ["launch", "--quiet", "--cpu", "--checks", "off"]
    if request.param is None:
        return words
    return [*words, "--python", os.environ["ACCEL_TEST_OLDER_TORCH"].split(":")[request.param]]


def test_a_training_is_profiled_and_ends_with_the_same_weights(accel, launch):
    os.mkdir("tmp")
    program = [*launch, "--num_processes", 2, HERE / "training.py"]
    settings = {"loader": {"num_workers": 1}}
    slow = json.dumps({**settings, "decode": 0.02, "slow_rank": 1})
    job = accel.start(*program, slow, env={"TMPDIR": os.path.abspath("tmp")})
    ranks_ready(2)
    output = accel("profile", job.pid, "--seconds", 2, "--output", "all.json").stdout
    accel("profile", job.pid, "--seconds", 0.5, "--rank", 1, "--output", "one.json")
    assert not list(Path("tmp").glob("accel-profile*"))
    Path("stop").touch()
    results, errors = job.communicate()
    assert (job.returncode, errors) == (0, "")

    tables = tables_of(output)
    lines = tables["Hottest lines of ranks 0-1"]
    assert re.search(r"in train +for batch in loader:.*\n.* torch/utils/data/dataloader.py", lines)
    assert "in log_slowly" in lines
    [workers] = [table for title, table in tables.items() if title.startswith("Loader workers")]
    assert re.search(r"in decode +time.sleep\(delay\)", workers)
    assert re.search(r"operators of \d+ steps?\n", tables[""])
    tracks = tracks_of("all.json")
    for rank in (0, 1):
        assert {"aten::addmm", "c10d::allreduce_"} <= names_in(tracks[rank]["operators"])
        assert any(
            name.startswith("decode (") for name in names_in(tracks[rank]["loader worker 0"])
        )
        # The samples and torch's events are on one clock.
        end = max(event["ts"] + event["dur"] for event in tracks[rank]["Python"])
        assert 0 < min(event["ts"] for event in tracks[rank]["operators"]) < end
    assert list(tracks_of("one.json")) == [1]

    Path("stop").unlink()
    ending = json.loads(results.splitlines()[-1])
    unobserved = json.dumps({**settings, "steps": ending["step"]})
    results = accel(*program, unobserved, env={"ACCEL_OBSERVE": "0"}).stdout
    assert json.loads(results.splitlines()[-1]) == ending


class Phases:
    """Drives phases.py. One job serves several checks, because torch takes seconds to import."""

    def __init__(self, accel, *words):
        self.accel = accel
        self.job = accel.start(*words, HERE / "phases.py")

    def next_result(self):
        return self.job.stdout.readline().strip() or pytest.fail(self.job.stderr.read())

    def begin(self, phase):
        Path("draft").write_text(phase)
        os.rename("draft", "phase")
        assert self.next_result() == "None"

    def profile(self, phase, seconds=0.5):
        """Profiles the phase, which must yield True. Returns the notes and the operators."""
        self.begin(phase)
        flags = ["--seconds", seconds, "--output", f"{phase}.json"]
        notes = tables_of(self.accel("profile", self.job.pid, *flags).stdout)[""]
        Path("profiled").touch()
        assert self.next_result() == "True", phase
        Path("profiled").unlink()
        return notes, tracks_of(f"{phase}.json")[0].get("operators", [])

    def end_while_recording(self):
        self.begin("exits")
        self.accel("profile", self.job.pid, "--seconds", 300, code=None)
        assert self.job.wait() == 0


def test_the_script_keeps_its_own_profiler_and_its_compiled_code(accel, launch):
    phases = Phases(accel, *launch)
    notes, operators = phases.profile("compiles")
    assert "aten::addmm" in names_in(operators)

    notes, operators = phases.profile("profiles_first")
    assert "no operators, because the script runs torch's profiler itself" in notes
    notes, operators = phases.profile("profiles_meanwhile")
    assert "operators of 1 step, but no more, because the script runs torch's profiler" in notes
    assert "aten::cumsum" not in names_in(operators)
    notes, operators = phases.profile("warms_up_meanwhile")
    # Only recent releases of torch let a second profiler run during the warm-up.
    assert "aten::addmm" in names_in(operators) or "the script runs torch's profiler" in notes
    phases.end_while_recording()


def test_a_recording_is_bounded_and_ends_by_itself(accel):
    phases = Phases(accel, "launch", "--quiet", "--cpu", "--preload")
    notes, operators = phases.profile("steps_quickly", seconds=2)
    assert "operators of 100 steps, but no more, because more would make the trace" in notes
    assert sum(event["name"] == "aten::addmm" for event in operators) == 100

    notes, operators = phases.profile("has_many_operators", seconds=2)
    assert "The latest events were cut" in notes and 190_000 < len(operators) <= 200_001

    phases.begin("evaluates")
    command = accel.start("profile", phases.job.pid, "--seconds", 300)
    assert phases.next_result() == "True"
    command.send_signal(signal.SIGINT)
    assert "because recording ends after 2 s of computing" in command.communicate()[0]

    phases.begin("sleeps")
    command = accel.start("profile", phases.job.pid, "--seconds", 300)
    read_until(command, "profiling job")
    assert phases.next_result() == "recording"
    command.kill()
    command.communicate()
    assert phases.next_result() == "True"
    phases.end_while_recording()


def test_the_pause_is_no_hang(accel):
    phases = Phases(accel, "launch", "--quiet", "--cpu", "--hang_timeout", 3)
    notes, operators = phases.profile("stops_slowly")
    assert "torch's profiler paused the training for" in notes and operators
    phases.end_while_recording()
