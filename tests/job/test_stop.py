"""`accel stop JOB`."""

import json
import os
import signal
import socket
from pathlib import Path

import psutil
import pytest

from support.elastic import destroy
from support.jobs import MISBEHAVE, ranks_ready, read_until, wait_for
from support.live import status_of, status_when
from support.network import needs_store

SAVES_SLOWLY = """
trap 'sleep 0.3; touch saved$RANK; exit 143' TERM
echo $$ > .$RANK && mv .$RANK ready$RANK
while :; do sleep 0.02; done
"""


def control_address(launcher, job):
    return f"\0accel-job-{os.geteuid()}-{job}-{launcher.pid}"


def stop_through(launcher, job):
    """Does what `accel stop` does on a machine that runs only this one of the job's launchers."""
    stop = {"type": "ask_machines", "id": 1, "body": {"request": {"type": "stop", "body": {}}}}
    with socket.socket(socket.AF_UNIX) as control:
        control.connect(control_address(launcher, job))
        control.sendall(json.dumps(stop).encode() + b"\n")
        control.recv(1 << 16)


@pytest.mark.parametrize("named_by", ["id", "pid", "log_dir"])
def test_it_returns_once_the_ranks_have_saved_and_the_job_has_ended(accel, named_by):
    flags = ["--cpu", "--nproc_per_node", 2, "--max_restarts", 3, "--log_dir", "logs"]
    job = accel.start("launch", *flags, "sh", "-c", SAVES_SLOWLY)
    ranks_ready(2)
    running = status_of(accel, job.pid)
    assert f"job {running['id']} has ended" in accel("stop", running[named_by]).stderr
    assert Path("saved0").exists() and Path("saved1").exists()
    ended = status_of(accel, running["id"])
    assert (ended["state"], ended["exit_code"], ended["attempt"]) == ("stopped", 143, 0)
    assert "stopping the job, as 'accel stop' asked" in job.communicate()[1]
    assert job.returncode == 143
    assert "has already ended, with exit code 143" in accel("stop", running["id"]).stderr


def test_it_stops_only_the_job_that_is_named(accel):
    job = accel.start("launch", MISBEHAVE, "touch=ready0", "await=done")
    (rank,) = ranks_ready(1)
    accel("stop", code=2)
    accel("stop", "", code=2)
    assert "is not the id or pid" in accel("stop", rank, code=1).stderr
    Path("done").touch()
    job.communicate()
    assert job.returncode == 0


@pytest.mark.parametrize("earlier_requests", [0, 5000], ids=["at once", "with a full queue"])
def test_a_frozen_launcher_is_named(accel, earlier_requests):
    job = accel.start("launch", MISBEHAVE, "touch=ready0", "sleep")
    ranks_ready(1)
    address = control_address(job, status_of(accel, job.pid)["id"])
    (supervisor,) = psutil.Process(job.pid).children()
    supervisor.suspend()
    for _ in range(earlier_requests):
        with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as control:
            control.connect_ex(address)
    assert "does not answer" in accel("stop", job.pid, code=1).stderr
    job.terminate()
    job.communicate()


def test_a_suspended_job_is_stopped(accel):
    job = accel.start("launch", MISBEHAVE, "touch=ready0", "sleep", process_group=0)
    (rank,) = ranks_ready(1)
    job.send_signal(signal.SIGTSTP)
    status_when(accel, job.pid, lambda status: status["state"] == "suspended")
    accel("stop", job.pid)
    assert not psutil.pid_exists(rank)
    job.send_signal(signal.SIGCONT)
    job.communicate()
    assert job.returncode == 143


@needs_store
def test_a_job_that_waits_for_its_machines_is_stopped(accel, machine):
    a, b = machine("a", 3), machine("b", 3)
    read_until(b, "2 of 3 machines here")
    accel("stop", a.pid)
    assert [each.communicate() and each.returncode for each in (a, b)] == [143, 143]


@needs_store
@pytest.mark.parametrize("asked", [0, 1, 2], ids=["the store's host", "a member", "a spare"])
def test_an_elastic_job_is_stopped_on_all_machines(accel, machine, asked):
    launchers = [machine(name, "1:2", "--max_restarts", 5, last_call=60) for name in "ab"]
    wait_for(lambda: Path("at.a").exists() and Path("at.b").exists(), "the ranks")
    launchers.append(machine("c", "1:2", "--max_restarts", 5, last_call=60))
    read_until(launchers[0], "waits as a spare")
    job = status_of(accel, launchers[0].pid)["id"]
    stop_through(launchers[asked], job)
    assert [each.communicate() and each.returncode for each in launchers] == [143] * 3
    assert Path("saved.a").exists() and Path("saved.b").exists()
    assert "left the job" not in accel("status", job).stdout


@needs_store
def test_an_elastic_job_is_stopped_between_its_attempts(accel, machine):
    a, b, c = (machine(name, "3:4", "--max_restarts", 5) for name in "abc")
    wait_for(lambda: len(list(Path().glob("at.?"))) == 3, "the ranks")
    destroy(c)
    read_until(b, "waiting for 1 more")
    stop_through(b, status_of(accel, a.pid)["id"])
    assert [each.communicate() and each.returncode for each in (a, b)] == [143, 143]
