"""Tests how ranks find each other, under each launcher and under none."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from runtime.ranks import WORKER, by_hand, needs, on, read_pids, reserve_port
from support.jobs import wait_for

pytestmark = needs(WORKER)

TWO_RANKS = ["rank 0 of 2, local 0, fp32", "rank 1 of 2, local 1, fp32"]


@pytest.fixture
def start(accel):
    """Starts the worker with no launcher."""

    def start(*args, env=None, through=()):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([*through, WORKER, *args], env=accel.environment(env), **pipes)

    return start


def lines_of(*processes):
    outputs = [process.communicate() for process in processes]
    assert [process.returncode for process in processes] == [0] * len(processes), outputs
    return sorted(line for stdout, _ in outputs for line in stdout.splitlines())


def error_of(process):
    stdout, stderr = process.communicate()
    assert (process.returncode, stdout) == (1, "")
    return stderr


def test_no_launcher_is_a_world_of_one(start):
    assert lines_of(start("identify")) == ["rank 0 of 1, local 0, fp32"]


def test_ranks_started_by_hand(start):
    with reserve_port() as reserved:
        port = reserved.getsockname()[1]
        ranks = [start("identify", env=by_hand(rank, 2, port)) for rank in (1, 0)]
        assert lines_of(*ranks) == TWO_RANKS


@pytest.mark.skipif(not shutil.which("mpirun"), reason="there is no mpirun")
def test_mpirun_needs_no_address_on_one_machine(start):
    allow = ("ALLOW_RUN_AS_ROOT", "ALLOW_RUN_AS_ROOT_CONFIRM", "MCA_rmaps_base_oversubscribe")
    env = {f"OMPI_{name}": "1" for name in allow}
    assert lines_of(start("identify", env=env, through=["mpirun", "-n", "2"])) == TWO_RANKS


def slurm_task(rank, nodes=1):
    return {
        "SLURM_JOB_ID": str(os.getpid()),
        "SLURM_STEP_ID": "0",
        "SLURM_STEP_NUM_TASKS": "2",
        "SLURM_STEP_NUM_NODES": str(nodes),
        "SLURM_PROCID": str(rank),
        "SLURM_LOCALID": str(rank),
    }


def test_the_variables_of_srun(start):
    assert lines_of(*(start("identify", env=slurm_task(rank)) for rank in (0, 1))) == TWO_RANKS
    assert "need MASTER_ADDR and MASTER_PORT" in error_of(start("identify", env=slurm_task(0, 2)))


@pytest.mark.parametrize(
    ("rank", "words"),
    [(0, "1 of 3 ranks are here after 1 s; still waiting for rank 1, 2"), (2, "for rank 0 at 127")],
)
def test_a_lone_rank_names_whom_it_waited_for(start, rank, words):
    with reserve_port() as reserved:
        env = {**by_hand(rank, 3, reserved.getsockname()[1]), "TIMEOUT": "1"}
        assert words in error_of(start("identify", env=env))


def test_a_world_size_alone_never_runs_as_a_copy(start):
    assert "RANK is not set" in error_of(start("identify", env={"WORLD_SIZE": "2"}))


def test_a_busy_port_is_named(start):
    with reserve_port() as busy:
        busy.listen()
        process = start("identify", env=by_hand(0, 2, busy.getsockname()[1]))
        assert "another MASTER_PORT" in error_of(process)


def test_one_machine_listens_on_loopback_only(accel):
    job = accel.start(*on(2), WORKER, "idle")
    ranks = [psutil.Process(pid) for pid in read_pids(job, 2)]
    addresses = {each.laddr.ip for rank in ranks for each in rank.net_connections("tcp")}
    job.terminate()
    job.communicate()
    assert "127.0.0.1" in addresses
    assert addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


def test_a_named_interface_is_used(accel):
    result = accel(*on(2), WORKER, "identify", env={"GLOO_SOCKET_IFNAME": "absent0"}, code=1)
    assert "absent0" in result.stderr


def test_precision_comes_from_the_launcher(accel, start):
    result = accel(*on(2), "--mixed_precision", "bf16", WORKER, "identify")
    assert sorted(result.stdout.splitlines()) == [line[:-4] + "bf16" for line in TWO_RANKS]
    refused = start("identify", env={"ACCELERATE_MIXED_PRECISION": "fp8"})
    assert "cannot do the mixed precision 'fp8'" in error_of(refused)


def test_logs_know_their_rank(accel):
    for _ in range(2):
        result = accel(*on(2), WORKER, "logs")
    assert result.stdout == "from the main rank 1.5\n"
    assert all(f"[rank {rank}] from every rank\n" in result.stderr for rank in (0, 1))
    lines = [json.loads(line) for line in Path("logs/metrics.jsonl").read_text().splitlines()]
    assert all(line.pop("time") > 0 for line in lines)
    assert lines == [{"step": 3, "loss": 0.25, 'a "b"': None}] * 2


def test_launch_runs_each_function_on_its_own_ranks(start):
    lines = lines_of(start("launch", "identify", "logs"))
    assert lines == ["from the main rank 1.5", *TWO_RANKS, "the parent goes on"]


def test_launch_returns_the_jobs_failure(start):
    assert "rank 1" in error_of(start("launch", "throws", "identify")).split("job failed")[1]


def test_launch_under_a_launcher_runs_in_place(accel):
    assert accel(*on(2), WORKER, "launch", "identify").stdout.count(" of 2, ") == 2
    assert "already one of 3" in accel(*on(3), WORKER, "launch", "identify", code=1).stderr


def test_launch_says_when_there_is_no_accel(start):
    process = start("launch", "identify", env={"ACCEL_LAUNCHER": "/absent/accel"})
    assert "cannot run '/absent/accel'" in process.communicate()[1]
    assert process.returncode == 127


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_launched_job_ends_with_its_parent(accel, start, number, code):
    parent = start("launch", "idle")
    read_pids(parent, 2)
    parent.send_signal(number)
    parent.communicate()
    assert parent.returncode == code
    wait_for(lambda: not accel.survivors(), "the ranks to end")
