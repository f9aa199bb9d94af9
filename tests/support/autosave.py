"""Running the training scripts of tests/autosave/jobs, and reading what they have done."""

import json
import os
import re
import shutil
from pathlib import Path

from support.jobs import ROOT, wait_for

JOBS = ROOT / "tests/autosave/jobs"
PYTHON_PATH = f"{JOBS}:{ROOT / 'lib/python'}"


def steps_taken(rank=0):
    """Every step that the rank has finished, over all attempts."""
    log = Path(f"steps.{rank}.log")
    lines = log.read_text().split("\n")[:-1] if log.exists() else []
    return [int(line.split()[0]) for line in lines]


def steps_redone(rank=0):
    return len(steps_taken(rank)) - len(set(steps_taken(rank)))


def await_step(step, rank=0):
    wait_for(lambda: max(steps_taken(rank), default=0) >= step, f"step {step}", 120)


def weights_of(output):
    (digest,) = re.findall(r"weights: (\w+)", output)
    return digest


def listing(folder="out"):
    return sorted(path.name for path in Path(folder).iterdir())


class Trainings:
    """Launches a script on CPU ranks, with the faults of jobs/journal.py."""

    def __init__(self, accel):
        self.accel = accel
        self.python = os.environ["ACCEL_TEST_ECOSYSTEM_PYTHON"]

    def environment(self, faults="", pause=0):
        own = {"FAULTS": faults, "PAUSE": str(pause), "OMP_NUM_THREADS": "1"}
        return {**own, "PYTHONPATH": PYTHON_PATH, "PYTHON_EXEC": self.python}

    def words(self, script, *flags, ranks=2, arguments=(), settings=None):
        path = script if Path(script).exists() else JOBS / script
        arguments = [json.dumps(settings)] if settings else arguments
        return ["launch", "--cpu", "--num_processes", ranks, *flags, path, *arguments]

    def run(self, *words, faults="", pause=0, code=0, **layout):
        environment = self.environment(faults, pause)
        return self.accel(*self.words(*words, **layout), env=environment, code=code)

    def start(self, *words, faults="", pause=0, **layout):
        return self.accel.start(*self.words(*words, **layout), env=self.environment(faults, pause))

    def survive(self, script, faults, *flags, **options):
        """Runs the script with enough restarts for its faults, and checks that each happened."""
        count = len(faults.split())
        restarts = ["--preload", "--max_restarts", count]
        result = self.run(script, *restarts, *flags, faults=faults, **options)
        assert all(Path(f"{fault}.log").exists() for fault in faults.split()), result.stderr
        return result

    def resume(self, ended, *flags, faults="", pause=0, code=0):
        """Runs the command that the job has printed at its end."""
        (job,) = re.findall(r"run: accel resume (\w+)", ended.stderr)
        return self.accel("resume", job, *flags, env=self.environment(faults, pause), code=code)

    def undisturbed(self, script, **layout):
        """The weights that the script ends with when accel does nothing but launch it."""
        before = set(Path().iterdir())
        digest = weights_of(self.run(script, "--autosave", "off", **layout).stdout)
        for path in set(Path().iterdir()) - before:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        return digest
