"""Debugging a Trainer and Lightning, whose trainings accel also saves."""

import os
import signal

import pytest

from support.autosave import Trainings, await_step, steps_taken
from support.debugging import at_breakpoint
from support.jobs import write

pytestmark = [
    pytest.mark.torch,
    pytest.mark.skipif(
        "ACCEL_TEST_ECOSYSTEM_PYTHON" not in os.environ, reason="needs transformers and Lightning"
    ),
]

# Runs the job that its argument names, with a breakpoint in rank 1's callback after step 3.
STOPS_IN_CALLBACK = """
import os, runpy, sys, journal
note = journal.at
def at(place, step):
    note(place, step)
    if (place, step, os.environ["RANK"]) == ("step", 3, "1"):
        breakpoint()
journal.at = at
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


def test_a_stop_at_a_prompt_in_a_callback_saves_the_training(accel):
    job = Trainings(accel).start(write("t.py", STOPS_IN_CALLBACK), arguments=["trainer_job"])
    await_step(3, rank=1)
    at_breakpoint(accel, job, 1)
    job.terminate()
    assert "to continue from step" in job.communicate()[1]
    assert job.returncode == 128 + signal.SIGTERM


def test_a_requested_stop_follows_a_breakpoint_and_quit_then_saves(accel):
    script = write("t.py", STOPS_IN_CALLBACK)
    job = Trainings(accel).start(
        script, "--max_restarts", 2, arguments=["lightning_job"], pause=0.5
    )
    await_step(3, rank=1)
    at_breakpoint(accel, job, 1)
    assert "3003" in accel("debug", job.pid, input="p step * 1001\n").stdout
    output = accel("debug", job.pid, "--rank", 0, input="q\n").stdout
    assert "lightning_job.py(" in output.partition("debugging rank 0\n> ")[2].splitlines()[0]
    errors = job.communicate()[1]
    assert job.returncode == 128 + signal.SIGTERM
    assert "restart" not in errors and "Traceback" not in errors and "to continue" in errors
    assert steps_taken().count(1) == 1


def test_quit_at_the_scripts_own_breakpoint_takes_no_further_step(accel):
    job = Trainings(accel).start(write("t.py", STOPS_IN_CALLBACK), arguments=["trainer_job"])
    await_step(3, rank=1)
    at_breakpoint(accel, job, 1)
    accel("debug", job.pid, input="q\n")
    assert "to continue" not in job.communicate()[1]
    assert job.returncode == 128 + signal.SIGTERM and max(steps_taken()) == 3
